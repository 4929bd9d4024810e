import json
import logging
import os
import re
import resource
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from relay.server import logs
from relay.server.auth.tokens import TokenFile
from relay.server.net import listeners
from relay.server.settings import Settings
from tests.server.support import Terminal, bearer, fetch, handshake, issue, reload, running, stalled_viewer
from tests.support import RELAY, Publisher, ask, free_port, line, relay, until


def limited(kind, limit, *arguments):
    """The command line of `relay` under a resource limit."""
    script = f"import resource as r; r.setrlimit({kind}, {limit}); from relay.__main__ import main; main()"
    return [sys.executable, "-c", script, *arguments]


def test_the_first_start_on_a_terminal_shows_two_working_tokens_once(tmp_path):
    port = free_port()
    serve = ("serve", "--listen", f"127.0.0.1:{port}", "--data-dir", tmp_path)
    with Terminal(*serve, LOGNAME="relay") as first:
        first.expect("paste the link")
        agent_url = re.search(r"RELAY_URL=(\S+)", first.screen)[1]
        page, secret = re.search(r"(http://\S+/)#token=(\S+)", first.screen).groups()
        with closing(Publisher(f"{agent_url}/v1/publish")) as agent:
            agent.publish(ask("a1"))
        whoami = fetch(f"{page}v1/whoami", headers=bearer(secret))[1]
        assert json.loads(whoami) == {"name": "operator", "role": "decide"}
        first.process.send_signal(signal.SIGINT)
        assert first.finish() == 0
    with Terminal(*serve) as second:
        second.expect("token rotate")
        assert not re.search(r"relay_(publish|decide)", second.screen)
        assert fetch(f"{page}v1/whoami", headers=bearer(secret))[0] == 200
        second.hang_up()
        assert second.process.wait(30) == 0


def test_without_a_terminal_no_token_is_made_and_the_command_shown_works(start_daemon):
    daemon = start_daemon(auth=True)
    assert TokenFile(daemon.data_dir).entries() == []
    assert daemon.request("/v1/runs")[0] == 401
    command = re.search(r"relay (token create agent .*)", daemon.log)[1]
    daemon.token = relay(*shlex.split(command)).stdout.decode().strip()
    daemon.publisher().publish(line(type="x"))


def test_sigterm_ends_the_daemon_whatever_its_peers_do(daemon):
    daemon.publisher().publish(*[line(type="x", text="x" * 100_000)] * 100)
    polite = daemon.viewer()
    with stalled_viewer(daemon.port), socket.create_connection(("127.0.0.1", daemon.port)) as silent:
        silent.sendall(b"GET /v1/wat")
        until(lambda: daemon.metric("relay_viewer_lag_records") > 0)
        daemon.process.terminate()
        assert daemon.process.wait(5) == 0
    assert polite.close_code() == 1001


