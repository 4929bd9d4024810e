"""Finds secrets in all the files of a data directory, and then rewrites those files.

The journal's files are replaced together, so after a crash either all have changed or none has. The index and
its spare are deleted first, and the next start rebuilds them.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import zstandard
from msgspec import Struct, json
from msgspec.structs import replace

from relay import wire
from relay.core import calls, redacted
from relay.core.model import Approval, Entity
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked, Stored
from relay.journal import checkpoint, format, index, replacing, segments, verify
from relay.journal.calls import FILE_NAME as CALL_FILE_NAME
from relay.journal.calls import pack as pack_call
from relay.journal.calls import read_file as read_call
from relay.journal.disk import UNFINISHED, Directory, JournalError
from relay.journal.format import Commit, Draft, Redaction
from relay.journal.index import Bookmark
from relay.journal.journal import Journal
from relay.journal.redaction.chunks import Chunks
from relay.journal.redaction.content import Eraser
from relay.journal.redaction.secrets import Secrets
from relay.journal.segments import Segment
from relay.journal.tables import TABLES

READ_BYTES = 4 << 20

_SET_ASIDE = re.compile(rf"torn-after-\d+-\w+|{re.escape(checkpoint.MISFIT_NAME)}")


class Findings(Struct):
    """What a redaction would change. `by_secret` and `by_file` count occurrences."""

    by_secret: Counter[int]
    # Keyed by the path within the data directory.
    by_file: Counter[str]
    records_by_run: Counter[str]
    # The seqs of the records whose call changes. If such a request is pending, it can then only be denied.
    calls: list[int] = []
    # The names of the rules whose conditions change.
    rules: set[str] = set()
    # Where a secret cannot be erased: in an id or a type, or in a file that is not the relay's.
    staying_records: list[int] = []
    staying_files: list[str] = []
    # Folders, and files that cannot be read, which someone has put in the data directory.
    unsearched: list[str] = []


class Redactor:
    """Searches on construction, and erases only in `erase`. The caller must hold the directory's lock."""

    def __init__(self, directory: Directory, data_dir: Path, secrets: Secrets) -> None:
        self.findings = Findings(Counter(), Counter(), Counter())
        self._directory = directory
        self._beside = Directory(data_dir)
        self._secrets = secrets
        self._chunks = Chunks(secrets)
        self._first_changed = wire.SEQ_MAX
        # For each changed call, by seq: its new reference, and whether its tool or input changed.
        self._large_calls: dict[int, tuple[Stored, bool]] = {}
        replacing.finish(directory)
        report = verify.verify(data_dir, directory=directory)
        if report.problems:
            # New checksums would hide the damage. And the index, which is deleted, alone has the lost
            # records' effects.
            raise JournalError(
                f"the journal is damaged, so nothing was erased: {report.problems[0]}. "
                "Run relay verify, and restore what it names from a backup"
            )
        self._old_chain = report.chain
        self._look_in_segments()
        self._look_in_other_files()

    def erase(self, by: str, now: str) -> str:
        """Rewrite the files without the secrets, and return the hash chain's new head."""
        directory, found = self._directory, self.findings
        with closing(Journal(directory, 0, 0)) as journal:
            # `repair` also starts a segment in the current format, so that older relays refuse the result.
            journal.sweep()
            journal.repair(now)
        listed, head = journal.segments, journal.tip.head
        for name in self._beside.names():
            if _is_index_file(name):
                self._beside.remove(name)
        self._beside.sync_names()
        for segment in listed:
            if not segment.compressed:
                directory.remove(Segment(segment.first, compressed=True).name)
        note = Redaction(now, by, self._old_chain, found.records_by_run.total(), found.by_secret.total())
        saved = checkpoint.check(directory)
        chain = _Chain(note, head, saved)

        def files() -> Iterator[tuple[str, Iterator[bytes]]]:
            before = [segment for segment in listed if segment.first <= min(self._first_changed, head)]
            for segment in listed[max(len(before) - 1, 0) :]:
                yield segment.name, self._segment(segment, chain)
            eraser = Eraser(self._secrets)
            for name in self._other_names():
                if content := self._other_file(name, eraser, chain.checkpoint):
                    yield name, content

        replacing.replace_together(directory, files())
        return chain.head

    def _look_in_segments(self) -> None:
        listed = segments.list_segments(self._directory)
        for segment in listed:
            for _, data in self._blocks(segment):
                for line in _record_lines(data):
                    if isinstance(record := wire.decode_record(line), wire.EventRecord):
                        self._chunks.read(record)
        for segment in listed:
            eraser = Eraser(self._secrets)
            for _, data in self._blocks(segment):
                end = 0
                for commit in format.scan(data):
                    end = commit.end if commit.intact else end
                    for seq, line in _numbered(commit) if commit.intact else ():
                        self._look_in_record(seq, line, eraser)
                # Count secrets in an unfinished last commit too. `erase` moves it to a `torn-*` file, and
                # erases there.
                eraser.text(_as_text(data[end:]), cut=True)
            self._count(f"journal/{segment.name}", eraser)

    def _look_in_record(self, seq: int, line: bytes, eraser: Eraser) -> None:
        found = self.findings
        new = eraser.record(line, self._chunks.parts.get(seq, {}))
        if self._secrets.may_be_in(new) and self._secrets.find(new.decode()):
            found.staying_records.append(seq)
        if new is line:
            return
        record = wire.decode_record(new)
        found.records_by_run[record.run] += 1
        self._first_changed = min(self._first_changed, seq)
        if isinstance(record, wire.EventRecord) and (call := calls.call_among(event_of(record).facts())):
            differs = bool(record.redacted and record.redacted.call)
            self._large_calls[seq] = (calls.refer_to(call, seq), differs)
            found.calls += [seq] * differs

    def _look_in_other_files(self) -> None:
        for name in self._other_names():
            eraser = Eraser(self._secrets)
            if (content := self._other_file(name, eraser, "")) is not None:
                for _ in content:
                    pass
                self._count(f"journal/{name}", eraser)
            else:
                self._look_in_bytes(self._directory, "journal/", name, _is_leftover(name))
        for name in sorted(self._beside.names()):
            if name != "journal":
                self._look_in_bytes(self._beside, "", name, _is_index_file(name))

    def _look_in_bytes(self, directory: Directory, prefix: str, name: str, will_go: bool) -> None:
        path, eraser = directory.path / name, Eraser(self._secrets)
        if not will_go and not (path.is_file() and os.access(path, os.R_OK)):
            self.findings.unsearched.append(prefix + name)
            return
        for piece in _read(directory, name):
            if self._secrets.may_be_in(piece):
                eraser.text(_as_text(piece))
        if will_go:
            self._count(prefix + name, eraser)
        elif eraser.erased:
            self.findings.staying_files.append(prefix + name)

    def _count(self, path: str, eraser: Eraser) -> None:
        if eraser.erased:
            self.findings.by_file[path] = eraser.erased.total()
            self.findings.by_secret.update(eraser.erased)
            self.findings.rules |= eraser.rules

    def _blocks(self, segment: Segment) -> Iterator[tuple[int, bytes]]:
        directory = self._directory
        for block in segments.list_blocks(directory, segment, directory.size(segment.name), []):
            yield block.last, segments.read_block(directory, segment, block)

    def _segment(self, segment: Segment, chain: "_Chain") -> Iterator[bytes]:
        eraser = Eraser(self._secrets)

        def rewrite(data: bytes) -> Iterator[bytes]:
            start = 0
            for commit in format.scan(data):
                if not commit.intact:
                    raise JournalError(f"{segment.name} changed while it was read: run relay verify")
                lines = [
                    eraser.record(line, self._chunks.parts.get(seq, {})) for seq, line in _numbered(commit)
                ]
                draft = Draft([line + b"\n" for line in lines])
                # A commit without records is the header's.
                body = draft.body() or data[start : data.index(b"\n", start) + 1]
                yield body + chain.seal(body, draft, commit.checksum)
                start = commit.end

        blocks = ((last, b"".join(rewrite(data))) for last, data in self._blocks(segment))
        return segments.pack(blocks) if segment.compressed else (data for _, data in blocks)

    def _other_names(self) -> list[str]:
        """List the files that are not segments. The checkpoint is last, as it refers to the call files."""
        current = {segment.name for segment in segments.list_segments(self._directory)}
        names = [name for name in self._directory.names() if name not in current]
        return sorted(names, key=lambda name: (name == checkpoint.NAME, name))

    def _other_file(self, name: str, eraser: Eraser, chain: str) -> Iterator[bytes] | None:
        """Return a journal file's content after erasing, or None if the relay does not keep that file."""
        is_call = CALL_FILE_NAME.fullmatch(name)
        if is_call and (call := read_call(self._directory, seq := int(is_call[1]))):
            if (new := eraser.value(call, cut=False)) != call:
                self._large_calls.setdefault(seq, (calls.refer_to(new, seq), new.redacted))
            return iter([pack_call(new)])
        if name in (checkpoint.NAME, checkpoint.MISFIT_NAME):
            with suppress(JournalError):
                if bookmark := checkpoint.check(self._directory, name):
                    bookmark = replace(bookmark, chain=chain) if name == checkpoint.NAME else bookmark
                    rows = (self._row(entity, eraser) for entity in checkpoint.load(self._directory, name))
                    return checkpoint.encode(bookmark, rows)
        if is_call or _SET_ASIDE.fullmatch(name):
            text = eraser.text(_as_text(b"".join(_read(self._directory, name))), cut=True)
            data = text.encode(errors="surrogateescape")
            return iter([zstandard.compress(data) if name.endswith(".zst") else data])
        return None

    def _row(self, old: Entity, eraser: Eraser) -> tuple[str, str]:
        entity = eraser.value(old)
        table = next(table for table in TABLES if isinstance(entity, table.shape))
        call: Asked | None = getattr(entity, table.call) if table.call else None
        if table.call and call and call.stored_seq in self._large_calls:
            call.stored, differs = self._large_calls[call.stored_seq]
            setattr(entity, table.call, redacted.as_redacted(call) if differs else call)
        if isinstance(entity, Approval) and entity.call.masked:
            entity.fingerprint = ""
        return table.name, json.encode(entity).decode()


