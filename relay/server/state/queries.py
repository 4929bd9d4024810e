"""How endpoints, policy and the page read runs, approvals and records.

State in memory is ahead of the disk, and is discarded after a failed commit. The synchronous methods raise
`Unavailable` while it is being reloaded. Call them through `durably` before showing their results to anyone.
"""

import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from relay import wire
from relay.core import calls, commands, messages
from relay.core.effects import Effects
from relay.core.entities import Entities
from relay.core.listing import ApprovalQuery, RunQuery
from relay.core.matching import Owners, fits
from relay.core.model import Approval, ApprovalState, RuleEntry, Run
from relay.core.prices import Price
from relay.dialects.facts import Asked
from relay.journal import approval_listing
from relay.journal.listing import Reach
from relay.server.state import record_search
from relay.server.state.ended_runs import EndedRuns
from relay.server.state.hub import Hub, Unavailable
from relay.server.state.presence import Publisher
from relay.server.state.record_search import Filter, Found
from relay.units import to_seconds

Result = TypeVar("Result")
Row = TypeVar("Row")
# A rule's name, and whether it allowed.
RuleVerdict = tuple[str | None, bool]

ENDED_RUNS_MAX = 10_000


class DiskUsage(NamedTuple):
    segments: int
    journal_bytes: int
    free_bytes: int
    total_bytes: int


