"""Applies commands as they arrive, commits them in batches, and replies only after the commit.

While one sync runs in a thread, the next batch gathers. State in memory is ahead of the disk, so code that
shows state waits for `durable` first. After a failed commit, state is discarded and read again from disk.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from itertools import product

from msgspec import Struct

from relay import units
from relay.core import calls, commands
from relay.core.commands import Command
from relay.core.effects import Effects
from relay.core.machine import Machine
from relay.core.model import Approval
from relay.dialects.facts import Asked
from relay.journal.disk import JournalError
from relay.journal.format import Chunk, Draft
from relay.journal.index import Bookmark
from relay.journal.recovery import bookmark_at
from relay.journal.tables import Rows
from relay.server.clock import Clock
from relay.server.state.order import LocalOrder, Order, Reply
from relay.server.state.presence import Presence
from relay.server.state.store import (
    DISK_ERRORS,
    Reload,
    Store,
    describe_trouble,
    is_disk_full,
    is_index_damage,
)
from relay.wire import Close, Error, Message

BATCH_BYTES_MAX = 1 << 20
# The approximate size that a record adds to its event's line.
RECORD_BYTES = 200
# Records are packed for the journal once there are this many, while the processor still has them in cache.
PACK_RECORDS = 64
INDEX_LAG_SECONDS = 1.0
INDEX_LAG_RECORDS = 50_000
RETRY_SECONDS = 0.5
RELOAD_SECONDS_MAX = 5
# The least time between index rebuilds. Damage that a rebuild does not fix must not keep publishers out.
REBUILD_PAUSE_SECONDS = 600

log = logging.getLogger(__name__)


class Unavailable(Exception):
    """The daemon cannot answer at the moment. The message gives the cause."""


class Committed(Struct):
    """One batch, now durable."""

    effects: Effects
    chunk: Chunk
    seconds: float


class Hub:
    """Owns the state and the commit loop.

    `machine` and `store` are internal to this package. The rest of the daemon reads through `Queries`.
    """

    machine: Machine

    def __init__(self, store: Store, make_order: Callable[["Hub"], Order] = LocalOrder) -> None:
        self.store = store
        self.presence = Presence()
        self.clock = Clock()
        # The last record that is durable and has been announced.
        self.head = store.journal.tip.head
        # Why nothing can be made durable, or None while all is well.
        self.trouble: str | None = "starting: reading the journal"
        # Whether the trouble is that the disk has no room.
        self.disk_is_full = False
        self.batch_bytes_max = min(BATCH_BYTES_MAX, store.journal.segment_bytes)
        self.on_commit: list[Callable[[Committed], None]] = []
        # Called for a new request before its commit, so a command submitted now shares that commit. The
        # second argument is the whole call, or None if its content was set aside in an earlier commit.
        self.on_asked: list[Callable[[Approval, Asked | None], None]] = []
        # Called with each applied Publish, from any node, and its approximate size in the journal.
        self.on_published: list[Callable[[commands.Publish, int], None]] = []
        # Called after each batch's messages, so that a connection can send all of its messages in one frame.
        self.to_flush: list[Callable[[], None]] = []
        # Called with the cause when this node loses its cluster.
        self.on_stale: list[Callable[[str], None]] = []
        # Each implies the one before: state is in memory; the disk accepts commits; commands are accepted.
        self.loaded = asyncio.Event()
        self.writable = asyncio.Event()
        self.ready = asyncio.Event()
        # How often state has been read from disk. Changes seen in an earlier generation may have been undone.
        self.generation = 0
        self._replies: list[tuple[Reply, list[Message], int]] = []
        self._draft = Draft()
        self.batch_bytes = 0
        self._blocked: deque[Callable[[], None]] = deque()
        self._wake = asyncio.Event()
        self._fault: Exception | None = None
        self._indexing: asyncio.Task[None] | None = None
        self._indexed_at = -math.inf
        self._next_rebuild_at = 0.0
        self.stopping = False
        self.order = make_order(self)

    @property
    def leading(self) -> bool:
        """Whether this node runs the tasks that only one node may: deadlines, rules and notifications."""
        return self.trouble is None and self.loaded.is_set() and self.order.leads

    @property
    def may_lag(self) -> bool:
        """Whether other nodes may have records that this one cannot get just now."""
        return self.order.shared and self.trouble is not None

    @property
    def has_room(self) -> bool:
        return self.order.waiting_bytes < self.batch_bytes_max and not self.stopping

    def when_room(self, resume: Callable[[], None]) -> None:
        """Call `resume` when the batch has room. Waiting publishers resume in order of arrival."""
        self._blocked.append(resume)

    def submit(self, command: Command, reply: Reply = lambda _: None) -> None:
        """`reply` is called once the command is durable, or with an `unavailable` error."""
        if self.trouble is not None:
            reply([Error("unavailable", self.trouble)])
        else:
            self.order.submit(command, reply)

    async def call(self, command: Command) -> Message:
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self.submit(command, lambda replies: None if answer.done() else answer.set_result(replies[0]))
        return await answer

    async def durable(self) -> None:
        """Wait until the current state is on disk. Raises `Unavailable` if its commit fails."""
        if not self.loaded.is_set():
            raise Unavailable(self.trouble)
        if self.machine.head > self.head and not await self._await_batch():
            raise Unavailable(self.trouble)

    async def reloaded(self) -> None:
        """Wait for state to be read again after a failure. Raises `Unavailable` if that takes too long."""
        try:
            async with asyncio.timeout(RELOAD_SECONDS_MAX):
                await self.loaded.wait()
        except TimeoutError:
            raise Unavailable(self.trouble) from None

    async def index_through(self, seq: int) -> None:
        """Bring the index up to `seq` without its usual lag. Raises `Unavailable`."""
        while self.store.index.bookmark.head < seq:
            if not self.ready.is_set():
                raise Unavailable(self.trouble)
            self._indexed_at = -math.inf
            await self._await_batch()
            if self._indexing:
                await asyncio.shield(self._indexing)

    def nudge(self) -> None:
        """Wake the commit loop, so that it checks whether a rotation or an index write is due."""
        self._wake.set()

    def note_error(self, error: BaseException) -> None:
        """Rebuild the index if this error, which may come from any reader, shows that it is damaged."""
        if is_index_damage(error) and self.writable.is_set() and time.monotonic() >= self._next_rebuild_at:
            self._next_rebuild_at = time.monotonic() + REBUILD_PAUSE_SECONDS
            self.reload(error)

    def reload(self, cause: Exception) -> None:
        """Throw state away, and read it from disk again."""
        self._fault = cause
        self._wake.set()

    def stop(self) -> None:
        """Take no more commands. `run` returns once those already taken are durable."""
        self.trouble, self.stopping = "the relay is stopping", True
        self.ready.clear()
        self.store.stopping.set()
        self._wake.set()

    async def run(self) -> None:
        await self.order.run(self._commit_and_recover)

    async def _commit_and_recover(self) -> None:
        cause: Exception | None = None
        while not self.stopping:
            try:
                if not self.loaded.is_set():
                    await self._load(cause)
                await self.store.offload("commit", self.store.journal.repair, units.now())
                if cause:
                    await self._write_index(*self._take_changes())
                    log.info("writing works again")
                self.disk_is_full = False
                self.writable.set()
                if not self.stopping:
                    self.order.disk_ready()
                await self._commit_until_stopped()
            except (JournalError, MemoryError):
                raise
            except Exception as error:
                first_failure, cause = self.writable.is_set(), error
                self._fail(error)
                if not first_failure and not self.stopping:
                    await asyncio.sleep(RETRY_SECONDS)

    async def _await_batch(self) -> bool:
        """Wait for the batch that is gathering, and return whether it was committed."""
        answer: asyncio.Future[list[Message]] = asyncio.get_running_loop().create_future()
        self._replies.append((lambda said: None if answer.done() else answer.set_result(said), [], 0))
        self._wake.set()
        return not await answer

    def serve(self) -> None:
        """Start accepting commands. Only the `Order` calls this."""
        self.trouble = None
        self.ready.set()

    def can_apply(self, generation: int) -> bool:
        """Whether state is still of that generation, and can be committed. Only the `Order` calls this."""
        return generation == self.generation and self.writable.is_set() and not (self._fault or self.stopping)

    def apply(self, command: Command, reply: Reply) -> None:
        """Apply a command whose turn has come. Only the `Order` calls this."""
        effects = self.machine.effects
        asked = len(effects.asked)
        try:
            replies = self.machine.apply(command)
            if len(effects.records) >= PACK_RECORDS:
                self._pack()
        except Exception as error:
            # State may be half changed. The commit loop drops it, as it does after a failed write.
            self._fault, self.trouble = error, describe_trouble(error)
            replies = []
        self._replies.append((reply, replies, len(effects.outgoing)))
        if type(command) is commands.Publish:
            size = sum(map(len, command.lines)) + RECORD_BYTES * len(command.lines)
            self.batch_bytes += size
            for count in self.on_published:
                count(command, size)
        self._wake.set()
        if len(effects.asked) > asked:
            for approval, observer in product(effects.asked[asked:], self.on_asked):
                call = approval.call
                observer(
                    approval, calls.restore(call, effects.calls.get(call.stored.seq)) if call.stored else call
                )

    def _pack(self) -> None:
        records = self.machine.effects.records
        self._draft.add(records)
        records.clear()

    async def _load(self, cause: Exception | None) -> None:
        if self._indexing:
            await self._indexing
        self._fault = None
        self.machine = await self.order.load(lambda: self.store.offload("commit", self.store.recover, cause))
        self.generation += 1
        self.head, self._draft = self.machine.head, Draft()
        self.loaded.set()

    async def _commit_until_stopped(self) -> None:
        journal = self.store.journal
        while not self.stopping or self._replies:
            await self._wake.wait()
            if not self.stopping:
                self._wake.clear()
            if self._fault:
                raise self._fault
            await self._commit()
            if journal.rotation_due(self.clock.now()):
                await self.store.offload("commit", journal.rotate, units.now())
        if self._indexing:
            await self._indexing
        await self._write_index(*self._take_changes())

    async def _commit(self) -> None:
        self._pack()
        records, self._draft = self._draft, Draft()
        effects, count = self.machine.take_effects(), len(self._replies)
        horizon = self.machine.entities.horizon
        rows = Rows.of(self.machine.entities.take_changes()) if self._index_due() else None
        self.batch_bytes = 0
        if self._blocked:
            # Deferred, so that the write starts first and publishers fill the next batch while it runs.
            asyncio.get_running_loop().call_soon(self.make_room)
        if records:
            started = time.perf_counter()
            chunk = await self.store.offload("commit", self.store.journal.append, records, self.order.origin)
            seconds, self.head = time.perf_counter() - started, chunk.last
        replies, self._replies = self._replies[:count], self._replies[count:]
        self._announce(effects, replies)
        if records:
            committed = Committed(effects, chunk, seconds)
            for observer in self.on_commit:
                observer(committed)
        if rows:
            bookmark = bookmark_at(self.store.journal.tip, horizon)
            self._indexing = asyncio.create_task(self._index_in_background(rows, bookmark))

    def _announce(self, effects: Effects, replies: list[tuple[Reply, list[Message], int]]) -> None:
        """Send replies and messages in command order, so that a new connection gets each message once."""
        told = 0
        for reply, messages, outgoing_so_far in replies:
            reply(messages)
            while told < outgoing_so_far:
                item = effects.outgoing[told]
                told += 1
                for publisher in self.presence.publishers(item.run, item.stream):
                    publisher.tell(item.message)
        self._flush()

    def _flush(self) -> None:
        flushes, self.to_flush = self.to_flush, []
        for flush in flushes:
            flush()

    def make_room(self) -> None:
        """Resume waiting publishers for as long as the batch has room."""
        while self._blocked and self.has_room:
            self._blocked.popleft()()

    def _index_due(self) -> bool:
        lag = self.machine.head - self.store.index.bookmark.head
        if not lag or self._indexing:
            return False
        return lag >= INDEX_LAG_RECORDS or time.monotonic() - self._indexed_at >= INDEX_LAG_SECONDS

    def _take_changes(self) -> tuple[Rows, Bookmark]:
        entities = self.machine.entities
        return Rows.of(entities.take_changes()), bookmark_at(self.store.journal.tip, entities.horizon)

    async def _write_index(self, rows: Rows, bookmark: Bookmark) -> None:
        entities = self.machine.entities
        try:
            await self.store.offload("index", self.store.index.write, rows, bookmark)
        except DISK_ERRORS:
            # These changes are no longer marked as unwritten, so only a reload can recover them.
            self.loaded.clear()
            raise
        entities.evict(self.presence.streams)

    async def _index_in_background(self, rows: Rows, bookmark: Bookmark) -> None:
        try:
            await self._write_index(rows, bookmark)
        except DISK_ERRORS as error:
            self.reload(error)
        finally:
            self._indexing, self._indexed_at = None, time.monotonic()

    def _fail(self, error: Exception) -> None:
        trouble, self.disk_is_full = describe_trouble(error), is_disk_full(error)
        if trouble != self.trouble or self.writable.is_set():
            log.error("%s", trouble, exc_info=None if isinstance(error, (Reload, *DISK_ERRORS)) else error)
        if self.writable.is_set():
            self.loaded.clear()
        self.writable.clear()
        self.batch_bytes = 0
        replies, self._replies = self._replies, []
        self.refuse(trouble, [reply for reply, _, _ in replies])

    def refuse(self, trouble: str, waiting: list[Reply]) -> None:
        """Stop accepting commands, fail those that wait, and disconnect all publishers."""
        for observer in self.on_stale if self.order.shared and self.ready.is_set() else ():
            observer(trouble)
        self.ready.clear()
        self.trouble = trouble
        for reply in waiting + self.order.drop_waiting():
            reply([Error("unavailable", trouble)])
        self._flush()
        self._blocked.clear()
        for publisher in self.presence.everyone():
            publisher.close(Close.TRY_LATER, trouble)
