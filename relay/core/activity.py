"""Tracks whether a run is working or waiting for a prompt, and how it ends."""

from relay.core.model import Run
from relay.dialects import facts
from relay.text import SUMMARY_CHARS_MAX

SAID_CHARS_MAX = 2000
SUBAGENTS_MAX = 100
PROMPTS_MAX = 20
# The part of a text that a run keeps: one character more than is shown, so that a display can mark the cut.
WORDS = slice(SUMMARY_CHARS_MAX + 1)


def hear(run: Run, fact: facts.Said) -> None:
    if fact.continues or fact.text.strip():
        answer, words = fact.answer[WORDS], fact.text[:SAID_CHARS_MAX]
        # Text that follows a call, a prompt or a turn's end starts a new message.
        goes_on = fact.continues and run.speaking == answer and not run.turn_over
        run.last_said = (run.last_said + words)[:SAID_CHARS_MAX] if goes_on else words
        resume(run)
        run.speaking = answer
    else:
        run.speaking = None


def work(run: Run, fact: facts.Working) -> None:
    if not fact.subagent:
        resume(run)
        return
    if (fact.starts or run.turn_over) and fact.subagent[WORDS] not in run.subagents:
        run.subagents = [*run.subagents, fact.subagent[WORDS]][-SUBAGENTS_MAX:]
    _leave_idle(run)


def prompt(run: Run, fact: facts.Prompted) -> None:
    run.goal, run.prompted, run.turn_failed = run.goal or fact.text[WORDS], True, False
    keep_prompt(run, fact.text)
    lift_cancel(run)
    resume(run)


def end_turn(run: Run, fact: facts.TurnEnded, seq: int, at: str) -> None:
    run.turn_failed, run.turn_over = fact.failed, not run.history
    if fact.no_subagents:
        run.subagents = []
    _become_idle(run, seq, at)


def attach(run: Run, fact: facts.Attached) -> None:
    if fact.stays is not None:
        run.stays = fact.stays
    if fact.reads_messages is not None:
        run.reads_messages = fact.reads_messages[WORDS]


def keep_prompt(run: Run, text: str) -> None:
    """Remember a prompt other than the goal, so that a search finds the run by it."""
    if text and text[WORDS] != run.goal and text[WORDS] not in run.prompts:
        run.prompts = [*run.prompts, text[WORDS]][-PROMPTS_MAX:]


def stop_subagent(run: Run, name: str, seq: int, at: str) -> None:
    if name[WORDS] in run.subagents:
        run.subagents.remove(name[WORDS])
        _become_idle(run, seq, at)


def resume(run: Run) -> None:
    run.turn_over, run.speaking, run.error = False, None, ""
    if run.idle_since:
        _leave_idle(run)


def _become_idle(run: Run, seq: int, at: str) -> None:
    if run.turn_over and not (run.idle_since or run.subagents or run.ended):
        run.idle_since, run.idle_seq = at, seq


def _leave_idle(run: Run) -> None:
    run.idle_since, run.idle_seq, run.dismissed = None, 0, False


def lift_cancel(run: Run) -> None:
    """Lift a person's cancel, which was only for the current work. A budget's cancel stays."""
    if run.cancel and run.cancel.how == "person":
        run.cancel = None


def as_it_went(run: Run, fact: facts.Ended) -> facts.Ended:
    """Work out how a run really ended. Harnesses often report a cancel as a failure, or not at all."""
    if run.cancel and (fact.failed or fact.assumed):
        return facts.Ended("cancelled")
    if fact.assumed and run.prompted and not (run.turn_over or run.history):
        # It was stopped in the middle of a turn.
        return facts.Ended("cancelled")
    if fact.assumed:
        return facts.Ended("error", failed=True) if run.turn_failed else facts.Ended("success")
    return fact


def end(run: Run, fact: facts.Ended, seq: int, at: str) -> None:
    run.ended_at, run.ended_seq, run.cancel, run.stays = at, seq, None, False
    run.outcome, run.failed = fact.outcome and fact.outcome[WORDS], fact.failed
    run.subagents, run.turn_over, run.speaking = [], False, None
    _leave_idle(run)
