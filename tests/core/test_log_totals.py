"""Logs in the state machine alone: what repeats, what hooks reported too, and any row at all."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay import wire
from relay.client.log_formats import recognise
from relay.core import commands
from relay.core.log_totals import RECENT_MAX, THREADS_MAX
from relay.dialects.decoding import event_of
from tests.core.test_machine import at, machine
from tests.journal.test_fuzz import values
from tests.support import SAMPLES, line

CLAUDE, CODEX = "claude-code-log", "codex-log"


def publish(core, stream, dialect, *lines, history=True):
    rows = [one.encode() for one in lines]
    core.apply(commands.Publish(at(10_000), "r", stream, rows, history=history, dialect=dialect))
    return core.entities.runs["r"]


def message(n, output=1, stop="end_turn", **fields):
    usage = {"input_tokens": 100, "output_tokens": output, "cache_read_input_tokens": None}
    content = [{"type": "text", "text": "Done."}]
    body = {"id": f"m{n}", "model": "m", "content": content, "usage": usage, "stop_reason": stop}
    return line(type="assistant", sessionId="s", timestamp=at(n), message=body, **fields)


def prompt(text, **fields):
    return line(type="user", sessionId="s", message={"content": text}, **fields)


def rollout(seconds, kind, **payload):
    return line(timestamp=at(seconds), type=kind, payload=payload)


def token_count(seconds, total, last):
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}}
    return rollout(seconds, "event_msg", type="token_count", info=info)


def test_a_long_session_counts_once_in_any_number_of_copies():
    core, rows = machine(), [message(n, output) for n in range(500) for output in (1, 7)]
    rewritten = [*rows[:600], *rows[:600], *rows[600:]]
    for stream, copy in (("a", rows[:100]), ("b", rewritten), ("c", rows)):
        run = publish(core, stream, CLAUDE, *copy)
    assert (run.usage.input_tokens, run.usage.output_tokens) == (50_000, 3500)
    assert len(core.entities.streams[run.number, "c"].log.recent) == RECENT_MAX


def test_more_subagents_than_are_remembered_double_nothing():
    core, count = machine(), THREADS_MAX + 5
    publish(core, "main", CLAUDE, message(0))
    for n in range(1, count):
        publish(core, f"agent-{n}", CLAUDE, message(n, agentId=f"a{n}"))
    run = publish(core, "main", CLAUDE, message(count))
    assert run.usage.input_tokens == 100 * (count + 1) and len(run.log.threads) == THREADS_MAX


@pytest.mark.parametrize("history", [True, False])
def test_a_session_that_reports_live_too_counts_once(history):
    core = machine()
    for n in (1, 2):
        total = line(
            type="relay.usage_total", key="main", input_tokens=100 * n, output_tokens=n, from_start=True
        )
        publish(core, "hooks", "", total, history=False)
    assert publish(core, "log", CLAUDE, message(1), message(2), history=history).usage.tokens == 202
    # The log has a call that the hooks missed.
    assert publish(core, "log", CLAUDE, message(3), history=history).usage.tokens == 303


def test_a_live_log_that_is_ahead_of_the_hooks_counts_once():
    core = machine()
    for n in (1, 2, 3):
        publish(core, "log", CLAUDE, message(n), history=False)
        run = publish(
            core, "hooks", "", line(type="relay.usage", input_tokens=100, output_tokens=1), history=False
        )
        assert run.usage.tokens == 101 * n


def test_an_imported_session_that_is_resumed_live_goes_on_counting():
    core = machine()
    publish(core, "log", CLAUDE, message(1))
    spent = line(type="relay.usage", input_tokens=100, output_tokens=1)
    assert publish(core, "hooks", "", spent, history=False).usage.tokens == 202
    assert publish(core, "log", CLAUDE, message(2)).usage.tokens == 202


def test_an_older_rollout_counts_neither_copies_nor_repeats_and_survives_a_count_that_starts_over():
    run = publish(
        machine(),
        "a",
        CODEX,
        rollout(0, "session_meta", id="fork", forked_from_id="parent"),
        rollout(0, "session_meta", id="parent"),
        *(token_count(0, 100, 100), token_count(0, 300, 200)),
        rollout(9, "turn_context", model="small"),
        *(token_count(10, 300, 200), token_count(20, 350, 50), token_count(21, 350, 50)),
        rollout(29, "turn_context", model="large"),
        token_count(30, 7, 7),
    )
    assert {model: usage.input_tokens for model, usage in run.models.items()} == {"small": 50, "large": 7}


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        (line(type="a-type-of-a-later-version"), "success"),
        (prompt("<command-name>/exit</command-name>"), "success"),
        (prompt("[Request interrupted by user for tool use]"), "cancelled"),
        (message(2, isApiErrorMessage=True), "error"),
        (message(2, stop="tool_use"), None),
    ],
)
def test_the_first_thing_a_person_asked_is_the_goal_and_the_last_turn_the_outcome(last, outcome):
    skill = "<command-message>fix</command-message>\n<command-name>/fix</command-name>"
    skill += "\n<command-args>cart</command-args>"
    noise = [prompt("Caveat", isMeta=True), prompt("<command-name>/clear</command-name>")]
    run = publish(machine(), "a", CLAUDE, *noise, prompt(skill), prompt("ok thanks"), message(1), last)
    assert (run.goal, run.outcome) == ("/fix cart", outcome)


FILES = [file.read_bytes().splitlines() for file in sorted(SAMPLES.glob("logs/**/*.jsonl"))]


@st.composite
def changed_logs(draw):
    """The start of a sample, in whose last row one field at any depth has any value."""
    rows = draw(st.sampled_from(FILES))
    place = row = json.loads(draw(st.sampled_from(rows)))
    while True:
        key = draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (place[key] and isinstance(place[key], dict | list) and draw(st.integers(0, 4))):
            break
        place = place[key]
    place[key] = draw(values)
    return recognise(rows).dialect, [rows[0], json.dumps(row).encode()]


@given(changed_logs(), st.booleans())
def test_any_row_is_kept_shown_and_folds_back(log, history):
    (dialect, rows), live, folded = log, machine(), machine()
    recognise(rows[1:])
    live.apply(commands.Publish(at(0), "r", "s", rows, history=history, dialect=dialect))
    for record in map(wire.decode_record, live.effects.records):
        folded.enter(record)
        if isinstance(record, wire.EventRecord):
            msgspec.json.encode((event_of(record).entry(), event_of(record).summarize()))
        elif isinstance(record, wire.RejectedRecord):
            assert record.reason.startswith("not valid JSON")
    run = live.entities.runs["r"]
    assert msgspec.json.decode(msgspec.json.encode(run), type=type(run)) == run
    assert folded.entities.take_changes() == live.entities.take_changes()
