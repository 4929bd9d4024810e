"""The state machine alone: usage, time, and seeded properties."""

import json
import random
import sys
from collections import Counter

import msgspec
import pytest

from relay import units, wire
from relay.core import commands
from relay.core.entities import Entities, NoArchive
from relay.core.machine import Machine
from tests.support import ask, line, sample


def at(seconds):
    return units.to_instant(1_900_000_000 + seconds)


def machine():
    return Machine(Entities(NoArchive()), 0)


def usage_after(*lines):
    core = machine()
    core.apply(
        commands.Publish(at(0), "r", "s", [one if isinstance(one, bytes) else one.encode() for one in lines])
    )
    assert not core.entities.runs["r"].rejected
    return core.entities.runs["r"].usage


def attempt(name, task="T"):
    return line(type="stage.started", task=task, stage="attempt", detail=name)


def reading(tokens, task="T"):
    return line(type="usage", v=2, task=task, input_tokens=tokens, output_tokens=0)


def finished(outcome, tokens, task="T"):
    fields = {"task": task, "outcome": outcome, "message": "", "input_tokens": tokens, "output_tokens": 0}
    return line(type="task.finished", usd=None if tokens else 0.0, **fields)


@pytest.mark.parametrize("name", ["events", "progress"])
def test_speccoders_story_adds_up_in_both_forms(name):
    usage = usage_after(*sample(f"speccoder/{name}.jsonl"))
    assert msgspec.structs.astuple(usage) == (62_000, 3_090, 41_700, 17_300, 0.132735)


@pytest.mark.parametrize("name", ["02-edit-verified", "legacy-eventlog"])
def test_avatars_usage_is_the_sum_of_its_turns_and_is_never_priced(name):
    lines = sample(f"avatar/{name}.jsonl")
    usage = usage_after(*lines)
    assert usage.input_tokens == sum(json.loads(one).get("prompt_tokens", 0) for one in lines) > 0
    assert usage.usd is None


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [
        pytest.param([attempt("1/2"), reading(10), reading(30)], 30, id="cumulative"),
        pytest.param([attempt("1/2"), reading(30), attempt("2/2"), reading(5)], 35, id="retry"),
        pytest.param(
            [attempt("1/2"), reading(3), attempt("2/2"), reading(5), reading(9)], 12, id="larger retry"
        ),
        pytest.param([attempt("1/2"), reading(30), finished("verified", 44)], 44, id="total replaces"),
        pytest.param([attempt("1/2"), reading(30), finished("needs_approval", 0)], 30, id="parked"),
        pytest.param([attempt("1/2"), reading(30), finished("error", 0)], 30, id="crashed"),
        pytest.param(
            [attempt("1/2"), reading(30), finished("needs_approval", 0), attempt("1/2"), reading(50)],
            50,
            id="resumed",
        ),
        pytest.param(
            [attempt("1/2"), reading(30), finished("interrupted", 32), attempt("1/2"), reading(50)],
            52,
            id="interrupted",
        ),
        pytest.param(
            [attempt("1/2"), reading(30), attempt("2/2"), reading(40), reading(5)], 45, id="late reading"
        ),
        pytest.param([reading(30), reading(7, "U"), reading(40), reading(9, "U")], 49, id="parallel lanes"),
        pytest.param(
            [finished("failed", 20), attempt("1/2"), reading(5), finished("verified", 8)], 28, id="run again"
        ),
    ],
)
def test_speccoders_cumulative_usage_is_counted_once(lines, tokens):
    usage = usage_after(*lines)
    assert (usage.input_tokens, usage.usd) == (tokens, None)


def test_absurd_counts_neither_subtract_nor_overflow():
    absurd = line(type="relay.usage", input_tokens=10**400, output_tokens=-5, usd=1e308)
    usage = usage_after(absurd, absurd)
    assert (usage.input_tokens, usage.output_tokens, usage.usd) == (2**49, 0, 2**49)


def test_a_cancel_reaches_streams_that_begin_within_ten_minutes_until_the_run_ends():
    core = machine()

    def told(stream, seconds):
        return any(
            isinstance(m, wire.Cancelled) for m in core.apply(commands.Open(at(seconds), "r", stream, "o"))
        )

    core.apply(commands.Publish(at(0), "r", "old", [b"{}"]))
    core.apply(commands.Cancel(at(10), "r", "someone"))
    assert [told("old", 9000), told("soon", 610), told("late", 611)] == [True, True, False]
    core.apply(commands.Publish(at(9001), "r", "old", [line(type="agent_end").encode(), b"{}"]))
    assert not told("old", 9002)


