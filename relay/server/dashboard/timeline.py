"""A stretch of one run's records, in words that need no knowledge of its dialect."""

import msgspec
from msgspec import Struct

from relay import wire
from relay.dialects.base import Entry
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked
from relay.display.arguments import Part, lay_out
from relay.display.records import describe_own
from relay.server.state.queries import Queries
from relay.server.state.record_search import Filter
from relay.views import RunView

PAGE = 150
# The timeline is for reading along. An approval's card and the raw record have everything.
DETAIL_CHARS_MAX = 20_000


class Item(Struct, omit_defaults=True):
    """`entry.detail` or `parts` are `shortened` where they would be too long."""

    seq: int
    at: str
    type: str
    summary: str
    entry: Entry
    stream: str = ""
    parts: list[Part] = []
    shortened: bool = False
    approval: int | None = None
    # Written by the relay, and not by the harness.
    own: bool = False


async def page(
    queries: Queries, run: RunView, head: int, before: int, after: int | None
) -> dict[str, object]:
    """The records just `after` a seq, or else those just `before` one. `more` lie that way."""
    if after is not None:
        lines, reached = await _read_after(queries, run.run, after, head)
        more = reached < head
    else:
        reached = min(head, before - 1)
        lines = await queries.records_before(run.run, reached + 1, PAGE + 1)
        lines, more = lines[-PAGE:], len(lines) > PAGE
    items = await queries.off_loop(lambda: [_item(wire.decode_record(line)) for line in lines])
    # Retention may have taken the run's beginning.
    trimmed = queries.first > 1 and not (items and items[0].type == "run" and items[0].own)
    return {"run": run, "items": items, "reached": reached, "more": more, "trimmed": trimmed}


async def _read_after(queries: Queries, run: str, after: int, head: int) -> tuple[list[bytes], int]:
    lines: list[bytes] = []
    while after < head and len(lines) <= PAGE:
        pieces, after = await queries.records_after(Filter(run), after, head)
        lines += [line for piece in pieces if isinstance(piece, bytes) for line in piece.split(b"\n")[:-1]]
    if len(lines) > PAGE:
        return lines[:PAGE], wire.decode_record(lines[PAGE - 1]).seq
    return lines, after


def _item(record: wire.Record) -> Item:
    item = _event_item(record) if isinstance(record, wire.EventRecord) else _own_item(record)
    if len(item.entry.detail) > DETAIL_CHARS_MAX:
        item.entry.detail, item.shortened = item.entry.detail[:DETAIL_CHARS_MAX], True
    return item


def _event_item(record: wire.EventRecord) -> Item:
    event = event_of(record)
    item = Item(record.seq, record.at, record.type, event.summarize(), event.entry(), record.stream)
    if record.history:
        item.at = event.timestamp() or record.at
    if event.quiet and item.entry.role == "note":
        item.entry.minor = True
    if any(isinstance(fact, Asked) for fact in event.facts()):
        item.approval = record.seq
    arguments, item.entry.arguments = item.entry.arguments, {}
    if len(msgspec.json.encode(arguments)) > DETAIL_CHARS_MAX:
        item.shortened = True
    else:
        item.parts = lay_out(arguments)
    return item


def _own_item(record: wire.Record) -> Item:
    summary, entry = describe_own(record)
    approval = record.approval if isinstance(record, wire.DecisionRecord) else None
    summary = summary[:1].upper() + summary[1:]
    return Item(record.seq, record.at, record.kind, summary, entry, approval=approval, own=True)
