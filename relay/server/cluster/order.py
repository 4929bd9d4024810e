"""Orders commands in a cluster: the hub applies each one when it comes back from JetStream."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import BinaryIO, NoReturn

from msgspec.structs import replace

from relay import units, wire
from relay.cluster import snapshots
from relay.cluster.link import Extent, Link, Outage, Target
from relay.cluster.log import Log, Origin, Trimmed, mismatch, new_id
from relay.core import commands
from relay.core.commands import Command, Place
from relay.core.machine import Machine
from relay.journal.disk import JournalError
from relay.server.cluster.background import Background
from relay.server.settings import Settings
from relay.server.state.hub import Hub, Unavailable
from relay.server.state.order import Reply, Work
from relay.server.state.queries import Queries
from relay.server.state.store import DISK_ERRORS, Reload, Store
from relay.wire import Close, Message

# Roughly what a command takes in a message, not counting its lines.
COMMAND_BYTES = 200
WATCH_SECONDS = 0.5
REJOIN_SECONDS = 0.2
CATCH_UP_SECONDS_MAX = 2

Batch = list[tuple[Command, Reply]]

log = logging.getLogger(__name__)


def _ignore(replies: list[Message]) -> None:
    pass


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class ClusterOrder:
    """Implements `Order`, which documents the public members."""

    shared = True

    def __init__(self, hub: Hub, store: Store, settings: Settings, target: Target) -> None:
        self._hub = hub
        self._queries = Queries(hub)
        self._store = store
        self._settings = settings
        self._target = target
        self._origin = Origin()
        self._joined: tuple[Link, Log, Background] | None = None
        self._snapshot: BinaryIO | None = None
        self._stream_bytes = 0
        self._met_gap = False
        self._causes_logged: deque[str] = deque(maxlen=8)
        self._outbox: Batch = []
        self.waiting_bytes = 0
        self._to_send = asyncio.Event()
        # The one batch that this node has sent and not yet applied.
        self._sent_id = ""
        self._sent: Batch = []
        self._progress = asyncio.Event()
        # For each stream connected to this node, the place at which its next lines must be applied.
        self._places: dict[tuple[str, str], Place] = {}

    @property
    def leads(self) -> bool:
        return self._joined is not None and self._joined[2].leading

    @property
    def origin(self) -> str:
        # Messages are applied whole, so a commit never ends in the middle of one.
        return str(self._origin)

    def submit(self, command: Command, reply: Reply) -> None:
        if isinstance(command, commands.Open):
            command = replace(command, fences=True)
        elif isinstance(command, commands.Publish):
            key, lines = (command.run, command.stream), command.lines
            place = self._places.get(key, Place(-1))
            command.only_at = place
            crc32 = wire.stream_crc32(list(map(wire.as_stored, lines)), place.crc32)
            self._places[key] = Place(place.fence, place.pos + len(lines), crc32)
            self.waiting_bytes += sum(map(len, lines))
        self._outbox.append((command, reply))
        self.waiting_bytes += COMMAND_BYTES
        self._to_send.set()

    async def catch_up(self) -> bool:
        if self._joined and self._hub.trouble is None:
            link, shared, _ = self._joined
            with suppress(Outage, Unavailable, TimeoutError):
                async with asyncio.timeout(CATCH_UP_SECONDS_MAX):
                    last = (await link.extent()).last
                    shared.reaches(last)
                    while self._origin.number < last:
                        await self._progress.wait()
                    await self._hub.durable()
                    return True
        return False

    def fit_frame(self, bytes_max: int) -> int:
        """Limit frames to a quarter of the stream, so no part is trimmed before the last one is read."""
        return min(int(bytes_max), self._stream_bytes // 4) if self._stream_bytes > 0 else int(bytes_max)

    def drop_waiting(self) -> list[Reply]:
        waiting = [reply for _, reply in self._sent + self._outbox]
        self._sent_id, self._sent, self._outbox, self.waiting_bytes, self._places = "", [], [], 0, {}
        return waiting

    async def run(self, commit: Work) -> None:
        committing, following = asyncio.create_task(commit()), asyncio.create_task(self._follow())
        try:
            await asyncio.wait([committing, following], return_when=asyncio.FIRST_COMPLETED)
        finally:
            following.cancel()
            self._hub.stop()
            await committing
        with suppress(asyncio.CancelledError):
            await following

    def disk_ready(self) -> None:
        self._hub.trouble = "joining the cluster"

    async def load(self, recover: Callable[[], Awaitable[Machine]]) -> Machine:
        store = self._store
        if self._snapshot:
            await store.offload("commit", store.adopt, self._snapshot, units.now())
            self._snapshot.close()
            self._snapshot = None
        damage_found = store.reader.damage_found
        machine = await recover()
        if store.reader.damage_found > damage_found:
            # Otherwise the next start would load the incomplete state from the index, and miss the damage.
            await store.offload("commit", store.drop_index)
            raise JournalError(
                "this node's state rests on damaged records, so it would part from the others: move its "
                "data directory aside, and it starts again from the cluster"
            )
        self._origin = Origin.parse(store.journal.tip.origin)
        return machine

    async def _follow(self) -> None:
        """Stay in the cluster: after each outage, join again through the next NATS server."""
        for url in itertools.cycle(self._target.urls):
            await self._hub.writable.wait()
            link, fatal = Link(self._target), None
            try:
                await link.connect(url)
                await self._join_and_serve(link)
            except* JournalError as errors:
                fatal = _first(errors)
            except* (Outage, Unavailable, *DISK_ERRORS) as errors:
                self._hub.note_error(_first(errors))
                self._met_gap = isinstance(_first(errors), Trimmed)
                self._leave(str(_first(errors)))
            finally:
                self._joined = None
                await link.close()
            if fatal:
                raise fatal
            if self._hub.stopping:
                return  # An outage raised at the same moment can swallow this task's cancellation.
            await asyncio.sleep(REJOIN_SECONDS)

    async def _join_and_serve(self, link: Link) -> None:
        generation, shared = self._hub.generation, Log(link, self._origin)
        extent = await self._check_journal(link, shared)
        await shared.listen()
        background = Background(self._hub, self._store, link, shared, self._settings)
        await background.share_tokens()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._receive(shared))
            group.create_task(self._watch(link, shared, extent.id))
            self._hub.trouble = "catching up with the cluster"
            # When this empty batch comes back, there is a quorum and every earlier message has been applied.
            await self._exchange(shared, [])
            await self._hub.durable()
            if not self._hub.can_apply(generation):
                raise Outage(self._hub.trouble)
            log.info("in the cluster, at seq %d", self._hub.head)
            self._causes_logged.clear()
            self._joined = (link, shared, background)
            self._hub.serve()
            group.create_task(background.run())
            await self._send(shared)

    async def _check_journal(self, link: Link, shared: Log) -> Extent:
        """Check that this journal is a prefix of the cluster's. Load a snapshot if the rest was trimmed."""
        journal = self._store.journal
        if journal.tip.head and not journal.tip.origin:
            raise JournalError("this data directory was written outside a cluster: pass an empty --data-dir")
        extent = await link.ensure_streams(create=not journal.tip.head)
        if extent is None:
            raise mismatch(f"the stream {self._target.name} does not exist")
        if journal.id != extent.id:
            if journal.tip.head:
                raise JournalError("this data directory belongs to another cluster: pass an empty --data-dir")
            await self._store.offload("commit", journal.renew, units.now(), extent.id)
        await shared.check(extent)
        self._stream_bytes = extent.bytes_max
        behind = shared.applied.number + 1 < extent.first
        # A gap is possible without being behind: the next message may be there while its parts are trimmed.
        met_gap, self._met_gap = self._met_gap, False
        if behind or met_gap:
            manifest = await snapshots.find(link)
            if manifest and manifest.origin.number >= max(extent.first - 1, shared.applied.number + 1):
                await self._skip_to_snapshot(link, manifest)
            if behind:
                raise Outage("behind the stream's retention: waiting for another node's snapshot")
        return extent

    async def _skip_to_snapshot(self, link: Link, manifest: snapshots.Manifest) -> NoReturn:
        cause = "behind the stream's retention: going on from a snapshot"
        await self._hub.durable()
        if manifest.head <= self._hub.head:
            self._origin = manifest.origin  # The trimmed messages made no records, so just skip them.
        else:
            await snapshots.load(link, manifest, file := self._store.unnamed_file())
            self._snapshot = file
            self._hub.reload(Reload(cause))
        raise Outage(cause)

    async def _watch(self, link: Link, shared: Log, id: str) -> None:
        """Poll the stream, so that even an idle node notices a lost quorum or an unannounced message."""
        generation = self._hub.generation
        while self._hub.can_apply(generation):
            extent = await link.extent()
            if extent.id != id:
                raise mismatch("the stream was deleted and made again")
            shared.reaches(extent.last)
            await asyncio.sleep(WATCH_SECONDS)
        raise Outage(self._hub.trouble)

    async def _send(self, shared: Log) -> None:
        """Send one batch at a time. New commands gather while the previous batch is in flight."""
        while True:
            await self._to_send.wait()
            self._to_send.clear()
            batch, self._outbox, self.waiting_bytes = self._outbox, [], 0
            asyncio.get_running_loop().call_soon(self._hub.make_room)
            if batch:
                await self._exchange(shared, batch)

    async def _exchange(self, shared: Log, batch: Batch) -> None:
        id = new_id()
        self._sent_id, self._sent = id, batch
        await shared.append(id, [command for command, _ in batch])
        while self._sent_id == id:
            await self._progress.wait()

    async def _receive(self, shared: Log) -> None:
        generation = self._hub.generation
        while True:
            origin, batch = await shared.next()
            if not self._hub.can_apply(generation):
                raise Outage(self._hub.trouble)
            own = origin.id == self._sent_id
            for command, reply in self._sent if own else zip(batch, itertools.repeat(_ignore)):
                opens = isinstance(command, commands.Open) and not self._queries.refusal(command)
                self._hub.apply(command, reply)
                if opens and isinstance(command, commands.Open):
                    self._opened(command, own)
            if own:
                self._sent_id, self._sent = "", []
            self._origin = origin
            progress, self._progress = self._progress, asyncio.Event()
            progress.set()
            # A node that is catching up reads no faster than its disk writes.
            full = self._hub.batch_bytes >= self._hub.batch_bytes_max
            await (self._hub.durable() if full else asyncio.sleep(0))

    def _opened(self, command: commands.Open, own: bool) -> None:
        key = (command.run, command.stream)
        if own:
            if len(self._places) > 2 * len(self._hub.presence.streams) + 1000:
                self._places = {
                    k: held for k, held in self._places.items() if self._hub.presence.publishers(*k)
                }
            self._places[key] = self._queries.place(*key)
        elif self._places.pop(key, None) and not self._is_opening(key):
            # Only an open with `only_after` proved that its peer was alive. Any other may be stale, so this
            # node's publisher is told to try again.
            code = Close.TRY_LATER if command.only_after is None else Close.REPLACED
            for publisher in self._hub.presence.publishers(*key):
                publisher.close(code, "another connection took over this stream")

    def _is_opening(self, key: tuple[str, str]) -> bool:
        """Whether this node has an `Open` for the stream that is still waiting to be applied."""
        return any(
            isinstance(c, commands.Open) and (c.run, c.stream) == key for c, _ in self._sent + self._outbox
        )

    def _leave(self, cause: str) -> None:
        if not self._hub.writable.is_set() or self._hub.stopping:
            cause = self._hub.trouble or cause
        elif cause not in self._causes_logged:
            self._causes_logged.append(cause)
            log.warning("%s", cause)
        if not self._hub.stopping:
            self._hub.refuse(cause, [])
