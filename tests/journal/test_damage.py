"""Torn and damaged segments: first at every byte against the journal itself, then through the daemon."""

import json
import shutil
import subprocess

import pytest

from relay import units
from relay.journal import segments
from relay.journal.disk import Directory
from relay.journal.format import Chunk, Draft
from relay.journal.journal import Journal
from relay.journal.reader import Reader
from relay.journal.verify import verify
from tests.support import ask, line, needs, relay, until

FIRST = f"{1:020d}.jsonl"


class Unsynced(Directory):
    """Thousands of starts would otherwise spend their time waiting for the disk."""

    def append(self, name):
        file = super().append(name)
        file.sync = lambda: None
        return file

    def sync_names(self):
        pass


def record(seq):
    return line(seq=seq, at="2026-01-01T00:00:00.000000Z", kind="test", run="r").encode() + b"\n"


def start(data_dir):
    (data_dir / "journal").mkdir(exist_ok=True)
    journal = Journal(Unsynced(data_dir / "journal"), 1 << 20, 1000)
    journal.repair(units.now())
    return journal


def readable(journal):
    pieces = Reader(journal).read_all(1, journal.tip.head)
    lines = [one + b"\n" for piece in pieces if isinstance(piece, Chunk) for one in piece.lines()]
    seqs = [json.loads(one)["seq"] for one in lines]
    assert lines == list(map(record, seqs))
    return seqs


def lay_out(data_dir, content):
    shutil.rmtree(data_dir / "journal")
    (data_dir / "journal").mkdir()
    (data_dir / "journal" / FIRST).write_bytes(content)


@pytest.fixture
def segment(tmp_path):
    """Three commits of three records, and the size of the file after each."""
    journal, sizes = start(tmp_path), {}
    for first in (1, 4, 7):
        journal.append(Draft([record(seq) for seq in range(first, first + 3)]))
        sizes[journal.tip.head] = journal.tip.size
    journal.close()
    return (tmp_path / "journal" / FIRST).read_bytes(), sizes


@pytest.mark.parametrize("padding", [0, 1, 4096])
def test_a_tail_cut_at_any_byte_heals_at_start(tmp_path, segment, padding):
    content, sizes = segment
    for size in range(len(content) + 1):
        lay_out(tmp_path, content[:size] + bytes(padding))
        whole = max((head for head, end in sizes.items() if end <= size), default=0)
        journal = start(tmp_path)
        journal.append(Draft([record(whole + 1)]))
        journal.close()
        assert readable(journal) == list(range(1, whole + 2)), f"cut at {size}"
        assert verify(tmp_path).problems == []


def test_what_was_cut_off_is_set_aside(tmp_path, segment):
    content, sizes = segment
    lay_out(tmp_path, content[:-5])
    assert verify(tmp_path).notes
    start(tmp_path).close()
    (torn,) = (tmp_path / "journal").glob("torn-after-6-*")
    assert torn.read_bytes() == content[sizes[6] : -5]


@pytest.mark.parametrize("edit", [lambda byte: byte ^ 1, lambda byte: 0], ids=["bit", "zero"])
def test_any_edited_byte_is_found_and_costs_no_later_record(tmp_path, segment, edit):
    content, _ = segment
    # The very last byte is left out: without it the file looks cut short.
    for offset in range(len(content) - 1):
        lay_out(tmp_path, content[:offset] + bytes([edit(content[offset])]) + content[offset + 1 :])
        assert FIRST in verify(tmp_path).problems[0], f"byte {offset}"
        journal = start(tmp_path)
        journal.append(Draft([record(10)]))
        journal.close()
        later = [seq for seq in range(1, 10) if content.index(record(seq)) > offset]
        found = readable(journal)
        assert found[-len(later) - 1 :] == [*later, 10], f"byte {offset}"
        assert len(found) >= 7
        assert verify(tmp_path).problems, "the evidence stays"


