import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from relay import __version__
from relay.server import settings
from tests.support import ROOT, SAMPLES, ask, environment, free_port, line, relay

HOSTILE = "[red]rm\x1b[2J \u202ex"


def one_sentence(result, words, status=1):
    message = result.stderr.decode()
    assert (result.returncode, message.count("\n")) == (status, 1) and words in message, message
    return message


def test_version_and_help():
    assert relay("--version").stdout.decode() == f"relay {__version__}\n"
    assert b"approvals" in relay("--help").stdout
    assert relay("approve", "seven").returncode == 2


def test_watch_prints_a_safe_line_per_record_and_json_as_it_was_sent(daemon, spawn):
    plain, raw = (spawn("watch", "--after", 1, *flag, RELAY_URL=daemon.url) for flag in ([], ["--json"]))
    daemon.publisher().publish("{}")
    assert plain.stdout.readline() and raw.stdout.readline()
    daemon.restart().publisher().publish(
        event := line(type="tool_start", tool="sh", input={"command": HOSTILE})
    )
    assert (
        plain.stdout.readline().decode().endswith("r1 tool_start          sh: [red]rm<U+001B>[2J <U+202E>x\n")
    )
    assert raw.stdout.readline().endswith(f'"event":{event}}}\n'.encode())


def test_approvals_shows_the_whole_command_as_text(daemon):
    daemon.publisher(**{"label.team": HOSTILE}).publish(ask("a1", f"{'x' * 5000}\n{HOSTILE}"))
    shown = daemon.cli("approvals").stdout.decode()
    assert "x" * 5000 in shown and "[red]rm<U+001B>[2J <U+202E>x" in shown and "\x1b" not in shown
    assert json.loads(daemon.cli("approvals", "--json").stdout) == daemon.approvals()


@pytest.mark.parametrize("command", ["runs", "approvals", "log", "usage --by label"])
def test_text_that_the_terminal_cannot_show_is_spelled_out(daemon, command):
    daemon.publisher(**{"label.team": "日本"}).publish(ask("a1", "echo 日本"))
    result = relay(*command.split(), RELAY_URL=daemon.url, PYTHONIOENCODING="latin-1")
    assert result.returncode == 0 and rb"\u65e5\u672c" in result.stdout, result.stderr


def test_a_data_directory_in_an_unknown_home_gets_one_sentence():
    one_sentence(relay("verify", "--data-dir", "~no-such-user/data"), "~no-such-user/data")


def test_runs_lists_state_and_totals(daemon):
    daemon.cli("send", "--run", "r1", "--label", "team=a", SAMPLES / "speccoder/events.jsonl")
    assert daemon.cli("runs").stdout.split(b"\n")[1].split()[:5] == b"r1 ended 61 65,090 0.13".split()
    assert json.loads(daemon.cli("runs", "--json", "--label", "team=b").stdout) == []


def test_approve_deny_cancel_and_end_reach_the_publisher(daemon):
    publisher = daemon.publisher()
    publisher.publish(ask("a1", scopes={"run": "every make"}), ask("a2"))
    assert daemon.cli("approve", 2, "--scope", "run").returncode == 0
    assert {"id": "a1", "allow": True, "scope": "run"}.items() <= publisher.next().items()
    assert daemon.cli("deny", 3, "--note", "not now").returncode == 0
    assert {"id": "a2", "allow": False, "note": "not now"}.items() <= publisher.next().items()
    one_sentence(daemon.cli("approve", 3), "approval 3 was already denied by local")
    assert daemon.cli("cancel", "r1", "--reason", "enough").returncode == 0
    assert publisher.next()["reason"] == "enough"
    assert daemon.cli("end", "r1").returncode == 0
    assert daemon.run("r1")["state"] == "ended"
    for command in ("export", "end"):
        one_sentence(daemon.cli(command, "none"), "there is no run none")


def test_a_wrong_url_gets_one_sentence_without_the_token(daemon):
    nobody = f"ws://agent:secret@127.0.0.1:{free_port()}"
    for command in (["runs"], ["watch"], ["approve", "1"], ["send", SAMPLES / "speccoder/events.jsonl"]):
        assert "secret" not in one_sentence(relay(*command, RELAY_URL=nobody), "start one, or check --url")
    for url in ("agent:secret@host", "ws://agent:secret@host:port", f"{daemon.url}/wrong"):
        assert "secret" not in one_sentence(relay("runs", "--url", url), "check --url or RELAY_URL")


def test_a_busy_port_and_a_locked_directory_get_one_sentence(daemon, tmp_path):
    def serve(port, data_dir):
        return relay("serve", "--no-auth", "--listen", f"127.0.0.1:{port}", "--data-dir", data_dir)

    one_sentence(serve(daemon.port, tmp_path / "other"), f"port {daemon.port} is in use")
    one_sentence(serve(free_port(), daemon.data_dir), "is locked by another relay")
    one_sentence(serve(free_port(), daemon.log_path), "pass another --data-dir")


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (file := tmp_path / "relay.toml").write_bytes(
        b'\xef\xbb\xbfsegment_size = "1MiB"\r\nsegment-age = "2h"\r\nmax_labels = 3\r\n'
    )
    chosen = settings.load({"max_labels": "5"}, {"RELAY_MAX_LABELS": "4", "RELAY_SEGMENT_AGE": "90m"}, file)
    assert (chosen.segment_size, chosen.segment_age, chosen.max_labels) == (1 << 20, 5400, 5)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("segmnt_size = 5", "unknown key segmnt_size; did you mean segment_size?"),
        ('retain_age = "soon"', "retain_age: 'soon' is not a duration"),
        ("listen = 127.0.0.1", "is not valid TOML"),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, toml, words):
    (file := tmp_path / "relay.toml").write_text(toml)
    result = relay("serve", "--config", file)
    assert result.returncode != 0 and words in result.stderr.decode() and b"Traceback" not in result.stderr


def test_installed_from_a_wheel_outside_the_checkout_it_does_its_main_job(make_daemon, tmp_path, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("harness_relay-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    packaged = {path.relative_to(site) for path in (site / "relay").rglob("*.*")}
    assert packaged == {
        p.relative_to(ROOT) for p in (ROOT / "relay").rglob("*.*") if "__pycache__" not in p.parts
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.fspath(site))
    where = subprocess.check_output(
        [sys.executable, "-c", "import relay; print(relay.__file__)"], env=environment()
    )
    assert Path(where.decode().strip()).is_relative_to(site)
    daemon, file = make_daemon().start(), SAMPLES / "speccoder/events.jsonl"
    assert daemon.cli("send", "--run", "r1", file).returncode == 0
    assert daemon.cli("export", "r1").stdout == file.read_bytes()


def test_a_reader_that_has_had_enough_gets_no_traceback(daemon, spawn):
    daemon.publisher().publish(*[line(text="x" * 200)] * 5000)
    for command in (["log"], ["log", "--json"], ["export", "r1"], ["watch", "--after", 0]):
        process = spawn(*command, RELAY_URL=daemon.url)
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
