"""What a destination is still owed. It follows from state and its marks alone: there is no queue to lose."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from relay.core import budgets
from relay.core.ledger import MARKS_MAX
from relay.core.model import Approval, Run
from relay.core.rules import command_of
from relay.dialects.base import describe_call
from relay.dialects.facts import Asked
from relay.server.notify.notification import Notice
from relay.server.notify.wording import quote
from relay.server.policy_settings import Destination
from relay.units import spell_duration

TOOL_CHARS_MAX = 40
# Reminders stop short of the bound on marks: a destination whose mark was pushed out would be told anew.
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

    def as_notice(self, public_url: str, call: Asked | None) -> Notice:
        """Without `call`, it does not say what was asked."""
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
        if approval:
            notice.at, notice.url = approval.at, f"{public_url}/#/approvals/{approval.number}"
            notice.approval, notice.reminder = approval.number, self.reminder
            notice.tool = quote(approval.call.tool, TOOL_CHARS_MAX)
            if call:
                notice.detail = quote(command_of(call) or describe_call("", call.input).removeprefix(": "))
        return notice


def owed_for_approval(
    destination: Destination, approval: Approval, run: Run, age: Callable[[str], float]
) -> Owed | None:
    """The first notice, or the next reminder. Reminders count from the last one sent, so none pile up."""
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


def owed_for_run(
    destination: Destination, run: Run, accounts: budgets.Accounts, lost_seconds: float | None
) -> Iterator[Owed]:
    if run.history or not run.live or not (run.failed or run.marks or lost_seconds):
        return
    due: list[tuple[str, str, str]] = []
    if lost_seconds:
        due.append(("lost", f"lost:{run.last_at}", f"has been silent for {spell_duration(lost_seconds)}"))
    if run.failed:
        due.append(("failed", f"failed:{run.ended_seq}", run.outcome or ""))
    if any(key.startswith(budgets.MARK_PREFIX) for key in run.marks):
        due += [
            ("budget", excess.key, excess.text + (", and is cancelled" if excess.cancel else ""))
            for excess in accounts.excesses(run)
            if excess.key in run.marks
        ]
    for event, occasion, detail in due:
        key = f"notified:{destination.name}:{occasion}"
        wanted = destination.minds(event) and destination.selects(run.owner, run.labels)
        if wanted and key not in run.marks:
            yield Owed(event, key, run, detail=detail)
