"""Finds records by run, type and text without decoding them. For one run, it reads only that run's spans."""

import re
from collections.abc import Collection

from relay import wire
from relay.dialects.acp import STREAMED
from relay.journal.format import Chunk
from relay.journal.index import UNREADABLE
from relay.journal.reader import Hole
from relay.search import Search
from relay.server.state.hub import Hub

READ_BYTES = 1 << 20
READ_BLOCKS_MAX = 32

Span = tuple[int, int]
Found = tuple[list[bytes | Hole], int]

_HEADING = re.compile(rb'\{"seq":(\d+),"at":"[^"]*","kind":"[^"]*","run":"([^"]*)"')


class Filter:
    """Matches on the fields that the daemon wrote before the event, which a publisher cannot forge."""

    def __init__(
        self,
        run: str | None = None,
        types: Collection[str] = (),
        kinds: Collection[str] = (),
        search: Search | None = None,
        streamed: bool = False,
    ) -> None:
        """With `streamed`, all fragments of streamed text pass the search, so the reader can join them."""
        self.search = search
        self._also = STREAMED if streamed else b""
        self.run = run
        self.passes_all = run is None and not (types or kinds or search)
        self._run_field = b"" if run is None else b'"run":' + wire.encode(run)[:-1]
        pattern = rb'\{"seq":\d+,"at":"[^"]*","kind":%b,"run":%b' % (
            _any_of(kinds),
            _any_of(() if run is None else [run]),
        )
        if types:
            pattern += rb',(?:"history":true,)?"stream":"[^"]*","pos":\d+,"dialect":"[^"]*","type":'
            pattern += _any_of(types)
        self._match = re.compile(pattern).match

    def lines(self, chunk: Chunk) -> list[bytes]:
        if self._run_field not in chunk.data:
            return []
        lines = self.search.lines(chunk.data, self._also) if self.search else chunk.lines()
        return list(filter(self._match, lines))

    def apply(self, chunk: Chunk) -> bytes:
        if self.passes_all:
            return chunk.data
        return b"\n".join([*lines, b""]) if (lines := self.lines(chunk)) else b""


def seq_and_run(line: bytes) -> tuple[int, str]:
    """Read a record's seq and run without decoding its event. The run is empty if it has none."""
    found = _HEADING.match(line)
    return (int(found[1]), found[2].decode()) if found else (0, "")


def lines_in(pieces: list[bytes | Hole]) -> list[bytes]:
    return [line for piece in pieces if isinstance(piece, bytes) for line in piece.split(b"\n")[:-1]]


def _any_of(values: Collection[str]) -> bytes:
    return b"(?:%b)" % b"|".join(re.escape(wire.encode(v)[:-1]) for v in values) if values else rb'"[^"]*"'


async def read_forward(hub: Hub, wanted: Filter, after: int, last: int) -> Found:
    """Return a batch of matching records and holes past `after`, and the last seq that was read."""
    recent, unmapped = _recent_spans(hub, wanted.run), _unmapped_span(hub, wanted.run)

    def read() -> Found:
        spans, reach = [(after + 1, last)], last
        if wanted.run is not None and recent is not None:
            # The index first: memory has the newest spans only.
            indexed = _pairs(hub.store.index.spans(wanted.run, after))
            reach = min(last, indexed[-1][1]) if indexed else last
            spans = sorted((indexed or recent) + unmapped + _pairs(hub.store.index.spans(UNREADABLE, after)))
        found: list[bytes | Hole] = []
        size = blocks = 0
        reached = after
        for first, end in spans:
            first, end = max(first, reached + 1), min(end, reach)
            while first <= end:
                if size >= READ_BYTES or blocks >= READ_BLOCKS_MAX:
                    return found, reached
                for piece in hub.store.reader.read(first, end):
                    if isinstance(piece, Hole):
                        found.append(piece)
                    elif data := wanted.apply(piece):
                        found.append(data)
                        size += len(data)
                    reached = piece.last
                first, blocks = reached + 1, blocks + 1
        return found, reach

    return await hub.store.offload("read", read)


async def read_backward(hub: Hub, run: str, before: int, count: int) -> list[bytes]:
    """Return a run's last `count` records before that seq, or all if it has fewer, oldest first."""
    recent, unmapped, wanted = _recent_spans(hub, run) or [], _unmapped_span(hub, run), Filter(run)
    oldest = hub.store.journal.segments[0].first

    def read(last: int) -> list[bytes]:
        lines: list[bytes] = []
        spans = recent
        while last >= oldest:
            for first, end in reversed(spans):
                first, last = max(first, oldest), min(end, last)
                while last >= first and len(lines) < count:
                    start = max(first, last - 4 * count)
                    pieces = hub.store.reader.read_all(start, last)
                    lines[:0] = [line for p in pieces if isinstance(p, Chunk) for line in wanted.lines(p)]
                    last = start - 1
            spans = [span for span in _pairs(hub.store.index.spans(run, last, True)) if span[0] <= last]
            spans = spans or [span for span in unmapped if span[0] <= last]
            if len(lines) >= count or not spans:
                break
        return lines[-count:]

    return await hub.store.offload("read", read, min(before - 1, hub.head))


def _recent_spans(hub: Hub, run: str | None) -> list[Span] | None:
    """Return the run's spans that the index may not have yet, or None while state is being reloaded."""
    if run is None or not hub.loaded.is_set():
        return None
    entities = hub.machine.entities
    return _pairs(entities.spans_taken.get(run, []) + entities.spans.get(run, []))


def _unmapped_span(hub: Hub, id: str | None) -> list[Span]:
    """Return the part of the run for which a rebuilt index has no spans yet.

    Call this before reading spans from the index, or a part that is mapped in between would be missed.
    """
    if id is None or not hub.loaded.is_set() or not (unmapped := hub.store.index.unmapped):
        return []
    run = hub.machine.entities.run(id)
    return [(run.number, min(run.last_seq, unmapped))] if run and run.number <= unmapped else []


def _pairs(seqs: list[int]) -> list[Span]:
    return list(zip(seqs[::2], seqs[1::2], strict=True))
