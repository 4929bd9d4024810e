"""What the daemon does by the clock: ending runs that stay lost, compression, retention, the index's care."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from relay import units
from relay.core import commands
from relay.journal import checkpoint, retention
from relay.journal.disk import JournalError
from relay.server.settings import Settings
from relay.server.state.hub import Hub, Unavailable
from relay.server.state.store import DISK_ERRORS
from relay.wire import Ok

TICK_SECONDS = 0.25
RETRY_SECONDS = 5.0
# A rebuild reads the records after the index's spare, and takes no publisher meanwhile.
SPARE_RECORDS = 100_000
# A spare costs as much as the index is large, so they come less often as it grows.
SPARE_TIME_SHARE = 0.01

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, hub: Hub, settings: Settings) -> None:
        self._hub = hub
        self._settings = settings
        self._checkpointed: int | None = None
        self._spared = 0
        self._next_spare_at = 0.0

    async def run(self) -> None:
        await asyncio.gather(
            self._keep_time(),
            self._repeat(lambda: self.tend_segments(time.time()), "compression and retention"),
            self._repeat(self._tend_index, "the index's care"),
        )

    async def _keep_time(self) -> None:
        hub, settings = self._hub, self._settings
        await hub.ready.wait()
        # Publishers could not connect while the daemon was down, so they get time to come back.
        next_sweep = time.time() + settings.lost_seconds
        while True:
            await asyncio.sleep(TICK_SECONDS)
            hub.nudge()
            if not hub.ready.is_set():
                next_sweep = time.time() + settings.lost_seconds
            elif (now := time.time()) >= next_sweep:
                next_sweep = now + min(settings.abandon_after / 10, 10)
                self.end_lost_runs(now)

    def end_lost_runs(self, now: float) -> None:
        hub = self._hub
        live = {id: run for id, run in hub.machine.entities.runs.items() if not run.ended}
        hub.presence.left_at = {id: at for id, at in hub.presence.left_at.items() if id in live}
        for run in live.values():
            if hub.leading and hub.presence.absent_seconds(run, now) >= self._settings.abandon_after:
                hub.submit(commands.End(units.now(), run.id, "relay", "expired", run.last_seq))

    async def _repeat(self, tend: Callable[[], Awaitable[bool]], what: str) -> None:
        while True:
            await self._hub.ready.wait()
            try:
                busy = await tend()
            except DISK_ERRORS as error:
                self._hub.note_error(error)
                log.warning("%s must wait: %s", what, error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await asyncio.sleep(0 if busy else TICK_SECONDS)

    async def _tend_index(self) -> bool:
        """One round. Returns whether more work may wait."""
        store, started = self._hub.store, time.monotonic()
        if store.index.unmapped:
            await store.offload("index", store.map_older_records)
            return True
        if store.index.bookmark.head - self._spared >= SPARE_RECORDS and started >= self._next_spare_at:
            # One that fails is not tried again before the next is due: it may be what fills the disk.
            self._spared = store.index.bookmark.head
            await store.offload("upkeep", store.save_spare)
            self._next_spare_at = started + (time.monotonic() - started) / SPARE_TIME_SHARE
        return False

    async def tend_segments(self, now: float) -> bool:
        """One round. Returns whether more segments wait to be compressed."""
        store, settings = self._hub.store, self._settings
        journal = store.journal
        plain = [s for s in journal.segments if not s.compressed and s.first < journal.tip.segment.first]
        if plain:
            await store.offload("upkeep", journal.compress, plain[0])
        if settings.retain_size or settings.retain_age:
            limits = (now, settings.retain_size, settings.retain_age)
            await self._give_up(await store.offload("upkeep", retention.first_to_keep, journal, *limits))
        return len(plain) > 1

    async def _give_up(self, first: int) -> None:
        """State is saved first, then the journal says what goes, and only then are files removed."""
        hub, store = self._hub, self._hub.store
        if first <= store.journal.segments[0].first:
            return
        if self._checkpointed is None:
            self._checkpointed = await store.offload("upkeep", self._find_checkpoint)
        # One checkpoint serves until retention catches up with it.
        if self._checkpointed < first - 1:
            with suppress(Unavailable):
                await hub.index_through(first - 1)
            self._checkpointed = await store.offload("upkeep", store.save_checkpoint)
        if self._checkpointed >= first - 1 and isinstance(
            await hub.call(commands.Forget(units.now(), first)), Ok
        ):
            await store.offload("upkeep", store.journal.remove_before, first)

    def _find_checkpoint(self) -> int:
        store = self._hub.store
        with suppress(JournalError):
            found = checkpoint.check(store.journal.directory)
            if found and store.reader.has_commit(found.head, found.chain):
                return found.head
        return 0
