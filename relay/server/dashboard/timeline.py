"""A stretch of one run's records, in words that need no knowledge of its dialect."""

from http import HTTPStatus

import msgspec
from msgspec import Struct
from websockets.http11 import Response

from relay import wire
from relay.dialects.base import Entry
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked
from relay.display.arguments import Part, lay_out
from relay.server.api.request import Refusal, Request, json_response
from relay.server.state import record_search
from relay.server.state.hub import Hub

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


async def serve(request: Request) -> Response:
    """The newest records, those just `before` a seq, or those just `after` one. `more` lie that way."""
    hub, id = request.services.hub, request.parts["run"]
    if not (run := await request.services.catalog.run(id)):
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no run {id}")
    head = hub.head
    if "after" in request.query:
        lines, reached = await _read_after(hub, id, request.number("after", 0), head)
        more = reached < head
    else:
        reached = min(head, request.number("before", wire.SEQ_MAX) - 1)
        lines = await record_search.read_backward(hub, id, reached + 1, PAGE + 1)
        lines, more = lines[-PAGE:], len(lines) > PAGE
    items = await hub.store.offload("read", lambda: [_item(wire.decode_record(line)) for line in lines])
    # Retention may have taken the run's beginning.
    trimmed = request.services.viewers.first > 1 and not (items and items[0].type == "run" and items[0].own)
    return json_response({"run": run, "items": items, "reached": reached, "more": more, "trimmed": trimmed})


async def _read_after(hub: Hub, run: str, after: int, head: int) -> tuple[list[bytes], int]:
    wanted = record_search.Filter(run)
    lines: list[bytes] = []
    while after < head and len(lines) <= PAGE:
        pieces, after = await record_search.read_forward(hub, wanted, after, head)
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
    summary, entry, approval = record.kind, Entry("note"), None
    match record:
        case wire.DecisionRecord():
            who = {"rule": f"the rule {record.rule}", "expired": "its deadline"}.get(record.how, record.by)
            scope = "" if record.scope == "once" or not record.allow else f" for this {record.scope}"
            summary = f"{'Allowed' if record.allow else 'Denied'}{scope} by {who}"
            entry, approval = Entry("approval", record.note, ok=record.allow), record.approval
        case wire.RejectedRecord():
            summary, entry = (
                f"Line {record.pos} was rejected: {record.reason}",
                Entry("note", record.line, ok=False),
            )
        case wire.RunRecord():
            summary = f"Published by {record.owner}"
        case wire.CancelRecord():
            summary, entry = f"Asked to stop by {record.by}", Entry("note", record.reason, ok=False)
        case wire.EndRecord():
            summary, entry = f"Ended by {record.by}", Entry("task")
        case wire.MarkRecord():
            summary, entry = record.text or record.key, Entry("note", minor=not record.text)
    return Item(record.seq, record.at, record.kind, summary, entry, approval=approval, own=True)
