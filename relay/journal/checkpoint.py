"""Writes and reads checkpoints: all entities as of one commit.

The journal's checkpoint keeps state whose segments retention has removed. The spare beside the index only
makes a rebuild faster.
"""

import io
from collections.abc import Iterable, Iterator
from threading import Event
from typing import Any, BinaryIO, cast

import msgspec
import zstandard

from relay import wire
from relay.core.model import Entity
from relay.journal.disk import Directory, JournalError
from relay.journal.format import FORMAT
from relay.journal.index import Bookmark, Index
from relay.journal.tables import TABLES

NAME = "checkpoint.zst"
SPARE_NAME = "index.spare.zst"
MISFIT_NAME = f"misfit-{NAME}"
CHARS_AT_ONCE = 1 << 20


# Each line sets one of: the format and bookmark, an entity under its table's name, or the end mark.
_Line: Any = msgspec.defstruct(
    "_Line",
    [
        ("format", int, 0),
        ("bookmark", Bookmark | None, None),
        *((table.name, table.shape | None, None) for table in TABLES),
        ("end", bool, False),
    ],
    omit_defaults=True,
)


def encode(bookmark: Bookmark, rows: Iterator[tuple[str, str]]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    yield compressor.compress(wire.encode(_Line(FORMAT, bookmark)))
    some = io.StringIO()
    for table, body in rows:
        some.write(f'{{"{table}":{body}}}\n')
        if some.tell() >= CHARS_AT_ONCE:
            yield compressor.compress(some.getvalue().encode())
            some = io.StringIO()
    yield compressor.compress(some.getvalue().encode())
    yield compressor.compress(wire.encode(_Line(end=True))) + compressor.flush()


def write(directory: Directory, index: Index, stopping: Event, name: str = NAME) -> Bookmark:
    def until_stopped(pieces: Iterator[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            if stopping.is_set():
                raise InterruptedError("the relay is stopping")
            yield piece

    with index.dump() as (bookmark, rows):
        directory.put(name, until_stopped(encode(bookmark, rows)))
    return bookmark


def check(directory: Directory, name: str = NAME) -> Bookmark | None:
    """Validate the whole checkpoint and return its bookmark, or None if there is no such file."""
    if name not in directory.names():
        return None
    with directory.read(name) as file:
        (bookmark,) = [line.bookmark for line in _lines(file, name) if line.bookmark]
    return cast(Bookmark, bookmark)


def load(directory: Directory, name: str = NAME) -> Iterator[Entity]:
    with directory.read(name) as file:
        for line in _lines(file, name):
            yield from (entity for table in TABLES if (entity := getattr(line, table.name)))


def _lines(file: BinaryIO, name: str) -> Iterator[Any]:
    source: Iterable[bytes] = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file))
    line = _Line()
    try:
        for line in map(msgspec.json.Decoder(_Line).decode, source):
            yield line
    except (zstandard.ZstdError, msgspec.DecodeError, ValueError) as error:
        raise JournalError(f"{name} is damaged: {error}") from None
    if not line.end:
        raise JournalError(f"{name} is damaged: it is cut short")