class _Chain:
    """Computes each commit's new checksum line, and adds the redaction's note to the last one."""

    def __init__(self, note: Redaction, last_seq: int, saved: Bookmark | None) -> None:
        self.head = ""
        # The chain's value at the checkpoint's commit.
        self.checkpoint = saved.chain if saved else ""
        self._checkpoint_seq = saved.head if saved else None
        self._old_head = ""
        self._note: Redaction | None = note
        self._last_seq = last_seq

    def seal(self, body: bytes, draft: Draft, old: format.Checksum) -> bytes:
        # The first rewritten commit keeps its `previous`, and so does one that follows another node's
        # snapshot.
        previous = self.head if old.previous == self._old_head else old.previous
        notes = old.redactions
        if self._note and old.commit[1] == self._last_seq:
            notes, self._note = [*notes, self._note], None
        line, self.head = format.seal(body, draft.crcs, old.commit[0], previous, old.origin, notes)
        self._old_head = old.sha256
        if old.commit[1] == self._checkpoint_seq:
            self.checkpoint, self._checkpoint_seq = self.head, None
        return line


def _numbered(commit: Commit) -> Iterator[tuple[int, bytes]]:
    for chunk in commit.chunks:
        yield from enumerate(chunk.lines(), chunk.first)


def _record_lines(block: bytes) -> Iterator[bytes]:
    return (line for commit in format.scan(block) if commit.intact for _, line in _numbered(commit))


def _is_index_file(name: str) -> bool:
    stem = re.sub(rf"({re.escape(UNFINISHED)})?(-wal|-shm|-journal)?$", "", name)
    return stem in (index.NAME, checkpoint.SPARE_NAME)


def _is_leftover(name: str) -> bool:
    """Whether a crash left this file: it is unfinished, or a second copy of a segment being compressed."""
    return name.endswith(UNFINISHED) or segments.is_segment(name)


def _read(directory: Directory, name: str) -> Iterator[bytes]:
    """Yield as much as can be read, decompressed, in pieces that end at a newline where possible."""
    with directory.read(name) as file, suppress(zstandard.ZstdError):
        packed = ".zst" in name
        source = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) if packed else file
        rest = b""
        while piece := source.read(READ_BYTES):
            data = rest + piece
            end = data.rfind(b"\n", len(rest)) + 1 if len(piece) == READ_BYTES else len(data)
            yield data[: end or len(data)]
            rest = data[end or len(data) :]
        yield rest


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
