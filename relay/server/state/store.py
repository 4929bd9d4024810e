"""Holds the journal, its reader and its index, and the threads on which their blocking work runs."""

import errno
import logging
import sqlite3
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, TypeGuard, TypeVar

import msgspec

from relay.core.machine import Machine
from relay.core.matching import listed
from relay.core.model import Approval
from relay.journal import checkpoint, conversion, index, recovery, retention, segments
from relay.journal.calls import Calls
from relay.journal.disk import UNFINISHED, Directory, JournalError, sync_directory
from relay.journal.index import Bookmark, Index
from relay.journal.journal import Journal
from relay.journal.reader import Reader
from relay.server.settings import Settings
from relay.server.state.threads import ThreadPool

DISK_ERRORS = (OSError, sqlite3.Error)
OWN_FAULT = "the relay met a fault of its own: see its log"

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
        # Retention removes whole segments, so a segment's size and age must stay within its limits.
        size = min(settings.segment_size, (settings.retain_size or settings.segment_size * 4) // 4)
        age = min(settings.segment_age, settings.retain_age or settings.segment_age)
        indexed = index.peek_bookmark(data_dir / index.NAME)
        self.journal = Journal(directory, size, age, indexed.chain)
        # A cluster's node is exempt, since it gets the missing records back from the cluster.
        if indexed.head > (head := self.journal.tip.head) and not settings.nats:
            lost = f"seq {head + 1} to {indexed.head} were durable, and are gone from the journal"
            log.error("%s: it goes on under a new id, since their numbers will be used again", lost)
            self.journal.disown()
        self.journal.sweep()
        self.reader = Reader(self.journal)
        self.calls = Calls(directory, self.reader)
        # The index's WAL file counts towards `retain_size`, so its bound scales with the segment size.
        self._log_bytes = min(max(size // 8, 64 << 10), index.LOG_BYTES_MAX)
        self._index_path = data_dir / index.NAME
        self._index_open = False
        self._prices = listed(settings.price)
        # Held by background work and by whatever replaces the index, so that the two never overlap.
        self._index_lock = threading.Lock()
        self.stopping = threading.Event()
        self._pools = {name: ThreadPool(name, threads) for name, threads in _THREADS.items()}

    def offload(self, pool: PoolName, work: Callable[..., Result], *arguments: object) -> Awaitable[Result]:
        return self._pools[pool].submit(work, arguments)

    def recover(self, trouble: Exception | None) -> Machine:
        """Read state from disk. If `trouble` shows that the index is corrupt, rebuild the index first."""
        with self._index_lock:
            if is_index_damage(trouble):
                log.warning("rebuilding %s: %s", index.NAME, trouble)
                self.drop_index()
            if not self._index_open:
                if index.peek_version(self._index_path) == 1:
                    conversion.convert(self._index_path, self.calls, self._can_rebuild())
                self.index = recovery.open_index(self._index_path, self.reader, self._log_bytes)
                self.index.prices = self._prices
                self._index_open = True
            return recovery.recover(self.journal, self.reader, self.index, self.stopping)

    def map_older_records(self) -> None:
        with self._index_lock:
            if self._index_is_whole:
                recovery.map_older_records(self.reader, self.index, self.stopping)

    def save_checkpoint(self) -> int:
        """Write a checkpoint and return its last seq, or 0 if the index is closed or being rebuilt."""
        with self._index_lock:
            if not self._index_is_whole:
                return 0
            return checkpoint.write(self.journal.directory, self.index, self.stopping).head

    def save_spare(self) -> None:
        """Write the spare checkpoint, which shortens a rebuild of the index.

        It is skipped while records are unreadable, or a rebuild would miss them even after a repair.
        """
        with self._index_lock:
            if self._index_is_whole and not self.index.spans(index.UNREADABLE, 0):
                directory = Directory(self._index_path.parent)
                checkpoint.write(directory, self.index, self.stopping, checkpoint.SPARE_NAME)

    def saved_checkpoint(self) -> Bookmark:
        """Return the bookmark of the journal's checkpoint, or an empty bookmark if none is valid."""
        with suppress(JournalError):
            found = checkpoint.check(self.journal.directory)
            if found and self.reader.has_commit(found.head, found.chain):
                return found
        return Bookmark()

    def first_to_keep(self, limits: retention.Limits) -> int:
        other_bytes = 0
        for directory in (self.journal.directory, Directory(self._index_path.parent)) if limits.size else ():
            for name in directory.names():
                if not (segments.is_segment(name) or name.endswith(UNFINISHED) or name == "journal"):
                    with suppress(FileNotFoundError):
                        other_bytes += directory.size(name)
        horizon = self.index.bookmark.horizon if self._index_open else 1
        return retention.first_to_keep(self.journal, limits, other_bytes, horizon)

    def remove_before(self, first: int) -> bool:
        """Remove records before `first` from every file. Return False if the index still holds them."""
        with self._index_lock:
            if not self._index_is_whole or self.index.bookmark.horizon < first:
                return False
            self._remove_spare()
            wanted = self.index.stored_calls(first)
            for seq, call in self.calls.read_unkept(wanted):
                self.calls.keep(seq, call)
            checkpoint.write(self.journal.directory, self.index, self.stopping)
            self.calls.drop_others(wanted, first)
            self.journal.remove_leftovers(first)
            with suppress(JournalError):
                if (
                    misfit := checkpoint.check(self.journal.directory, checkpoint.MISFIT_NAME)
                ) and misfit.head < first:
                    self.journal.directory.remove(checkpoint.MISFIT_NAME)
            self.journal.remove_before(first)
            return True

    def scrub_index(self) -> None:
        with self._index_lock:
            if self._index_open:
                self.index.scrub()

    def free_disk(self, limits: retention.Limits) -> None:
        """Remove the oldest segment if retention would, without first writing a checkpoint.

        This is for a full disk. Until the next checkpoint, only the index knows the segment's open approvals.
        """
        with self._index_lock:
            self._remove_spare()
            if self.first_to_keep(limits) <= self.journal.segments[0].first:
                return
            first = self.journal.segments[1].first
            with index.peek(self._index_path, untouched=not self._index_open) as connection:
                if not (indexed := index.read_bookmark(connection)).chain or indexed.head < first - 1:
                    return
                unkept = list(self.calls.read_unkept(index.read_stored_calls(connection, first)))
            log.warning("the disk is full: removing the records before %d to make room", first)
            self.journal.remove_before(first)
            for seq, call in unkept:
                self.calls.keep(seq, call)

    def drop_index(self) -> None:
        self._close_index()
        Index.delete(self._index_path)

    def write_snapshot(self) -> tuple[Bookmark, BinaryIO]:
        """Write a checkpoint for another node to a temporary file, with large calls inline."""

        def whole(rows: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
            for table, body in rows:
                if table == "approvals" and '"stored":[' in body:
                    approval = msgspec.json.decode(body, type=Approval)
                    approval.call = next(self.calls.read([approval.call])) or approval.call
                    body = msgspec.json.encode(approval).decode()
                yield table, body

        file = self.unnamed_file()
        with self.index.dump() as (bookmark, rows):
            file.writelines(checkpoint.encode(bookmark, whole(rows)))
        file.seek(0)
        return bookmark, file

    def unnamed_file(self) -> BinaryIO:
        return tempfile.TemporaryFile(dir=self._index_path.parent)

    def adopt(self, snapshot: BinaryIO, now: str) -> None:
        """Resume from another node's checkpoint. After a crash at any step, this node is merely behind."""
        directory = self.journal.directory
        with self._index_lock:
            snapshot.seek(0)
            directory.put(checkpoint.NAME, iter(lambda: snapshot.read(1 << 20), b""))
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
        """Whether the index is open and complete. It has no chain value during a rebuild."""
        return self._index_open and bool(self.index.bookmark.chain)

    def _can_rebuild(self) -> bool:
        return not self.journal.segments or self.journal.segments[0].first <= self.saved_checkpoint().head + 1

    def _remove_spare(self) -> None:
        Directory(self._index_path.parent).remove(checkpoint.SPARE_NAME)

    def _close_index(self) -> None:
        if self._index_open:
            self._index_open = False
            self.index.close()


def is_index_damage(error: BaseException | None) -> TypeGuard[sqlite3.DatabaseError]:
    """Whether the index file is corrupt. Subclasses of `DatabaseError` blame the disk or the caller."""
    return type(error) is sqlite3.DatabaseError


def is_disk_full(error: BaseException) -> bool:
    """Any `OperationalError` counts, since SQLite reports an I/O error when its WAL file has no room."""
    return isinstance(error, sqlite3.OperationalError) or getattr(error, "errno", 0) in (
        errno.ENOSPC,
        errno.EDQUOT,
    )


def describe_trouble(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot write the journal: {error.strerror or error}"
    if isinstance(error, sqlite3.Error):
        return f"cannot use the index: {error}"
    if isinstance(error, Reload):
        return str(error)
    return OWN_FAULT
