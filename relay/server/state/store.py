"""The journal, its reader and its index as one thing, with the threads on which their blocking work runs."""

import logging
import sqlite3
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, TypeGuard, TypeVar

from relay.core.machine import Machine
from relay.journal import checkpoint, index, recovery
from relay.journal.disk import Directory, sync_directory
from relay.journal.index import Bookmark, Index
from relay.journal.journal import Journal
from relay.journal.reader import Reader
from relay.server.settings import Settings
from relay.server.state.threads import ThreadPool

DISK_ERRORS = (OSError, sqlite3.Error)

Result = TypeVar("Result")
# Separate threads, so that a slow replay or compression never delays a commit.
PoolName = Literal["commit", "index", "upkeep", "read"]
_THREADS: dict[PoolName, int] = {"commit": 1, "index": 1, "upkeep": 1, "read": 2}

log = logging.getLogger(__name__)


class Reload(Exception):
    """State must be read from disk again, though nothing failed. The message says why."""


class Store:
    index: Index

    def __init__(self, directory: Directory, data_dir: Path, settings: Settings) -> None:
        # Retention removes whole segments, so they must be smaller and younger than what it keeps.
        size = min(settings.segment_size, (settings.retain_size or settings.segment_size * 4) // 4)
        age = min(settings.segment_age, settings.retain_age or settings.segment_age)
        indexed = index.peek_bookmark(data_dir / index.NAME)
        self.journal = Journal(directory, size, age, indexed.chain)
        # A node gets those records back from its cluster.
        if indexed.head > (head := self.journal.tip.head) and not settings.nats:
            lost = f"seq {head + 1} to {indexed.head} were durable, and are gone from the journal"
            log.error("%s: it goes on under a new id, since their numbers will be used again", lost)
            self.journal.disown()
        self.journal.sweep()
        self.reader = Reader(self.journal)
        self._index_path = data_dir / index.NAME
        self._index_open = False
        # Keeps the index from being replaced under background work.
        self._steady = threading.Lock()
        self.stopping = threading.Event()
        self._pools = {name: ThreadPool(name, threads) for name, threads in _THREADS.items()}

    def offload(self, pool: PoolName, work: Callable[..., Result], *arguments: object) -> Awaitable[Result]:
        return self._pools[pool].submit(work, arguments)

    def recover(self, trouble: Exception | None) -> Machine:
        """State as the disk has it. An index that proved corrupt is rebuilt."""
        with self._steady:
            if is_index_damage(trouble):
                log.warning("rebuilding %s: %s", index.NAME, trouble)
                self.drop_index()
            if not self._index_open:
                self.index = recovery.open_index(self._index_path, self.reader)
                self._index_open = True
            return recovery.recover(self.journal, self.reader, self.index, self.stopping)

    def map_older_records(self) -> None:
        with self._steady:
            if self._index_is_whole:
                recovery.map_older_records(self.reader, self.index, self.stopping)

    def save_checkpoint(self) -> int:
        """The seq that it reaches, or 0 if the index is in no state to be saved."""
        with self._steady:
            if not self._index_is_whole:
                return 0
            return checkpoint.write(self.journal.directory, self.index, self.stopping).head

    def save_spare(self) -> None:
        """Not while records are missing: state that rests on a hole must not outlast the hole's repair."""
        with self._steady:
            if self._index_is_whole and not self.index.spans(index.UNREADABLE, 0):
                directory = Directory(self._index_path.parent)
                checkpoint.write(directory, self.index, self.stopping, checkpoint.SPARE_NAME)

    def drop_index(self) -> None:
        self._close_index()
        Index.delete(self._index_path)

    def snapshot(self) -> tuple[Bookmark, bytes]:
        """A checkpoint for another node."""
        with self.index.dump() as (bookmark, rows):
            return bookmark, b"".join(checkpoint.encode(bookmark, rows))

    def adopt(self, snapshot: bytes, now: str) -> None:
        """Go on from another node's checkpoint. A crash at any step leaves a node that is still behind."""
        directory = self.journal.directory
        with self._steady:
            directory.put(checkpoint.NAME, [snapshot])
            bookmark = checkpoint.check(directory)
            assert bookmark is not None
            self.drop_index()
            sync_directory(self._index_path.parent)
            self.journal.resume(now, bookmark.head, bookmark.chain, bookmark.origin)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()
        self.journal.close()
        self._close_index()

    @property
    def _index_is_whole(self) -> bool:
        """A rebuild that is under way has no chain value."""
        return self._index_open and bool(self.index.bookmark.chain)

    def _close_index(self) -> None:
        if self._index_open:
            self._index_open = False
            self.index.close()


def is_index_damage(error: BaseException | None) -> TypeGuard[sqlite3.DatabaseError]:
    """The subclasses blame the disk or the caller, and not the file."""
    return type(error) is sqlite3.DatabaseError


def describe_trouble(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot write the journal: {error.strerror or error}"
    if isinstance(error, sqlite3.Error):
        return f"cannot use the index: {error}"
    if isinstance(error, Reload):
        return str(error)
    return "the relay met a fault of its own: see its log"
