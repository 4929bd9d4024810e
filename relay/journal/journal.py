"""Appends commits to the newest segment, and keeps the list of segments. One thread at a time may write."""

import errno
import hashlib
import logging
import re
import threading
import uuid
from contextlib import closing, suppress

from msgspec import Struct

from relay.journal import format, replacing, segments
from relay.journal.disk import UNFINISHED, Directory, File, JournalError
from relay.journal.format import Chunk, Draft, Header
from relay.journal.segments import Segment
from relay.units import to_seconds

PROBE_BYTES_MIN = 4 << 10
PROBE_BYTES_MAX = 1 << 20
# No line holds a zero byte. A single zero may be an edit; two mean a block that never reached the disk.
UNWRITTEN = bytes(2)
# Matches only a checksum line: a record would end in two braces, its event's and its own.
_CHECKSUM_END = re.compile(rb'"sha256":"[0-9a-f]{64}"}\Z')

log = logging.getLogger(__name__)


class Tip(Struct, frozen=True):
    """The end of the durable journal. Immutable, so that other threads always read consistent values."""

    segment: Segment
    size: int
    head: int
    chain: str
    origin: str = ""


class Journal:
    def __init__(
        self, directory: Directory, segment_bytes: int, segment_seconds: float, indexed_chain: str = ""
    ) -> None:
        """Find the end of the journal, without fixing it. `repair` must succeed before any `append`."""
        replacing.finish(directory)
        self.directory = directory
        self.segment_bytes = segment_bytes
        self.segment_seconds = segment_seconds
        self.segments = segments.list_segments(directory)
        self.id = self._find_id()
        self._listing = threading.Lock()
        self._file: File | None = None
        self._torn = False
        self._needs_segment = True
        self._started = 0.0
        self._probe_bytes = 0
        self.tip = self._find_tip(indexed_chain)

    def repair(self, now: str) -> None:
        """Cut off whatever is not durable, and prove that the disk takes writes."""
        self.close()
        tip = self.tip
        if self._torn:
            self._move_torn_tail(tip)
        if self._needs_segment:
            self._start_segment(now)
        self._file = self._file or self.directory.append(self.tip.segment.name)
        self._file.truncate(self.tip.size)
        if self._probe_bytes:
            # Probe with zeros, so that a crash at this point looks like an ordinary torn write.
            try:
                self._file.write(bytes(self._probe_bytes))
                self._file.sync()
            finally:
                self._file.truncate(self.tip.size)
        self._file.sync()
        self.directory.sync_names()
        self._probe_bytes = 0

    def append(self, records: Draft, origin: str = "") -> Chunk:
        """Write and sync one commit. After an error the records count as never written."""
        assert self._file is not None
        tip, body = self.tip, records.body()
        checksum, chain = format.seal(body, records.crcs, tip.head + 1, tip.chain, origin)
        try:
            self._file.write(body + checksum)
            self._file.sync()
        except OSError:
            # After a failed sync the kernel may mark the pages clean, so syncing again proves nothing.
            # `repair` tests the disk with a new write instead.
            self._probe_bytes = min(max(len(body) + len(checksum), PROBE_BYTES_MIN), PROBE_BYTES_MAX)
            with suppress(OSError):
                self._file.truncate(tip.size)
            raise
        self.tip = Tip(
            tip.segment, tip.size + len(body) + len(checksum), tip.head + len(records), chain, origin
        )
        return Chunk(tip.head + 1, self.tip.head, body)

    def rotation_due(self, now: float) -> bool:
        # If the clock was ahead when this segment began, count its age from now.
        tip, self._started = self.tip, min(self._started, now)
        full = tip.size >= self.segment_bytes or now - self._started >= self.segment_seconds
        return full and tip.head >= tip.segment.first

    def rotate(self, now: str) -> None:
        try:
            self._start_segment(now)
        except OSError as error:
            # When out of file descriptors, keep appending to the current segment. That is not safe once the
            # new segment's file may exist.
            if error.errno not in (errno.EMFILE, errno.ENFILE) or self._needs_segment:
                self._needs_segment = True
                raise

    def disown(self) -> None:
        """Give the journal a new id now. The next `repair` makes it durable."""
        self.id, self._needs_segment = uuid.uuid4().hex, True

    def renew(self, now: str, id: str = "") -> None:
        """Start a segment under a new journal id, which tells viewers that their cursors are invalid."""
        self.id = id or uuid.uuid4().hex
        self._start_segment(now)

    def resume(self, now: str, head: int, chain: str, origin: str) -> None:
        """Continue after a commit from another node's snapshot, skipping the records in between."""
        self._start_segment(now, Tip(self.tip.segment, self.tip.size, head, chain, origin))

    def compress(self, segment: Segment) -> None:
        """Compress a segment other than the newest. Safe to run while another thread appends."""
        packed = Segment(segment.first, compressed=True)
        self.directory.put(packed.name, segments.compress(self.directory, segment))
        with self._listing:
            self.segments = [packed if other == segment else other for other in self.segments]
        self.directory.remove(segment.name)
        self.directory.sync_names()

    def remove_before(self, first: int) -> None:
        """Remove the segments that end before seq `first`. Safe to run while another thread appends."""
        with self._listing:
            while len(self.segments) > 1 and self.segments[1].first <= first:
                self.segments = self.segments[1:]
        # Delete oldest first, so that a crash never leaves a hole. Include files that an earlier error left.
        for segment in segments.list_segments(self.directory):
            if segment.first < self.segments[0].first:
                self.directory.remove(Segment(segment.first).name)
                self.directory.remove(Segment(segment.first, compressed=True).name)
                self.directory.sync_names()

    def remove_leftovers(self, first: int) -> None:
        """Remove the `torn-*` files from before seq `first`."""
        for name in self.directory.names():
            if (torn := re.fullmatch(r"torn-after-(\d+)-\w+", name)) and int(torn[1]) + 1 < first:
                self.directory.remove(name)

    def sizes(self) -> dict[Segment, int]:
        sizes = {}
        for segment in self.segments:
            with suppress(FileNotFoundError):
                sizes[segment] = self.directory.size(segment.name)
        return sizes

    def sweep(self) -> None:
        """Remove the unfinished files of a process that crashed."""
        for name in self.directory.names():
            if name.endswith(UNFINISHED):
                self.directory.remove(name)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    def _start_segment(self, now: str, resumed_from: Tip | None = None) -> None:
        tip = resumed_from or self.tip
        segment = Segment(tip.head + 1)
        # An empty segment is replaced, so its header must not be part of the chain.
        previous = self._chain_before(tip) if segment == tip.segment else tip.chain
        header = Header(self.id, format.FORMAT, segment.first, now, resumed=resumed_from is not None)
        start, chain = format.seal_header(header, previous, tip.origin)
        # Check that a file descriptor is available before changing anything.
        self.directory.append(segment.name + UNFINISHED).close()
        self._needs_segment = True
        self.directory.put(segment.name, [start])
        self.close()
        self._file = self.directory.append(segment.name)
        with self._listing:
            self.segments = [*(other for other in self.segments if other.first < segment.first), segment]
        self.tip = Tip(segment, len(start), tip.head, chain, tip.origin)
        self._needs_segment, self._started = False, to_seconds(now)

    def _chain_before(self, tip: Tip) -> str:
        if tip.size:
            start = segments.read_block(self.directory, tip.segment, segments.Block(0, 0, tip.size))
            for commit in format.scan(start):
                return commit.checksum.previous
        return tip.chain

    def _move_torn_tail(self, tip: Tip) -> None:
        with self.directory.read(tip.segment.name) as file:
            file.seek(tip.size)
            tail = file.read().rstrip(b"\0")
        if tail:
            name = f"torn-after-{tip.head}-{hashlib.sha256(tail).hexdigest()[:8]}"
            self.directory.put(name, [tail])
            log.warning("%s ended in a commit that was cut short: set aside as %s", tip.segment.name, name)
        with closing(self.directory.append(tip.segment.name)) as segment:
            segment.truncate(tip.size)
            segment.sync()
        self._torn = False

    def _find_id(self) -> str:
        for segment in reversed(self.segments):
            if header := segments.read_header(self.directory, segment):
                if header.format > format.FORMAT and not self._format_is_damaged(segment, header):
                    raise JournalError(
                        f"{segment.name} has format {header.format}, and this relay reads up to "
                        f"{format.FORMAT}: upgrade the relay"
                    )
                return header.journal
        return uuid.uuid4().hex

    def _format_is_damaged(self, segment: Segment, header: Header) -> bool:
        """Whether one flipped bit explains the header's format: with ours put back, its checksum fits."""
        if (header.format ^ format.FORMAT).bit_count() > 1:
            return False
        start = segments.read_block(self.directory, segment, segments.Block(0, 0, segments.HEADER_BYTES_MAX))
        mended = start.replace(b'"format":%d' % header.format, b'"format":%d' % format.FORMAT, 1)
        return next((commit.intact for commit in format.scan(mended)), False)

    def _find_tip(self, indexed_chain: str) -> Tip:
        if not self.segments:
            return Tip(Segment(1), 0, 0, format.GENESIS)
        newest = self.segments[-1]
        if not newest.compressed:
            # A process that was killed may have written more than it synced.
            with closing(self.directory.append(newest.name)) as file:
                file.sync()
        self.directory.sync_names()
        tip, tail = find_end(self.directory, newest, indexed_chain)
        if not tip.size and len(self.segments) > 1:
            before, _ = find_end(self.directory, self.segments[-2])
            tip = Tip(newest, 0, tip.head, before.chain, before.origin)
        if not is_torn(tail):
            # These records may have been acknowledged, so keep them and do not reuse their numbers.
            head = tip.head + format.count_records(tail)
            log.error(
                "%s is damaged at its end, seq %d to %d: run relay verify", newest.name, tip.head + 1, head
            )
            return Tip(newest, tip.size + len(tail), head, tip.chain, tip.origin)
        self._torn = bool(tail) and not newest.compressed
        header = segments.read_header(self.directory, newest)
        outdated = header is not None and header.format < format.FORMAT
        self._needs_segment = newest.compressed or not tip.size or outdated
        with suppress(ValueError):
            self._started = to_seconds(header.created if header else "")
        return tip