def random_line(rng):
    id, task = f"a{rng.randrange(3)}", rng.choice("TU")
    speccoder = {"task": task, "call": id}
    return rng.choice(
        [
            *[ask(id), line(type="approval_requested", approval_id=id, tool="t")] * 2,
            line(type="approval.requested", tool="t", what="w", **speccoder),
            line(type="approval.decided", decision="approve", by="dev", how="asserted", **speccoder),
            line(type="approval_resolved", approval_id=id, allowed=True, via=rng.choice(["human", "grant"])),
            line(type="relay.approval_settled", id=id, allowed=None),
            line(type="relay.approval_details", id=id, tool="whole"),
            line(type="tool_start", tool="t"),
            line(type="agent_start", ts=at(-rng.randrange(1000))),
            line(type="agent_end"),
            line(type="relay.usage", usd=0.1),
            attempt(rng.choice("12"), task),
            reading(rng.randrange(100), task),
            finished(rng.choice(["needs_approval", "verified"]), rng.choice([0, 50]), task),
            '{"cut":"\\ud83d"}',
            "nonsense",
        ]
    ).encode()


def random_history(seed):
    """A machine after random commands, its records, and every message for a publisher."""
    rng, core, told = random.Random(seed), machine(), []
    for step in range(150):
        run, stream, roll = rng.choice(["r1", "r2"]), rng.choice(["s1", "s2", "import"]), rng.random()
        if roll < 0.6:
            lines = [random_line(rng) for _ in range(rng.randint(1, 4))]
            core.apply(commands.Publish(at(step), run, stream, lines, "o", stream == "import", pending_max=4))
        elif roll < 0.7:
            opening = commands.Open(at(step), run, stream, "o", {"k": rng.choice("ab")})
            told += [(run, stream, message) for message in core.apply(opening)]
        elif roll < 0.94:
            number = rng.choice([1, *list(core.entities.approvals)[-4:]])
            core.apply(commands.Decide(at(step), number, rng.random() < 0.5, rng.choice("ab")))
        else:
            core.apply(rng.choice([commands.Cancel, commands.End])(at(step), run, "a"))
    effects = core.take_effects()
    return core, effects.records, told + [(n.run, n.stream, n.message) for n in effects.outgoing]


@pytest.mark.parametrize("seeds", range(0, 200, 50))
def test_folding_the_records_gives_the_state_that_made_them(seeds):
    for seed in range(seeds, seeds + 50):
        core, records, _ = random_history(seed)
        folded = machine()
        for seq, record in enumerate(map(wire.decode_record, records), 1):
            assert record.seq == seq
            folded.enter(record)
        for part in ("runs", "streams", "approvals"):
            assert getattr(folded.entities, part) == getattr(core.entities, part), f"seed {seed}"


@pytest.mark.parametrize("seeds", range(0, 200, 50))
def test_a_decision_is_made_once_and_reaches_only_the_line_that_asked(seeds):
    for seed in range(seeds, seeds + 50):
        core, lines, told = random_history(seed)
        records = {record["seq"]: record for record in map(json.loads, lines)}
        made = [record for record in records.values() if record["kind"] == "decision"]
        assert made and max(Counter(record["approval"] for record in made).values()) == 1
        delivered = {(m.approval, m.allow) for _, _, m in told if isinstance(m, wire.Decision)}
        assert delivered == {(record["approval"], record["allow"]) for record in made}
        for run, stream, message in told:
            if isinstance(message, wire.Decision):
                asked = records[message.approval]
                assert (asked["run"], asked["stream"], asked["pos"]) == (run, stream, message.pos)
                assert "requested" in asked["type"] and not asked.get("history")
        for run in core.entities.runs.values():
            open_numbers = [n for n, a in core.entities.approvals.items() if a.open and a.run == run.id]
            assert run.open == open_numbers
            assert not (run.ended and run.open)


def test_a_record_of_the_whole_relay_makes_no_run_even_if_its_kind_is_unknown():
    core = machine()
    core.enter(wire.decode_record(line(seq=1, at=at(0), kind="later", run="").encode()))
    assert (core.head, core.entities.runs, core.entities.take_changes().spans) == (1, {}, {})


def steps_taken(work):
    """How many lines of Python it ran, which unlike time is the same on any machine."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


def test_no_line_costs_more_because_many_approvals_are_open():
    lines = [
        line(type="relay.approval_settled", id="unknown"),
        line(hook_event_name="Stop", session_id="s"),
        line(type="agent_end"),
        ask("own", task="other"),
        line(type="relay.approval_settled", id="own"),
    ]

    def cost(open_count):
        core = machine()
        core.apply(commands.Publish(at(0), "r", "old", [b"{}"]))
        asked = [ask(f"a{n}", task="T").encode() for n in range(open_count)]
        core.apply(commands.Publish(at(0), "r", "new", asked))
        work = [
            commands.Open(at(1), "r", "old", ""),
            commands.Publish(at(1), "r", "old", [t.encode() for t in lines]),
        ]
        return steps_taken(lambda: list(map(core.apply, work)))

    cost(1)
    assert cost(999) < 1.5 * cost(1)


def test_an_old_record_keeps_the_details_that_it_was_shown_with():
    texts = [line(type="relay.approval_details", id="a", tool="whole"), "{}", ask("a")]
    for reading, tool in ((1, "whole"), (2, "shell")):
        core, folded = machine(), machine()
        core.apply(commands.Publish(at(0), "r", "s", [text.encode() for text in texts], reading=reading))
        for record in core.effects.records:
            folded.enter(wire.decode_record(record))
        assert core.entities.approval(4).call.tool == folded.entities.approval(4).call.tool == tool
