"""Runs and approvals as callers see them: their state, with what the policy adds."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from relay import units
from relay.core import repeats
from relay.core.listing import ApprovalQuery
from relay.core.model import Approval, Run, RunMessage
from relay.dialects.facts import Asked
from relay.server.policy import Policy
from relay.server.settings import Settings
from relay.server.state.needs import needs_of, state_of
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import (
    ApprovalPage,
    ApprovalView,
    DecisionView,
    MessageView,
    RunView,
    SettlementView,
)

# A page ends early once its rows take this much. A single larger row is a page of its own.
PAGE_BYTES = 16 << 20

# An approval's view, and its call as state holds it, where large content is only a reference.
Listed = tuple[ApprovalView, Asked]


class Catalog:
    """The `view_*` methods show state that may not be durable yet: use them inside `Queries.durably`."""

    def __init__(self, queries: Queries, policy: Policy, settings: Settings) -> None:
        self._queries = queries
        self._policy = policy
        self._lost_after = settings.lost_seconds

    def state_of(self, run: Run) -> str:
        return state_of(self._queries, run, self._lost_after)

    def needs(self, run: Run) -> tuple[str | None, str | None]:
        return needs_of(self._queries, run, self._lost_after)

    def view_run(self, run: Run) -> RunView:
        needs, needs_since = self.needs(run)
        cost = self._policy.cost(run)
        usage = replace(run.usage, usd=cost.usd)
        return RunView(
            run=run.id,
            labels=run.labels,
            state=self.state_of(run),
            connected=self._queries.is_connected(run.id),
            outcome=run.outcome,
            failed=run.failed,
            events=run.events,
            rejected=run.rejected,
            **msgspec.structs.asdict(usage),
            usd_estimated=cost.estimated,
            owner=run.owner,
            dialect=run.dialect or "relay",
            goal=one_line(run.goal),
            doing=one_line(run.doing),
            pending=self._queries.pending_count(run),
            cancelled=run.cancel is not None,
            started_at=run.started_at,
            last_at=run.last_at,
            ended_at=run.ended_at,
            budget=self._policy.budget(run),
            model=one_line(run.model),
            usage_partial=run.usage_partial or cost.partial,
            needs=needs,
            needs_since=needs_since,
            idle=run.idle_since is not None,
            last_said=run.last_said,
            error=one_line(run.error) if run.failed or run.turn_failed else "",
            takes=run.takes,
            reads_messages=one_line(run.reads_messages),
            messages=[_view_message(message, units.now()) for message in run.messages],
        )

    def view_approval(self, approval: Approval) -> ApprovalView:
        """Build an approval's view. For a large call, `whole` must still add the content."""
        call, made, word = approval.call, approval.decision, approval.settlement
        allow, by, how = (made.allow, made.by, str(made.how)) if made else (None, None, None)
        if word and not (made and word.allowed in (None, made.allow)):
            by, how = word.by or None, "grant" if word.granted else "harness"
        run = self._queries.run(approval.run)
        return ApprovalView(
            approval=approval.number,
            run=approval.run,
            id=call.id,
            tool=call.tool,
            state=approval.state,
            allow=word.allowed if word else allow,
            by=by,
            how=how,
            at=approval.at,
            stream=approval.stream,
            pos=approval.pos,
            dialect=approval.dialect,
            task=call.task,
            class_=call.category,
            reason=call.reason,
            input=call.input,
            cut=call.cut,
            scopes=call.scopes | {"run": repeats.COVERS} if approval.fingerprint else call.scopes,
            labels=run.labels if run else {},
            connected=self._queries.is_connected(approval.run, approval.stream),
            deadline=self._policy.deadline(approval),
            decision=msgspec.convert(made, DecisionView | None, from_attributes=True),
            settlement=msgspec.convert(word, SettlementView | None, from_attributes=True),
            closed_at=approval.closed_at,
            owner=run.owner if run else "",
            history=approval.history,
            caveat=call.caveat,
            why=self._policy.why(approval),
            subagent=call.subagent,
            tool_kind=call.kind,
            directory=call.directory,
            editable=call.editable,
            masked=call.masked,
            redacted=call.redacted,
            edited_input=made.input or None if made else None,
            questions=_questions(call),
            answers=made.answers or None if made else None,
        )

    async def run(self, id: str) -> RunView | None:
        def look() -> RunView | None:
            run = self._queries.run(id)
            return self.view_run(run) if run else None

        return await self._queries.durably(look)

    async def approval(self, number: int) -> ApprovalView | None:
        def look() -> Listed | None:
            approval = self._queries.approval(number)
            return (self.view_approval(approval), approval.call) if approval else None

        found = await self._queries.durably(look)
        return (await self.whole([found]))[0] if found else None

    async def whole(self, listed: list[Listed]) -> list[ApprovalView]:
        calls = await self._queries.whole_calls([call for _, call in listed])
        return [
            replace(
                view,
                reason=call.reason,
                input=call.input,
                scopes=call.scopes | view.scopes,
                cut=call.cut,
                questions=_questions(call),
            )
            for (view, _), call in zip(listed, calls, strict=True)
        ]

    async def approvals(self, query: ApprovalQuery, before: int, limit: int) -> ApprovalPage:
        head, listed, cursor = await self.list_approvals(query, before, limit)
        return ApprovalPage(head, await self.whole(listed), cursor)

    async def list_approvals(
        self, query: ApprovalQuery, before: int, limit: int
    ) -> tuple[int, list[Listed], str | None]:
        """Return the head, one page and the next cursor, without reading large calls from the journal."""
        head, found = await self._queries.approvals(
            lambda approval: (self.view_approval(approval), approval.call), query, before, limit
        )
        listed = [found[number] for number in sorted(found, reverse=True)]
        count = fitting(call.stored_bytes + weigh_labels(view.labels) for view, call in listed[:limit])
        return head, listed[:count], str(listed[count - 1][0].approval) if len(listed) > count else None


def _questions(call: Asked) -> list[dict[str, Any]] | None:
    return call.input.get("questions", []) if call.questions else None


def _view_message(message: RunMessage, now: str) -> MessageView:
    view = msgspec.convert(message, MessageView, from_attributes=True)
    return replace(view, text=one_line(message.text), state=message.state_at(now).value)


def weigh_labels(labels: dict[str, str]) -> int:
    return sum(map(len, labels)) + sum(map(len, labels.values()))


def fitting(sizes: Iterable[int]) -> int:
    return max(1, sum(total <= PAGE_BYTES for total in accumulate(sizes)))