def test_any_removed_line_is_found_and_costs_only_itself(tmp_path, segment):
    lines = segment[0].splitlines(keepends=True)
    for index, removed in enumerate(lines[:-1]):
        lay_out(tmp_path, b"".join(lines[:index] + lines[index + 1 :]))
        seq = json.loads(removed).get("seq")
        assert verify(tmp_path).problems[0].startswith(f"{FIRST}: seq {seq} " if seq else FIRST)
        journal = start(tmp_path)
        journal.close()
        assert readable(journal) == [n for n in range(1, 10) if n != seq]


def test_a_removed_commit_breaks_the_chain(tmp_path, segment):
    content, sizes = segment
    lay_out(tmp_path, content[: sizes[3]] + content[sizes[6] :])
    assert verify(tmp_path).problems == [f"{FIRST}: seq 4 to 6 changed or removed"]


def test_a_kept_chain_head_shows_that_the_end_was_removed(tmp_path, segment):
    content, sizes = segment
    kept = verify(tmp_path).chain
    assert verify(tmp_path, kept).problems == []
    lay_out(tmp_path, content[: sizes[6]])
    assert verify(tmp_path).problems == []
    assert kept in verify(tmp_path, kept).problems[0]


@pytest.fixture
def filled(start_daemon):
    """A stopped daemon with several compressed segments, and 301 records."""
    daemon = start_daemon("--segment-size", "16KiB")
    publisher = daemon.publisher()
    for n in range(0, 300, 10):
        publisher.publish(*(line(type="tick", n=n + i, text="x" * 100) for i in range(10)))
    until(lambda: len(list(daemon.journal_dir.glob("*.jsonl"))) == 1)
    daemon.stop()
    return daemon


def segment_files(daemon):
    return sorted(daemon.journal_dir.glob("0*"))


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_verify_prints_the_chains_head_and_changes_nothing(filled):
    before = snapshot(filled.data_dir)
    result = relay("verify", "--data-dir", filled.data_dir)
    last_line = json.loads(segment_files(filled)[-1].read_bytes().splitlines()[-1])
    assert (result.returncode, snapshot(filled.data_dir)) == (0, before)
    assert b"301 sound records" in result.stdout and last_line["sha256"].encode() in result.stdout


@pytest.mark.parametrize("which", [0, 2, -1])
def test_verify_names_a_missing_segment(filled, which):
    (missing := segment_files(filled)[which]).unlink()
    result = relay("verify", "--data-dir", filled.data_dir)
    assert result.returncode == 1
    assert f"{missing.name[:26]}: missing, with seq {int(missing.name[:20])}" in result.stdout.decode()


@pytest.mark.parametrize("without_index", [False, True])
@pytest.mark.parametrize("harm", ["remove", "garble", "empty"])
def test_a_viewer_gets_a_gap_for_a_lost_segment_and_all_that_follows(filled, harm, without_index):
    _, harmed, following, *_ = segment_files(filled)
    harmed.write_bytes(b"?" * 40 + harmed.read_bytes()[40:] if harm == "garble" else b"")
    if harm == "remove":
        harmed.unlink()
    first, last = int(harmed.name[:20]), int(following.name[:20]) - 1
    assert relay("verify", "--data-dir", filled.data_dir).returncode == 1
    filled.start().restart(without_index)
    seen = [item.get("seq", item) for item in filled.records()]
    assert seen == [*range(1, first), {"op": "gap", "from": first, "to": last}, *range(last + 1, 302)]
    assert f"seq {first} to {last}" in filled.log
    assert filled.publisher().pos == 300


@pytest.mark.parametrize("bulk_bytes", [100, 1000, 1 << 20])
def test_compression_keeps_the_blocks_and_the_bytes_however_it_reads(tmp_path, monkeypatch, bulk_bytes):
    monkeypatch.setattr(segments, "BLOCK_BYTES", 500)
    monkeypatch.setattr(segments, "BULK_BYTES", bulk_bytes)
    journal = start(tmp_path)
    for count in (1, 40, 2, 2, 2, 9, 1):
        journal.append(Draft([record(journal.tip.head + 1 + n) for n in range(count)]))
    journal.rotate(units.now())

    def blocks():
        directory, segment = journal.directory, journal.segments[0]
        listed = segments.list_blocks(directory, segment, directory.size(segment.name), [])
        return [(block.last, segments.read_block(directory, segment, block)) for block in listed]

    plain = blocks()
    journal.compress(journal.segments[0])
    assert blocks() == plain
    assert len(plain) > 3
    journal.close()


