"""What the systems share: their processes, and connections that cost the generator as little as possible."""

import asyncio
import math
import os
import re
import subprocess
import time
from itertools import cycle, islice
from pathlib import Path

from bench.lines import ORDINARY
from tests.support import environment, find_program, free_port

PATIENCE_SECONDS = 120
# Under the smallest listen backlog, which is Redis's 511.
CONNECTING_MAX = 500


class Failure(Exception):
    """Events are missing, or a server or connection broke. No figure of this measurement counts."""


class Server:
    """One process, with its own port and directory."""

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.port = free_port()
        self.process = None

    def start(self, program, *arguments):
        if not (path := find_program(program)):
            raise Failure(f"{program} is not installed")
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [path, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(),
            )

    def check(self):
        if self.process and self.process.poll() is not None:
            raise Failure(f"a server exited: {(self.directory / 'log').read_text()[-1000:]}")

    async def stop(self):
        self.process.terminate()
        await asyncio.to_thread(self.process.wait, PATIENCE_SECONDS)
        self.process = None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self, peak=False):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) << 10


class System:
    """A subclass has `start`, `stored` (how many events it holds), and makes publishers and viewers."""

    def __init__(self, directory, nodes=1):
        self.nodes = [Server(directory / f"node{number}") for number in range(nodes)]
        # The nodes, and whatever they need behind them.
        self.servers = list(self.nodes)
        self.connections = []
        # What clients trust, where the servers speak TLS.
        self.tls = None

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        self.kill()

    def kill(self):
        for server in self.servers:
            server.kill()
        self.disconnect()

    def disconnect(self):
        for connection in self.connections:
            connection.close()
        self.connections = []

    def cpu_seconds(self):
        return sum(server.cpu_seconds() for server in self.servers)

    async def connect(self, connection, node=0):
        port = self.nodes[node % len(self.nodes)].port
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: connection, "127.0.0.1", port, ssl=self.tls)
        await asyncio.wait_for(connection.opened.wait(), PATIENCE_SECONDS)
        connection.check()
        self.connections.append(connection)
        return connection

    async def publishers(self, count, prefix="run", **options):
        """Each has a run of its own, and they are spread over the nodes."""
        made = []
        for first in range(0, count, CONNECTING_MAX):
            numbers = range(first, min(first + CONNECTING_MAX, count))
            made += await asyncio.gather(
                *(self.connect(self.publisher(f"{prefix}{n}", **options), n) for n in numbers)
            )
        return made

    async def until(self, condition, what, seconds=None):
        seconds = seconds or PATIENCE_SECONDS
        deadline, polls = time.monotonic() + seconds, 0
        while not condition():
            await asyncio.sleep(0.001)
            if not (polls := polls + 1) % 100:
                for part in (*self.servers, *self.connections):
                    part.check()
                if time.monotonic() > deadline:
                    raise Failure(f"waited {seconds} s for {what}")

    async def retry(self, attempt, seconds=PATIENCE_SECONDS):
        """The result of `attempt`, once it no longer fails."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await attempt()
            except (OSError, Failure) as error:
                for server in self.servers:
                    server.check()
                if time.monotonic() > deadline:
                    raise Failure(f"after {seconds} s: {error}") from None
                await asyncio.sleep(0.01)

    async def settle(self):
        """Wait out background work, such as compression, that an earlier load left behind."""
        before = -math.inf
        while (now := self.cpu_seconds()) - before > 0.025:
            before = now
            await asyncio.sleep(0.3)


class Connection(asyncio.Protocol):
    """Sends a greeting, and hands all that follows the end of its answer to `received`."""

    greeting: bytes
    answer_end: bytes

    def __init__(self):
        self.opened, self.ended = asyncio.Event(), asyncio.Event()
        self._trouble = None
        self._answer = b""

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self.greeting)

    def data_received(self, data):
        if self._answer is not None:
            self._answer += data
            answer, ended, data = self._answer.partition(self.answer_end)
            if not ended:
                return
            self._answer = None
            self.answered(answer)
        if data:
            self.received(data)

    def answered(self, answer):
        self.opened.set()

    def connection_lost(self, error):
        self.fail(f"the connection closed ({error or 'by the server'})")

    def fail(self, trouble):
        if not self.ended.is_set():
            self._trouble = f"{type(self).__name__}: {trouble}"
        self.opened.set()
        self.ended.set()

    def check(self):
        if self._trouble:
            raise Failure(self._trouble)

    def close(self):
        self.ended.set()
        self.transport.abort()


class Publisher(Connection):
    """A subclass has `encode` for one frame's lines, and calls `acknowledged`."""

    def __init__(self, run):
        super().__init__()
        self.run = run.encode()
        self.sent = self.acked = 0
        self.on_ack = None
        self._in_flight = 0

    def send(self, *lines):
        self.sent += len(lines)
        self.transport.write(self.encode(lines))

    def prepare(self, per_frame, lines=ORDINARY):
        """Encode every frame now, so that sending is one join and one write."""
        count, endless = math.lcm(len(lines), per_frame) // per_frame, cycle(lines)
        self._frames = cycle([self.encode(list(islice(endless, per_frame))) for _ in range(count)])
        self._per_frame = per_frame
        # A resumed stream goes on where it was.
        for _ in range(self.sent // per_frame % count):
            next(self._frames)

    def send_frames(self, count):
        self.sent += count * self._per_frame
        self.transport.write(b"".join(islice(self._frames, count)))

    def keep_in_flight(self, lines, total=math.inf):
        """Send whenever acks leave room, until `total` lines are sent or this is called with 0."""
        self._in_flight, self._total = lines, total
        self.acknowledged(self.acked)

    def acknowledged(self, count):
        self.acked = count
        if self._in_flight:
            room = min(count + self._in_flight, self._total) - self.sent
            if room >= self._per_frame and not self.transport.is_closing():
                self.send_frames(room // self._per_frame)
        if self.on_ack:
            self.on_ack()


class Viewer(Connection):
    """A subclass adds to `events`. Where `log` is a list, it adds each arrival's time and bytes."""

    events = 0
    log = None