def test_idle_connections_cannot_starve_the_journal_or_shut_others_out(make_daemon, tmp_path):
    daemon = make_daemon()
    flags = ("--no-auth", "--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir)
    command = limited(resource.RLIMIT_NOFILE, (128, 128), "serve", *flags, "--segment-size", "1KiB")
    with running(*command, log=daemon.log_path) as process, ExitStack() as idle:
        until(lambda: fetch(f"http://127.0.0.1:{daemon.port}/readyz"))
        publisher = daemon.publisher()
        for _ in range(150):
            idle.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
        for _ in range(20):
            publisher.publish(line(type="x", text="x" * 2000))
            assert len(os.listdir(f"/proc/{process.pid}/fd")) < 110
        assert daemon.metric("relay_journal_segments") >= 20
        assert daemon.metric("relay_connections_refused_total") > 0
        # Of the 64 sockets, a quarter is kept for people and a quarter for plain requests.
        assert daemon.metric("relay_connections_limit") == 32
    assert "ERROR" not in daemon.log


def test_past_the_limit_a_websocket_is_told_to_retry_and_health_still_answers(start_daemon):
    daemon = start_daemon("--max-connections", 2)
    first, _ = daemon.viewer(), daemon.viewer()
    assert handshake(daemon, "/v1/watch") == 503
    assert daemon.request("/readyz")[0] == 200
    first.close()
    until(lambda: handshake(daemon, "/v1/watch") == 101)


def test_a_daemon_whose_disk_is_full_comes_up_says_so_and_recovers(make_daemon):
    daemon = make_daemon()
    flags = ("--no-auth", "--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir)
    command = limited(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY), "serve", *flags)
    with running(*command, log=daemon.log_path) as process:
        assert until(lambda: fetch(f"http://127.0.0.1:{daemon.port}/healthz"))[0] == 200
        until(lambda: b"cannot" in daemon.request("/readyz")[2])
        assert (daemon.request("/readyz")[0], daemon.metric("relay_ready")) == (503, 0)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        until(lambda: daemon.request("/readyz")[0] == 200)
        daemon.publisher().publish(line(type="x"))


def test_a_daemon_that_cannot_even_open_its_journal_comes_up_says_so_and_recovers(make_daemon):
    daemon = make_daemon()
    daemon.data_dir.mkdir(0o500)
    flags = ("--no-auth", "--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir)
    # Permissions bind root only without this capability.
    confined = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    with running(*confined, *RELAY, "serve", *flags, log=daemon.log_path):
        assert until(lambda: fetch(f"http://127.0.0.1:{daemon.port}/healthz"))[0] == 200
        assert daemon.request("/readyz")[::2] == (503, b"cannot write the journal: Permission denied\n")
        assert (handshake(daemon, "/v1/publish"), daemon.metric("relay_ready")) == (503, 0)
        daemon.data_dir.chmod(0o700)
        until(lambda: daemon.request("/readyz")[0] == 200)
        daemon.publisher().publish(line(type="x"))


def test_a_start_that_cannot_succeed_names_the_remedy(daemon, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "tokens.json").write_text("{")
    for listen, data_dir, said in (
        (daemon.port, tmp_path / "other", "is in use"),
        (free_port(), daemon.data_dir, "locked by another relay"),
        (free_port(), tmp_path / "file", "pass another --data-dir"),
        (free_port(), tmp_path, "tokens.json is damaged"),
    ):
        result = relay("serve", "--listen", f"127.0.0.1:{listen}", "--data-dir", data_dir)
        assert result.returncode == 1 and said in result.stderr.decode()
        assert result.stderr.count(b"\n") == 1


def test_sighup_takes_what_can_change_and_refuses_a_bad_file_whole(start_daemon, tmp_path):
    config = tmp_path / "relay.toml"
    config.write_text("")
    daemon = start_daemon("--config", config)
    publisher = daemon.publisher()
    config.write_text('max_labels = 0\nsegment_size = "1MiB"')
    assert "changes to segment_size take a restart" in reload(daemon)
    assert handshake(daemon, "/v1/publish?label.a=b") == 400
    config.write_text("max_labels = 5\nmax_nestin = 9")
    assert "did you mean max_nesting?" in reload(daemon)
    assert (handshake(daemon, "/v1/publish?label.a=b"), daemon.metric("relay_reload_failed")) == (400, 1)
    config.write_text("max_labels = 5")
    reload(daemon)
    assert (handshake(daemon, "/v1/publish?label.a=b"), daemon.metric("relay_reload_failed")) == (101, 0)
    publisher.publish(line(type="x"))


def test_accepted_sockets_probe_a_silent_peer_within_minutes_and_spare_one_that_only_stalls():
    [listener] = listeners.open_listeners(Settings(listen="127.0.0.1:0"))
    listener.socket.setblocking(True)
    with listener.socket, socket.create_connection(listener.socket.getsockname()):
        accepted, _ = listener.socket.accept()
        with accepted:
            options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
            idle, interval, count = (accepted.getsockopt(socket.IPPROTO_TCP, one) for one in options)
            assert accepted.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert idle + interval * count <= 180
            with pytest.raises(BlockingIOError):
                while True:
                    accepted.send(bytes(1 << 20), socket.MSG_DONTWAIT)
            assert not listeners.is_dead(accepted)


def test_the_log_can_be_json_and_holds_no_content_or_secret(start_daemon):
    daemon = start_daemon("--log-format", "json", "--log-level", "debug", auth=True)
    agent = daemon.token = issue(daemon, "publish")
    daemon.publisher(**{"label.k": "CANARY"}).publish(ask("a1", "CANARY"), "{CANARY")
    for _ in range(20):
        daemon.request(f"/v1/runs?token={agent}", headers=bearer("CANARY"))
    daemon.token = issue(daemon, "decide")
    daemon.decide(daemon.approvals()[0]["approval"], note="CANARY")
    daemon.stop()
    entries = [json.loads(row) for row in daemon.log.splitlines()]
    assert all(entry.keys() == {"at", "level", "logger", "message"} for entry in entries)
    assert 1 <= sum("refused a request from 127.0.0.1" in entry["message"] for entry in entries) < 5
    assert not any(secret in daemon.log for secret in ("CANARY", agent, daemon.token))


def test_under_journald_a_line_has_a_priority_and_no_time(make_daemon):
    daemon = make_daemon()
    daemon.log_path.touch()
    stream = daemon.log_path.stat()
    daemon.variables["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
    daemon.start()
    assert re.match(r"<6>relay \S+ listening on .*\n<4>--no-auth", daemon.log)


@pytest.mark.parametrize("as_json", [False, True])
def test_a_fault_is_logged_without_what_it_quotes(as_json):
    quoted = "CANARY"
    try:
        raise KeyError(quoted)
    except KeyError:
        message = "nats://user:%s@host, relay_view_%s\n<0>forged \x1b[2J"
        record = logging.LogRecord("relay", logging.ERROR, "", 0, message, (quoted, "f" * 48), sys.exc_info())
    text = logs.Formatter(as_json, journald=True).format(record)
    assert "KeyError" in text and "test_lifecycle.py" in text
    assert not any(unwanted in text for unwanted in (quoted, "ffff", "\x1b"))
    assert all(row.startswith("<3>") for row in text.split("\n"))


def test_a_log_that_nobody_reads_any_more_does_not_stop_the_daemon(make_daemon):
    daemon = make_daemon()
    flags = ("--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir)
    daemon.process = subprocess.Popen(
        [*RELAY, "serve", *flags], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
    )
    daemon.process.stderr.close()
    assert until(lambda: fetch(f"http://127.0.0.1:{daemon.port}/v1/runs"))[0] == 401
    assert daemon.request("/readyz")[0] == 200
