"""A real daemon in a process of its own, and plain WebSocket peers that share no code with the product."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import deque
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests import forking

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests" / "samples"
RELAY = [sys.executable, "-m", "relay"]
# Only a failing test waits this long.
PATIENCE_SECONDS = 30

_reservations = []
# Made once, since an opener takes longer to make than a request does.
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def needs(*programs):
    """Skip a test, by the program's name, where an outside program is missing."""
    missing = [program for program in programs if not find_program(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def find_program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")


def free_port():
    """A port below the ephemeral range that no other test process takes, so a server can restart on it."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        reservation = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


def until(condition, seconds=PATIENCE_SECONDS):
    """Wait until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return result


def environment(**variables):
    """This process's environment, without the developer's own relay settings."""
    return {key: value for key, value in os.environ.items() if not key.startswith("RELAY_")} | variables


def relay(*arguments, input=None, **variables):
    """Run a command to its end, with `input` on a pipe."""
    arguments, (reading, writing) = list(map(str, arguments)), os.pipe()
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        with open(reading, "rb") as stdin:
            process = forking.start(arguments, environment(**variables), stdin, stdout, stderr)
        try:
            with suppress(BrokenPipeError), open(writing, "wb") as feed:
                feed.write(input or b"")
            status = process.wait(120)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


def line(**fields):
    return json.dumps(fields, separators=(",", ":"))


def ask(id, command="make deploy", **fields):
    return line(type="relay.approval_requested", id=id, tool="shell", input={"command": command}, **fields)


def sample(name):
    return (SAMPLES / name).read_bytes().split(b"\n")[:-1]


def without_new_fields(found, was):
    """A later release may add fields, at any depth."""
    if isinstance(was, dict) and isinstance(found, dict):
        return {key: without_new_fields(found[key], value) for key, value in was.items()}
    return found


class Peer:
    """A WebSocket, read one JSON object at a time."""

    def __init__(self, url, **options):
        self.socket = connect(url, proxy=None, **{"max_size": None, "max_queue": None, **options}).__enter__()
        self.unread = deque()
        self.passed = []

    def send(self, *lines):
        self.socket.send(b"\n".join(one.encode() if isinstance(one, str) else one for one in lines))

    def next(self):
        while not self.unread:
            frame = self.socket.recv(PATIENCE_SECONDS)
            assert isinstance(frame, str) and frame.endswith("\n")
            self.unread += map(json.loads, frame.split("\n")[:-1])
        return self.unread.popleft()

    def expect(self, **fields):
        """The next object with these fields. Those before it go to `passed`."""
        while not fields.items() <= (item := self.next()).items():
            self.passed.append(item)
        return item

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                self.passed.append(self.next())
        return closed.value.rcvd.code if closed.value.rcvd else 1006

    def close(self):
        self.socket.close()


class Publisher(Peer):
    def __init__(self, url, **options):
        super().__init__(url, **options)
        self.welcome = self.next()
        assert self.welcome["op"] == "welcome"
        self.pos = self.welcome["pos"]

    def publish(self, *lines):
        """Send lines, wait for their ack, and return the other messages that came first."""
        self.send(*lines)
        self.pos += len(lines)
        self.expect(op="ack", pos=self.pos)
        passed, self.passed = self.passed, []
        return [message for message in passed if message["op"] != "ack"]


class Daemon:
    """`relay serve` on a port and data directory of its own. `token` goes with every request."""

    def __init__(self, directory, *flags, auth=False, program=None, **variables):
        directory.mkdir(exist_ok=True)
        self.data_dir = directory / "data"
        self.journal_dir = self.data_dir / "journal"
        self.log_path = directory / "daemon.log"
        self.port = free_port()
        self.flags = [*([] if auth else ["--no-auth"]), *map(str, flags)]
        self.variables = variables
        self.program = program
        self.token = None
        self.process = None
        self.peers = []

    @property
    def url(self):
        return f"ws://{f'user:{self.token}@' if self.token else ''}127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self, wait_for="/readyz"):
        place = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", str(self.data_dir)]
        arguments, env = ["serve", *place, *self.flags], environment(**self.variables)
        with self.log_path.open("ab") as log, open(os.devnull, "rb") as nothing:
            options = {"env": env, "stdin": nothing, "stdout": log, "stderr": log}
            if self.program:
                self.process = subprocess.Popen([*self.program, *arguments], **options)
            else:
                self.process = forking.start(arguments, **options)
        until(lambda: self._answers(wait_for), 60)
        return self

    def _answers(self, path):
        assert self.process.poll() is None, self.log
        with suppress(OSError):
            return self.request(path)[0] == 200

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, without_index=False):
        self.stop()
        for file in self.data_dir.glob("index.*") if without_index else ():
            file.unlink()
        return self.start()

    def close(self):
        if self.process:
            self.kill()
        for peer in self.peers:
            peer.close()

    def request(self, path, method="GET", headers=None, body=None):
        """The status, headers and body."""
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", body, headers, method=method)
        try:
            response = _direct.open(request, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def get(self, path, **query):
        status, _, body = self.request(f"{path}?{urlencode(query)}")
        assert status == 200, body
        return json.loads(body)

    def run(self, id):
        return self.get(f"/v1/runs/{id}")

    def runs(self, **query):
        return self.get("/v1/runs", **query)["runs"]

    def approvals(self, **query):
        """Oldest first."""
        return self.get("/v1/approvals", **{"limit": 1000, **query})["approvals"][::-1]

    def metric(self, name, **labels):
        """The sum of the series with these labels."""
        families = text_string_to_metric_families(self.request("/metrics")[2].decode())
        samples = [s for f in families for s in f.samples if s.name == name]
        assert samples, f"no metric {name}"
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def peer(self, path, client=Peer, options=None, **query):
        self.peers.append(peer := client(f"{self.url}{path}?{urlencode(query)}", **(options or {})))
        return peer

    def publisher(self, run="r1", stream="s1", **query):
        return self.peer("/v1/publish", Publisher, run=run, stream=stream, **query)

    def viewer(self, **query):
        viewer = self.peer("/v1/watch", **query)
        viewer.hello = viewer.next()
        return viewer

    def records(self, **query):
        """All that a viewer is sent up to the head, gaps included."""
        viewer = self.viewer(**{"after": 0, "follow": 0, **query})
        viewer.expect(op="done")
        viewer.close()
        return viewer.passed

    def control(self, **request):
        decider = self.peer("/v1/control")
        decider.send(json.dumps(request))
        answer = decider.next()
        decider.close()
        return answer

    def decide(self, approval, allow=True, **fields):
        return self.control(op="decide", approval=approval, allow=allow, **fields)

    def cli(self, *arguments, input=None, **variables):
        return relay(*arguments, input=input, **{"RELAY_URL": self.url, **variables})
