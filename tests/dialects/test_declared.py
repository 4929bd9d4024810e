import json

import pytest

from relay.dialects import Event, NotAnEvent, avatar, claude_code, decode, decoding
from relay.dialects.dialect import Dialect
from relay.dialects.table import DIALECTS
from tests.support import SAMPLES, ask, line, sample

ACP = [
    line(jsonrpc="2.0", id=1, method="session/prompt", params={"sessionId": "s", "prompt": []}).encode(),
    line(jsonrpc="2.0", id=1, result={"stopReason": "end_turn"}).encode(),
]
LINES = {
    "avatar": sample("avatar/04-approval-allowed-then-denied.jsonl"),
    "speccoder": sample("speccoder/events.jsonl") + sample("speccoder/progress.jsonl"),
    "claude-code": sample("claude-code-hooks.jsonl"),
    "acp": ACP,
}


def kept(daemon):
    return [(r["dialect"], r["type"]) if r["kind"] == "event" else r["kind"] for r in daemon.records()[1:]]


@pytest.mark.parametrize("name", LINES)
def test_a_declared_line_is_what_a_guess_makes_of_it_after_one_call(name, monkeypatch):
    lines = [*LINES[name], ask("a1").encode()]
    guessed = list(map(decode, lines))
    monkeypatch.setattr(decoding, "_decode_marks", None)
    monkeypatch.setattr(decoding, "_decode_slowly", None)
    assert [decode(one, name) for one in lines] == guessed


@pytest.mark.parametrize("name", DIALECTS)
def test_the_lines_of_every_other_dialect_are_other(name):
    for its_name, lines in LINES.items():
        if its_name == "claude-code" and name in ("codex", "gemini"):
            continue  # Their hooks have the same names.
        kept_as = name if its_name == name or DIALECTS[name].unread else "other"
        assert {decode(one, name).dialect for one in lines} == {kept_as}
    assert decode('{"id":"a","text":"x","type":"relay.note"}', name).dialect == "relay"


def test_a_tag_that_is_used_twice_is_refused():
    class Twin(Event, tag_field="type", tag="agent_end"):
        dialect = "avatar"

    with pytest.raises(TypeError, match="AgentEnd and avatar's Twin both have type = 'agent_end'"):
        Dialect("avatar", avatar.AgentEnd, Twin)
    with pytest.raises(TypeError, match="must have dialect = 'codex'"):
        Dialect("codex", claude_code.Stop)


def test_a_second_harness_may_share_tags_with_claude_code():
    class Stop(Event, tag_field="hook_event_name", tag="Stop"):
        dialect = "second"

    reading, text = (
        decoding._Declared(Dialect("second", Stop)),
        b'{"hook_event_name":"Stop","session_id":"s"}',
    )
    assert type(reading.first_try()(text)) is Stop and type(decode(text)) is claude_code.Stop


def test_an_unknown_dialect_is_refused_with_the_known_ones(daemon):
    status, _, body = daemon.request("/v1/publish?dialect=codecs")
    assert status == 400 and all(name.encode() in body for name in DIALECTS)
    assert daemon.cli("send", "--dialect", "codecs", "-").returncode == 2
    with pytest.raises(ValueError, match="no dialect"):
        decode("{}", "codecs")


def test_other_keeps_every_object_also_through_a_rebuild(daemon):
    lines = [
        line(type="tool_start", name="x"),
        line(type="agent_end"),
        line(type="relay.note"),
        ask("a1"),
        "[]",
    ]
    assert isinstance(decoding.decode_lines([lines[0].encode()])[0], NotAnEvent)
    daemon.cli("send", "--run", "r1", "--dialect", "other", "-", input="\n".join(lines).encode())
    for without_index in (False, True):
        assert kept(daemon.restart(without_index)) == [
            *(("other", json.loads(one)["type"]) for one in lines[:3]),
            ("relay", "relay.approval_requested"),
            "rejected",
        ]
        assert daemon.run("r1")["state"] == "waiting"


def test_a_record_is_read_by_the_dialect_that_it_was_stored_with(daemon):
    request = json.loads((SAMPLES / "claude-code-hooks.jsonl").read_text().splitlines()[3])
    daemon.publisher(dialect="claude-code").publish(line(**request, type="agent_end"))
    assert [a["tool"] for a in daemon.restart(without_index=True).approvals(state="pending")] == ["Bash"]