class Queries:
    """Reads state. With `owners`, it hides all runs but those of publishing tokens that match a pattern."""

    def __init__(self, hub: Hub, owners: Owners = None) -> None:
        self._hub = hub
        self.owners = owners

    @property
    def loaded(self) -> bool:
        return self._hub.loaded.is_set()

    @property
    def applied(self) -> int:
        """The newest record, which may not be durable yet."""
        return self._hub.machine.head

    @property
    def durable(self) -> int:
        """The newest record that is on disk."""
        return self._hub.head

    @property
    def first(self) -> int:
        """The oldest record that retention has left."""
        listed = self._hub.store.journal.segments
        # The index forgets records before the horizon slightly before their segments are removed.
        return max(listed[0].first if listed else 1, self._entities.horizon if self.loaded else 1)

    @property
    def journal_id(self) -> str:
        return self._hub.store.journal.id

    @property
    def damage_found(self) -> int:
        return self._hub.store.reader.damage_found

    async def durably(self, look: Callable[[], Result]) -> Result:
        """Call `look`, and return its result once the state that it saw is on disk."""
        if not self.loaded:
            await self._hub.reloaded()
        seen = look()
        try:
            await self._hub.durable()
        except Unavailable:
            await self._hub.reloaded()
            seen = look()
            await self._hub.durable()
        return seen

    def run(self, id: str) -> Run | None:
        return self._entities.run(id, self.owners)

    def approval(self, number: int) -> Approval | None:
        approval = self._entities.approval(number)
        return approval if approval and self._has_approval(approval) else None

    def live_run(self, id: str) -> Run | None:
        """Return the run unless it has ended. Unlike `run`, this never reads the index."""
        run = self._entities.runs.get(id)
        return run if run and not run.ended and self._has_run(run) else None

    def live_runs(self) -> Iterator[Run]:
        return (run for run in self._entities.runs.values() if not run.ended and self._has_run(run))

    def held_runs(self) -> Iterator[Run]:
        """Yield the runs in memory: live runs, and ended runs that have not moved to the index yet."""
        return filter(self._has_run, self._entities.runs.values())

    def open_approvals(self, state: ApprovalState | None = None) -> list[Approval]:
        held = self._entities.approvals.values()
        return [a for a in held if a.open and state in (None, a.state) and self._has_approval(a)]

    def journal_rules(self) -> Mapping[str, wire.RuleRecord]:
        """Return the rules that were added and not removed, oldest first, regardless of `owners`."""
        return self._entities.journal_rules

    def rule_entry(self, name: str) -> RuleEntry:
        return self._entities.rule(name) or RuleEntry(name)

    def pending(self, run: Run) -> list[Approval]:
        waiting = self._entities.open_in(run)
        return [*waiting.pending_calls.values(), *waiting.pending_questions.values()]

    def oldest_pending(self, run: Run) -> Approval | None:
        """Return the run's oldest pending call, or its oldest pending question if no call waits."""
        waiting = self._entities.open_in(run)
        return next(iter((waiting.pending_calls or waiting.pending_questions).values()), None)

    def messages_for(self, publisher: Publisher, id: str, after: int, now: str) -> list[wire.Told]:
        """Return the run's durable, undelivered messages past `after`, if `publisher` is their taker."""
        if not (self.loaded and self._hub.presence.message_taker(id) is publisher and (run := self.run(id))):
            return []
        return [
            wire.Told(one.seq, one.by, one.text, round(to_seconds(one.expires_at) - to_seconds(now), 3))
            for one in messages.waiting(run, now)
            if after < one.seq <= self._hub.head
        ]

    def pending_count(self, run: Run) -> int:
        open = self._entities.open_in(run)
        return open.count - open.decided_count

    async def whole_calls(self, wanted: list[Asked]) -> list[Asked]:
        """Return the calls with any content that was set aside read back from the journal.

        That content must be durable. The caller must bound the sum of their `stored.bytes`.
        """

        def read() -> list[Asked]:
            oldest_first = sorted(range(len(wanted)), key=lambda n: wanted[n].stored_seq)
            found = dict(
                zip(oldest_first, self._hub.store.calls.read(wanted[n] for n in oldest_first), strict=True)
            )
            return [found[n] or calls.unreadable(call) for n, call in enumerate(wanted)]

        return await self.off_loop(read) if any(call.stored for call in wanted) else wanted

    def is_connected(self, run: str, stream: str | None = None) -> bool:
        return bool(self._hub.presence.publishers(run, stream))

    def absent_seconds(self, run: Run) -> float:
        return self._hub.presence.absent_seconds(run, self._hub.clock)

    def refusal(self, opening: commands.Open) -> wire.Error | None:
        return self._hub.machine.refusal(opening)

    def fence(self, run: str, stream: str) -> int:
        return self._hub.machine.fence(run, stream)

    def place(self, run: str, stream: str) -> commands.Place:
        return self._hub.machine.place(run, stream)

    async def with_ended_runs(
        self, look: Callable[[], Result], query: RunQuery, prices: Sequence[Price]
    ) -> tuple[Result, EndedRuns]:
        """Return the durable result of `look`, which reads `held_runs`, and a view of all other runs."""

        def look_and_reach() -> tuple[Result, Reach]:
            held = [run.number for run in self._entities.runs.values()]
            return look(), Reach(self._entities.horizon, held, self.owners)

        store = self._hub.store
        seen, reach = await self.durably(look_and_reach)
        if query.may_have_ended and not (store.index.repriced and store.index.prices == prices):
            after: int | None = 0
            while after is not None:
                after = await store.offload("index", store.index.reprice, prices, after)
        ended = EndedRuns(self._hub, query, reach)
        await ended.narrow()
        return seen, ended

    async def approvals(
        self, view: Callable[[Approval], Row], query: ApprovalQuery, before: int, limit: int
    ) -> tuple[int, dict[int, Row]]:
        """Return the durable head, and views of the newest matching approvals by number.

        There are more than `limit` views if another page follows.
        """
        store = self._hub.store

        def listed(approval: Approval) -> bool:
            return query.matches(approval) and self._has_approval(approval)

        def look() -> tuple[int, set[int], dict[int, Row]]:
            held = self._entities.approvals
            numbers = [number for number, approval in held.items() if number < before and listed(approval)]
            return self.applied, set(held), {n: view(held[n]) for n in sorted(numbers)[-limit - 1 :]}

        head, in_memory, found = await self.durably(look)
        if query.state in (None, "settled", "abandoned"):
            archived = await self._page_through(
                lambda number: store.index.select(
                    approval_listing.page(query, number, limit + 1, self.owners), Approval
                ),
                lambda approval: approval.number not in in_memory and listed(approval),
                before,
                limit,
            )
            found |= {approval.number: view(approval) for approval in archived}
        return head, found

    async def rule_tally(self, since: str) -> Counter[RuleVerdict]:
        """Count each rule's allows and denials of requests since that instant. Budgets count under None."""

        def look() -> tuple[list[int], Counter[RuleVerdict]]:
            held = self._entities.approvals
            made = (one.decision for one in held.values() if one.at >= since and self._has_approval(one))
            return [*held], Counter((one.rule, one.allow) for one in made if one and one.how == "rule")

        held, counts = await self.durably(look)
        statement = approval_listing.rule_tally(since, held, self.owners)
        rows = await self.off_loop(lambda: self._hub.store.index.select(statement, tuple[RuleVerdict, int]))
        return counts + Counter(dict(rows))

    async def runs_ended_since(self, instant: str) -> list[Run]:
        """List runs that ended since then, except imports. A run may be listed twice, or be out of date."""
        store = self._hub.store
        held = [run for run in self._entities.runs.values() if run.live and (run.ended_at or "") >= instant]
        archived = await self.off_loop(lambda: store.index.runs_ended_since(instant, ENDED_RUNS_MAX))
        return list(filter(self._has_run, held + archived))

    async def records_after(self, wanted: Filter, after: int, last: int) -> Found:
        """Return a batch of matching records and holes past `after`, and the last seq that was read."""
        pieces, reached = await record_search.read_forward(self._hub, wanted, after, last)
        return [self.own_records(piece) if isinstance(piece, bytes) else piece for piece in pieces], reached

    async def records_before(self, run: str, before: int, count: int) -> list[bytes]:
        """Return a run's last `count` records before that seq, or all if it has fewer, oldest first."""
        return self._own_lines(await record_search.read_backward(self._hub, run, before, count))

    def own_records(self, lines: bytes) -> bytes:
        """Keep only the records that the caller may see."""
        if self.owners is None:
            return lines
        return b"\n".join([*self._own_lines(lines.split(b"\n")[:-1]), b""])

    def own_changes(self, effects: Effects) -> tuple[Collection[str], Collection[int]]:
        """Return the runs and approvals that a commit changed and that the caller may see."""
        if self.owners is None:
            return effects.runs, effects.approvals
        ids = {id for id, run in effects.runs.items() if self.sees(run.owner)}
        return ids, [number for number, approval in effects.approvals.items() if approval.run in ids]

    def sees(self, owner: str) -> bool:
        return fits(self.owners, owner)

    async def disk_usage(self) -> DiskUsage:
        def measure() -> DiskUsage:
            sizes, disk = journal.sizes(), shutil.disk_usage(journal.directory.path)
            return DiskUsage(len(sizes), sum(sizes.values()), disk.free, disk.total)

        journal = self._hub.store.journal
        return await self.off_loop(measure)

    def off_loop(self, work: Callable[[], Result]) -> Awaitable[Result]:
        """Run `work` on a reader thread, where it cannot delay a commit."""
        return self._hub.store.offload("read", work)

    @property
    def _entities(self) -> Entities:
        if not self.loaded:
            raise Unavailable(self._hub.trouble)
        return self._hub.machine.entities

    def _has_run(self, run: Run) -> bool:
        return not self._entities.forgot(run) and self.sees(run.owner)

    def _has_approval(self, approval: Approval) -> bool:
        entities = self._entities
        return not entities.forgot(approval) and entities.is_within(
            self.owners, approval.run, approval.number
        )

    def _own_lines(self, lines: list[bytes]) -> list[bytes]:
        if self.owners is None:
            return lines
        # Cached, because looking up an ended run reads the index.
        run_of = cache(self.run)
        return [
            line
            for line, (seq, id) in zip(lines, map(record_search.seq_and_run, lines), strict=True)
            if (run := run_of(id)) and run.number <= seq
        ]

    async def _page_through(
        self,
        page: Callable[[int], list[Approval]],
        wanted: Callable[[Approval], bool],
        before: int,
        limit: int,
    ) -> list[Approval]:
        """Read pages from the index until more than `limit` rows pass `wanted`, or none are left."""
        found: list[Approval] = []
        while len(found) <= limit:
            rows = await self._hub.store.offload("read", page, before)
            if not self.loaded:
                await self._hub.reloaded()
            found += filter(wanted, rows)
            if len(rows) <= limit:
                break
            before = min(approval.number for approval in rows)
        return found
