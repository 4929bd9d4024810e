"""Lists runs and approvals: what is live from memory, and what is over from the index."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from relay import wire
from relay.core.model import Approval, Run
from relay.server.policy import Policy
from relay.server.settings import Settings
from relay.server.state.hub import Hub, Unavailable
from relay.text import one_line
from relay.views import ApprovalPage, ApprovalView, DecisionView, RunPage, RunState, RunView, SettlementView

Result = TypeVar("Result")
RunKey = tuple[str, int]
NEWEST: RunKey = ("9", wire.SEQ_MAX)


@dataclass
class RunQuery:
    state: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    # Looked for in the id, the goal and the labels, in any case.
    search: str = ""

    def matches(self, run: Run) -> bool:
        if not self.labels.items() <= run.labels.items():
            return False
        texts = (run.id, run.goal, *run.labels.values()) if self.search else ("",)
        return any(self.search.lower() in text.lower() for text in texts)

    def needles(self) -> list[str]:
        texts = [*self.labels.values(), *([self.search] if self.search.isascii() else [])]
        return [msgspec.json.encode(text).decode()[1:-1] for text in texts if text]


class Catalog:
    """The `view_*` methods show state that may not be durable yet: use them inside `durably`."""

    def __init__(self, hub: Hub, policy: Policy, settings: Settings) -> None:
        self._hub = hub
        self._policy = policy
        self._lost_after = min(settings.lost_after, settings.abandon_after)

    async def durably(self, look: Callable[[], Result]) -> Result:
        """What `look` saw, once it is on disk. Raises `Unavailable` while there is no state to look at."""
        if not self._hub.loaded.is_set():
            await self._hub.reloaded()
        seen = look()
        try:
            await self._hub.durable()
        except Unavailable:
            await self._hub.reloaded()
            seen = look()
            await self._hub.durable()
        return seen

    def state_of(self, run: Run, now: float) -> RunState:
        if run.ended:
            return "ended"
        if not run.resting and self._hub.presence.absent_seconds(run, now) >= self._lost_after:
            return "lost"
        return "waiting" if run.open and self._hub.machine.pending(run) else "running"

    def view_run(self, run: Run) -> RunView:
        usage = msgspec.structs.replace(run.usage, usd=self._policy.cost(run))
        return RunView(
            run=run.id,
            labels=run.labels,
            state=self.state_of(run, time.time()),
            connected=run.id in self._hub.presence.streams,
            outcome=run.outcome,
            failed=run.failed,
            events=run.events,
            rejected=run.rejected,
            **msgspec.structs.asdict(usage),
            usd_estimated=usage.usd != run.usage.usd,
            owner=run.owner,
            dialect=run.dialect or "relay",
            goal=one_line(run.goal),
            doing=one_line(run.doing),
            pending=len(self._hub.machine.pending(run)),
            cancelled=run.cancel is not None,
            started_at=run.started_at,
            last_at=run.last_at,
            ended_at=run.ended_at,
            budget=self._policy.budget(run),
        )

    def view_approval(self, approval: Approval) -> ApprovalView:
        call, made, word = approval.call, approval.decision, approval.settlement
        allow, by, how = (made.allow, made.by, str(made.how)) if made else (None, None, None)
        if word and not (made and word.allowed in (None, made.allow)):
            by, how = word.by or None, "grant" if word.granted else "harness"
        run = self._hub.machine.entities.run(approval.run)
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
            scopes=call.scopes,
            labels=run.labels if run else {},
            connected=bool(self._hub.presence.publishers(approval.run, approval.stream)),
            deadline=self._policy.deadline(approval),
            decision=msgspec.convert(made, DecisionView | None, from_attributes=True),
            settlement=msgspec.convert(word, SettlementView | None, from_attributes=True),
            closed_at=approval.closed_at,
            owner=run.owner if run else "",
            history=approval.history,
        )

    async def run(self, id: str) -> RunView | None:
        def look() -> RunView | None:
            run = self._hub.machine.entities.run(id)
            return self.view_run(run) if run else None

        return await self.durably(look)

    async def approval(self, number: int) -> ApprovalView | None:
        def look() -> ApprovalView | None:
            approval = self._hub.machine.entities.approval(number)
            return self.view_approval(approval) if approval else None

        return await self.durably(look)

    async def runs(self, query: RunQuery, before: RunKey, limit: int) -> RunPage:
        hub = self._hub

        def look() -> tuple[int, set[str], dict[RunKey, RunView]]:
            entities, now = hub.machine.entities, time.time()
            held = [
                run
                for run in entities.runs.values()
                if _key(run) < before and query.matches(run) and not entities.forgot(run)
                if query.state is None or query.state == self.state_of(run, now)
            ]
            newest = sorted(held, key=_key, reverse=True)[: limit + 1]
            return hub.machine.head, set(entities.runs), {_key(run): self.view_run(run) for run in newest}

        head, in_memory, found = await self.durably(look)
        if query.state in (None, "ended"):
            archived = await _gather(
                lambda key: hub.store.offload(
                    "read", hub.store.index.ended_runs, key, query.needles(), limit + 1
                ),
                lambda run: (
                    run.id not in in_memory and query.matches(run) and not hub.machine.entities.forgot(run)
                ),
                _key,
                before,
                limit,
            )
            found |= {_key(run): self.view_run(run) for run in archived}
        keys = sorted(found, reverse=True)
        cursor = "{}_{}".format(*keys[limit - 1]) if len(keys) > limit else None
        return RunPage(head, [found[key] for key in keys[:limit]], cursor)

    async def approvals(
        self, state: str | None, run: str | None, grants: bool, before: int, limit: int
    ) -> ApprovalPage:
        hub = self._hub

        def look() -> tuple[int, set[int], dict[int, ApprovalView]]:
            entities = hub.machine.entities
            held = [
                number
                for number, approval in entities.approvals.items()
                if number < before and state in (None, approval.state) and run in (None, approval.run)
                if (grants or not approval.granted) and not entities.forgot(approval)
            ]
            views = {n: self.view_approval(entities.approvals[n]) for n in sorted(held)[-limit - 1 :]}
            return hub.machine.head, set(entities.approvals), views

        head, in_memory, found = await self.durably(look)
        if state in (None, "settled", "abandoned"):
            list_closed = hub.store.index.closed_approvals
            archived = await _gather(
                lambda number: hub.store.offload("read", list_closed, number, run, state, grants, limit + 1),
                lambda approval: (
                    approval.number not in in_memory and not hub.machine.entities.forgot(approval)
                ),
                lambda approval: approval.number,
                before,
                limit,
            )
            found |= {approval.number: self.view_approval(approval) for approval in archived}
        numbers = sorted(found, reverse=True)
        cursor = str(numbers[limit - 1]) if len(numbers) > limit else None
        return ApprovalPage(head, [found[number] for number in numbers[:limit]], cursor)


def _key(run: Run) -> RunKey:
    return run.started_at, run.number


Row = TypeVar("Row")
Key = TypeVar("Key", int, RunKey)


async def _gather(
    page: Callable[[Key], Awaitable[list[Row]]],
    wanted: Callable[[Row], bool],
    key: Callable[[Row], Key],
    before: Key,
    limit: int,
) -> list[Row]:
    """Page through the index until more than `limit` rows are wanted, or it has no more."""
    found: list[Row] = []
    while len(found) <= limit:
        rows = await page(before)
        found += filter(wanted, rows)
        if len(rows) <= limit:
            break
        before = min(map(key, rows))
    return found
