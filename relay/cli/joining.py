"""Puts text that a model streamed in pieces together again."""

from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from relay import wire
from relay.dialects.decoding import event_of

# To keep the order, other runs' records wait behind an unfinished text. Past these limits the text is split.
HELD_MAX = 2000
PIECES_MAX = 20_000

Item = wire.Record | wire.Gap


@dataclass
class Row:
    """A record and its line. If it begins a streamed text, `pieces` has all of that text's pieces."""

    item: Item
    line: bytes
    pieces: list[str] = field(default_factory=list)
    # The stream, type, key and task, which a further piece must share.
    source: tuple[str, ...] = ()
    # The last piece's position. A search omits the lines that end a text, so only adjacent pieces are joined.
    pos: int = 0


async def rows(records: AsyncIterator[tuple[Item, bytes]], join: bool) -> AsyncIterator[Row]:
    held: deque[Row] = deque()
    unfinished: dict[str, Row] = {}
    async for item, line in records:
        row = Row(item, line)
        if join and isinstance(item, wire.EventRecord) and (entry := event_of(item).entry()).role == "delta":
            row.pieces, row.source = [entry.detail], (item.stream, item.type, entry.key, entry.task)
            row.pos = item.pos
            if (
                (begun := unfinished.get(item.run))
                and (begun.source, begun.pos + 1) == (row.source, row.pos)
                and len(begun.pieces) < PIECES_MAX
            ):
                begun.pieces += row.pieces
                begun.pos = row.pos
                continue
            unfinished[item.run] = row
        elif not isinstance(item, wire.Gap):
            unfinished.pop(item.run, None)
        held.append(row)
        while held:
            run = "" if isinstance(first := held[0].item, wire.Gap) else first.run
            if unfinished.get(run) is held[0]:
                if len(held) <= HELD_MAX:
                    break
                del unfinished[run]
            yield held.popleft()
    for row in held:
        yield row
