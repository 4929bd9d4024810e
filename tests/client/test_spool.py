import json
import shutil
import sys

from relay.client import Remainder
from tests.client.support import events, narrow_proxy, numbers, popen, spool_files, spooled
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import ROOT, ask, free_port, until

AGENT = """
from relay.client import Publisher
client = Publisher("r1", labels={"team": "core"})
for n in range(1000):
    client.publish({"n": n})
client.request_approval("shell")
"""


def leave(publisher, url, run="r1", lines=({"n": 0}, {"n": 1})):
    client = publisher(url, run)
    for line in lines:
        client.publish(line)
    assert client.close(0) == Remainder(spooled=len(lines))
    return spool_files()[-1]


def test_flush_sends_what_a_killed_process_left_and_asks_nobody_for_it(make_daemon):
    daemon = make_daemon()
    with popen(sys.executable, "-c", AGENT, RELAY_URL=daemon.url) as agent:
        try:
            until(lambda: len(spooled()) == 1001)
            alive = daemon.cli("flush")
        finally:
            agent.kill()
    assert alive.returncode == 1 and b"a running process has it" in alive.stderr
    [file] = spool_files()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    away = daemon.cli("flush")
    assert away.returncode == 1 and b"cannot reach" in away.stderr and b"1 file remains" in away.stderr
    flushed = daemon.start().cli("flush")
    assert flushed.returncode == 0 and b"sent 1,001 events; nothing remains" in flushed.stderr
    assert numbers(daemon) == list(range(1000)) and daemon.run("r1")["labels"]["team"] == "core"
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", None)]


def test_the_next_publisher_sends_leftovers_and_its_own_runs_first(make_daemon, publisher):
    daemon = make_daemon()
    leave(publisher, daemon.url, "other", [{"n": 9}])
    leave(publisher, daemon.url, "r1", [{"n": 0}, {"type": "relay.run_ended"}])
    client = publisher(daemon.start().url)
    client.publish({"n": 1})
    assert not client.close(LONG)
    assert (numbers(daemon, run="r1"), numbers(daemon, run="other")) == ([0, 1], [9])
    assert daemon.run("r1")["state"] == "running" and spool_files() == []


def test_a_file_that_was_sent_but_not_removed_adds_nothing(make_daemon, publisher):
    daemon = make_daemon()
    file = leave(publisher, daemon.url, lines=[{"n": 0}, ask("a1"), {"n": 1}])
    whole = file.read_bytes()
    daemon.start()
    # As first written, again after a crash, and cut short in the middle of a line.
    for content in (whole, whole, whole[:-4]):
        file.write_bytes(content)
        assert daemon.cli("flush").returncode == 0
    assert numbers(daemon) == [0, 1] and daemon.run("r1")["rejected"] == 0
    assert len(daemon.approvals()) == 1


def test_leftovers_go_to_another_relay_only_on_request(daemon, publisher):
    leave(publisher, f"ws://127.0.0.1:{free_port()}")
    client = publisher(daemon.url, "r2")
    client.publish({"type": "hello"})
    client.close(LONG)
    refused = daemon.cli("flush")
    assert refused.returncode == 1 and b"pass --redirect" in refused.stderr and numbers(daemon) == []
    assert daemon.cli("flush", "--redirect").returncode == 0 and numbers(daemon) == [0, 1]


def test_a_damaged_or_newer_file_is_kept_and_stops_no_other(make_daemon, publisher):
    daemon = make_daemon("--max-frame-size", "1MiB")
    damaged, newer = leave(publisher, daemon.url, "a"), leave(publisher, daemon.url, "b")
    leave(publisher, daemon.url, "c", [{"x": "x" * 70_000}, {"x": "x" * (1 << 20)}, {"n": 7}])
    damaged.write_bytes(b"\0\xff" + damaged.read_bytes())
    newer.write_bytes(newer.read_bytes().replace(b'"spool":2', b'"spool":3'))
    flushed = daemon.start().cli("flush")
    assert flushed.returncode == 1 and b"is damaged" in flushed.stderr and b"upgrade" in flushed.stderr
    assert spool_files() == [damaged, newer]
    large, note, last = events(daemon)
    assert (len(large["x"]), note["type"], last) == (70_000, "relay.note", {"n": 7})


def test_an_event_too_large_for_a_proxy_holds_up_no_leftovers(daemon, publisher):
    lines = [{"text": "x" * 500_000}, *({"n": n} for n in range(2000))]
    leave(publisher, f"ws://127.0.0.1:{free_port()}", lines=lines)
    with narrow_proxy(daemon) as url:
        assert daemon.cli("flush", "--redirect", RELAY_URL=url).returncode == 0
    assert numbers(daemon) == list(range(2000)) and "left out" in events(daemon)[0]["text"]


def test_a_spool_in_format_1_still_flushes_whole(daemon, tmp_path):
    """Never write these files again: a new format gets a directory of its own."""
    spool = shutil.copytree(ROOT / "tests/formats/spool-1", tmp_path / "spool")
    files = [list(map(json.loads, file.read_bytes().splitlines())) for file in sorted(spool.iterdir())]
    # One stream had begun before the relay went away.
    begun = ['{"type":"relay.run_started","goal":"Deploy the shop"}', '{"n":0}']
    daemon.publisher("resumed", files[0][0]["stream"]).publish(*begun)
    flushed = daemon.cli("flush", "--redirect", RELAY_SPOOL_DIR=str(spool))
    assert flushed.returncode == 0 and b"sent 7 events; nothing remains" in flushed.stderr
    for header, *lines in files:
        records = daemon.records(kind="event", run=header["run"])[header["pos"] :]
        kept = [(r["stream"], r["event"]) for r in records if r["type"] != "relay.approval_settled"]
        assert kept == [(header["stream"], line) for line in lines]
        assert daemon.run(header["run"])["labels"] == header["labels"]
    assert [(a["id"], a["state"]) for a in daemon.approvals()] == [("a1", "settled")]


def test_a_spool_in_format_2_flushes_in_its_dialect(daemon, tmp_path):
    spool = shutil.copytree(ROOT / "tests/formats/spool-2", tmp_path / "spool")
    _, *lines = map(json.loads, next(spool.iterdir()).read_bytes().splitlines())
    assert daemon.cli("flush", "--redirect", RELAY_SPOOL_DIR=str(spool)).returncode == 0
    assert [(r["dialect"], r["event"]) for r in daemon.records(kind="event")] == [("codex", e) for e in lines]


def test_closing_returns_at_whatever_point_the_connecting_is(publisher):
    url = f"ws://127.0.0.1:{free_port()}"
    for turn in range(20):
        client = publisher(url)
        client.publish({"n": turn})
        client.flush(turn / 2000)
        assert client.begin_closing(0).result(LONG) == Remainder(spooled=1)
