"""The daemon's periodic tasks: ending lost runs, compression, retention and index maintenance."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from relay import units
from relay.core import commands
from relay.journal import retention
from relay.server.clock import SETTLE_SECONDS
from relay.server.settings import Settings
from relay.server.state.hub import Hub, Unavailable
from relay.server.state.store import DISK_ERRORS, is_disk_full
from relay.wire import Ok

TICK_SECONDS = 0.25
RETRY_SECONDS = 5.0
# Long enough for the hub to try the disk again between two removals.
FULL_SECONDS = 1.0
PAUSED_SECONDS_MIN = 5.0
# Records between spare checkpoints. A rebuild reads all records after the spare while publishers wait.
SPARE_RECORDS = 100_000
# The share of time spent writing spares. Their cost grows with the index, so a large one gets fewer.
SPARE_TIME_SHARE = 0.01

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, hub: Hub, settings: Settings) -> None:
        self._hub = hub
        self._settings = settings
        self._removed_before: int | None = None
        self._lacks_room = False
        self._spare_seq = 0
        self._next_spare_at = 0.0

    async def run(self) -> None:
        await asyncio.gather(
            self._keep_time(),
            self._free_disk_when_full(),
            self._repeat(self.tend_segments, "compression and retention"),
            self._repeat(self._tend_index, "the index's care"),
        )

    async def _keep_time(self) -> None:
        hub, settings = self._hub, self._settings
        next_sweep = last_tick = -math.inf
        while True:
            await asyncio.sleep(TICK_SECONDS)
            hub.nudge()
            now = time.monotonic()
            if not hub.ready.is_set() or now - last_tick > PAUSED_SECONDS_MIN:
                # Publishers could not connect while the daemon was down or paused. Give them time to return.
                next_sweep = now + settings.lost_seconds
            elif now >= next_sweep:
                next_sweep = now + min(settings.abandon_after / 10, 10)
                self.end_lost_runs()
            last_tick = now

    def end_lost_runs(self) -> None:
        hub = self._hub
        live = {id: run for id, run in hub.machine.entities.runs.items() if not run.ended}
        hub.presence.left_at = {id: at for id, at in hub.presence.left_at.items() if id in live}
        for run in live.values():
            if hub.leading and hub.presence.absent_seconds(run, hub.clock) >= self._settings.abandon_after:
                hub.submit(commands.End(units.now(), run.id, "relay", "expired", run.last_seq))

    async def _free_disk_when_full(self) -> None:
        """Make room on a full disk, where ordinary retention cannot write its record and its checkpoint."""
        store = self._hub.store
        while self._retains:
            await asyncio.sleep(FULL_SECONDS)
            if self._hub.disk_is_full or self._lacks_room:
                self._lacks_room = False
                with suppress(*DISK_ERRORS):
                    await store.offload("upkeep", store.free_disk, self._limits())

    async def _repeat(self, tend: Callable[[], Awaitable[bool]], what: str) -> None:
        while True:
            await self._hub.ready.wait()
            try:
                busy = await tend()
            except DISK_ERRORS as error:
                self._hub.note_error(error)
                self._lacks_room = is_disk_full(error)
                log.warning("%s must wait: %s", what, error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await asyncio.sleep(0 if busy else TICK_SECONDS)

    async def _tend_index(self) -> bool:
        """Do one round of index maintenance, and return whether more work may wait."""
        store, started = self._hub.store, time.monotonic()
        if store.index.unmapped:
            await store.offload("index", store.map_older_records)
            return True
        if store.index.bookmark.head - self._spare_seq >= SPARE_RECORDS and started >= self._next_spare_at:
            # Set first, so that a failed spare is not retried early: it may be what fills the disk.
            self._spare_seq = store.index.bookmark.head
            await store.offload("upkeep", store.save_spare)
            self._next_spare_at = started + (time.monotonic() - started) / SPARE_TIME_SHARE
        return False

    async def tend_segments(self) -> bool:
        """Compress one segment and apply retention. Return whether more segments wait to be compressed."""
        store, journal = self._hub.store, self._hub.store.journal
        plain = [s for s in journal.segments if not s.compressed and s.first < journal.tip.segment.first]
        try:
            if plain:
                await store.offload("upkeep", journal.compress, plain[0])
        except DISK_ERRORS:
            # On a full disk, only retention can make room for compression.
            await self._retain()
            raise
        await self._retain()
        return len(plain) > 1

    async def _retain(self) -> None:
        """Apply retention in a crash-safe order: record what is forgotten, checkpoint, then remove files."""
        hub, store = self._hub, self._hub.store
        if not self._retains:
            return
        if self._removed_before is None:
            saved = await store.offload("upkeep", store.saved_checkpoint)
            self._removed_before = min(saved.horizon, store.journal.segments[0].first)
            if saved.horizon > 1:
                # Nothing on disk says whether the previous process got as far as scrubbing.
                await store.offload("index", store.scrub_index)
        first = await store.offload("upkeep", store.first_to_keep, self._limits())
        # A crash or a full disk may have left an earlier round half done.
        first = max(first, store.journal.segments[0].first, store.index.bookmark.horizon)
        if first <= self._removed_before:
            return
        with suppress(Unavailable):
            if isinstance(done := await hub.call(commands.Forget(units.now(), first)), Ok):
                await hub.index_through(done.seq)
                if await store.offload("upkeep", store.remove_before, first):
                    await store.offload("index", store.scrub_index)
                    self._removed_before, self._spare_seq = first, done.seq

    @property
    def _retains(self) -> bool:
        return bool(self._settings.retain_size or self._settings.retain_age)

    def _limits(self) -> retention.Limits:
        clock, age = self._hub.clock, self._settings.retain_age
        # Just after a start, long downtime cannot be told from a wrong clock, so remove nothing by age yet.
        if age and time.monotonic() - clock.started < min(age, SETTLE_SECONDS):
            age = None
        return retention.Limits(self._settings.retain_size, age, clock.now(), clock.when)
