import asyncio
import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from relay.cli import send as command
from relay.client.address import Address
from relay.client.log_files import File
from relay.client.upload import Options
from tests.support import PATIENCE_SECONDS, RELAY, SAMPLES, ask, environment, free_port, line, relay, until

CLEAN = (SAMPLES / "avatar/04-approval-allowed-then-denied.jsonl").read_bytes()


def ticks(*numbers):
    return "".join(line(type="tick", n=n) + "\n" for n in numbers)


def sent(daemon, run="r1"):
    return [record["event"].get("n") for record in daemon.records(run=run, kind="event")]


@pytest.fixture
def send(daemon, tmp_path):
    def send(content, *flags, run="r1"):
        (path := tmp_path / "events.jsonl").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return daemon.cli("send", *(["--run", run] if run else []), *flags, path)

    return send


def test_every_sample_comes_back_byte_for_byte_and_sending_again_adds_nothing(daemon):
    files = sorted(SAMPLES.glob("*/*.jsonl"))
    for _ in range(2):
        assert daemon.cli("send", *files).returncode == 0
    exported = b"".join(daemon.cli("export", run["run"]).stdout for run in reversed(daemon.runs()))
    assert exported == b"".join(file.read_bytes() for file in files)
    assert daemon.metric("relay_events_total") == exported.count(b"\n")
    names = {run["run"] for run in daemon.runs()}
    assert {json.loads(CLEAN.split(b"\n")[0])["session_id"], "events-4eb4d3ef20b1"} <= names


def test_a_file_as_people_save_it_is_the_same_file(daemon, send):
    clean = CLEAN + '{"text":"a\u2028b\x85c \\ufffd"}\n'.encode()
    for content in (
        b"\xef\xbb\xbf" + clean,
        clean.replace(b"\n", b"\r\n"),
        b"\n" + clean.replace(b"\n", b" \n\t\n"),
        clean[:-1],
        clean.replace(b"\\ufffd", b"\\ud83d"),
        clean,
    ):
        assert send(content).returncode == 0
    assert daemon.cli("export", "r1").stdout == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            json.dumps({"type": "x", "a": [1]}, indent=2),
            "line 1: not a whole JSON object, but the start of pretty",
        ),
        ('[{"type":"x"}]\n', "line 1: a JSON array"),
        (ticks(1).encode("utf-16"), "line 1: not UTF-8 text: it holds zero bytes, as UTF-16 does"),
        ('\n\n{"usd":NaN}\n', "line 3: not valid JSON: NaN"),
        (
            '{"type":"approval_requested","tool":"t"}',
            "line 1: approval_requested lacks the field approval_id",
        ),
    ],
    ids=["pretty", "array", "utf-16", "nan", "field"],
)
def test_what_is_no_event_is_named_by_file_line_and_cause(daemon, send, content, message):
    result = send(content)
    assert result.returncode == 1 and f"events.jsonl {message}" in result.stderr.decode()
    assert sent(daemon) == []


def test_a_bad_line_costs_only_itself(daemon, send):
    for _ in range(2):
        result = send(ticks(1) + "\noops\n" + ticks(2))
        assert result.returncode == 1 and result.stderr.count(b"line 3: not a JSON object") == 1
    assert sent(daemon) == [1, 2]


def test_a_grown_file_adds_what_is_new_and_a_different_one_is_added_whole(daemon, send):
    for numbers in ([1, 2], [1, 2, 3], [1, 9, 3], [1, 8], [1, 9, 3, 4], [1, 2, 3]):
        assert send(ticks(*numbers)).returncode == 0
    assert sent(daemon) == [1, 2, 3, 1, 9, 3, 1, 8, 4]


def test_a_half_written_last_line_waits_for_the_next_send(daemon, send):
    whole = '{}\n{"a":{"n":-1.5,"s":"é"}}\n'.encode()
    for end in (b'"a":{', b"-", b"1.", b"\xc3"):
        assert b"half written" in send(whole[: whole.index(end) + len(end)]).stderr
    assert send(whole).returncode == 0
    assert [record["kind"] for record in daemon.records()] == ["run", "event", "event"]


