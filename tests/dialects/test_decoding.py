import json

import pytest

from relay.dialects import NotAnEvent, avatar, decode, speccoder
from tests.support import SAMPLES, line, sample

FILES = sorted(str(path.relative_to(SAMPLES)) for path in SAMPLES.glob("*/*.jsonl"))
AVATAR_TYPES = [
    *("agent_start", "agent_end", "turn_start", "turn_end", "phase_changed", "declaration_required"),
    *("model_decision", "model_update", "model_usage", "decision_error", "tool_start", "tool_end"),
    *("approval_requested", "approval_resolved", "cancellation_observed", "task_escalated"),
    *("verification_plan_frozen", "verification_start", "verification_end"),
]
REQUIRED = {
    "phase_changed": {"old": "a", "new": "b"},
    "tool_start": {"tool": "t"},
    "tool_end": {"tool": "t", "success": True},
    "approval_requested": {"approval_id": "a", "tool": "t"},
    "approval_resolved": {"approval_id": "a", "allowed": False},
    "verification_end": {"passed": True},
}


@pytest.mark.parametrize("name", FILES)
def test_every_sample_line_has_its_dialect_its_own_type_and_a_summary(name):
    for text in sample(name):
        event, fields = decode(text), json.loads(text)
        assert (event.dialect, event.type) == (name.split("/")[0], fields.get("type") or fields["event"])
        assert 0 < len(event.summarize()) <= 200 and event.summarize().isprintable()


@pytest.mark.parametrize("type", AVATAR_TYPES)
def test_an_avatar_event_needs_just_the_fields_that_the_harness_needs(type):
    required = REQUIRED.get(type, {})
    assert isinstance(decode(line(type=type, new_field=[1], **required)), avatar.AvatarEvent)
    for field in required:
        with pytest.raises(NotAnEvent, match=f"^{type} lacks the field {field}$"):
            decode(line(type=type, **{name: value for name, value in required.items() if name != field}))


def test_speccoders_two_forms_tell_the_same_story():
    streamed = [decode(text) for text in sample("speccoder/events.jsonl")[1:-1]]
    serde = [decode(text) for text in sample("speccoder/progress.jsonl")]
    assert len({event.type for event in serde}) == 14
    assert [(e.summarize(), e.facts()) for e in serde] == [(e.summarize(), e.facts()) for e in streamed]


def test_users_get_typed_fields():
    event = decode(sample("speccoder/events.jsonl")[22])
    assert isinstance(event, speccoder.ApprovalRequested)
    assert (event.task, event.class_, event.object) == ("T002", "write", "Cargo.toml")


def test_a_lost_turn_in_the_older_form_is_not_read_as_recovered():
    assert decode(line(type="decision_error", error="x")).recovered is False
    assert decode(line(type="decision_error", error="x", schema_version=1)).recovered is True


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("{}", ""),
        ('{"type":7}', ""),
        ('{"type":"agent.plan","v":2}', "agent.plan"),
        ('{"type":"result","subtype":"success","result":"done"}', "result"),
        ('{"type":"usage","tokens":5}', "usage"),
        ('{"type":"mine","event":"usage"}', "mine"),
        ('{"event":"newer"}', "newer"),
    ],
)
def test_an_unknown_object_is_an_event_of_dialect_other(text, type):
    assert (decode(text).dialect, decode(text).type) == ("other", type)


@pytest.mark.parametrize(
    "text",
    [
        line(type="agent_end", outcome="a new outcome"),
        line(type="task.finished", task="T", outcome="new", message="", input_tokens=1, output_tokens=1),
        line(event="bug", task="T", step={"kind": "a new step"}),
        '{"type":"tool_start","tool":"t","input":{"n":1e999}}',
    ],
)
def test_unknown_values_of_known_fields_are_kept(text):
    assert decode(text).dialect != "other"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b'{"type":"turn_end","x":"\xe9"}', "not UTF-8: byte 25 is 0xe9"),
        ('{"a":1}'.encode("utf-16"), "UTF-16"),
        ('[{"a":1}]', "a JSON array"),
        ("{", "pretty-printed"),
        ('"type": "x",', "pretty-printed"),
        ("42", "not a JSON object"),
        ('{"usd":NaN}', "NaN at byte 7"),
        ('{"usd":-Infinity}', "Infinity"),
        ('{"a":1}{"a":2}', "trailing characters"),
        ('{"a":1}\r{"a":2}', "a lone CR"),
        ('{"type":"tool_end","tool":"t","success":"yes"}', "tool_end: expected bool, got str in success"),
        ('{"type":"usage","v":2,"task":"T"}', "usage lacks the field input_tokens"),
        ('{"event":"bug","task":"T","step":{"kind":"confirmed"}}', "bug lacks the field digest"),
        ('{"type":"relay.approval_requested","id":1,"tool":"t"}', "expected str, got int in id"),
    ],
)
def test_a_rejection_names_the_cause_and_the_field(text, reason):
    with pytest.raises(NotAnEvent, match=reason):
        decode(text)


@pytest.mark.parametrize("type", ["turn_end", "unknown"])
def test_nesting_has_an_exact_limit_that_brackets_in_strings_do_not_count_towards(type):
    def nested(depth):
        return f'{{"type":"{type}","s":"\\\\\\"{"[" * 500}","x":{"[" * (depth - 1)}{"]" * (depth - 1)}}}'

    assert decode(nested(200)).type == type
    for depth in (201, 100_000):
        with pytest.raises(NotAnEvent, match="nested deeper than 200 levels"):
            decode(nested(depth))


def test_a_summary_shows_hidden_characters_and_marks_a_cut():
    event = decode(line(type="tool_start", tool="sh", input={"command": "ls\x1b[2J\u202e\n" + "x" * 300}))
    assert event.summarize().startswith("sh: ls<U+001B>[2J<U+202E> xx")
    assert event.summarize().endswith("x…")
