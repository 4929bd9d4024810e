"""What the tests of tokens, TLS and deployment share."""

import fcntl
import os
import pty
import select
import signal
import socket
import ssl
import subprocess
import termios
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import trustme
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from relay.server.auth.tokens import TokenFile
from tests.support import PATIENCE_SECONDS, RELAY, environment, until

ROLES = ("publish", "view", "decide")
NAMES = {"publish": "agent", "view": "auditor", "decide": "oncall"}


def issue(daemon, role, name=None, lifetime=None):
    return TokenFile(daemon.data_dir).create(name or NAMES[role], role, lifetime)


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def url_with(daemon, token):
    return f"ws://user:{token}@127.0.0.1:{daemon.port}"


def handshake(daemon, path, headers=None, **options):
    """The status of a WebSocket handshake."""
    try:
        url = f"ws://127.0.0.1:{daemon.port}{path}"
        with connect(url, additional_headers=headers, proxy=None, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def reload(daemon):
    """Send SIGHUP, and return what the daemon logs about it."""
    seen = len(daemon.log)
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: "reloaded" in daemon.log[seen:])
    return daemon.log[seen:]


def fetch(url, context=None, headers=None):
    """The status and the body, or None while nothing answers."""
    handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        request = urllib.request.Request(url, headers=headers or {})
        response = urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE_SECONDS)
    except urllib.error.HTTPError as error:
        response = error
    except OSError:
        return None
    with response:
        return response.status, response.read().decode()


class Certificates:
    """A private CA, and files for a server on loopback."""

    def __init__(self, directory):
        self.ca_file, self.cert, self.key = (directory / f"{name}.pem" for name in ("ca", "cert", "key"))
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.trust = ssl.create_default_context(cafile=self.ca_file)
        self.renew()

    def renew(self):
        """Returns the new certificate as a client sees it."""
        leaf = self.authority.issue_cert("127.0.0.1", "localhost")
        leaf.cert_chain_pems[0].write_to_path(self.cert)
        leaf.private_key_pem.write_to_path(self.key)
        return ssl.PEM_cert_to_DER_cert(self.cert.read_text())


@contextmanager
def running(*command, log, **variables):
    """An outside program, or the daemon under one."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment(**variables),
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


def stalled_viewer(port, token=None):
    """A viewer that asks for all history, and then reads nothing."""
    peer = socket.socket()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    peer.connect(("127.0.0.1", port))
    headers = {
        "Host": f"127.0.0.1:{port}",
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Version": "13",
    } | bearer(token)
    rows = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    peer.sendall(f"GET /v1/watch?after=0 HTTP/1.1\r\n{rows}\r\n".encode())
    assert peer.recv(12) == b"HTTP/1.1 101"
    return peer


class Terminal:
    """A `relay` command on a terminal of its own."""

    def __init__(self, *arguments, **variables):
        self._master, slave = pty.openpty()
        self.process = subprocess.Popen(
            [*RELAY, *map(str, arguments)],
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
            env=environment(**variables),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.screen = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        master, self._master = self._master, None
        if master is not None:
            os.close(master)

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in self.screen:
            assert time.monotonic() < deadline and self._read(), self.screen

    def type(self, text):
        os.write(self._master, f"{text}\n".encode())

    def finish(self):
        status = self.process.wait(PATIENCE_SECONDS)
        while self._read():
            pass
        return status

    def _read(self):
        """False once the command has gone."""
        with suppress(OSError):
            if select.select([self._master], [], [], 0.1)[0]:
                self.screen += (data := os.read(self._master, 65536)).decode()
                return bool(data)
            return True
        return False
