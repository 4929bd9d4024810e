"""The real process under kill -9, a full disk, retention and a restore."""

import json
import resource
import shutil
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

from relay.journal.format import FORMAT
from tests.support import ROOT, ask, line, relay, until, without_new_fields

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit")


def tick(n, size=100):
    return line(type="tick", n=n, text="x" * size)


def noise(n):
    """Lines that compression cannot shrink much."""
    return [line(type="noise", digits=str(7 ** (900 + n * 20 + i))) for i in range(20)]


def verified(daemon):
    result = relay("verify", "--data-dir", daemon.data_dir)
    assert result.returncode == 0, result.stdout
    return True


def test_kill_9_under_load_loses_nothing_acknowledged_or_shown(start_daemon):
    daemon = start_daemon("--segment-size", "300KiB")
    acknowledged, shown = dict.fromkeys("abcd", 0), {}

    def publish(run, publisher):
        with suppress(ConnectionClosed):
            for start in range(publisher.pos, publisher.pos + 100_000, 20):
                publisher.send(*map(tick, range(start + 1, start + 21)))
                if start % 100 == 0:
                    acknowledged[run] = publisher.expect(op="ack")["pos"]

    for round in range(1, 5):
        viewer, publishers = daemon.viewer(), {run: daemon.publisher(run) for run in acknowledged}
        assert all(publisher.pos >= acknowledged[run] for run, publisher in publishers.items())
        with ThreadPoolExecutor(4) as pool:
            running = [pool.submit(publish, *pair) for pair in publishers.items()]
            until(lambda round=round: min(acknowledged.values()) > 500 * round)
            daemon.kill()
        assert [future.result() for future in running] == [None] * 4
        viewer.close_code()
        shown |= {record["seq"]: record for record in viewer.passed}
        daemon.start()
    records = daemon.records()
    assert shown.items() <= {record["seq"]: record for record in records}.items()
    for run, pos in acknowledged.items():
        numbers = [record["event"]["n"] for record in records if record["run"] == run and "event" in record]
        assert numbers == list(range(1, len(numbers) + 1)) and len(numbers) >= pos
    assert verified(daemon)


