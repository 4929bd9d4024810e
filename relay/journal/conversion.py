"""Converts a version 1 index, which held large calls inline, to one that refers to their records."""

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
    """Convert the index, or delete it if that fails, so that it is rebuilt.

    A rebuild is the fallback because it takes longer and loses the effects of damaged records.
    """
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
        # Closing the old index removed its WAL file, which SQLite would otherwise apply to the new index.
        new_path.rename(path)
    sync_directory(path.parent)
