"""Finds secrets that an agent streamed in pieces, so that no single event contains one whole."""

import re
from collections import defaultdict, deque
from typing import NamedTuple

from msgspec import json

from relay import wire
from relay.journal.redaction.secrets import Place, Secrets

# Beyond this many, the least recently extended text is dropped: a journal may have millions of streams.
TEXTS_MAX = 10_000
# The most characters that one character can take, as a `\uXXXX` escape in text that is itself JSON.
SPELLED_CHARS_MAX = 6

# The fields in which harnesses and models stream text.
_CHUNK = re.compile(
    r'"(delta|text|content|thinking|partial_json|arguments|output|chunk|data)"\s*:\s*("(?:[^"\\]++|\\.)++")'
)

# The parts of secrets in one event, by the offset of the string that holds them.
Parts = dict[int, list[Place]]


class _Chunk(NamedTuple):
    seq: int
    offset: int
    # The chunk's position in the joined text.
    start: int
    end: int


class Chunks:
    """Joins the text that one stream's events of one type have in the same field, and searches it."""

    def __init__(self, secrets: Secrets) -> None:
        self.parts: defaultdict[int, Parts] = defaultdict(dict)
        self._secrets = secrets
        self._reach = secrets.chars_max * SPELLED_CHARS_MAX
        # The end of each text so far, and the chunks that it is made of.
        self._tails: dict[tuple[str, ...], tuple[str, deque[_Chunk]]] = {}

    def read(self, record: wire.EventRecord) -> None:
        for found in _CHUNK.finditer(bytes(record.event).decode()):
            text, key = json.decode(found[2]), (record.run, record.stream, record.type, found[1])
            tail, chunks = self._tails.pop(key, ("", deque()))
            start = chunks[-1].end if chunks else 0
            chunks.append(_Chunk(record.seq, found.start(2), start, start + len(text)))
            for first, last, secret in self._secrets.find(tail + text[: self._reach]) if tail else ():
                if first < len(tail) < last:
                    shift = start - len(tail)
                    self._share_out(Place(first + shift, last + shift, secret), chunks)
            while chunks[0].end <= chunks[-1].end - self._reach:
                chunks.popleft()
            self._tails[key] = ((tail + text[-self._reach :])[-self._reach :], chunks)
            if len(self._tails) > TEXTS_MAX:
                del self._tails[next(iter(self._tails))]

    def _share_out(self, place: Place, chunks: deque[_Chunk]) -> None:
        for seq, offset, start, end in chunks:
            if end > place.start:
                part = Place(max(place.start, start) - start, min(place.end, end) - start, place.secret)
                self.parts[seq].setdefault(offset, []).append(part)
