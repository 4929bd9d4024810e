"""Checks a data directory from end to end, changing nothing."""

from pathlib import Path

import zstandard
from msgspec import Struct

from relay import wire
from relay.journal import checkpoint, format, index, replacing, segments
from relay.journal.disk import Directory, JournalError
from relay.journal.format import Commit, Redaction
from relay.journal.index import Bookmark
from relay.journal.journal import find_end, is_torn
from relay.journal.segments import Segment


class Report(Struct):
    segments: int = 0
    records: int = 0
    first: int = 1
    head: int = 0
    chain: str = format.GENESIS
    problems: list[str] = []
    notes: list[str] = []
    redactions: list[Redaction] = []


def verify(data_dir: Path, kept_chain: str | None = None, directory: Directory | None = None) -> Report:
    """Check the data directory. If `kept_chain` is given, some commit must have that chain value."""
    directory = directory or Directory(data_dir / "journal")
    # Read the index first: a running daemon's journal can then only be ahead of it.
    indexed = index.peek_bookmark(data_dir / index.NAME, untouched=True)
    if not (data_dir / "journal").is_dir() or not (listed := segments.list_segments(directory)):
        raise JournalError(f"there is no journal in {data_dir}: pass the daemon's --data-dir")
    if replacing.is_under_way(directory):
        raise JournalError("relay redact was interrupted: run it again, or start the daemon, to finish")
    walk = _Walk(directory, listed[0].first, kept_chain, indexed)
    for segment in listed:
        walk.visit(segment, newest=segment == listed[-1])
    walk.check_ends(listed[-1])
    return walk.report


def _spell(first: int, last: int) -> str:
    return f"seq {first}" if first >= last else f"seq {first} to {last}"


class _Walk:
    def __init__(self, directory: Directory, first: int, kept_chain: str | None, indexed: Bookmark) -> None:
        self.report = Report(first=first, head=first - 1)
        self._directory = directory
        self._kept_chain = kept_chain
        self._indexed = indexed
        self._horizon = 1
        self._checkpoint: Bookmark | None = None
        self._checkpoint_fits = False
        self._checkpoint_problem = ""
        try:
            self._checkpoint = checkpoint.check(directory)
        except JournalError as error:
            self._checkpoint_problem = str(error)
        # The `previous` value that the next commit must have. None after damage, so that it is reported only
        # once.
        self._link = format.GENESIS if first == 1 else None

    def visit(self, segment: Segment, newest: bool) -> None:
        report = self.report
        if segment.name not in self._directory.names():
            segment = Segment(segment.first, compressed=True)  # A running daemon has just compressed it.
        header = segments.read_header(self._directory, segment)
        if header and header.resumed:
            report.notes.append(
                f"{segment.name} goes on from a cluster's snapshot at seq {segment.first - 1}"
            )
            report.head, self._link = segment.first - 1, None
            self._horizon = max(self._horizon, report.first)
        elif segment.first > report.head + 1:
            missing = _spell(report.head + 1, segment.first - 1)
            report.problems.append(f"{Segment(report.head + 1).name}: missing, with {missing}")
            report.head, self._link = segment.first - 1, None
        report.segments += 1
        problems, size, tail = len(report.problems), self._directory.size(segment.name), b""
        if newest and not segment.compressed:
            tip, tail = find_end(self._directory, segment, self._indexed.chain)
            size = tip.size
        for block in segments.list_blocks(self._directory, segment, size, []):
            data, end = segments.read_block(self._directory, segment, block), 0
            for commit in format.scan(data):
                self._check_commit(segment, commit)
                end = commit.end
            if end < len(data) and block.last == wire.SEQ_MAX:
                tail = data[end:]
        if tail and newest and is_torn(tail):
            report.notes.append(f"{segment.name} ends in an unfinished commit, which a start sets aside")
        elif tail:
            last = report.head + format.count_records(tail)
            report.problems.append(f"{segment.name}: no sound checksum for {_spell(report.head + 1, last)}")
            report.head, self._link = last, None
        if segment.compressed and len(report.problems) == problems:
            self._check_frames(segment)

    def check_ends(self, newest: Segment) -> None:
        report = self.report
        if report.first > self._horizon:
            missing = _spell(self._horizon, report.first - 1)
            report.problems.insert(0, f"{Segment(self._horizon).name}: missing, with {missing}")
        if self._checkpoint_problem:
            report.problems.append(self._checkpoint_problem)
        elif self._checkpoint is None and self._horizon > 1 and report.first > 1:
            report.problems.append(
                f"{checkpoint.NAME} is missing: it holds what was open at seq {report.first}"
            )
        elif self._checkpoint and not self._checkpoint_fits and not report.problems:
            report.problems.append(
                f"{checkpoint.NAME} is of seq {self._checkpoint.head}, and fits no commit here"
            )
        # The chain cannot show that its last commits were removed, but the index may remember them.
        if self._indexed.head > report.head:
            lost = _spell(report.head + 1, self._indexed.head)
            last = Segment(max(self._indexed.segment, newest.first))
            report.problems.append(
                f"{last.name}: {'cut short, without' if last == newest else 'missing, with'} {lost}"
            )
        elif self._indexed.segment > newest.first:
            report.problems.append(
                f"{Segment(self._indexed.segment).name}: missing, with seq {report.head + 1}"
            )
        if self._kept_chain:
            # Whoever can rewrite the journal can also fake a redaction, so this is a problem either way.
            report.problems.append(
                f"the chain no longer has the value {self._kept_chain}: a redaction may have rewritten it"
                if report.redactions
                else f"the chain never had the value {self._kept_chain} in what is retained"
            )

    def _check_commit(self, segment: Segment, commit: Commit) -> None:
        report, (low, high) = self.report, commit.checksum.commit
        problems, expected = len(report.problems), report.head + 1
        for chunk in [*commit.chunks, format.Chunk(high + 1, high, b"")]:
            if chunk.first > expected:
                report.problems.append(
                    f"{segment.name}: {_spell(expected, chunk.first - 1)} changed or removed"
                )
            report.records += chunk.last - chunk.first + 1
            expected = chunk.last + 1
            if b'"kind":"retention"' in chunk.data:
                for record in map(wire.decode_record, chunk.lines()):
                    if isinstance(record, wire.RetentionRecord):
                        self._horizon = max(self._horizon, record.first)
        if len(report.problems) == problems:
            if not commit.intact:
                report.problems.append(f"{segment.name}: the checksum of {_spell(low, high)} does not match")
            elif self._link not in (None, commit.checksum.previous):
                report.problems.append(f"{segment.name}: the chain breaks before seq {low}")
        if self._checkpoint and self._checkpoint.chain in (commit.checksum.previous, commit.checksum.sha256):
            self._checkpoint_fits = True
        if commit.intact and commit.checksum.sha256 == self._kept_chain:
            self._kept_chain = None
        report.redactions += commit.checksum.redactions
        report.head, report.chain = high, commit.checksum.sha256
        self._link = report.chain if commit.intact else None

    def _check_frames(self, segment: Segment) -> None:
        try:
            with self._directory.read(segment.name) as file:
                reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
                while reader.read(1 << 20):
                    pass
        except zstandard.ZstdError as error:
            self.report.problems.append(f"{segment.name}: damaged after seq {segment.first - 1}: {error}")
