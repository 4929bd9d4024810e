"""Recovers state by replaying the journal on top of the index, a checkpoint, or nothing."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event

from relay import wire
from relay.core.entities import Entities, extend_spans
from relay.core.machine import Machine
from relay.journal import checkpoint
from relay.journal.calls import Calls
from relay.journal.disk import Directory, JournalError
from relay.journal.format import Chunk
from relay.journal.index import LOG_BYTES_MAX, Bookmark, Index
from relay.journal.journal import Journal, Tip
from relay.journal.reader import Reader
from relay.journal.tables import Rows

# A long replay flushes its state to the index at these limits, to bound memory.
RECORDS_IN_MEMORY_MAX = 100_000
CLOSED_IN_MEMORY_MAX = 10_000
RECORDS_MAPPED_AT_ONCE = 20_000
# The bookmark while a checkpoint is being loaded. It matches no commit, so a crash restarts the rebuild.
_UNFINISHED = Bookmark(-1)

log = logging.getLogger(__name__)


def bookmark_at(tip: Tip, horizon: int) -> Bookmark:
    return Bookmark(tip.head, tip.chain, horizon, tip.segment.first, tip.origin)


def open_index(path: Path, reader: Reader, log_bytes: int = LOG_BYTES_MAX) -> Index:
    """Open the index, or replace it with an empty one if its bookmark is not a commit of this journal."""
    try:
        index = Index(path, log_bytes)
    except sqlite3.OperationalError:
        raise  # The disk is at fault, not the file.
    except sqlite3.DatabaseError as error:
        log.warning("rebuilding %s: %s", path.name, error)
    else:
        bookmark = index.bookmark
        if bookmark == Bookmark() or reader.has_commit(bookmark.head, bookmark.chain):
            return index
        log.warning("rebuilding %s: the journal lacks seq %d as it was indexed", path.name, bookmark.head)
        index.close()
    Index.delete(path)
    return Index(path, log_bytes)


def recover(journal: Journal, reader: Reader, index: Index, stopping: Event) -> Machine:
    tip = journal.tip
    if index.bookmark.head <= 0:
        _restore_newest(journal, reader, index)
    entities = Entities(index, index.bookmark.horizon, index.live_runs(), index.journal_rules())
    machine = Machine(entities, index.bookmark.head)
    for count, record in enumerate(_records(reader, index, machine.head + 1, tip.head, stopping), 1):
        machine.enter(record)
        machine.effects.calls.clear()
        if (
            not count % RECORDS_IN_MEMORY_MAX
            or len(entities.approvals) - entities.open_count > CLOSED_IN_MEMORY_MAX
        ):
            # This bookmark has no chain value, so a crash here makes the next start rebuild from the
            # beginning.
            index.write(Rows.of(entities.take_changes()), Bookmark(machine.head, "", entities.horizon))
            entities.evict({})
            machine.take_effects()
    machine.head = tip.head
    machine.take_effects()
    if index.bookmark.head > 0 and not index.bookmark.chain:
        index.write(Rows.of(entities.take_changes()), bookmark_at(tip, entities.horizon))
        entities.evict({})
    return machine


def map_older_records(reader: Reader, index: Index, stopping: Event) -> None:
    """Find the spans for one batch of the records before the checkpoint, working from newest to oldest."""
    horizon, last = index.bookmark.horizon, index.unmapped
    first = max(horizon, last - RECORDS_MAPPED_AT_ONCE + 1)
    spans: dict[str, list[int]] = {}
    for record in _records(reader, index, first, last, stopping):
        if record.run:
            extend_spans(spans.setdefault(record.run, []), record.seq, record.seq)
    index.write_map(spans, first - 1 if first > horizon else 0)


def _records(reader: Reader, index: Index, first: int, last: int, stopping: Event) -> Iterator[wire.Record]:
    for piece in reader.read_all(first, last):
        if stopping.is_set():
            raise InterruptedError("the relay is stopping")
        if isinstance(piece, Chunk):
            yield from map(wire.decode_record, piece.lines())
        else:
            index.note_hole(piece.first, piece.last)


def _restore_newest(journal: Journal, reader: Reader, index: Index) -> None:
    directory, name, bookmark = journal.directory, checkpoint.NAME, _find_checkpoint(journal, reader)
    beside_index = Directory(index.path.parent)
    with suppress(JournalError):
        spare = checkpoint.check(beside_index, checkpoint.SPARE_NAME)
        if spare and spare.head > bookmark.head and reader.has_commit(spare.head, spare.chain):
            directory, name, bookmark = beside_index, checkpoint.SPARE_NAME, spare
    if bookmark != Bookmark():
        set_aside = Calls(journal.directory, reader).set_aside
        for rows in Rows.batches(map(set_aside, checkpoint.load(directory, name))):
            index.write(rows, _UNFINISHED)
        index.write_map({}, bookmark.head)
        index.write(Rows(), bookmark)


def _find_checkpoint(journal: Journal, reader: Reader) -> Bookmark:
    try:
        bookmark = checkpoint.check(journal.directory)
        if bookmark and not _fits(bookmark, journal, reader):
            # Rename it now: once the journal has grown past its seq, the mismatch could go unnoticed.
            journal.directory.rename(checkpoint.NAME, checkpoint.MISFIT_NAME)
            raise JournalError(f"{checkpoint.NAME} is of a seq {bookmark.head} that this journal never had")
    except JournalError as error:
        log.error("%s; what only it held is forgotten", error)
        return Bookmark()
    return bookmark or Bookmark()


def _fits(bookmark: Bookmark, journal: Journal, reader: Reader) -> bool:
    """Whether a checkpoint belongs to this journal. Assume so if its commit is damaged or removed."""
    head = bookmark.head
    if head > journal.tip.head:
        return False
    return reader.has_commit(head, bookmark.chain) or not isinstance(reader.read(head, head)[0], Chunk)
