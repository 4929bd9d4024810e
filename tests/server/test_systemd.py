import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.server.support import fetch, running
from tests.support import PATIENCE_SECONDS, RELAY, ROOT, Publisher, free_port, line, needs, until

UNITS = ROOT / "systemd"


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *map(str, arguments)], capture_output=True, text=True)


def passing(listener, *arguments):
    """The command line of `relay` with a socket as descriptor 3, as systemd starts it again and again."""
    script = (
        f"import os; os.dup2({listener.fileno()}, 3);"
        "os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS='1');"
        "from relay.__main__ import main; main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, pass_fds=[listener.fileno()], stderr=subprocess.PIPE, text=True)


@needs("systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    service = (UNITS / "relay.service").read_text().replace("/opt/relay/current/bin/relay", " ".join(RELAY))
    (tmp_path / "relay.service").write_text(service)
    shutil.copy(UNITS / "relay.socket", tmp_path)
    result = analyze("verify", tmp_path / "relay.service", tmp_path / "relay.socket")
    assert result.returncode == 0 and "relay" not in result.stderr, result.stderr


@needs("systemd-analyze")
def test_the_service_is_confined():
    report = analyze("security", "--offline=true", UNITS / "relay.service").stdout
    assert float(re.search(r"Overall exposure level for relay.service: (\d+\.\d)", report)[1]) <= 1.5


@pytest.mark.parametrize("abstract", [False, True])
def test_the_daemon_reports_its_life_and_feeds_the_watchdog(make_daemon, abstract, tmp_path_factory):
    name = f"@relay-test-{free_port()}" if abstract else str(tmp_path_factory.mktemp("n") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(PATIENCE_SECONDS)

        def hear(field):
            return until(lambda: field in (fields := manager.recv(4096).decode().split("\n")) and fields)

        daemon = make_daemon(NOTIFY_SOCKET=name, WATCHDOG_USEC="600000").start()
        assert "STATUS=serving" in hear("READY=1")
        for _ in range(3):
            hear("WATCHDOG=1")
        daemon.process.send_signal(signal.SIGHUP)
        assert hear("RELOADING=1")[1].startswith("MONOTONIC_USEC=")
        hear("READY=1")
        daemon.process.terminate()
        hear("STOPPING=1")
        assert daemon.process.wait(PATIENCE_SECONDS) == 0


@needs("systemd-socket-activate")
def test_the_first_connection_starts_the_daemon_on_systemds_sockets(tmp_path):
    main, metrics = (f"127.0.0.1:{free_port()}" for _ in range(2))
    activate = ("systemd-socket-activate", "-l", metrics, "-l", main, "--fdname=metrics:relay.socket")
    serve = ("serve", "--no-auth", "--data-dir", tmp_path, "--listen", "127.0.0.1:0")
    with running(*activate, *RELAY, *serve, log=tmp_path / "log"):
        assert until(lambda: fetch(f"http://{main}/v1/runs"))[0] == 200
        assert [fetch(f"http://{address}/metrics")[0] for address in (main, metrics)] == [404, 200]
    assert "systemd's socket decides" in (tmp_path / "log").read_text()


def test_whoever_connects_during_a_restart_is_served_by_the_next_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as held:
        for position in range(2):
            early = socket.create_connection(held.getsockname())
            with passing(held, "serve", "--no-auth", "--data-dir", tmp_path) as process:
                try:
                    url = "ws://127.0.0.1/v1/publish?run=r&stream=s"
                    with closing(Publisher(url, sock=early, open_timeout=PATIENCE_SECONDS)) as publisher:
                        assert publisher.pos == position
                        publisher.publish(line(type="x"))
                finally:
                    process.terminate()
            assert process.returncode == 0


def test_a_socket_that_is_not_tcp_is_explained(tmp_path):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as held,
        passing(held, "serve", "--data-dir", tmp_path) as process,
    ):
        assert "use ListenStream=HOST:PORT" in process.stderr.read()
    assert process.returncode == 1
