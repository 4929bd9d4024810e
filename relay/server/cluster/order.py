"""The hub of one node among several: a command is applied once JetStream has ordered it."""

import asyncio
import itertools
import logging
from collections import deque
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from relay import units, wire
from relay.cluster import snapshots
from relay.cluster.link import Extent, Link, Outage, Target
from relay.cluster.log import Log, Origin, Trimmed, mismatch, new_id
from relay.core import commands
from relay.core.commands import Command, Place
from relay.journal.disk import JournalError
from relay.journal.format import Chunk, Draft
from relay.server.cluster.background import Background
from relay.server.settings import Settings
from relay.server.state.hub import Hub, Reply, Unavailable
from relay.server.state.store import DISK_ERRORS, Reload, Store
from relay.wire import Close, Error, Message

# What a command adds to its lines in a message.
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


class ClusterHub(Hub):
    def __init__(self, store: Store, settings: Settings, target: Target) -> None:
        super().__init__(store)
        self._settings = settings
        self._target = target
        self._origin = Origin()
        self._joined: tuple[Link, Log, Background] | None = None
        self._snapshot: bytes | None = None
        self._stream_bytes = 0
        self._met_gap = False
        self._causes_logged: deque[str] = deque(maxlen=8)
        self._outbox: Batch = []
        self._outbox_bytes = 0
        self._to_send = asyncio.Event()
        # The one batch that this node has sent and not yet applied.
        self._sent_id = ""
        self._sent: Batch = []
        self._progress = asyncio.Event()
        # Where the next lines of each stream that is connected here must land, and when it was opened.
        self._places: dict[tuple[str, str], tuple[Place, str]] = {}

    @property
    def leading(self) -> bool:
        return self.trouble is None and self._joined is not None and self._joined[2].leading

    @property
    def may_lag(self) -> bool:
        return self.trouble is not None

    @property
    def has_room(self) -> bool:
        return self._outbox_bytes < self.batch_bytes_max and not self._stopping

    def submit(self, command: Command, reply: Reply = _ignore) -> None:
        if self.trouble is not None:
            reply([Error("unavailable", self.trouble)])
            return
        if isinstance(command, commands.Open):
            command = replace(command, fences=True)
        elif isinstance(command, commands.Publish):
            key, lines = (command.run, command.stream), command.lines
            place, opened_at = self._places.get(key, (Place(-1), ""))
            command.only_at = place
            crc32 = wire.stream_crc32(list(map(wire.as_stored, lines)), place.crc32)
            self._places[key] = (Place(place.fence, place.pos + len(lines), crc32), opened_at)
            self._outbox_bytes += sum(map(len, lines))
        self._outbox.append((command, reply))
        self._outbox_bytes += COMMAND_BYTES
        self._to_send.set()

    async def catch_up(self) -> bool:
        if self._joined and self.trouble is None:
            link, shared, _ = self._joined
            with suppress(Outage, Unavailable, TimeoutError):
                async with asyncio.timeout(CATCH_UP_SECONDS_MAX):
                    last = (await link.extent()).last
                    shared.reaches(last)
                    while self._origin.number < last:
                        await self._progress.wait()
                    await self.durable()
                    return True
        return False

    def fit_frame(self, bytes_max: int) -> int:
        """A frame's parts must all still be in the stream when its last one is read."""
        return min(int(bytes_max), self._stream_bytes // 4) if self._stream_bytes > 0 else int(bytes_max)

    async def run(self) -> None:
        committing, following = asyncio.create_task(super().run()), asyncio.create_task(self._follow())
        try:
            await asyncio.wait([committing, following], return_when=asyncio.FIRST_COMPLETED)
        finally:
            following.cancel()
            self.stop()
            await committing
        with suppress(asyncio.CancelledError):
            await following

    def _become_ready(self) -> None:
        """The disk is in order, but that is only the half of it."""
        self.trouble = "joining the cluster"

    async def _load(self, cause: Exception | None) -> None:
        if self._indexing:
            await self._indexing
        if self._snapshot:
            await self.store.offload("commit", self.store.adopt, self._snapshot, units.now())
            self._snapshot = None
        damage_found = self.store.reader.damage_found
        await super()._load(cause)
        if self.store.reader.damage_found > damage_found:
            # Or the next start would take that state from the index, and never meet the damage.
            await self.store.offload("commit", self.store.drop_index)
            raise JournalError(
                "this node's state rests on damaged records, so it would part from the others: move its "
                "data directory aside, and it starts again from the cluster"
            )
        self._origin = Origin.parse(self.store.journal.tip.origin)

    async def _append(self, records: Draft) -> Chunk:
        # Messages are applied whole, so a commit always ends where one does.
        return await self.store.offload("commit", self.store.journal.append, records, str(self._origin))

    async def _follow(self) -> None:
        """Each outage starts over, with the next NATS server."""
        for url in itertools.cycle(self._target.urls):
            await self._committing.wait()
            link, fatal = Link(self._target), None
            try:
                await link.connect(url)
                await self._take_part(link)
            except* JournalError as errors:
                fatal = _first(errors)
            except* (Outage, Unavailable, *DISK_ERRORS) as errors:
                self.note_error(_first(errors))
                self._met_gap = isinstance(_first(errors), Trimmed)
                self._leave(str(_first(errors)))
            finally:
                self._joined = None
                await link.close()
            if fatal:
                raise fatal
            if self._stopping:
                return  # An outage in the same instant hides the cancellation.
            await asyncio.sleep(REJOIN_SECONDS)

    async def _take_part(self, link: Link) -> None:
        machine, shared = self.machine, Log(link, self._origin)
        extent = await self._admit(link, shared)
        await shared.listen()
        background = Background(self, link, shared, self._settings)
        await background.share_tokens()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._receive(shared))
            group.create_task(self._watch(link, shared, extent.id))
            self.trouble = "catching up with the cluster"
            # Its own message coming back shows both that there is a quorum and that nothing is missing.
            await self._exchange(shared, [])
            await self.durable()
            if machine is not self.machine or not self._committing.is_set() or self._stopping:
                raise Outage(self.trouble)
            log.info("in the cluster, at seq %d", self.head)
            self._causes_logged.clear()
            self._joined = (link, shared, background)
            super()._become_ready()
            group.create_task(background.run())
            await self._send(shared)

    async def _admit(self, link: Link, shared: Log) -> Extent:
        """Make sure that this journal is a prefix of the cluster's, and that the rest can be had."""
        journal = self.store.journal
        if journal.tip.head and not journal.tip.origin:
            raise JournalError("this data directory was written outside a cluster: pass an empty --data-dir")
        extent = await link.ensure_streams(create=not journal.tip.head)
        if extent is None:
            raise mismatch(f"the stream {self._target.name} does not exist")
        if journal.id != extent.id:
            if journal.tip.head:
                raise JournalError("this data directory belongs to another cluster: pass an empty --data-dir")
            await self.store.offload("commit", journal.renew, units.now(), extent.id)
        await shared.check(extent)
        self._stream_bytes = extent.bytes_max
        behind = shared.applied.number + 1 < extent.first
        # The next message may be there, and the parts that it names gone.
        met_gap, self._met_gap = self._met_gap, False
        if behind or met_gap:
            manifest = await snapshots.find(link)
            if manifest and manifest.origin.number >= max(extent.first - 1, shared.applied.number + 1):
                await self._go_on_from(link, manifest)
            if behind:
                raise Outage("behind the stream's retention: waiting for another node's snapshot")
        return extent

    async def _go_on_from(self, link: Link, manifest: snapshots.Manifest) -> NoReturn:
        cause = "behind the stream's retention: going on from a snapshot"
        await self.durable()
        if manifest.head <= self.head:
            self._origin = manifest.origin  # The messages that are gone made no record.
        else:
            self._snapshot = await snapshots.load(link, manifest)
            self._fault = Reload(cause)
            self._wake.set()
        raise Outage(cause)

    async def _watch(self, link: Link, shared: Log, id: str) -> None:
        """Notices a lost quorum, and messages that nobody announced, also while this node sends nothing."""
        machine = self.machine
        while machine is self.machine and self._committing.is_set():
            extent = await link.extent()
            if extent.id != id:
                raise mismatch("the stream was deleted and made again")
            shared.reaches(extent.last)
            await asyncio.sleep(WATCH_SECONDS)
        raise Outage(self.trouble)

    async def _send(self, shared: Log) -> None:
        """One batch at a time: the next gathers while this one is on its way."""
        while True:
            await self._to_send.wait()
            self._to_send.clear()
            batch, self._outbox, self._outbox_bytes = self._outbox, [], 0
            asyncio.get_running_loop().call_soon(self._make_room)
            if batch:
                await self._exchange(shared, batch)

    async def _exchange(self, shared: Log, batch: Batch) -> None:
        id = new_id()
        self._sent_id, self._sent = id, batch
        await shared.append(id, [command for command, _ in batch])
        while self._sent_id == id:
            await self._progress.wait()

    async def _receive(self, shared: Log) -> None:
        machine = self.machine
        while True:
            origin, batch = await shared.next()
            if machine is not self.machine or not self._committing.is_set() or self._fault or self._stopping:
                raise Outage(self.trouble)
            own = origin.id == self._sent_id
            for command, reply in self._sent if own else zip(batch, itertools.repeat(_ignore)):
                self._apply(command, reply)
                if isinstance(command, commands.Open):
                    self._opened(command, own)
            if own:
                self._sent_id, self._sent = "", []
            self._origin = origin
            progress, self._progress = self._progress, asyncio.Event()
            progress.set()
            # A node that is catching up reads no faster than its disk writes.
            await (self.durable() if self._batch_bytes >= self.batch_bytes_max else asyncio.sleep(0))

    def _opened(self, command: commands.Open, own: bool) -> None:
        key = (command.run, command.stream)
        if self.machine.refusal(command):
            return
        if own:
            if len(self._places) > 2 * len(self.presence.streams) + 1000:
                self._places = {k: held for k, held in self._places.items() if self.presence.publishers(*k)}
            self._places[key] = (self.machine.place(*key), command.at)
        elif (held := self._places.pop(key, None)) and not self._is_opening(key):
            # One that a cut-off node held back is its client's own earlier try, so the client must come back.
            code = Close.TRY_LATER if command.at < held[1] else Close.REPLACED
            for publisher in self.presence.publishers(*key):
                publisher.close(code, "another connection took over this stream")

    def _is_opening(self, key: tuple[str, str]) -> bool:
        """Whether the connection here is a still newer one, whose own turn in the order is yet to come."""
        return any(
            isinstance(c, commands.Open) and (c.run, c.stream) == key for c, _ in self._sent + self._outbox
        )

    def _leave(self, cause: str) -> None:
        if not self._committing.is_set() or self._stopping:
            cause = self.trouble or cause
        elif cause not in self._causes_logged:
            self._causes_logged.append(cause)
            log.warning("%s", cause)
        if not self._stopping:
            self._refuse(cause, [])

    def _refuse(self, trouble: str, waiting: list[Reply]) -> None:
        waiting = waiting + [reply for _, reply in self._sent + self._outbox]
        self._sent_id, self._sent, self._outbox, self._outbox_bytes, self._places = "", [], [], 0, {}
        for observer in self.on_stale if self.ready.is_set() else ():
            observer(trouble)
        super()._refuse(trouble, waiting)