def find_end(directory: Directory, segment: Segment, indexed_chain: str = "") -> tuple[Tip, bytes]:
    """Return the tip after a segment's last complete commit, and the bytes that follow it."""
    size = directory.size(segment.name)
    blocks = segments.list_blocks(directory, segment, size, [])[-3:]
    data = b"".join(segments.read_block(directory, segment, block) for block in blocks)
    commits = list(format.scan(data))
    # A power loss can leave zeros in a commit whose checksum line did reach the disk: treat it as unfinished.
    # But a commit that the index has seen was once durable, so zeros in it are damage.
    if commits and not commits[-1].intact and commits[-1].checksum.sha256 != indexed_chain:
        start = commits[-2].end if commits[1:] else 0
        if UNWRITTEN in data[start : commits[-1].end]:
            commits.pop()
    if not commits:
        return Tip(segment, 0, segment.first - 1, format.GENESIS), data
    checksum, end = commits[-1].checksum, commits[-1].end
    size = size if segment.compressed else blocks[0].start + end
    return Tip(segment, size, checksum.commit[1], checksum.sha256, checksum.origin), data[end:]


def is_torn(tail: bytes) -> bool:
    """Whether `tail` is an unfinished write, as opposed to a commit with a damaged checksum line."""
    if UNWRITTEN in tail or not format.count_records(tail):
        return True
    *lines, rest = tail.rstrip(b"\0").split(b"\n")
    return (
        all(line.startswith((b'{"seq":', format.HEADER_START)) for line in lines)
        and not (rest.startswith(format.CHECKSUM_START) and b"}" in rest[:-1])
        and not any(_CHECKSUM_END.search(line[-80:]) for line in lines)
    )
