"""Reads large calls back from their records, or from `call-*` files once retention removes the records."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
import zstandard

from relay import wire
from relay.core import calls
from relay.core.model import Approval, Entity, Stream
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked
from relay.journal.disk import Directory
from relay.journal.format import Chunk
from relay.journal.reader import Reader

# A format 1 row does not say which record holds a call's details. Search this many records before the
# request.
DETAILS_SEARCH_RECORDS = 200

FILE_NAME = re.compile(r"call-(\d{20})\.zst")


def _name(seq: int) -> str:
    return f"call-{seq:020d}.zst"


class Calls:
    """Reads and keeps the content of large calls. Safe to use from any thread."""

    def __init__(self, directory: Directory, reader: Reader) -> None:
        self._directory = directory
        self._reader = reader

    def read(self, wanted: Iterable[Asked]) -> Iterator[Asked | None]:
        """Yield each call with its content, or None if that is lost. Fastest when given oldest first."""
        chunk = Chunk(1, 0, b"")
        for call in wanted:
            if not call.stored:
                yield call
                continue
            seq = call.stored.seq
            if not chunk.first <= seq <= chunk.last and isinstance(
                piece := self._reader.read_from(seq), Chunk
            ):
                chunk = piece
            whole = (
                calls.restore(call, _call_of(chunk.cut(seq, seq).data))
                if chunk.first <= seq <= chunk.last
                else None
            )
            yield whole or calls.restore(call, read_file(self._directory, seq))

    def read_unkept(self, wanted: list[Asked]) -> Iterator[tuple[int, Asked]]:
        """Yield the seq and content of each large call that has no `call-*` file yet."""
        kept = self._kept()
        missing = [call for call in wanted if call.stored and call.stored.seq not in kept]
        for call, whole in zip(missing, self.read(missing), strict=True):
            if call.stored and whole:
                yield call.stored.seq, whole

    def keep(self, seq: int, call: Asked) -> None:
        self._directory.put(_name(seq), [pack(call)])

    def drop_others(self, wanted: list[Asked], before: int) -> None:
        for seq in self._kept() - {call.stored.seq for call in wanted if call.stored}:
            if seq < before:
                self._directory.remove(_name(seq))

    def set_aside(self, entity: Entity) -> Entity:
        """Replace an entity's inline large call with a reference to the record or file that holds it.

        Rows from format 1 and from a cluster's snapshot hold large calls inline.
        """
        if (
            isinstance(entity, Stream)
            and entity.details
            and calls.set_aside(entity.details, 0) is not entity.details
        ):
            entity.details = None  # The request that follows falls back to its own text.
        elif (
            isinstance(entity, Approval)
            and (kept := calls.set_aside(entity.call, entity.number)) is not entity.call
        ):
            whole, entity.call = entity.call, kept
            if not (seq := self._find(kept, entity)):
                self.keep(entity.number, whole)
            elif seq != entity.number:
                entity.call = calls.set_aside(whole, seq)
        return entity

    def _find(self, call: Asked, approval: Approval) -> int:
        """Return the seq of the record that holds the call's content, or 0.

        That may be the request itself, a later record (for a grant), or an earlier one (for details).
        """
        number, last = approval.number, approval.last_seq
        for first, end in (
            (number, number),
            (last, last),
            (max(1, number - DETAILS_SEARCH_RECORDS), number - 1),
        ):
            for piece in self._reader.read_all(first, end):
                for seq, line in enumerate(piece.lines() if isinstance(piece, Chunk) else (), piece.first):
                    if calls.restore(call, _call_of(line)):
                        return seq
        return 0

    def _kept(self) -> set[int]:
        return {int(match[1]) for match in map(FILE_NAME.fullmatch, self._directory.names()) if match}


def pack(call: Asked) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=True).compress(wire.encode(call))


def read_file(directory: Directory, seq: int) -> Asked | None:
    with (
        suppress(FileNotFoundError, zstandard.ZstdError, msgspec.DecodeError),
        directory.read(_name(seq)) as file,
    ):
        return msgspec.json.decode(zstandard.decompress(file.read()), type=Asked)
    return None


def _call_of(line: bytes) -> Asked | None:
    record = wire.decode_record(line)
    return calls.call_among(event_of(record).facts()) if isinstance(record, wire.EventRecord) else None
