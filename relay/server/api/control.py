"""`/v1/control`: decide, cancel and end."""

from functools import partial
from itertools import chain

import msgspec

from relay import units, wire
from relay.core import commands
from relay.library_internals import problem_in
from relay.server.api.request import Request
from relay.wire import Message

FRAME_BYTES_MAX = 1 << 20
UNANSWERED_MAX = 1000


class _Referenced(msgspec.Struct):
    ref: wire.Ref = None


_decode_request = msgspec.json.Decoder(wire.Request).decode
_decode_ref = msgspec.json.Decoder(_Referenced).decode
_BAD_INPUT = (msgspec.DecodeError, ValueError, RecursionError)


def serve(request: Request) -> None:
    if request.upgrade(FRAME_BYTES_MAX):
        request.connection.endpoint = Decider(request)


class Decider:
    must_answer_pings = True

    def __init__(self, request: Request) -> None:
        self._hub = request.services.hub
        self._connection = request.connection
        self._by = request.caller.name
        self._unanswered = 0

    def received(self, messages: list[bytes]) -> None:
        frames = list(map(wire.split_lines, messages))
        if max(map(len, frames)) > UNANSWERED_MAX:
            self._connection.close(wire.Close.TOO_LARGE, f"a frame may hold {UNANSWERED_MAX} requests")
            return
        for line in map(wire.as_stored, chain.from_iterable(frames)):
            self._unanswered += 1
            try:
                request = _decode_request(line)
            except _BAD_INPUT as error:
                reason = str(problem_in(error))[:300]
                self._answer(_ref_of(line), [wire.Error("invalid", reason)])
            else:
                self._hub.submit(self._command(request), partial(self._answer, request.ref))
        self.writable()

    def writable(self) -> None:
        self._connection.hold_reading(self._unanswered >= UNANSWERED_MAX or not self._connection.is_writable)

    def closed(self) -> None:
        pass

    def _command(self, request: wire.Request) -> commands.Command:
        at, by = units.now(), self._by
        match request:
            case wire.DecideRequest(approval, allow, scope, note, asked_at):
                return commands.Decide(at, approval, allow, by, scope, note=note or "", asked_at=asked_at)
            case wire.CancelRequest(run, reason):
                return commands.Cancel(at, run, by, reason or "")
            case wire.EndRequest(run):
                return commands.End(at, run, by)

    def _answer(self, ref: wire.Ref, replies: list[Message]) -> None:
        self._unanswered -= 1
        self._connection.send(wire.encode(msgspec.structs.replace(replies[0], ref=ref)))
        self.writable()


def _ref_of(line: bytes) -> wire.Ref:
    try:
        return _decode_ref(line).ref
    except _BAD_INPUT:
        return None