def test_a_line_too_large_leaves_a_note_and_blocks_nothing(start_daemon):
    daemon = start_daemon("--max-frame-size", "1KiB")
    result = daemon.cli(
        "send", "--run", "r1", "-", input=(line(text="x" * 2000) + "\n" + ticks(*range(200))).encode()
    )
    assert result.returncode == 1 and b"standard input line 1: 2,011 bytes" in result.stderr
    assert daemon.records()[1]["type"] == "relay.note" and sent(daemon)[1:] == list(range(200))


def test_a_file_may_interleave_more_sessions_than_there_are_connections(daemon, send):
    content = "".join(line(session_id=f"session {s}", n=n) + "\n" for n in range(2) for s in range(40))
    padded = content.replace('"n":0}', f'"n":0,"padding":"{"x" * 10_000}"}}')
    for _ in range(2):
        assert send(padded, run=None).returncode == 0
    assert [run["events"] for run in daemon.runs()] == [2] * 40


def test_an_import_is_dated_by_its_own_timestamps_and_fills_no_inbox(daemon, send):
    daemon.publisher("today").publish("{}")
    old = b"\n".join(CLEAN.replace(b"2026-12-25", b"2021-03-04").split(b"\n")[:19])
    assert send(old, "--history").returncode == 0
    until(lambda: daemon.run("r1")["state"] == "ended")
    for without_index in (False, True):
        today, imported = daemon.restart(without_index).runs()
        assert (today["run"], imported["started_at"]) == ("today", "2021-03-04T16:13:24.647178Z")
        assert imported["last_at"] == imported["ended_at"] == "2021-03-04T16:13:25.915320Z"
        assert [(a["state"], a["at"][:4]) for a in daemon.approvals()] == [
            ("settled", "2021"),
            ("abandoned", "2021"),
        ]


