"""The SQLite index: runs, streams and approvals as of one commit. It can be rebuilt from the journal."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from relay.core.model import Approval, Entity, RuleEntry, Run, Stream
from relay.core.prices import Price
from relay.dialects.facts import Asked
from relay.journal import listing
from relay.journal.disk import FILE_MODE
from relay.journal.tables import TABLES, Rows
from relay.wire import RuleRecord

NAME = "index.sqlite"
# A version 1 index is converted (see `conversion`). Any other version is dropped and rebuilt.
VERSION = 2
LOG_BYTES_MAX = 4 << 20
PAGE_BYTES = 4096
SPAN_ROWS_MAX = 64
ROWS_IN_A_STATEMENT = 500
# Reserved run ids in the `spans` table: for records that could not be read, and for those not yet scanned.
UNREADABLE, _UNMAPPED = "", "?"

_SCHEMA = f"""
BEGIN;
CREATE TABLE bookmark (only INTEGER PRIMARY KEY, body TEXT);
{"".join(table.schema for table in TABLES)}
{listing.SCHEMA}
CREATE TABLE spans (run TEXT, last INT, body TEXT, PRIMARY KEY (run, last)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""
_TRIM = (
    *(f"DELETE FROM {table.name} WHERE {table.forgotten}" for table in TABLES),
    *listing.TRIM,
    "DELETE FROM spans WHERE last < :first",
)

Row = TypeVar("Row")


def _decode(body: bytes | str, shape: type[Row]) -> Row:
    """Decode a row. SQLite has no checksums, so this is where damage is detected."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, ValueError, TypeError) as error:
        raise sqlite3.DatabaseError(f"a row is damaged: {error}") from None


class Bookmark(Struct, frozen=True):
    """The commit that the index reflects."""

    head: int = 0
    chain: str = ""
    horizon: int = 1
    # The first seq of the segment that was newest at that commit.
    segment: int = 1
    origin: str = ""


class Index:
    """The index, with one SQLite connection for each kind of use.

    Only the thread that applies commands may look entities up. One thread at a time may write. Any thread may
    list.
    """

    def __init__(self, path: Path, log_bytes: int = LOG_BYTES_MAX) -> None:
        self.path = path
        self._log_bytes = log_bytes
        # The prices applied to runs as they end, and whether all earlier ended runs use these prices too.
        self.prices: Sequence[Price] = ()
        self.repriced = False
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, FILE_MODE))
        self._writer = self._connect()
        try:
            version = self._writer.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                # Let the file shrink when retention deletes rows.
                self._writer.execute("PRAGMA auto_vacuum = FULL")
            self._writer.execute("PRAGMA journal_mode = WAL")
            if not version:
                self._writer.executescript(_SCHEMA)
            elif version != VERSION:
                raise sqlite3.DatabaseError(f"it has version {version}, not {VERSION}")
            self.bookmark = read_bookmark(self._writer)
            # Records up to this seq may have no spans yet: a checkpoint does not say where a run's records
            # are.
            self.unmapped = read_unmapped(self._writer)
        except sqlite3.Error:
            self._writer.close()
            raise
        self._lookups, self._listings = self._connect(), self._connect()
        self._listing = threading.Lock()
        # Make SQLite open its files now, in case the process later runs out of descriptors.
        read_bookmark(self._lookups)
        read_bookmark(self._listings)

    def close(self) -> None:
        with self._listing:
            for connection in (self._lookups, self._listings, self._writer):
                connection.close()

    @staticmethod
    def delete(path: Path) -> None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)

    def run(self, id: str) -> Run | None:
        row = self._lookups.execute("SELECT body FROM runs WHERE id = ?", (id,)).fetchone()
        return _decode(row[0], Run) if row else None

    def stream(self, run_number: int, id: str) -> Stream | None:
        query = "SELECT body FROM streams WHERE run_number = ? AND id = ?"
        row = self._lookups.execute(query, (run_number, id)).fetchone()
        return _decode(row[0], Stream) if row else None

    def approval(self, number: int) -> Approval | None:
        row = self._lookups.execute("SELECT body FROM approvals WHERE number = ?", (number,)).fetchone()
        return _decode(row[0], Approval) if row else None

    def rule(self, name: str) -> RuleEntry | None:
        row = self._lookups.execute("SELECT body FROM rules WHERE name = ?", (name,)).fetchone()
        return _decode(row[0], RuleEntry) if row else None

    def journal_rules(self) -> list[RuleRecord]:
        rows = self._lookups.execute("SELECT body FROM rules WHERE added")
        return [added for (body,) in rows if (added := _decode(body, RuleEntry).added)]

    def live_runs(self) -> list[Run]:
        return [
            _decode(body, Run) for (body,) in self._lookups.execute("SELECT body FROM runs WHERE NOT ended")
        ]

    def select(self, statement: listing.Statement, shape: type[Row]) -> list[Row]:
        return _decode(self._list(*statement), list[shape])  # type: ignore[valid-type]

    def runs_ended_since(self, instant: str, limit: int) -> list[Run]:
        """Return the runs that ended at or after `instant`, newest first, leaving out imports."""
        query = """SELECT body FROM listing CROSS JOIN runs USING (id, number)
            WHERE active_at >= :since AND ended
                AND json_extract(body, '$.ended_at') >= :since AND json_extract(body, '$.live')
            ORDER BY number DESC LIMIT :limit"""
        return _decode(self._list(query, {"since": instant, "limit": limit}), list[Run])

    def spans(self, run: str, seq: int, backwards: bool = False) -> list[int]:
        """Return a batch of the run's spans after `seq`, or with `backwards` up to it, oldest first."""
        query = "SELECT body FROM spans WHERE run = :run AND last > :seq ORDER BY last LIMIT :limit"
        if backwards:
            query = f"""SELECT * FROM ({query.replace(":limit", "1")}) UNION ALL SELECT * FROM (
                SELECT body FROM spans WHERE run = :run AND last <= :seq ORDER BY last DESC LIMIT :limit)"""
        rows = self._list(query, {"run": run, "seq": seq, "limit": SPAN_ROWS_MAX})
        return [seq for row in sorted(_decode(rows, list[list[int]])) for seq in row]

    def note_hole(self, first: int, last: int) -> None:
        """Note records that a rebuild could not read. They might belong to any run."""
        self._insert_spans({UNREADABLE: [first, last]})

    def write_map(self, spans: dict[str, list[int]], unmapped: int) -> None:
        """Add spans for old records. Records up to the seq `unmapped` still have none."""
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._writer.execute("DELETE FROM spans WHERE run = ?", (_UNMAPPED,))
            self._insert_spans(spans | ({_UNMAPPED: [1, unmapped]} if unmapped else {}))
        self.unmapped = unmapped

    def write(self, rows: Rows, bookmark: Bookmark) -> None:
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            for table, its_rows in rows.by_table.items():
                self._insert(table, its_rows)
            self._insert_spans(rows.spans)
            if rows.ended_runs:
                self._insert_listing(_decode(f"[{','.join(rows.ended_runs)}]", list[Run]))
            self._insert("bookmark", [(1, msgspec.json.encode(bookmark).decode())])
            if bookmark.horizon > self.bookmark.horizon:
                for statement in _TRIM:
                    self._writer.execute(statement, {"first": bookmark.horizon})
        self.bookmark = bookmark

    def reprice(self, prices: Sequence[Price], after: int) -> int | None:
        """Reprice one batch of ended runs. Returns `after` for the next batch, or None when done."""
        self.prices, self.repriced = prices, False
        runs = self.select(listing.priced_otherwise(prices, after, ROWS_IN_A_STATEMENT), Run)
        if not runs:
            self.repriced = True
            return None
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._insert_listing(runs)
        return max(run.number for run in runs)

    def copy_spans(self, other: Path) -> None:
        self._writer.execute("ATTACH ? AS other", (str(other),))
        self._writer.execute("INSERT INTO spans SELECT * FROM other.spans")
        self._writer.execute("DETACH other")

    def scrub(self) -> None:
        """Rewrite the database, so that neither its WAL nor its pages keep copies of deleted rows.

        SQLite's `secure_delete` is not enough: it misses the copy left behind when a row moves to another
        page.
        """
        self._writer.execute("PRAGMA temp_store = FILE")
        try:
            self._writer.execute("VACUUM")
        finally:
            self._writer.execute("PRAGMA temp_store = MEMORY")
        if self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("a long read keeps its log from being emptied")

    def stored_calls(self, before: int) -> list[Asked]:
        with closing(self._connect()) as connection:
            return read_stored_calls(connection, before)

    @contextmanager
    def dump(self) -> Iterator[tuple[Bookmark, Iterator[tuple[str, str]]]]:
        """Yield the bookmark and every row's table name and JSON, all from one read transaction."""
        with closing(self._connect()) as connection:
            connection.execute("BEGIN")
            yield read_bookmark(connection), _checked_rows(connection)

    # sqlite3 releases the GIL for every row, and a busy event loop is slow to give it back. So rows move in
    # bulk: many to a statement when writing, and joined into one value when reading.

    def _insert(self, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
        for start in range(0, len(rows), ROWS_IN_A_STATEMENT):
            some = rows[start : start + ROWS_IN_A_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._writer.execute(
                f"INSERT OR REPLACE INTO {table} VALUES {places}", [*chain.from_iterable(some)]
            )

    def _insert_listing(self, runs: list[Run]) -> None:
        self._writer.execute(listing.FORGET_SHARES, (str([run.number for run in runs]),))
        for table, rows in listing.rows_of(runs, self.prices).items():
            self._insert(table, rows)

    def _insert_spans(self, spans: dict[str, list[int]]) -> None:
        rows = [(run, seqs[-1], msgspec.json.encode(seqs).decode()) for run, seqs in spans.items()]
        self._insert("spans", rows)

    def _list(self, query: str, values: Any) -> str:
        with self._listing:
            (bodies,) = self._listings.execute(f"SELECT group_concat(body) FROM ({query})", values).fetchone()
        return f"[{bodies or ''}]"

    def _connect(self) -> sqlite3.Connection:
        # Inserts differ in their number of rows, so a large cache would fill up with large statements.
        connection = sqlite3.connect(
            self.path, isolation_level=None, check_same_thread=False, cached_statements=16
        )
        connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        # A power loss may undo the latest writes. Recovery redoes them from the journal.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {self._log_bytes}")
        connection.execute(f"PRAGMA wal_autocheckpoint = {self._log_bytes // PAGE_BYTES}")
        return connection


def _checked_rows(connection: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    for table in TABLES:
        key, places = ", ".join(table.paged_by), ", ".join("?" * len(table.paged_by))
        page = f"FROM {table.name} WHERE ({key}) > ({places}) ORDER BY {key} LIMIT {ROWS_IN_A_STATEMENT}"
        after: tuple[object, ...] | None = (0,) * len(table.paged_by)
        while after:
            (bodies,) = connection.execute(
                f"SELECT group_concat(body, char(10)) FROM (SELECT body {page})", after
            ).fetchone()
            for body in bodies.split("\n") if bodies else ():
                _decode(body, table.shape)
                yield table.name, body
            after = connection.execute(
                f"SELECT {key} {page} OFFSET {ROWS_IN_A_STATEMENT - 1}", after
            ).fetchone()


def read_entities(connection: sqlite3.Connection) -> Iterator[Entity]:
    """Yield every entity, one at a time to bound memory. An older index may lack some tables."""
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for table in (table for table in TABLES if table.name in present):
        for (body,) in connection.execute(f"SELECT body FROM {table.name}"):
            yield _decode(body, table.shape)


def read_stored_calls(connection: sqlite3.Connection, before: int) -> list[Asked]:
    """Return the large calls that would outlive the records before seq `before`, oldest first."""
    query = " UNION ALL ".join(
        f"""SELECT json_extract(body, '$.{table.call}') FROM {table.name}
            WHERE json_extract(body, '$.{table.call}.stored[0]') < :first AND NOT ({table.forgotten})"""
        for table in TABLES
        if table.call
    )
    found = [_decode(body, Asked) for (body,) in connection.execute(query, {"first": before})]
    return sorted(found, key=lambda call: call.stored_seq)


def read_bookmark(connection: sqlite3.Connection) -> Bookmark:
    row = connection.execute("SELECT body FROM bookmark").fetchone()
    return _decode(row[0], Bookmark) if row else Bookmark()


def read_unmapped(connection: sqlite3.Connection) -> int:
    row = connection.execute("SELECT last FROM spans WHERE run = ?", (_UNMAPPED,)).fetchone()
    return int(row[0]) if row else 0


def peek(path: Path, untouched: bool = False) -> AbstractContextManager[sqlite3.Connection]:
    """Open an index for a quick read.

    With `untouched`, nothing is written, so it works on a full disk, but the data may be out of date.
    """
    uri = f"{path.absolute().as_uri()}?{'mode=ro&immutable=1' if untouched else 'mode=rw'}"
    return closing(sqlite3.connect(uri, uri=True))


def peek_bookmark(path: Path, untouched: bool = False) -> Bookmark:
    """Return the index's bookmark, or an empty one if the index cannot be read."""
    with suppress(sqlite3.Error), peek(path, untouched) as connection:
        return read_bookmark(connection)
    return Bookmark()


def peek_version(path: Path) -> int:
    for untouched in (False, True):
        with suppress(sqlite3.Error), peek(path, untouched) as connection:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])
    return 0
