"""Reads and compresses segments in blocks: runs of whole commits that can be read on their own."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO

import msgspec
import zstandard
from msgspec import Struct

from relay.journal.disk import Directory
from relay.journal.format import CHECKSUM_START, Header, checksum_starts, parse_checksum, parse_header
from relay.wire import SEQ_MAX

BLOCK_BYTES = 128 << 10
SEARCH_BYTES = 128 << 10
# Compression reads and writes this much at once, since each I/O call must win the GIL back from the loop.
BULK_BYTES = 3 << 20
AT_ONCE_BYTES_MAX = 64 << 20
HEADER_BYTES_MAX = 4096

_NAME = re.compile(r"(\d{20})\.jsonl(\.zst)?")
_SKIPPABLE_FRAME = 0x184D2A50
_TABLE_FOOTER = struct.Struct("<II")


class Segment(Struct, frozen=True, order=True):
    first: int
    compressed: bool = False

    @property
    def name(self) -> str:
        return f"{self.first:020d}.jsonl" + (".zst" if self.compressed else "")


class Block(Struct, frozen=True, array_like=True):
    """A byte range of a segment. `last` is its last seq, or SEQ_MAX for the rest of the file."""

    last: int
    start: int
    end: int


def is_segment(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def list_segments(directory: Directory) -> list[Segment]:
    """List segments, oldest first. If a crash left one both plain and compressed, use the plain file."""
    found = [Segment(int(m[1]), bool(m[2])) for m in map(_NAME.fullmatch, directory.names()) if m]
    return sorted({segment.first: segment for segment in sorted(found, reverse=True)}.values())


def list_blocks(directory: Directory, segment: Segment, size: int, known: list[Block]) -> list[Block]:
    """List the blocks in a segment's first `size` bytes, reusing those `known` from an earlier call."""
    with directory.read(segment.name) as file:
        if segment.compressed:
            return _read_table(file, size) or [Block(SEQ_MAX, 0, size)]
        blocks = [block for block in known if block.last != SEQ_MAX and block.end <= size]
        start = blocks[-1].end if blocks else 0
        while block := _next_block(file, start, size):
            blocks.append(block)
            start = block.end
        return [*blocks, Block(SEQ_MAX, start, size)]


def _next_block(file: BinaryIO, start: int, size: int) -> Block | None:
    """Find the block from `start` to the first valid checksum line past `BLOCK_BYTES`, if there is one."""
    position = start + BLOCK_BYTES
    while position < size:
        file.seek(position)
        window = file.read(SEARCH_BYTES)
        if not (found := checksum_starts(window)):
            position += max(1, len(window) - len(CHECKSUM_START))
            continue
        position = file.seek(position + found[0])
        line = file.readline()
        if position + len(line) <= size and (checksum := parse_checksum(line)):
            return Block(checksum.commit[1], start, position + len(line))
    return None


def read_block(directory: Directory, segment: Segment, block: Block) -> bytes:
    with directory.read(segment.name) as file:
        file.seek(block.start)
        data = file.read(block.end - block.start)
    return _decompress(data) if segment.compressed else data


def read_header(directory: Directory, segment: Segment) -> Header | None:
    with directory.read(segment.name) as file, suppress(zstandard.ZstdError):
        source = zstandard.ZstdDecompressor().stream_reader(file) if segment.compressed else file
        return parse_header(source.read(HEADER_BYTES_MAX).partition(b"\n")[0])
    return None


def compress(directory: Directory, segment: Segment) -> Iterator[bytes]:
    with directory.read(segment.name) as file:
        yield from pack(_read_blocks(file))


def _read_blocks(file: BinaryIO) -> Iterator[tuple[int, memoryview]]:
    """Yield the last seq and the bytes of each block that `list_blocks` would find in a plain segment."""
    offset, wanted = 0, BULK_BYTES
    while True:
        file.seek(offset)
        data, start = file.read(wanted), 0
        while block := _next_block(BytesIO(data), start, len(data)):
            yield block.last, memoryview(data)[start : block.end]
            start = block.end
        if len(data) < wanted:
            yield SEQ_MAX, memoryview(data)[start:]
            return
        offset, wanted = offset + start, BULK_BYTES if start else 2 * wanted


def pack(blocks: Iterable[tuple[int, bytes | memoryview]]) -> Iterator[bytes]:
    """Yield a zstd frame for each block, then a table of blocks in a frame that other readers skip."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    table: list[Block] = []
    frames = bytearray()
    for last, data in blocks:
        frame = compressor.compress(data)
        start = table[-1].end if table else 0
        table.append(Block(last, start, start + len(frame)))
        frames += frame
        if len(frames) >= BULK_BYTES:
            yield bytes(frames)
            frames.clear()
    body = msgspec.json.encode(table)
    body += _TABLE_FOOTER.pack(len(body), zlib.crc32(body))
    yield bytes(frames) + struct.pack("<II", _SKIPPABLE_FRAME, len(body)) + body


def _read_table(file: BinaryIO, size: int) -> list[Block] | None:
    """Read the table of blocks. None if the file has no valid one, as when the zstd command wrote it."""
    if size < _TABLE_FOOTER.size:
        return None
    file.seek(size - _TABLE_FOOTER.size)
    length, crc = _TABLE_FOOTER.unpack(file.read(_TABLE_FOOTER.size))
    if not 0 < length <= size - _TABLE_FOOTER.size:
        return None
    file.seek(size - _TABLE_FOOTER.size - length)
    body = file.read(length)
    return msgspec.json.decode(body, type=list[Block]) if zlib.crc32(body) == crc else None


def _decompress(frames: bytes) -> bytes:
    """Decompress as much as possible. The checksum lines later show which of it is undamaged."""
    decompressor, pieces = zstandard.ZstdDecompressor(), []
    # A single call is far faster, but trusts the size in the frame, and returns nothing after an error.
    with suppress(zstandard.ZstdError):
        if 0 < zstandard.frame_content_size(frames) <= AT_ONCE_BYTES_MAX:
            return decompressor.decompress(frames, allow_extra_data=False)
    with suppress(zstandard.ZstdError):
        # Wrap the bytes in a file: with empty input in any other form, `read1` never returns.
        reader = decompressor.stream_reader(BytesIO(frames), read_across_frames=True)
        while piece := reader.read1(BLOCK_BYTES):
            pieces.append(piece)
    return b"".join(pieces)
