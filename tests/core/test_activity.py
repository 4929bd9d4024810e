"""Goals, outcomes and totals, as prompts, cancels and repeated reports change them."""

import pytest

from relay import wire
from relay.core import commands
from relay.core.entities import Entities, NoArchive
from relay.core.machine import Machine
from tests.support import line

AT = "2030-01-01T00:00:00.000Z"
HOURS_LATER = "2030-01-01T09:00:00.000Z"
PROMPT = line(type="relay.prompt", text="go")


def machine(*lines, **options):
    return publish(Machine(Entities(NoArchive()), 0), *lines, **options)


def publish(core, *lines, **options):
    core.apply(commands.Publish(AT, "r", "s", [one.encode() for one in lines], **options))
    return core


def total(key, tokens, model="m", **fields):
    return line(type="relay.usage_total", key=key, input_tokens=tokens, model=model, **fields)


def test_a_total_counts_once_however_often_and_late_it_is_reported():
    run = machine(
        total("a", 10), total("a", 30), total("b", 5, "n"), total("a", 10), total("a", 30)
    ).entities.runs["r"]
    assert run.usage.input_tokens == 35 and run.usage.usd is None
    assert {model: usage.input_tokens for model, usage in run.models.items()} == {"m": 30, "n": 5}


def test_a_mistyped_model_rejects_no_line():
    run = machine(line(type="relay.usage", input_tokens=7, model={"id": 1}, partial="no")).entities.runs["r"]
    assert (run.rejected, run.usage.input_tokens, run.model, run.usage_partial) == (0, 7, "", False)


@pytest.mark.parametrize(("how", "after_prompt"), [("person", False), ("rule", True)])
def test_a_cancel_holds_however_long_and_only_a_budgets_outlasts_a_prompt(how, after_prompt):
    def is_told():
        replies = core.apply(commands.Open(HOURS_LATER, "r", "later", ""))
        return any(isinstance(reply, wire.Cancelled) for reply in replies)

    core = machine(PROMPT)
    core.apply(commands.Cancel(AT, "r", "oncall", how=how))
    assert is_told()
    publish(core, PROMPT)
    assert is_told() == after_prompt


@pytest.mark.parametrize(
    ("said", "reading", "outcome", "failed"),
    [
        ("interrupted", 2, "cancelled", False),
        ("success", 2, "success", False),
        ("interrupted", 1, "interrupted", True),
        ("cancelled", 1, "cancelled", True),
    ],
)
def test_a_cancelled_run_is_no_failure_except_in_a_released_journal(said, reading, outcome, failed):
    core = machine(line(type="relay.run_started"))
    core.apply(commands.Cancel(AT, "r", "oncall"))
    publish(core, line(type="relay.run_ended", outcome=said), reading=reading)
    replayed = Machine(Entities(NoArchive()), 0)
    for record in core.effects.records:
        replayed.enter(wire.decode_record(record))
    assert replayed.entities.runs["r"] == (run := core.entities.runs["r"])
    assert (run.outcome, run.failed) == (outcome, failed)


def test_a_run_is_idle_only_while_its_turn_is_over_and_no_subagent_works():
    def step(type, task="", **fields):
        return line(type=f"relay.{type}", task=task, **fields)

    core = machine(PROMPT)
    for event, idle in (
        (step("tool_call", "never says that it stopped", id="c", tool="ls"), False),
        (step("prompt", "helper", text="look"), False),
        (step("turn_ended"), False),
        (step("turn_ended", "helper"), True),
        (step("tool_call", "late", id="d", tool="ls"), False),
        (step("turn_ended", "late"), True),
        (step("run_ended"), False),
        (step("turn_ended"), False),
    ):
        assert bool(publish(core, event).entities.runs["r"].idle_since) == idle, event


@pytest.mark.parametrize("replies", [False, True])
def test_a_reply_that_arrives_ends_the_wait_and_a_late_confirmation_does_not(replies):
    core = machine(PROMPT)
    core.apply(commands.Open(AT, "r", "s", "", takes=["messages"]))
    tell, turn_ended = commands.Tell(AT, "r", "me", "more", HOURS_LATER), line(type="relay.turn_ended")
    (told,) = (publish(core, turn_ended) if replies else core).apply(tell)
    publish(core, turn_ended, line(type="relay.message_delivered", message=told.seq))
    assert (core.entities.runs["r"].idle_since is None) == replies
