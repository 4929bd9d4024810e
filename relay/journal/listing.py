"""SQL that filters, sorts and adds up ended runs in one pass over narrow tables.

These tables are derived from `runs`, and are written in the same transaction once a run has ended.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec

from relay.core.listing import (
    Grouping,
    RunKey,
    RunQuery,
    active_at,
    group_of,
    searched_text,
    totals_of,
    was_cancelled,
)
from relay.core.model import Run
from relay.core.prices import Price, cost_of
from relay.core.spending import shares_of

# `prices` is the fingerprint of the prices that the cost was computed from, or 0 if it needed none.
SCHEMA = """
CREATE TABLE listing (
    number INTEGER PRIMARY KEY, last_seq INT, usd REAL, input_tokens INT, output_tokens INT,
    estimated INT, partial INT, unpriced INT, failed INT, cancelled INT, prices INT,
    started_at TEXT, last_at TEXT, active_at TEXT, owner TEXT, id TEXT, labels TEXT);
CREATE INDEX listing_by_start ON listing (started_at);
CREATE INDEX listing_by_last ON listing (last_at);
CREATE INDEX listing_by_usd ON listing (usd);
CREATE INDEX listing_by_tokens ON listing (input_tokens + output_tokens + 0.0);
CREATE TABLE listing_texts (number INTEGER PRIMARY KEY, text TEXT);
CREATE TABLE listing_shares (
    number INT, part INT, project TEXT, harness TEXT, hour TEXT, model TEXT, tokens REAL, spent REAL,
    PRIMARY KEY (number, part)) WITHOUT ROWID;
"""
TRIM = tuple(
    f"DELETE FROM {table} WHERE number IN (SELECT number FROM listing WHERE last_seq < :first)"
    for table in ("listing_texts", "listing_shares", "listing")
)
# A run that ends again may have fewer shares than before.
FORGET_SHARES = "DELETE FROM listing_shares WHERE number IN (SELECT value FROM json_each(?))"
LABEL_SETS_MAX = 2000
# Up to this many matching runs are looked up by number. With more, a sorted scan soon fills a page.
FEW = 2000

_SORTED_BY = {
    "started_at": "started_at",
    "attention": "started_at",
    "last_at": "last_at",
    "tokens": "input_tokens + output_tokens + 0.0",
    "usd": "usd",
}

# A query whose rows have one column, `body`, and its parameters.
Statement = tuple[str, list[Any]]


class Reach(NamedTuple):
    """Limits which rows one query can see."""

    horizon: int
    # The numbers of the runs held in memory. Their rows may be out of date, so they are skipped.
    held: list[int]
    owners: Sequence[str] | None
    # The numbers of all matching runs, if there are known to be few.
    matches: list[int] | None = None


def fingerprint(prices: Sequence[Price]) -> int:
    return zlib.crc32(msgspec.json.encode([prices, _list_prices_version()])) + 1


@cache
def _list_prices_version() -> str:
    return version("genai-prices")


def rows_of(runs: Iterable[Run], prices: Sequence[Price]) -> dict[str, list[tuple[object, ...]]]:
    figures: list[tuple[object, ...]] = []
    texts: list[tuple[object, ...]] = []
    shares: list[tuple[object, ...]] = []
    priced_by = fingerprint(prices)
    for run in runs:
        cost = cost_of(run, run.consumption(), prices)
        its = totals_of(run, cost)
        depends = run.usage.tokens and (run.usage.usd is None or run.log or len(run.models) > 1)
        figures.append(
            (
                *(run.number, run.last_seq, -1 if cost.usd is None else cost.usd),
                *(float(its.input_tokens), float(its.output_tokens)),
                *(its.estimated_runs, its.partial_runs, its.unpriced_runs, run.failed, was_cancelled(run)),
                *(priced_by if depends else 0, run.started_at, run.last_at, active_at(run)),
                *(run.owner, run.id, "".join(map(_label, run.labels.items()))),
            )
        )
        texts.append((run.number, searched_text(run)))
        groups = group_of(run, "project"), group_of(run, "harness")
        shares += ((run.number, n, *groups, *share) for n, share in enumerate(shares_of(run, cost, prices)))
    return {"listing": figures, "listing_texts": texts, "listing_shares": shares}


def priced_otherwise(prices: Sequence[Price], after: int, limit: int) -> Statement:
    """Select the ended runs, numbered above `after`, whose cost was computed from other prices."""
    query = """SELECT body FROM listing CROSS JOIN runs USING (id, number)
        WHERE number > ? AND prices NOT IN (0, ?) AND ended ORDER BY number LIMIT ?"""
    return query, [after, fingerprint(prices), limit]


def some_matches(query: RunQuery, reach: Reach) -> Statement:
    """Select the numbers of matching runs, stopping at one more than `FEW`."""
    rows, values = _matching(query, reach)
    return f"SELECT number AS body {rows} LIMIT {FEW + 1}", values


def page(query: RunQuery, reach: Reach, before: RunKey | None, limit: int) -> Statement:
    """Select the page of runs that follows the sort key `before`."""
    (rows, values), by = _matching(query, reach, in_order=True), _SORTED_BY[query.sort]
    if before:
        ranked = f"'0' || {by}" if query.sort == "attention" else by
        rows, values = f"{rows} AND ({ranked}, number) < (?, ?)", [*values, *before]
    ids = f"SELECT id {rows} ORDER BY {by} DESC, number DESC LIMIT ?"
    return f"SELECT body FROM runs WHERE id IN ({ids})", [*values, limit]


def totals(query: RunQuery, reach: Reach) -> Statement:
    """Select the fields of `RunTotals`. SQLite's `total` is used because `sum` can overflow."""
    rows, values = _matching(query, reach)
    tokens = "printf('%.0f,%.0f', total(input_tokens), total(output_tokens))"
    flagged = (f"count(*) FILTER (WHERE {flag})" for flag in ("estimated", "partial", "unpriced"))
    others = ", ".join(["total(usd) FILTER (WHERE usd > 0)", *flagged])
    return f"SELECT printf('[%d,%s,%.9f,%d,%d,%d]', count(*), {tokens}, {others}) AS body {rows}", values


