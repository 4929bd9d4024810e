"""A page of one run's records, described so that the dashboard need not know their dialect."""

from functools import partial

import msgspec
from msgspec import Struct

from relay import wire
from relay.dialects.base import Entry, Event, Other
from relay.dialects.decoding import event_of
from relay.display.arguments import Part, lay_out
from relay.display.calls import Call, Calls, Step
from relay.display.outcomes import Verdict
from relay.display.records import describe_own
from relay.search import Search
from relay.server.state.queries import Queries
from relay.server.state.record_search import Filter, lines_in
from relay.text import one_line
from relay.views import RunView

PAGE = 150
MATCHES_MAX = 200
# How many earlier records to read for calls that began before the page. The second is a fallback.
LOOK_BACK = (40, 2000)
# Longer details are cut. An approval's card and the raw record still have everything.
DETAIL_CHARS_MAX = 20_000


class CallSoFar(Struct, omit_defaults=True):
    """The state of a call after one of its steps. `first` is the seq of the call's first record."""

    first: int
    step: str
    summary: str
    state: str
    approval: int | None = None
    question: bool = False
    verdict: Verdict | None = None


class Item(Struct, omit_defaults=True):
    """One record in the timeline. `shortened` says that `entry.detail` was cut or `parts` left out."""

    seq: int
    at: str
    type: str
    summary: str
    entry: Entry
    stream: str = ""
    parts: list[Part] = []
    shortened: bool = False
    call: CallSoFar | None = None
    # Whether the relay wrote the record, and not the harness.
    own: bool = False


async def page(
    queries: Queries, run: RunView, head: int, before: int, after: int | None
) -> dict[str, object]:
    """Return the records just `after` a seq, or else just `before` one. `more` says if others lie beyond."""
    if after is not None:
        lines, reached = await _read_after(queries, Filter(run.run), after, head, PAGE)
        more = reached < head
    else:
        reached = min(head, before - 1)
        lines = await queries.records_before(run.run, reached + 1, PAGE + 1)
        lines, more = lines[-PAGE:], len(lines) > PAGE
    items = await _items_in_context(queries, run.run, lines) if lines else []
    # Retention may have removed the run's first records.
    trimmed = queries.first > 1 and not (items and items[0].type == "run" and items[0].own)
    return {"run": run, "items": items, "reached": reached, "more": more, "trimmed": trimmed}


async def matches(queries: Queries, run: str, terms: list[str], head: int, after: int) -> dict[str, object]:
    """Find the records that contain all the terms, oldest first. Each call is listed only once."""
    search = Search(terms, every=True)
    lines, reached = await _read_after(queries, Filter(run, search=search), after, head, MATCHES_MAX)

    def describe() -> list[dict[str, object]]:
        return [
            {"seq": item.seq, "at": item.at, "summary": summary, "excerpt": excerpt}
            for line, item in zip(lines, _items([], lines), strict=True)
            if not item.call or item.call.first == item.seq
            for summary in [(item.call and item.call.summary) or item.summary]
            for excerpt in [None if search.excerpt(summary) else search.excerpt_of(line)]
        ]

    return {"matches": await queries.off_loop(describe), "cursor": reached if reached < head else None}


async def _read_after(
    queries: Queries, wanted: Filter, after: int, head: int, count: int
) -> tuple[list[bytes], int]:
    lines: list[bytes] = []
    while after < head and len(lines) <= count:
        pieces, after = await queries.records_after(wanted, after, head)
        lines += lines_in(pieces)
    if len(lines) > count:
        return lines[:count], wire.decode_record(lines[count - 1]).seq
    return lines, after


async def _items_in_context(queries: Queries, run: str, lines: list[bytes]) -> list[Item]:
    for count in LOOK_BACK:
        earlier = await queries.records_before(run, wire.decode_record(lines[0]).seq, count)
        items = await queries.off_loop(partial(_items, earlier, lines))
        if len(earlier) < count or not any(map(_lacks_its_beginning, items)):
            break
    return items


def _lacks_its_beginning(item: Item) -> bool:
    if not item.call or item.call.first != item.seq or item.call.approval:
        return False
    return item.call.step != "call" and (item.call.step != "result" or bool(item.entry.key))


def _items(earlier: list[bytes], lines: list[bytes]) -> list[Item]:
    calls = Calls()
    for record in map(wire.decode_record, earlier):
        calls.add(record)
    return [_item(record, calls) for record in map(wire.decode_record, lines)]


def _item(record: wire.Record, calls: Calls) -> Item:
    event = None
    if isinstance(record, wire.EventRecord):
        item = _event_item(record, event := event_of(record))
    else:
        summary, entry = describe_own(record)
        item = Item(record.seq, record.at, record.kind, summary[:1].upper() + summary[1:], entry, own=True)
    arguments, item.entry.arguments = item.entry.arguments, {}
    if found := calls.add(record, event):
        item.call, arguments = _so_far(*found), found[0].arguments
    if len(msgspec.json.encode(arguments)) > DETAIL_CHARS_MAX:
        item.shortened = True
    else:
        item.parts = lay_out(arguments)
    if len(item.entry.detail) > DETAIL_CHARS_MAX:
        item.entry.detail, item.shortened = item.entry.detail[:DETAIL_CHARS_MAX], True
    return item


def _event_item(record: wire.EventRecord, event: Event) -> Item:
    item = Item(record.seq, record.at, record.type, event.summarize(), event.entry(), record.stream)
    if record.history:
        item.at = event.timestamp() or record.at
    if event.quiet and item.entry.role == "note" and item.entry.ok is not False:
        item.entry.minor = True
    if isinstance(event, Other):
        item.summary = one_line(f"{item.summary}: {bytes(record.event)[:1000].decode(errors='ignore')}")
    return item


def _so_far(step: Step, call: Call) -> CallSoFar:
    summary = call.summary or "a call that began earlier"
    return CallSoFar(
        call.first.seq, step.kind, summary, call.state, call.approval, call.question, call.verdict
    )
