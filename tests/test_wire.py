import zlib

import msgspec

from relay import wire
from relay.client.backlog import stand_in
from relay.views import RunView
from tests.support import line


def test_clients_read_values_that_they_do_not_know(daemon):
    told = {"approval": 1, "id": "a", "allow": True, "scope": "week", "by": "x", "how": "jury", "note": ""}
    for text in (
        line(op="decision", stream="s", pos=1, **told),
        line(seq=2, at="", kind="decision", run="r", **told),
    ):
        decision = wire.decode_line(text.encode())
        assert (decision.scope, decision.how) == ("week", "jury")
    assert wire.decode_line(line(op="error", code="later", message="").encode()).code == "later"
    daemon.publisher().publish("{}")
    assert msgspec.convert(daemon.run("r1") | {"state": "asleep"}, RunView).state == "asleep"


def test_a_stand_in_counts_in_the_crc_as_the_line_that_it_replaces():
    lines = [b"{}", line(text="é" * 3000).encode(), b"{}"]
    assert wire.stream_crc32([lines[0], stand_in(lines[1]), lines[2]], 7) == zlib.crc32(
        b"\n".join(lines) + b"\n", 7
    )
