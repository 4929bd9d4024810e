"""Turns an index of version 1, which held large calls whole, into one that refers to the journal for them."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from relay.journal import index
from relay.journal.calls import Calls
from relay.journal.disk import UNFINISHED, sync_directory
from relay.journal.index import Index
from relay.journal.tables import Rows

log = logging.getLogger(__name__)


def convert(path: Path, calls: Calls, can_rebuild: bool) -> None:
    """A rebuild takes longer, and forgets what damaged records did. So it is only the second choice."""
    new_path = path.with_name(path.name + UNFINISHED)
    Index.delete(new_path)
    try:
        with index.peek(path) as old, closing(Index(new_path)) as new:
            bookmark = index.read_bookmark(old)
            for rows in Rows.batches(map(calls.set_aside, index.read_entities(old))):
                new.write(rows, bookmark)
            new.write(Rows(), bookmark)
            new.copy_spans(path)
    except sqlite3.DatabaseError as error:
        Index.delete(new_path)
        if isinstance(error, sqlite3.OperationalError) and not can_rebuild:
            raise
        log.warning("rebuilding %s, which could not be converted: %s", path.name, error)
        Index.delete(path)
    else:
        # Closing the old one removed its log, which would otherwise be taken for the new one's.
        new_path.rename(path)
    sync_directory(path.parent)
