"""Each private part of a library still does what is taken for granted. `make test-oldest` runs this too."""

import re
import tomllib
from importlib.metadata import version
from typing import Literal

import msgspec
import pytest
from packaging.requirements import Requirement
from websockets.frames import Frame, Opcode
from websockets.protocol import SERVER, Protocol

from relay import library_internals as internals
from relay.server.notify import delivery, wording
from relay.server.policy_settings import Destination, open_service
from tests.support import ROOT, free_port


@pytest.mark.parametrize("name", ["apprise", "msgspec", "nats-py", "websockets"])
def test_the_allowed_versions_lie_between_two_that_are_tested(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["cluster"])
    [allowed] = [one.specifier for one in wanted if one.name == name]
    bounds = {bound.operator: bound.version.split(".") for bound in allowed}
    oldest, newest = (
        re.search(rf"{name}==(\d+)\.(\d+)", (ROOT / file).read_text()).groups()
        for file in ("Makefile", "requirements.lock")
    )
    assert bounds == {">=": list(oldest), "<": [newest[0], str(int(newest[1]) + 1)]}
    assert version(name) in allowed


def test_websockets_shows_its_state_and_takes_a_new_limit():
    def receive(opcode, data, fin=True):
        protocol.receive_data(Frame(opcode, data, fin).serialize(mask=True))

    protocol = Protocol(SERVER, max_size=4)
    internals.limit_messages(protocol, 100)
    receive(Opcode.TEXT, b"0123456789", fin=False)
    assert internals.in_mid_message(protocol) and not internals.unsent(protocol)
    receive(Opcode.CONT, b"")
    receive(Opcode.PING, b"")
    assert not internals.in_mid_message(protocol) and internals.unsent(protocol) == [b"\x8a\x00"]
    assert not internals.peer_has_closed(protocol)
    receive(Opcode.CLOSE, b"")
    assert internals.peer_has_closed(protocol)
    assert internals.unmasker()(b"\x01\x02", b"\x03\x03\x03\x03") == b"\x02\x01"


class Shape(msgspec.Struct, forbid_unknown_fields=True):
    colour: Literal["red"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":{}}', {"missing_field": "colour"}),
        ('{"a":{"colour":"red","size":1}}', {"unknown_field": "size"}),
        ('{"a":{"colour":"blue"}}', {"unknown_choice": "'blue'", "path": "a.colour"}),
        ('{"a":NaN}', {"byte": 5}),
        ('{"a":{"colour":"red"}}x', {"trailing": True}),
        ('{"a":', {"truncated": True}),
    ],
)
def test_the_errors_of_msgspec_are_taken_apart(text, expected):
    with pytest.raises(msgspec.DecodeError) as raised:
        msgspec.json.decode(text, type=msgspec.defstruct("Outer", [("a", Shape)]))
    assert expected.items() <= internals.problem_in(raised.value)._asdict().items()


def test_apprise_takes_a_link_and_says_why_it_failed(receiver):
    internals.open_on_tap(service := open_service("ntfy://127.0.0.1/topic"), "http://localhost/")
    assert "localhost" in service.url()
    receiver.status = 418
    for address, cause in ((receiver.address, "answered 418"), (f"127.0.0.1:{free_port()}", "no connection")):
        with pytest.raises(delivery.Undelivered, match=cause):
            delivery.deliver(
                Destination(name="n", url=f"json://{address}"), wording.trial("n", "http://localhost")
            )
