"""The shortcut must give just what websockets' own parser gives, wherever reads are cut."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import SERVER, Protocol, State

from relay.server.net.framing import Splitter

LIMIT = 70_000
payloads = st.binary(max_size=20) | st.sampled_from([125, 126, 65_535, 65_536, LIMIT, LIMIT + 1]).map(bytes)
opcodes = st.sampled_from([Opcode.TEXT, Opcode.TEXT, Opcode.BINARY, Opcode.CONT])
frames = (
    st.builds(Frame, opcodes, payloads, st.sampled_from([True, True, False])).map(
        lambda f: f.serialize(mask=True)
    )
    | st.sampled_from([Frame(Opcode.PING, b"p"), Frame(Opcode.CLOSE, b"")]).map(
        lambda f: f.serialize(mask=True)
    )
    | st.binary(max_size=4)
)


def parser():
    protocol, pieces = Protocol(SERVER, max_size=LIMIT), []

    def parse(data, messages):
        protocol.receive_data(data)
        for frame in protocol.events_received():
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                pieces.append(frame.data)
                if frame.fin:
                    messages.append(b"".join(pieces))
                    pieces.clear()
        return protocol.state is State.OPEN and protocol.current_size is None

    return parse


@given(st.lists(frames, max_size=8), st.lists(st.integers(0, 60) | st.integers(0, 200_000), max_size=8))
def test_the_shortcut_agrees_with_websockets(sent, cuts):
    data, expected, splitter = b"".join(sent), [], Splitter(parser(), LIMIT)
    parser()(data, expected)
    reads = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    assert [message for read in reads if read for message in splitter.split(read)] == expected
