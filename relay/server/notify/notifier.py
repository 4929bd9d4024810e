"""Sends each destination the notices that are due, and then marks them as sent in the journal.

A notice is marked only after it has arrived, so a crash between the two repeats it, and never loses it.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from relay import units, wire
from relay.core import commands
from relay.core.budgets import Accounts
from relay.core.model import ApprovalState, Run
from relay.dialects.facts import Asked
from relay.server.notify import wording
from relay.server.notify.delivery import Undelivered, deliver, room_at
from relay.server.notify.owed import Owed, owed_for_approval, owed_for_idle, owed_for_run
from relay.server.policy_settings import Destination
from relay.server.state.hub import Hub
from relay.server.state.leader_loop import lately, refused
from relay.server.state.needs import needs_of
from relay.server.state.queries import ENDED_RUNS_MAX, Queries
from relay.threads import in_thread

# How long the first notice waits for others of the same burst.
GATHER_SECONDS = 1.0
NOTICES_MAX = 1000
BACKOFF_SECONDS = (1.0, 60.0)

log = logging.getLogger(__name__)


class Notifier:
    """Serves one destination. It survives a reload as long as the destination keeps its name."""

    def __init__(self, hub: Hub, lost_after: float) -> None:
        self.sent = 0
        self.failures = 0
        self._hub = hub
        self._queries = Queries(hub)
        self._lost_after = lost_after
        self._generation: int | None = None
        self._led_since = 0.0
        # Recently ended runs that may be due a notice. They are listed here because ended runs leave memory.
        self._ended: dict[str, None] = {}
        # Notices that were sent but not durably marked. `_to_mark` has the marks that are not yet submitted.
        self._unmarked: set[str] = set()
        self._to_mark: dict[str, commands.Mark] = {}
        self._backoff = 0.0
        self._next_try = 0.0

    def configure(self, destination: Destination, accounts: Accounts, public_url: str) -> None:
        self._destination, self._accounts, self._public_url = destination, accounts, public_url
        self._next_try, self._backoff, self._generation = 0.0, 0.0, None

    @property
    def minds_ends(self) -> bool:
        return any(map(self._destination.minds, ("finished", "failed", "budget")))

    def note_end(self, run: Run) -> None:
        if run.live and (run.failed or run.marks or self._destination.minds("finished")):
            self._ended[run.id] = None
            if len(self._ended) > ENDED_RUNS_MAX:
                del self._ended[next(iter(self._ended))]

    async def tick(self, taking_over: bool) -> None:
        hub = self._hub
        if taking_over:
            self._led_since = time.monotonic()
        if taking_over or self._generation != hub.generation:
            self._generation = hub.generation
            for run in await self._queries.runs_ended_since(lately(self._hub)) if self.minds_ends else ():
                self.note_end(run)
            return
        self._mark()
        if (started := time.monotonic()) < self._next_try:
            return
        if next(self._owed(), None) is None:
            # Spend at most a fiftieth of the time on this scan, however many runs and approvals there are.
            self._next_try, self._backoff = started + 50 * (time.monotonic() - started), 0.0
            return
        await asyncio.sleep(min(GATHER_SECONDS, self._destination.gap))
        if hub.leading and (owed := list(islice(self._owed(), NOTICES_MAX))):
            await self._send(owed)

    def _owed(self) -> Iterator[Owed]:
        everything = chain(self._owed_for_approvals(), self._owed_for_idle_runs(), self._owed_for_runs())
        return (owed for owed in everything if owed.id not in self._unmarked)

    def _owed_for_approvals(self) -> Iterator[Owed]:
        if not self._destination.minds("approval"):
            return
        clock = self._hub.clock
        for approval in self._queries.open_approvals(ApprovalState.PENDING):
            run = self._queries.run(approval.run)
            if run and (owed := owed_for_approval(self._destination, approval, run, clock.age)):
                yield owed

    def _owed_for_idle_runs(self) -> Iterator[Owed]:
        if not self._destination.minds("idle"):
            return
        # A prompt that was sent while no node led may still be on its way, so count from when this node led.
        led_for = time.monotonic() - self._led_since
        for run in self._queries.live_runs():
            if run.idle_since and needs_of(self._queries, run, self._lost_after)[0] == "prompt":
                idle_seconds = min(self._hub.clock.age(run.idle_since), led_for)
                if owed := owed_for_idle(self._destination, run, idle_seconds):
                    yield owed

    def _owed_for_runs(self) -> Iterator[Owed]:
        destination, queries, now = self._destination, self._queries, time.monotonic()
        if not (destination.minds("lost") or destination.minds("budget") or self._ended):
            return
        # Publishers could not connect while nobody led, so they get time to come back.
        minds_loss = destination.minds("lost") and now - self._led_since >= self._lost_after
        for run in queries.live_runs():
            absent = queries.absent_seconds(run) if minds_loss and run.can_be_lost else 0
            yield from owed_for_run(
                destination, run, self._accounts, absent if absent >= self._lost_after else None
            )
        oldest = lately(self._hub)
        for id in list(self._ended):
            due: list[Owed] = []
            if (ended := queries.run(id)) and (ended.ended_at or "") >= oldest:
                due += owed_for_run(destination, ended, self._accounts, None)
            if not due:
                del self._ended[id]
            yield from due

    async def _send(self, owed: list[Owed]) -> None:
        hub, generation, destination = self._hub, self._hub.generation, self._destination
        await hub.durable()
        told = [
            one.as_notice(self._public_url, await self._shown_call(one, destination), destination.commands)
            for one in owed
        ]
        notification = wording.compose(told, self._public_url, time.time(), room_at(destination))
        if not hub.leading or hub.generation != generation:
            return
        try:
            await in_thread(lambda: deliver(destination, notification))
        except Undelivered as error:
            self.failures += 1
            pause = self._backoff = min(max(2 * self._backoff, BACKOFF_SECONDS[0]), BACKOFF_SECONDS[1])
            log.warning("could not notify %s (%s): trying again in %d s", destination.name, error, pause)
        else:
            self.sent += 1
            pause, self._backoff = destination.gap, 0.0
            for one in owed:
                self._unmarked.add(one.id)
                self._to_mark[one.id] = _mark_for(one, destination.name)
            self._mark()
        if self._destination is destination:
            self._next_try = time.monotonic() + pause

    async def _shown_call(self, owed: Owed, destination: Destination) -> Asked | None:
        if owed.approval and destination.commands:
            return (await self._queries.whole_calls([owed.approval.call]))[0]
        return None

    def _mark(self) -> None:
        marks, self._to_mark = self._to_mark, {}
        for id, mark in marks.items():
            self._hub.submit(mark, partial(self._marked, id, mark))

    def _marked(self, id: str, mark: commands.Mark, replies: list[wire.Message]) -> None:
        if refused(replies):
            self._to_mark[id] = mark
        else:
            self._unmarked.discard(id)


def _mark_for(owed: Owed, name: str) -> commands.Mark:
    number = owed.approval.number if owed.approval else None
    text = f"{'reminded' if owed.reminder else 'notified'} {name} that {wording.tell(owed.event, number)}"
    return commands.Mark(units.now(), owed.run.id, owed.key, text, number)
