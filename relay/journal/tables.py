"""One table for each kind of stored entity. The index, retention and checkpoints all use this list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from relay.core.entities import Changes
from relay.core.model import Approval, Entity, RuleEntry, Run, Stream

ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class Table:
    name: str
    shape: type[Entity]
    # The last column is `body`, the entity's JSON. `columns` gives the values of those before it.
    schema: str
    columns: Callable[[Any], tuple[object, ...]]
    # The unique key by which a checkpoint pages through the rows. Its first column must be a number above
    # zero.
    paged_by: tuple[str, ...]
    # The SQL condition for rows to delete once retention has removed the records before `:first`.
    forgotten: str
    # The name of the entity's field that holds a call, which may be set aside in a record.
    call: str | None = None


# Retention deletes rows in this order, so a condition sees the tables above it already trimmed.
TABLES = (
    Table(
        name="runs",
        shape=Run,
        schema="""
            CREATE TABLE runs (
                id TEXT PRIMARY KEY, number INT, started_at TEXT, ended INT, last_seq INT, body TEXT);
            CREATE INDEX runs_not_ended ON runs (id) WHERE NOT ended;""",
        columns=attrgetter("id", "number", "started_at", "ended", "last_seq"),
        paged_by=("rowid",),
        forgotten="ended AND last_seq < :first",
    ),
    Table(
        name="streams",
        shape=Stream,
        schema="""
            CREATE TABLE streams (
                run_number INT, id TEXT, body TEXT, PRIMARY KEY (run_number, id)) WITHOUT ROWID;""",
        columns=attrgetter("run_number", "id"),
        paged_by=("run_number", "id"),
        forgotten="run_number < :first AND run_number NOT IN (SELECT number FROM runs)",
        call="details",
    ),
    Table(
        name="approvals",
        shape=Approval,
        schema="""
            CREATE TABLE approvals (
                number INTEGER PRIMARY KEY, run TEXT, state TEXT, granted INT, last_seq INT, body TEXT);
            CREATE INDEX approvals_by_run ON approvals (run);
            CREATE INDEX approvals_by_state ON approvals (state);""",
        columns=attrgetter("number", "run", "state.value", "granted", "last_seq"),
        paged_by=("number",),
        forgotten="number < :first AND last_seq < :first AND state IN ('settled', 'abandoned')",
        call="call",
    ),
    Table(
        name="rules",
        shape=RuleEntry,
        schema="CREATE TABLE rules (name TEXT PRIMARY KEY, added INT, last_seq INT, body TEXT);",
        columns=lambda entry: (entry.name, entry.added is not None, entry.last_seq),
        paged_by=("rowid",),
        forgotten="NOT added AND last_seq < :first",
    ),
)
_BY_SHAPE = {table.shape: table for table in TABLES}


class Rows(Struct):
    """An encoded copy of changed entities, which another thread can write while state moves on."""

    by_table: dict[str, list[tuple[object, ...]]] = {}
    spans: dict[str, list[int]] = {}
    # The JSON of the ended runs among them, for `relay.journal.listing`.
    ended_runs: list[str] = []

    @classmethod
    def of(cls, changes: Changes) -> "Rows":
        rows = cls({table.name: [] for table in TABLES}, changes.spans)
        for entity in changes.entities:
            table = _BY_SHAPE[type(entity)]
            body = msgspec.json.encode(entity).decode()
            rows.by_table[table.name].append((*table.columns(entity), body))
            if isinstance(entity, Run) and entity.ended:
                rows.ended_runs.append(body)
        return rows

    @classmethod
    def batches(cls, entities: Iterator[Entity]) -> Iterator["Rows"]:
        while some := list(islice(entities, ROWS_AT_ONCE)):
            yield cls.of(Changes(some))
