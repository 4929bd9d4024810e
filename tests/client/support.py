import logging
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support import environment, free_port, until


def events(daemon, **query):
    return [record["event"] for record in daemon.records(kind="event", **query)]


def numbers(daemon, **query):
    return [event["n"] for event in events(daemon, **query) if "n" in event]


def pending(daemon, count=1):
    """The newest pending approval, once there are this many."""
    return until(lambda: (found := daemon.approvals(state="pending")) and len(found) >= count and found[-1])


def spool_files():
    return sorted((Path(os.environ["XDG_STATE_HOME"]) / "relay-spool").glob("*.*"))


def spooled():
    """The lines in the spool, less the headers."""
    with suppress(FileNotFoundError):
        return [line for file in spool_files() for line in file.read_bytes().splitlines()[1:]]
    return []


def create_token(daemon, name, role):
    created = daemon.cli("token", "create", name, "--role", role, "--data-dir", daemon.data_dir)
    assert created.returncode == 0, created.stderr
    return created.stdout.decode().strip()


def start_with_tokens(make_daemon, *flags):
    """The daemon, which uses a deciding token, and an agent's URL."""
    daemon = make_daemon(*flags, auth=True)
    agent, daemon.token = create_token(daemon, "agent", "publish"), create_token(daemon, "oncall", "decide")
    return daemon.start(), f"ws://agent:{agent}@127.0.0.1:{daemon.port}"


def popen(*command, **variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(list(map(str, command)), env=environment(**variables), **pipes)


@contextmanager
def narrow_proxy(daemon, **options):
    """The URL of a proxy that takes no frame over 8 KiB."""

    def copy(source, sink):
        with suppress(ConnectionClosed):
            for frame in source:
                sink.send(frame)

    def pass_on(near):
        far = daemon.peer(near.request.path + "&")
        threading.Thread(target=copy, args=(far.socket, near), daemon=True).start()
        copy(near, far.socket)

    quiet = logging.Logger("quiet", logging.CRITICAL)
    with serve(pass_on, "127.0.0.1", port := free_port(), max_size=8192, logger=quiet, **options) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{port}"


class Wire:
    """A TCP hop in front of a daemon that can be cut, or made to swallow the daemon's answers."""

    def __init__(self, daemon):
        self.port = free_port()
        self.url = f"ws://127.0.0.1:{self.port}"
        self.deaf = False
        self.connections = 0
        self._target = ("127.0.0.1", daemon.port)
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, keep=1):
        cut, self._sockets[keep:] = self._sockets[keep:], []
        for one in cut:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
            one.close()

    def close(self):
        self.cut(keep=0)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                self.connections += 1
                for source, sink in ((near, far), (far, near)):
                    threading.Thread(
                        target=self._copy, args=(source, sink, source is far), daemon=True
                    ).start()

    def _copy(self, source, sink, is_answer):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not (is_answer and self.deaf):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
