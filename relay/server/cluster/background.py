"""A node's background work in a cluster: heartbeats, sharing tokens and saving snapshots."""

import asyncio
import logging
import time
import zlib

import msgspec

from relay import units
from relay.cluster import roster, snapshots
from relay.cluster.link import Link
from relay.cluster.log import Log, Origin, new_id
from relay.cluster.roster import Beat, Roster
from relay.server.auth.tokens import Entry, TokenError, TokenFile
from relay.server.settings import Settings
from relay.server.state.hub import Hub
from relay.server.state.queries import Queries
from relay.server.state.store import Store

TOKEN_SECONDS = 0.3
# Each token format is shared under its own key, so that an older node never gets an entry it would misread.
TOKEN_KEYS = {1: "tokens", 2: "tokens-2"}
SNAPSHOT_CHECK_SECONDS = 1.0
RUNS_SECONDS_MAX = 30
RUNS_IN_A_BEAT_MAX = 2000

log = logging.getLogger(__name__)


class Background:
    def __init__(self, hub: Hub, store: Store, link: Link, shared: Log, settings: Settings) -> None:
        self._hub = hub
        self._store = store
        self._link = link
        self._shared = shared
        self._beat = Beat(units.now(), new_id())
        self._roster = Roster(self._beat, time.monotonic())
        self._runs_seconds = min(settings.lost_after / 4, settings.abandon_after / 4, RUNS_SECONDS_MAX)
        self._tokens = TokenFile(settings.data_path)
        self._tokens_seen: dict[str, tuple[object, bytes | None]] = {}

    @property
    def leading(self) -> bool:
        return self._roster.leads(time.monotonic())

    async def run(self) -> None:
        self._roster = Roster(self._beat, time.monotonic())
        await self._link.listen("beat", self._hear)
        async with asyncio.TaskGroup() as group:
            for task in (self._keep_beating(), self._keep_sharing_tokens(), self._keep_snapshot()):
                group.create_task(task)

    async def share_tokens(self) -> None:
        """Merge this node's tokens with the cluster's, in both directions.

        Two nodes may overwrite each other's update, but each restores its missing entries on the next round.
        """
        for format, key in TOKEN_KEYS.items():
            await self._share_tokens_of(format, key)

    async def _share_tokens_of(self, format: int, key: str) -> None:
        remote = await self._link.get(key)
        if (seen := (self._tokens.version(), remote)) == self._tokens_seen.get(key):
            return
        self._tokens_seen[key] = seen
        theirs = msgspec.json.decode(zlib.decompress(remote), type=list[Entry]) if remote else []
        try:
            if theirs:
                await asyncio.to_thread(self._tokens.merge, theirs)
            ours = [entry for entry in self._tokens.entries() if entry.format == format]
        except TokenError as error:
            log.error("tokens are not shared with the cluster: %s", error)
            return
        if set(ours) != set(theirs):
            await self._link.put(key, zlib.compress(msgspec.json.encode(ours)))
            del self._tokens_seen[key]

    async def _keep_sharing_tokens(self) -> None:
        while True:
            await asyncio.sleep(TOKEN_SECONDS)
            await self.share_tokens()

    async def _keep_beating(self) -> None:
        runs_due = 0.0
        while True:
            runs = []
            if time.monotonic() >= runs_due:
                runs, runs_due = list(self._hub.presence.streams), time.monotonic() + self._runs_seconds
            for start in range(0, len(runs) or 1, RUNS_IN_A_BEAT_MAX):
                beat = msgspec.structs.replace(self._beat, runs=runs[start : start + RUNS_IN_A_BEAT_MAX])
                await self._link.say("beat", msgspec.msgpack.encode(beat))
            await asyncio.sleep(min(roster.BEAT_SECONDS, self._runs_seconds))

    def _hear(self, topic: str, data: bytes) -> None:
        beat = msgspec.msgpack.decode(data, type=Beat)
        self._roster.hear(beat, time.monotonic())
        self._hub.presence.left_at |= dict.fromkeys(beat.runs, time.monotonic())

    async def _keep_snapshot(self) -> None:
        """As leader, save a snapshot for every quarter of the stream, so the latest is within retention."""
        saved_at_bytes = None
        while True:
            await asyncio.sleep(SNAPSHOT_CHECK_SECONDS)
            if not self.leading:
                continue
            extent = await self._link.extent()
            if extent.first == 1 and not 0 < extent.bytes_max < 2 * extent.bytes:
                continue
            manifest = await snapshots.find(self._link)
            stale = manifest is None or manifest.origin.number + 1 < extent.first or saved_at_bytes is None
            if stale or self._shared.bytes_read - (saved_at_bytes or 0) > extent.bytes_max / 4 > 0:
                saved_at_bytes = self._shared.bytes_read
                await self._save_snapshot()

    async def _save_snapshot(self) -> None:
        origin, head = self._shared.applied, Queries(self._hub).applied
        await self._hub.index_through(head)
        bookmark, file = await self._store.offload("upkeep", self._store.write_snapshot)
        # The bookmark does not advance for messages that made no record, so `origin` may be further on.
        reached = origin if bookmark.head == head else Origin.parse(bookmark.origin)
        with file:
            await snapshots.save(self._link, reached, bookmark.head, file)
