"""The bytes of a segment: a header, then commits, each ending in a checksum line.

See docs/reference/journal.md.
"""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from zlib_ng.zlib_ng import crc32

from relay import wire

# Raise this whenever an older relay would misread a record. That relay then refuses the journal.
FORMAT = 2
GENESIS = "0" * 64
CHECKSUM_START = b'{"commit":['
HEADER_START = b'{"journal":'

_CRC_BYTES = 4
_SHA256_FIELD = b'"sha256":"%b"}\n'
_SHA256_FIELD_BYTES = len(_SHA256_FIELD % GENESIS.encode())
_RECORD_START = re.compile(rb'\{"seq":(\d{1,19}),"at":"')


class Header(Struct, omit_defaults=True):
    journal: str
    format: int
    first: int
    created: str
    # A cluster node loaded a snapshot here, so it never had the records just before this segment.
    resumed: bool = False


class Redaction(Struct):
    """One use of `relay redact`. It is not a record, so that seq stays the same on all nodes."""

    at: str
    by: str
    # The chain's head before the redaction.
    chain: str
    records: int
    places: int


class Checksum(Struct):
    commit: tuple[int, int]
    crc32: str
    previous: str
    sha256: str
    # In a cluster, the last JetStream message applied as of this commit.
    origin: str = ""
    # The redactions made while this was the last commit.
    redactions: list[Redaction] = []

    def __post_init__(self) -> None:
        if len(self.crc32) != 8 * (self.commit[1] - self.commit[0] + 1):
            raise ValueError("a checksum line has one CRC for each record")