@linux_only
def test_a_full_disk_acknowledges_and_delivers_nothing_until_it_has_room_again(daemon):
    def limit_files(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    publisher, viewer = daemon.publisher(), daemon.viewer(after=0)
    publisher.publish(ask("a1"), tick(2, 1_000_000))
    (segment,) = daemon.journal_dir.iterdir()
    limit_files(segment.stat().st_size + 50)
    assert daemon.decide(2)["code"] == "unavailable"
    assert (publisher.close_code(), publisher.passed) == (1013, [])
    status, _, cause = daemon.request("/readyz")
    assert (status, daemon.request("/healthz")[0]) == (503, 200) and b"File too large" in cause
    assert daemon.peer("/v1/publish", run="r1").close_code() == 1013
    assert [approval["state"] for approval in daemon.approvals()] == ["pending"]
    assert len(daemon.records()) == daemon.get("/v1/runs")["head"] == 3

    limit_files(resource.RLIM_INFINITY)
    until(lambda: daemon.request("/readyz")[0] == 200)
    again = daemon.publisher()
    assert (again.pos, daemon.decide(2, allow=False)["seq"], again.next()["allow"]) == (2, 4, False)
    assert viewer.expect(kind="decision")["allow"] is False
    assert verified(daemon)


def test_files_are_for_the_owner_and_group_alone(daemon):
    daemon.publisher().publish("{}")
    for path in [daemon.data_dir, *daemon.data_dir.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o027 == 0, path


def test_a_segment_is_closed_by_age_and_an_idle_daemon_makes_no_more(start_daemon):
    daemon = start_daemon("--segment-age", "100ms")
    daemon.publisher().publish("{}")
    until(lambda: (daemon.journal_dir / f"{3:020d}.jsonl").exists())
    daemon.restart()
    assert max(path.name for path in daemon.journal_dir.glob("0*")) == f"{3:020d}.jsonl"
    assert len(daemon.records()) == 2


@pytest.mark.parametrize(
    "limit", [("--retain-size", "64KiB"), ("--retain-age", "300ms")], ids=["size", "age"]
)
def test_what_is_open_outlives_retention_and_a_rebuilt_index(start_daemon, limit):
    daemon = start_daemon(*limit)
    daemon.publisher("open", **{"label.k": "v"}).publish(ask("waits", "make docs"), ask("decided"))
    daemon.decide(3)
    daemon.publisher("cancelled").publish("{}")
    daemon.control(op="cancel", run="cancelled")
    daemon.publisher("over").publish(ask("a1"), line(type="agent_end"))
    filler = daemon.publisher("filler")
    for n in range(20):
        filler.publish(*noise(n))
    until(lambda: int(min(path.name for path in daemon.journal_dir.glob("0*"))[:20]) > 20)
    for without_index in (False, True):
        daemon.restart(without_index)
        assert [run["run"] for run in daemon.runs()] == ["filler", "cancelled", "open"]
        assert (daemon.run("open")["labels"], daemon.run("open")["owner"]) == ({"k": "v"}, "local")
        waits, decided = daemon.approvals()
        assert (waits["state"], waits["input"], decided["state"]) == (
            "pending",
            {"command": "make docs"},
            "decided",
        )
        publisher = daemon.publisher("open")
        assert (publisher.pos, publisher.next()["approval"]) == (2, 3)
        assert daemon.publisher("cancelled").next()["op"] == "cancel"
        assert daemon.publisher("filler").pos == 400
        for query in ({}, {"run": "open"}):
            viewer = daemon.viewer(after=0, **query)
            assert viewer.next() == {"op": "gap", "from": 1, "to": viewer.hello["first"] - 1}
    assert daemon.decide(2)["op"] == "ok"
    assert daemon.publisher("over").pos == 0
    daemon.stop()
    assert verified(daemon)


def test_retention_by_size_bounds_the_journal_and_nothing_goes_without_it(start_daemon):
    bounded, whole = start_daemon("--retain-size", "100KiB"), start_daemon("--segment-size", "25KiB")
    for daemon in (bounded, whole):
        publisher = daemon.publisher()
        for n in range(30):
            publisher.publish(*noise(n))

    def size():
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in bounded.journal_dir.glob("0*"))

    until(lambda: 0 < (size() or 0) <= 100 << 10)
    assert bounded.records()[0]["op"] == "gap"
    assert len(whole.records()) == 601


def test_clients_that_are_ahead_of_a_restored_backup_find_out(daemon, tmp_path, spawn):
    file = tmp_path / "events.jsonl"
    file.write_text(f"{tick(1)}\n")
    daemon.cli("send", "--run", "r1", file)
    shutil.copytree(daemon.journal_dir, tmp_path / "backup")
    file.write_text(f"{tick(1)}\n{ask('a1', 'ls')}\n")
    daemon.cli("send", "--run", "r1", file)
    (stale,), old_id = daemon.approvals(), daemon.viewer().hello["journal"]
    watching = spawn("watch", "--json", "--after", "0", RELAY_URL=daemon.url)
    assert [json.loads(watching.stdout.readline())["seq"] for _ in range(3)] == [1, 2, 3]
    daemon.stop()

    shutil.rmtree(daemon.journal_dir)
    shutil.copytree(tmp_path / "backup", daemon.journal_dir)
    assert relay("restored", "--data-dir", daemon.data_dir).returncode == 0
    daemon.start()
    ahead = daemon.viewer(after=3)
    assert ahead.hello["journal"] != old_id and ahead.next()["code"] == "invalid"
    assert json.loads(watching.stdout.readline())["seq"] == 1
    daemon.publisher("r1", "other").publish(ask("a2", "rm -rf ~"))
    assert daemon.approvals()[0]["approval"] == stale["approval"]
    assert daemon.decide(stale["approval"], at=stale["at"])["code"] == "not_found"
    assert b"(1 new)" in daemon.cli("send", "--run", "r1", file).stderr
    assert verified(daemon)


def test_a_backup_of_a_running_daemon_is_a_sound_journal(start_daemon, make_daemon):
    daemon, restored = start_daemon(), make_daemon()
    publisher, done = daemon.publisher(), threading.Event()

    def publish():
        while not done.is_set() and publisher.pos < 100_000:
            publisher.publish(*[tick(0)] * 10)

    with ThreadPoolExecutor() as pool:
        pool.submit(publish)
        acknowledged = until(lambda: daemon.run("r1")["events"])
        shutil.copytree(daemon.journal_dir, restored.journal_dir)
        done.set()
    assert restored.start().publisher().pos >= acknowledged
    assert verified(restored)


def test_a_newer_format_is_refused_untouched(daemon):
    daemon.stop()
    (segment,) = daemon.journal_dir.iterdir()
    from_the_future = (
        line(journal="j", format=FORMAT + 1, first=1, created="2030-01-01T00:00:00.000000Z") + "\n?\n"
    )
    segment.write_text(from_the_future)
    result = relay(
        "serve", "--no-auth", "--data-dir", daemon.data_dir, "--listen", f"127.0.0.1:{daemon.port}"
    )
    assert (result.returncode, segment.read_text()) == (1, from_the_future)
    assert b"upgrade the relay" in result.stderr


@pytest.mark.parametrize("without_index", [False, True])
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_data_directory_of_each_format_opens_whole(make_daemon, version, without_index):
    """Never write these directories again: a new format gets one of its own."""
    daemon = make_daemon("--abandon-after", "9999w")
    shutil.copytree(ROOT / "tests/formats" / version / "data", daemon.data_dir)
    expected = json.loads((ROOT / "tests/formats" / version / "expected.json").read_text())
    if without_index:
        (daemon.data_dir / "index.sqlite").unlink()
    assert verified(daemon)
    daemon.start()
    assert daemon.records() == expected["records"]
    lists = {"runs": daemon.runs(), "approvals": daemon.approvals(questions=1), **daemon.get("/v1/rules")}
    for name in ("runs", "approvals", "rules"):
        promised = expected.get(name, [])
        assert [without_new_fields(*pair) for pair in zip(lists[name], promised, strict=True)] == promised
    assert daemon.get("/v1/runs", totals=1)["totals"]["runs"] == len(expected["runs"])
    assert daemon.request("/v1/dashboard/spending?since=2026-01-01T00:00:00Z")[0] == 200
    publisher = daemon.publisher("open")
    assert (publisher.pos, publisher.next()["op"]) == (2, "decision")


def fill_until_removed(daemon, seq):
    filler = daemon.publisher("filler")
    for n in range(20):
        filler.publish(*noise(n))
    until(lambda: daemon.viewer().hello["first"] > seq)


def test_a_publisher_whose_run_was_forgotten_is_welcomed_again_before_it_goes_on(start_daemon):
    daemon = start_daemon("--retain-size", "64KiB")
    publisher = daemon.publisher()
    publisher.publish("{}", line(type="relay.run_ended"))
    fill_until_removed(daemon, 3)
    publisher.send(ask("a1"))
    assert (publisher.close_code(), publisher.passed, daemon.approvals()) == (1013, [], [])


def test_a_checkpoint_from_after_the_backups_end_is_found_and_never_used(start_daemon, tmp_path):
    daemon = start_daemon("--retain-size", "64KiB")
    daemon.publisher().publish("{}")
    shutil.copytree(daemon.journal_dir, tmp_path / "backup")
    daemon.publisher().publish(ask("late"))
    fill_until_removed(daemon, 3)
    until((daemon.journal_dir / "checkpoint.zst").exists)
    daemon.stop()
    shutil.copy(daemon.journal_dir / "checkpoint.zst", tmp_path / "backup")
    shutil.rmtree(daemon.data_dir)
    shutil.copytree(tmp_path / "backup", daemon.journal_dir)
    assert b"fits no commit" in relay("verify", "--data-dir", daemon.data_dir).stdout
    daemon.flags = ["--no-auth"]
    daemon.start().publisher().publish(*["{}"] * 500)
    assert daemon.restart(without_index=True).approvals() == []
