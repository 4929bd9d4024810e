"""Works out which notices are due, from state and its marks alone, so there is no queue to lose."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from relay.core import budgets, messages
from relay.core.call_reading import command_of
from relay.core.ledger import MARKS_MAX, latest_mark
from relay.core.model import Approval, Run
from relay.dialects.base import describe_call
from relay.dialects.facts import Asked
from relay.server.notify.notification import Notice
from relay.server.notify.wording import quote
from relay.server.policy_settings import Destination
from relay.units import now, spell_duration

TOOL_CHARS_MAX = 40
GOAL_CHARS_MAX = 100
# A headless run's last turn ends a moment before the run does, and nobody need reply to that.
IDLE_SECONDS_MIN = 3.0
# Not reported as finished: a person ended the run, or has been told that it is lost or over budget.
UNREMARKABLE_OUTCOMES = ("cancelled", "abandoned")
# Reminders stop short of `MARKS_MAX`, since evicting a mark would repeat that destination's notice.
REMINDED_MARKS_MAX = MARKS_MAX - 20


class Owed(Struct, frozen=True):
    """A notice that is due. Once sent, the approval, or else the run, is marked with `key`."""

    event: str
    key: str
    run: Run
    approval: Approval | None = None
    reminder: int = 0
    detail: str = ""

    @property
    def id(self) -> str:
        return f"{self.approval.number if self.approval else self.run.number}:{self.key}"

    def as_notice(self, public_url: str, call: Asked | None, quoting: bool) -> Notice:
        """Build the notice. Without `quoting`, leave out the run's goal and the model's last words."""
        run, approval = self.run, self.approval
        notice = Notice(
            id=self.id,
            event=self.event,
            at=run.ended_at or run.last_at,
            run=run.id,
            labels=run.labels,
            url=f"{public_url}/#/runs/{run.id}",
            detail=quote(self.detail),
        )
        if quoting:
            notice.goal = quote(run.goal, GOAL_CHARS_MAX)
        if self.event == "idle":
            notice.at, notice.detail = run.idle_since or notice.at, notice.detail if quoting else ""
        if approval:
            notice.question = bool(approval.call.questions)
            notice.at, notice.url = approval.at, f"{public_url}/#/approvals/{approval.number}"
            notice.approval, notice.reminder = approval.number, self.reminder
            notice.tool = quote(approval.call.tool, TOOL_CHARS_MAX)
            if call:
                notice.detail = quote(_gist(call))
        return notice


def _gist(call: Asked) -> str:
    if call.questions:
        return "\n".join(question["text"] for question in call.input.get("questions", ()))
    return command_of(call) or describe_call("", call.input).removeprefix(": ")


def owed_for_approval(
    destination: Destination, approval: Approval, run: Run, age: Callable[[str], float]
) -> Owed | None:
    """Return the first notice or the next reminder, if due.

    Each reminder is timed from the last notice that was sent, so reminders never pile up.
    """
    prefix = f"notified:{destination.name}:"
    sent, since, pause = 0, approval.at, float(destination.after)
    for key, at in approval.marks.items():
        if key.startswith(prefix) and (count := key.removeprefix(prefix)).isdecimal():
            sent, since, pause = int(count) + 1, at, destination.remind
    if age(since) < pause or sent > destination.reminders or not destination.selects(run.owner, run.labels):
        return None
    if sent and len(approval.marks) >= REMINDED_MARKS_MAX:
        return None
    return Owed("approval", f"{prefix}{sent}", run, approval, sent)


def owed_for_idle(destination: Destination, run: Run, idle_seconds: float) -> Owed | None:
    """Return a notice if one is due. There is one for each time that a run starts to wait for a prompt."""
    key = latest_mark(f"notified:{destination.name}:idle", run.idle_seq)
    if key in run.marks or run.cancel or idle_seconds < max(destination.after, IDLE_SECONDS_MIN):
        return None
    # A message that is on its way will end the wait. If it expires, the notice is sent after all.
    if messages.waiting(run, now()) or not destination.selects(run.owner, run.labels):
        return None
    return Owed("idle", key, run, detail=run.last_said)


def owed_for_run(
    destination: Destination, run: Run, accounts: budgets.Accounts, lost_seconds: float | None
) -> Iterator[Owed]:
    if run.history or not run.live or not (run.ended or run.marks or lost_seconds):
        return
    prefix = f"notified:{destination.name}"
    due: list[tuple[str, str, str]] = []
    if lost_seconds and not (run.cancel and run.cancel.how == "person"):
        silence = f"has been silent for {spell_duration(lost_seconds)}"
        due.append(("lost", f"{prefix}:lost:{run.last_at}", silence))
    if run.failed and destination.minds("failed"):
        due.append(("failed", f"{prefix}:failed:{run.ended_seq}", run.outcome or ""))
    elif run.ended and run.outcome not in UNREMARKABLE_OUTCOMES:
        due.append(("finished", latest_mark(f"{prefix}:finished", run.ended_seq), run.outcome or ""))
    if any(key.startswith(budgets.MARK_PREFIX) for key in run.marks):
        due += [
            (
                "budget",
                f"{prefix}:{excess.key}",
                excess.text + (", and is cancelled" if excess.cancel else ""),
            )
            for excess in accounts.excesses(run)
            if excess.key in run.marks
        ]
    for event, key, detail in due:
        wanted = destination.minds(event) and destination.selects(run.owner, run.labels)
        if wanted and key not in run.marks:
            yield Owed(event, key, run, detail=detail)