class Chunk(Struct):
    """Consecutive records, as the journal's own bytes."""

    first: int
    last: int
    data: bytes

    def lines(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def cut(self, first: int, last: int) -> "Chunk":
        """Return the records from `first` to `last`, inclusive."""
        first, last = max(first, self.first), min(last, self.last)
        return Chunk(first, last, self.data[self._offset(first) : self._offset(last + 1)])

    def _offset(self, seq: int) -> int:
        if seq > self.last:
            return len(self.data)
        return 0 if seq == self.first else self.data.index(b'\n{"seq":%d,' % seq) + 1


class Commit(Struct):
    """A commit as it was read: its checksum line, and those of its records that are undamaged."""

    checksum: Checksum
    intact: bool
    chunks: list[Chunk]
    # The offset after the checksum line.
    end: int


class Draft:
    """The records collected so far for the next commit."""

    def __init__(self, records: Sequence[bytes] = ()) -> None:
        self._pieces: list[bytes] = []
        self.crcs = bytearray()
        self.add(records)

    def __len__(self) -> int:
        return len(self.crcs) // _CRC_BYTES

    def add(self, records: Sequence[bytes]) -> None:
        self._pieces.append(b"".join(records))
        self.crcs += struct.pack(f">{len(records)}I", *map(crc32, records))

    def body(self) -> bytes:
        return b"".join(self._pieces)


_decode_checksum = msgspec.json.Decoder(Checksum).decode


def seal(
    body: bytes,
    crcs: bytearray,
    first: int,
    previous: str,
    origin: str = "",
    redactions: Sequence[Redaction] = (),
) -> tuple[bytes, str]:
    """The checksum line that follows `body`, and the chain's new head."""
    place = f'"origin":"{origin}",' if origin else ""
    if redactions:
        place += f'"redactions":{msgspec.json.encode(redactions).decode()},'
    last = first + len(crcs) // _CRC_BYTES - 1
    start = f'{{"commit":[{first},{last}],{place}"crc32":"{crcs.hex()}","previous":"{previous}",'.encode()
    digest = hashlib.sha256(body)
    digest.update(start)
    head = digest.hexdigest()
    return start + _SHA256_FIELD % head.encode(), head


def seal_header(header: Header, previous: str, origin: str) -> tuple[bytes, str]:
    """A segment's first two lines, and the chain's new head."""
    line = wire.encode(header)
    checksum, head = seal(line, bytearray(), header.first, previous, origin)
    return line + checksum, head


def parse_checksum(line: bytes) -> Checksum | None:
    try:
        return _decode_checksum(line) if line.startswith(CHECKSUM_START) and line.endswith(b"\n") else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def parse_header(line: bytes) -> Header | None:
    try:
        return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def checksum_starts(data: bytes) -> list[int]:
    """Return the offsets of the lines that begin like a checksum line, in order."""
    starts, end = [], len(data)
    # Search backwards, since `rfind` skips through long data several times as fast as `find`.
    while (end := data.rfind(b"\n" + CHECKSUM_START, 0, end)) >= 0:
        starts.append(end + 1)
    return starts[::-1]


def _checksum_starts_in_block(block: bytes) -> list[int]:
    """Like `checksum_starts`, but skip the search if the block is one commit, as it often is under load."""
    last = block.rfind(b"\n", 0, -1) + 1
    checksum = parse_checksum(block[last:])
    alone = checksum and block.startswith(b'{"seq":%d,' % checksum.commit[0])
    return [last] if alone else checksum_starts(block)


def scan(block: bytes, first: int = 0, last: int = wire.SEQ_MAX) -> Iterator[Commit]:
    """Yield the block's commits that cover `first` to `last`. The block must begin with a commit."""
    start = 0
    previous = None
    view = memoryview(block)
    for line_start in _checksum_starts_in_block(block):
        end = block.find(b"\n", line_start) + 1
        checksum = parse_checksum(block[line_start:end]) if end else None
        if checksum is None:
            continue
        low, high = checksum.commit
        if high >= first:
            if hashlib.sha256(view[start : end - _SHA256_FIELD_BYTES]).hexdigest() == checksum.sha256 and (
                block.endswith(_SHA256_FIELD % checksum.sha256.encode(), start, end)
            ):
                chunks = [Chunk(low, high, block[start:line_start])] if low <= high else []
                yield Commit(checksum, True, chunks, end)
            else:
                yield Commit(checksum, False, _salvage(block[start:line_start], checksum, previous), end)
            if high > last:
                return
        start, previous = end, checksum


def count_records(data: bytes) -> int:
    return sum(1 for line in data.split(b"\n") if _RECORD_START.match(line))


def _salvage(body: bytes, checksum: Checksum, before: Checksum | None) -> list[Chunk]:
    """Return the records of a damaged commit that can still be verified."""
    low, high = checksum.commit
    found: dict[int, bytes] = {}
    unsealed: list[bytes] = []
    for line in body.split(b"\n"):
        # A record may begin in mid-line, if the newline before it was damaged.
        for start in _RECORD_START.finditer(line):
            seq = int(start[1])
            if low <= seq <= high:
                record = line[start.start() :] + b"\n"
                if f"{crc32(record):08x}" == checksum.crc32[8 * (seq - low) : 8 * (seq - low + 1)]:
                    found.setdefault(seq, record)
            elif seq < low and not start.start():
                unsealed.append(line + b"\n")
    # If the previous commit lost its checksum line, this commit's `previous` hash can still verify its
    # records.
    if unsealed and before:
        first, draft = low - len(unsealed), Draft(unsealed)
        if seal(draft.body(), draft.crcs, first, before.sha256)[1] == checksum.previous:
            found.update(enumerate(unsealed, first))
    return join([Chunk(seq, seq, found[seq]) for seq in sorted(found)])


def join(chunks: list[Chunk]) -> list[Chunk]:
    """Merge the chunks that follow each other without a gap."""
    groups: list[list[Chunk]] = []
    for chunk in chunks:
        if groups and groups[-1][-1].last + 1 == chunk.first:
            groups[-1].append(chunk)
        else:
            groups.append([chunk])
    return [Chunk(group[0].first, group[-1].last, b"".join([c.data for c in group])) for group in groups]