def test_a_compressed_segment_cut_at_any_byte_costs_no_later_record(tmp_path):
    journal = start(tmp_path)
    journal.append(Draft([record(1), record(2)]))
    journal.rotate(units.now())
    journal.append(Draft([record(3)]))
    journal.compress(journal.segments[0])
    path = tmp_path / "journal" / journal.segments[0].name
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert list(Reader(journal).read_all(1, 3))[-1] == Chunk(3, 3, record(3))
    journal.close()


def test_an_edited_record_is_withheld_and_the_daemon_goes_on(daemon):
    daemon.publisher().publish(ask("a1", "make test"), ask("a2", "make docs"))
    daemon.stop()
    path = daemon.journal_dir / FIRST
    path.write_bytes(path.read_bytes().replace(b"make test", b"make pest"))
    assert f"{FIRST}: seq 2 changed" in relay("verify", "--data-dir", daemon.data_dir).stdout.decode()
    daemon.start().publisher().publish("{}")
    assert [item.get("seq", "gap") for item in daemon.records()] == [1, "gap", 3, 4]
    exported = daemon.cli("export", "r1")
    assert (exported.returncode, exported.stdout.count(b"\n")) == (1, 2)


@pytest.mark.parametrize("content", [b"", b"not a database" * 500])
def test_a_ruined_index_is_rebuilt(filled, content):
    (filled.data_dir / "index.sqlite").write_bytes(content)
    assert filled.start().run("r1")["events"] == 300


@needs("jq", "zstd")
def test_jq_and_zstd_read_the_journal_and_the_daemon_reads_what_zstd_wrote(filled):
    def shell(command):
        return subprocess.run(
            command, shell=True, cwd=filled.journal_dir, capture_output=True, check=True
        ).stdout

    assert shell("zstd -dcf 0* | jq 'select(.seq).seq'").split() == [b"%d" % seq for seq in range(1, 302)]
    shell(f"zstd -dq --rm {FIRST}.zst && zstd -q --rm {FIRST}")
    assert [record["seq"] for record in filled.start().records()] == list(range(1, 302))


def test_zeros_in_a_last_commit_that_was_durable_are_damage_and_no_seq_is_reused(daemon):
    daemon.publisher().publish(ask("a1", "make test"), ask("a2"))
    daemon.stop()
    path = daemon.journal_dir / FIRST
    path.write_bytes(path.read_bytes().replace(b"test", bytes(4)))
    assert relay("verify", "--data-dir", daemon.data_dir).returncode == 1
    daemon.start().publisher().publish("{}")
    assert [item.get("seq", "gap") for item in daemon.records()] == [1, "gap", 3, 4]


def test_a_journal_that_lost_durable_records_says_so_and_takes_a_new_id(daemon):
    daemon.publisher().publish("{}")
    before = daemon.viewer().hello["journal"]
    daemon.stop()
    path = daemon.journal_dir / FIRST
    path.write_bytes(path.read_bytes()[:-9])
    assert b"cut short, without seq 2" in relay("verify", "--data-dir", daemon.data_dir).stdout
    assert daemon.start().publisher().pos == 0 and "seq 2 to 2 were durable" in daemon.log
    assert before != daemon.viewer().hello["journal"] == daemon.restart().viewer().hello["journal"]
    assert relay("verify", "--data-dir", daemon.data_dir).returncode == 0


@pytest.mark.parametrize("byte", [b"?", b"\xff"])
def test_a_damaged_row_of_the_index_has_it_rebuilt(filled, byte):
    path = filled.data_dir / "index.sqlite"
    path.write_bytes(path.read_bytes().replace(b'"events":300', b'"events":3' + byte + b"0"))
    assert filled.start().run("r1")["events"] == 300


def test_one_runs_viewer_hears_of_a_gap_that_a_rebuilt_index_cannot_assign(filled):
    segment_files(filled)[1].unlink()
    assert filled.start().restart(without_index=True).records(run="any")[0]["op"] == "gap"
