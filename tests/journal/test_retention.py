"""Retention bounds the whole data directory, works on a full disk, and leaves what it forgot in no file."""

import random
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
import zstandard
from websockets.exceptions import ConnectionClosed

from tests.journal.test_durability import fill_until_removed, noise, verified
from tests.server.policy.support import end
from tests.support import RELAY, ask, line, needs, until


def source(seed, size=20_000):
    return random.Random(seed).randbytes(size // 2).hex()


def write_files(daemon, runs, size=20_000):
    """Each run asks to write three files, settles and ends."""
    for run in runs:
        agent = daemon.publisher(f"r{run}")
        for n in range(3):
            agent.publish(
                ask(f"a{n}", source(run * 3 + n, size)), line(type="relay.approval_settled", id=f"a{n}")
            )
        agent.publish(end("success"))
        agent.close()


def size_of(directory):
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    return float("inf")


def contents(directory):
    """All that its files hold, unpacked. None if they changed meanwhile."""
    with suppress(FileNotFoundError):
        return b"".join(
            zstandard.ZstdDecompressor().stream_reader(path.read_bytes(), read_across_frames=True).read()
            if path.suffix == ".zst"
            else path.read_bytes()
            for path in directory.rglob("*")
            if path.is_file()
        )


@pytest.mark.parametrize(("size", "runs"), [(20_000, 100), (3000, 300)], ids=["set aside", "in the index"])
def test_the_whole_data_directory_levels_off_near_the_size(start_daemon, size, runs):
    daemon = start_daemon("--retain-size", "2MiB")
    write_files(daemon, range(runs), size)
    until(lambda: size_of(daemon.data_dir) <= (2 << 20) + (256 << 10))
    assert size_of(daemon.data_dir) > 1 << 19 and daemon.runs()[0]["run"] == f"r{runs - 1}"
    assert daemon.viewer().hello["first"] > 1 and verified(daemon)


def test_a_large_request_outlives_its_segment_until_it_is_forgotten(start_daemon):
    daemon = start_daemon("--retain-size", "64KiB")
    daemon.publisher().publish(ask("a1", command := source(1)))
    fill_until_removed(daemon, 3)
    until(lambda: not list(daemon.journal_dir.glob(f"{1:020d}*")))
    for without_index in (False, True):
        assert daemon.restart(without_index).approvals()[0]["input"] == {"command": command}
    ended = daemon.control(op="end", run="r1")["seq"]
    fill_until_removed(daemon, ended)
    until(lambda: not list(daemon.journal_dir.glob("call-*")))


def test_what_retention_has_forgotten_is_in_no_file(start_daemon):
    daemon = start_daemon("--retain-age", "500ms")
    chance, stays, goes = random.Random(0), daemon.publisher("stays"), daemon.publisher("goes")
    # Rows of many sizes that change, among rows that stay: SQLite moves them from page to page.
    for n in range(300):
        stays.publish(ask(f"a{n}", "x" * chance.randrange(500)))
        goes.publish(ask(f"a{n}", "hunter2 " * chance.choice([1, 9, 60, 300, 1000])))
    (daemon.journal_dir / "torn-after-1-00000000").write_text("hunter2")
    until(lambda: daemon.viewer().hello["first"] > 602)
    goes.publish(*(line(type="relay.approval_settled", id=f"a{n}") for n in range(0, 300, 2)), end("success"))
    until(lambda: daemon.request("/v1/runs/goes")[0] == 404)
    until(lambda: b"hunter2" not in (contents(daemon.data_dir) or b"hunter2"))
    assert len(daemon.approvals()) == 300


def test_a_round_that_was_stopped_before_it_cleared_the_index_is_finished_at_the_next_start(start_daemon):
    daemon = start_daemon("--retain-size", "64KiB")
    daemon.publisher().publish(ask("a1"))
    fill_until_removed(daemon, 3)
    until(lambda: not list(daemon.journal_dir.glob(f"{1:020d}*")))
    daemon.stop()
    with closing(sqlite3.connect(daemon.data_dir / "index.sqlite", isolation_level=None)) as index:
        index.execute("PRAGMA secure_delete = OFF")
        index.execute("INSERT INTO spans VALUES ('gone', 1, 'hunter2')")
        index.execute("DELETE FROM spans WHERE run = 'gone'")
    assert b"hunter2" in contents(daemon.data_dir)
    daemon.flags += ["--retain-size", "1GiB"]
    daemon.start()
    until(lambda: b"hunter2" not in (contents(daemon.data_dir) or b"hunter2"))


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 8 MiB in a mount namespace of its own, and the command that runs the relay there."""
    (place := tmp_path / "disk").mkdir()
    script = f"mount -t tmpfs -o size=8m tmpfs {place} && echo mounted && read never"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c", script], **pipes) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("needs user namespaces")
        enter = [
            "nsenter",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--wd={Path.cwd()}",
            f"--target={holder.pid}",
        ]
        yield place, Path(f"/proc/{holder.pid}/root{place}"), enter


def fill_up(seen_from_here):
    with suppress(OSError), (seen_from_here / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


@needs("unshare", "nsenter")
def test_a_relay_that_is_given_retention_frees_a_disk_that_has_not_a_byte_left(make_daemon, small_disk):
    place, seen_from_here, enter = small_disk
    daemon = make_daemon("--segment-size", "256KiB", program=[*enter, *RELAY])
    daemon.data_dir = place / "data"
    daemon.start().publisher("open").publish(ask("small"), ask("large", command := source(0)))
    write_files(daemon, range(1, 80))
    daemon.stop()
    fill_up(seen_from_here)
    daemon.flags += ["--retain-size", "1MiB"]
    daemon.start()
    until(lambda: size_of(seen_from_here / "data") < 3 << 19)
    daemon.stop()
    (seen_from_here / "data/index.sqlite").unlink()
    assert [a["input"]["command"] for a in daemon.start().approvals(run="open")] == ["make deploy", command]


@needs("unshare", "nsenter")
def test_a_running_relay_frees_a_full_disk_as_its_segments_age(make_daemon, small_disk):
    place, seen_from_here, enter = small_disk
    daemon = make_daemon("--segment-size", "256KiB", "--retain-age", "4s", program=[*enter, *RELAY])
    daemon.data_dir = place / "data"
    write_files(daemon.start(), range(40))
    agent = daemon.restart().publisher()
    fill_up(seen_from_here)
    with suppress(ConnectionClosed):
        for n in range(100):
            agent.publish(*noise(n))
    until(lambda: daemon.request("/v1/runs/r39")[0] == 404 and daemon.request("/readyz")[0] == 200)
