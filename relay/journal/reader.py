"""Reads records by seq from any thread, coping with compressed, removed and damaged segments."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from relay.journal import format, segments
from relay.journal.format import Checksum, Chunk, Commit
from relay.journal.journal import Journal, find_end
from relay.journal.segments import Block, Segment

TABLES_MAX = 32

log = logging.getLogger(__name__)


class Hole(Struct):
    """A range of records that cannot be read, because they were removed by retention or are damaged."""

    first: int
    last: int


class Reader:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._tables: dict[Segment, list[Block]] = {}
        self.damage_found = 0
        # Report each damaged range once, however many viewers read it.
        self._report = lru_cache(maxsize=1024)(self._report_damage)

    def read(self, first: int, last: int) -> list[Chunk | Hole]:
        """Read from `first` towards `last`, stopping at the end of a block. Missing records are holes."""
        segment, reach, commits = self._commits(first, last)
        last = min(last, reach)
        chunks = [c for commit in commits for c in commit.chunks if c.last >= first and c.first <= last]
        pieces: list[Chunk | Hole] = []
        for chunk in format.join(chunks):
            if chunk.last < first:
                continue
            if chunk.first > first:
                pieces.append(Hole(first, chunk.first - 1))
            pieces.append(chunk.cut(first, last))
            first = chunk.last + 1
        if first <= last:
            pieces.append(Hole(first, last))
        for piece in pieces:
            if segment and isinstance(piece, Hole) and not self._never_had(segment, piece):
                self._report(segment.name, piece.first, piece.last)
        return pieces

    def read_from(self, seq: int) -> Chunk | Hole:
        """Read record `seq`, and those after it in the same block, which cost nothing more."""
        return self.read(seq, max(seq, self._journal.tip.head))[0]

    def read_all(self, first: int, last: int) -> Iterator[Chunk | Hole]:
        while first <= last:
            pieces = self.read(first, last)
            yield from pieces
            first = pieces[-1].last + 1

    def has_commit(self, head: int, chain: str) -> bool:
        """Whether this journal's hash chain had the value `chain` at seq `head`."""
        if (head, chain) == (self._journal.tip.head, self._journal.tip.chain):
            return True
        # A segment's header is a commit that ends just before the segment's first record.
        return any(
            (head, chain) in _links(commit.checksum)
            for seq in (head, head + 1)
            for commit in self._commits(seq, head + 1, check_from=head)[2]
        )

    def _commits(
        self, first: int, last: int, check_from: int = 0
    ) -> tuple[Segment | None, int, list[Commit]]:
        """Return the segment that holds `first`, and the last seq and the commits of the block it is in."""
        while True:
            # Read the tip before the list: a new segment is listed before the tip moves to it.
            tip, listed = self._journal.tip, self._journal.segments
            place = bisect_right(listed, first, key=lambda segment: segment.first)
            reach = listed[place].first - 1 if place < len(listed) else last
            if not place:
                return None, reach, []
            segment = listed[place - 1]
            try:
                size = tip.size if segment == tip.segment else self._journal.directory.size(segment.name)
                block = self._block(segment, size, first)
                data = segments.read_block(self._journal.directory, segment, block)
            except FileNotFoundError:
                if segment in self._journal.segments:
                    return segment, reach, []
                continue  # Compressed or removed meanwhile.
            return segment, min(reach, block.last), list(format.scan(data, check_from or first, last))

    def _block(self, segment: Segment, size: int, seq: int) -> Block:
        table = self._tables.pop(segment, [])
        if not table or (not segment.compressed and table[-1].end != size):
            table = segments.list_blocks(self._journal.directory, segment, size, table)
        self._tables[segment] = table
        for stale in list(self._tables)[:-TABLES_MAX]:
            self._tables.pop(stale, None)
        return table[bisect_left(table, seq, key=lambda block: block.last)]

    def _never_had(self, segment: Segment, hole: Hole) -> bool:
        """Whether the hole is no damage, but records that this node skipped by loading a snapshot."""
        directory = self._journal.directory
        with suppress(FileNotFoundError, ValueError):
            header = segments.read_header(directory, min(s for s in self._journal.segments if s > segment))
            return bool(header and header.resumed and hole.first > find_end(directory, segment)[0].head)
        return False

    def _report_damage(self, name: str, first: int, last: int) -> None:
        self.damage_found += 1
        log.error("seq %d to %d are damaged or missing, in or after %s: run relay verify", first, last, name)


def _links(checksum: Checksum) -> list[tuple[int, str]]:
    """Return the (seq, chain value) pairs from just before and just after a commit."""
    return [(checksum.commit[0] - 1, checksum.previous), (checksum.commit[1], checksum.sha256)]