def spending(query: RunQuery, reach: Reach, by: Grouping, since_hour: str) -> Statement:
    """Select the tokens and cost for each hour and group."""
    rows, values = _matching(query, reach, "CROSS JOIN listing_shares USING (number)")
    body = f"json_array(hour, {by}, total(tokens), total(spent))"
    return f"SELECT {body} AS body {rows} AND hour >= ? GROUP BY hour, {by}", [*values, since_hour]


def label_sets(query: RunQuery, reach: Reach) -> Statement:
    """Select the distinct label sets of the newest runs, each as a list of pairs."""
    rows, values = _matching(query, reach)
    sets = f"SELECT DISTINCT labels {rows} ORDER BY number DESC LIMIT {LABEL_SETS_MAX}"
    return f"SELECT '[' || replace(substr(labels, 2), char(10), ',') || ']' AS body FROM ({sets})", values


def _matching(query: RunQuery, reach: Reach, joined: str = "", in_order: bool = False) -> Statement:
    if reach.matches is not None:
        return f"FROM listing {joined} WHERE number IN (SELECT value FROM json_each(?))", [
            _json(reach.matches)
        ]
    conditions: list[tuple[str, object]] = [("instr(text, ?)", term) for term in query.terms]
    conditions += [("instr(labels, ?)", _label(pair)) for pair in query.labels.items()]
    optional = {
        "failed = ?": query.failed,
        "cancelled = ?": query.cancelled,
        "active_at >= ?": query.since or None,
        "last_seq >= ?": reach.horizon if reach.horizon > 1 else None,
        "+number NOT IN (SELECT value FROM json_each(?))": _json(reach.held) if reach.held else None,
    }
    conditions += [(condition, value) for condition, value in optional.items() if value is not None]
    where, values = ["1", *(condition for condition, _ in conditions)], [value for _, value in conditions]
    if reach.owners is not None:
        where.append("EXISTS (SELECT 1 FROM json_each(?) WHERE owner GLOB value)")
        values.append(globs(reach.owners))
    tables = "listing"
    if query.terms:
        # CROSS JOIN fixes the join order. Scanning texts first saves a row lookup for each that does not
        # match.
        outer, inner = ("listing", "listing_texts") if in_order else ("listing_texts", "listing")
        tables = f"{outer} CROSS JOIN {inner} USING (number)"
    return f"FROM {tables} {joined} WHERE {' AND '.join(where)}", values


def globs(patterns: Sequence[str]) -> str:
    """Encode patterns as a JSON list for SQLite's GLOB, escaping every wildcard except `*`."""
    return _json([re.sub(r"[?[]", r"[\g<0>]", pattern) for pattern in patterns])


def _label(pair: tuple[str, str]) -> str:
    """Encode a label after a newline. JSON has no raw newline, so a search cannot match inside another."""
    return f"\n{_json(pair)}"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