def test_follow_survives_half_a_line_a_restart_and_a_new_file_and_prints_decisions(daemon, spawn, tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text(ticks(1, 2)[:-4])
    following = spawn("send", "--follow", "--run", "r1", path, RELAY_URL=daemon.url)
    until(lambda: sent(daemon) == [1])
    daemon.kill()
    with path.open("a") as file:
        file.write(ticks(2)[-4:] + ask("a1") + "\n")
    (approval,) = until(daemon.start().approvals)
    assert daemon.cli("approve", approval["approval"]).returncode == 0
    assert {"op": "decision", "id": "a1", "allow": True}.items() <= json.loads(
        following.stdout.readline()
    ).items()
    (tmp_path / "next").write_text(ticks(1, 5))
    (tmp_path / "next").rename(path)
    until(lambda: sent(daemon) == [1, 2, None, 1, 5])
    path.write_text(ticks(6, 7, 8))
    until(lambda: sent(daemon)[5:] == [6, 7, 8])
    following.terminate()
    assert (following.wait(30), following.stdout.read()) == (0, b"")


def test_a_pipe_is_sent_as_it_comes_and_resumes_after_a_restart(daemon, spawn):
    piping = spawn("send", "--run", "r1", "-", RELAY_URL=daemon.url)
    piping.stdin.write(ticks(1).encode())
    piping.stdin.flush()
    until(lambda: sent(daemon) == [1])
    daemon.restart()
    piping.communicate(ticks(2).encode(), 60)
    assert (piping.returncode, sent(daemon)) == (0, [1, 2])


def test_a_large_file_gets_a_progress_bar_in_a_terminal(daemon, tmp_path):
    (path := tmp_path / "large.jsonl").write_text((line(text="x" * 1000) + "\n") * 5000)
    screen, terminal = pty.openpty()
    variables = environment(RELAY_URL=daemon.url, TERM="xterm", COLUMNS="250")
    with subprocess.Popen([*RELAY, "send", path], stderr=terminal, env=variables), suppress(OSError):
        os.close(terminal)
        shown = b""
        while data := os.read(screen, 1 << 16):
            shown += data
    os.close(screen)
    assert b"/5.1 MB" in shown and b"5,000 lines" in shown


def test_a_missing_file_is_named_and_the_others_are_sent(daemon, tmp_path):
    result = daemon.cli("send", tmp_path / "none.jsonl", tmp_path, SAMPLES / "speccoder/events.jsonl")
    assert result.returncode == 1 and result.stderr.count(b"cannot read") == 2
    assert len(daemon.runs()) == 1
    assert relay("send", "--run", "a b", "-").returncode == relay("send", "--label", "x", "-").returncode == 2


def test_following_a_file_without_a_final_newline_doubles_nothing(daemon, send, spawn, tmp_path):
    send(ticks(1, 2)[:-1])
    (path := tmp_path / "events.jsonl").write_text(ticks(1, 2, 3)[:-1])
    spawn("send", "--follow", "--run", "r1", path, RELAY_URL=daemon.url)
    until(lambda: sent(daemon) == [1, 2, 3])
    with path.open("a") as file:
        file.write("\n" + ticks(4))
    until(lambda: sent(daemon) == [1, 2, 3, 4])


def test_an_import_neither_ends_a_live_run_nor_touches_its_requests(daemon, send):
    daemon.publisher().publish(ask("a1"))
    send(ask("a1") + "\n" + line(type="relay.run_ended") + "\n", "--history")
    assert [a["state"] for a in daemon.approvals()] == ["pending", "abandoned"]
    daemon.control(op="cancel", run="r1")
    daemon.publisher().publish(line(type="relay.approval_settled", id="a1", allowed=False))
    send(line(type="agent_end") + "\n", "--history")
    assert daemon.publisher().next()["op"] == "cancel"


def test_a_following_that_is_stopped_first_sends_what_was_written(daemon, spawn, tmp_path):
    (path := tmp_path / "events.jsonl").write_text(ticks(1))
    following = spawn("send", "--run", "r1", "--follow", path, RELAY_URL=daemon.url)
    until(lambda: sent(daemon) == [1])
    following.send_signal(signal.SIGSTOP)
    with path.open("a") as file:
        file.write(ticks(2) + '{"half')
    following.terminate(), following.send_signal(signal.SIGCONT)
    assert following.wait(PATIENCE_SECONDS) == 0 and sent(daemon) == [1, 2]


async def test_a_following_that_is_stopped_without_a_relay_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "STOP_SECONDS_MAX", 0)
    (path := tmp_path / "events.jsonl").write_text(ticks(1))
    (stop := asyncio.Event()).set()
    options = Options(Address.parse(f"ws://127.0.0.1:{free_port()}"), follow=True)
    assert not await command._send(File(str(path)), options, stop)
    assert "stopped before all was acknowledged" in capsys.readouterr().err


def test_a_file_with_a_line_left_out_is_the_same_file_under_any_other_limit(make_daemon, tmp_path):
    (path := tmp_path / "events.jsonl").write_text(ticks(1) + line(text="x" * 3000) + "\n" + ticks(2))
    daemon = make_daemon()
    for limit in ("1KiB", "2KiB", "1MiB"):
        daemon.flags = ["--no-auth", "--max-frame-size", limit]
        daemon.start().cli("send", "--run", "r1", path)
        assert sent(daemon) == [1, None, 2]
        daemon.stop()


def test_a_file_that_was_sent_unmasked_is_not_sent_again_for_a_new_mask(daemon, tmp_path):
    (path := tmp_path / "events.jsonl").write_text(line(n=1, text="hunter2") + "\n")
    for mask in ("", "hunter2"):
        assert daemon.cli("send", "--run", "r1", path, RELAY_MASK=mask).returncode == 0
    assert sent(daemon) == [1]
