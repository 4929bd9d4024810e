"""The relay at its default settings, over WebSocket."""

import asyncio
import json
import re
import ssl
import struct
import sys
import time
import zlib
from urllib.parse import urlencode

import trustme

from bench.lines import MARKER
from bench.systems.base import Connection, Failure, Publisher, Server, System, Viewer
from bench.systems.nats import start_nats
from relay.server.auth.tokens import TokenFile

TEXT, CLOSE, PING, PONG = 0x1, 0x8, 0x9, 0xA
# Long enough to rebuild the index of the soak's journal.
START_SECONDS_MAX = 900
PEOPLE = 50
RECORD_START = b'{"seq":'
ACK_START = b'{"op":"ack","pos":'

_seq = re.compile(rb'\{"seq":(\d+)').match


def frame(payload, opcode=TEXT):
    """Masked with zeros. The daemon does the same work to unmask it."""
    size = len(payload)
    if size < 126:
        return struct.pack("!BB4x", 0x80 | opcode, 0x80 | size) + payload
    if size < 1 << 16:
        return struct.pack("!BBH4x", 0x80 | opcode, 0x80 | 126, size) + payload
    return struct.pack("!BBQ4x", 0x80 | opcode, 0x80 | 127, size) + payload


class WebSocket(Connection):
    """Calls `text` with the place of each frame's payload, to save a copy."""

    answer_end = b"\r\n\r\n"
    target: str
    headers = ""

    def connection_made(self, transport):
        self._unread = bytearray()
        self.greeting = (
            f"GET {self.target} HTTP/1.1\r\nHost: 127.0.0.1:{transport.get_extra_info('peername')[1]}\r\n"
            f"Upgrade: websocket\r\nConnection: Upgrade\r\n{self.headers}"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        ).encode()
        super().connection_made(transport)

    def answered(self, answer):
        if not answer.startswith(b"HTTP/1.1 101"):
            self.fail(answer.splitlines()[0].decode())

    def received(self, data):
        if self._unread:
            self._unread += data
            data = self._unread
        at, available = 0, len(data)
        while at + 2 <= available:
            opcode, size, start = data[at] & 0xF, data[at + 1], at + 2
            if size >= 126:
                start += 2 if size == 126 else 8
                size = int.from_bytes(data[at + 2 : start])
            if start + size > available:
                break
            at = start + size
            if opcode == TEXT:
                self.text(data, start, at)
            elif opcode == PING:
                self.transport.write(frame(data[start:at], PONG))
            elif opcode == CLOSE:
                self.fail(f"closed with {int.from_bytes(data[start : start + 2])} {data[start + 2 : at]}")
        if data is self._unread:
            del data[:at]
        elif at < available:
            self._unread += memoryview(data)[at:]


class RelayPublisher(WebSocket, Publisher):
    def __init__(self, run, **query):
        super().__init__(run)
        self.target = f"/v1/publish?{urlencode({'run': run, 'stream': 's'} | query)}"
        self.on_decision = None

    def encode(self, lines):
        return frame(b"\n".join(lines))

    def text(self, data, start, end):
        # An ack comes last in its frame, so this frame holds nothing else.
        if data.startswith(ACK_START, start):
            self.acknowledged(int(data[start + len(ACK_START) : end - 2]))
            return
        for message in map(json.loads, data[start:end].splitlines()):
            match message["op"]:
                case "welcome":
                    self.sent = self.acked = message["pos"]
                    self.opened.set()
                case "ack":
                    self.acknowledged(message["pos"])
                case "decision" if self.on_decision:
                    self.on_decision(message)
                case "rejected":
                    self.fail(f"a line was rejected: {message['reason']}")


class RelayViewer(WebSocket, Viewer):
    """With `skim`, a frame counts by its first and last seq: a search of every byte would be the limit."""

    def __init__(self, skim=False, log=None, **query):
        super().__init__()
        self.target = f"/v1/watch?{urlencode(query)}"
        self.skim, self.log = skim, log

    def text(self, data, start, end):
        if not data.startswith(RECORD_START, start):
            self._told(json.loads(data[start:end]))
            return
        if self.log is not None:
            self.log.append((time.perf_counter_ns(), data[start:end]))
        if not self.skim:
            self.events += data.count(MARKER, start, end)
            return
        first = int(_seq(data, start)[1])
        if first != self._seq + 1:
            self.fail(f"seq {first} followed {self._seq}")
        self._seq = int(_seq(data, data.rfind(b"\n", start, end - 1) + 1 or start)[1])
        self.events += self._seq - first + 1

    def _told(self, message):
        match message["op"]:
            case "hello":
                self._seq = message["head"]
                self.opened.set()
            case "done":
                self.close()
            case _:
                self.fail(message)


class Decider(WebSocket):
    target = "/v1/control"

    def answered(self, answer):
        super().answered(answer)
        self.opened.set()

    def allow(self, approval):
        self.transport.write(frame(b'{"op":"decide","approval":%d,"allow":true}' % approval))

    def text(self, data, start, end):
        if not data.startswith(b'{"op":"ok"', start):
            self.fail(data[start:end].decode())


class Relay(System):
    publisher = RelayPublisher

    def __init__(self, directory, nodes=1, flags=()):
        super().__init__(directory, nodes)
        self._flags = flags
        self._access = ["--no-auth"]
        self._read_headers = ""
        self._nats = [Server(directory / f"nats{number}") for number in range(nodes if nodes > 1 else 0)]
        self.servers += self._nats

    async def start(self):
        cluster = []
        if self._nats:
            start_nats(self._nats)
            cluster = ["--nats", ",".join(f"nats://127.0.0.1:{server.port}" for server in self._nats)]
        for node in self.nodes:
            place = ["--listen", f"127.0.0.1:{node.port}", "--data-dir", node.directory / "data"]
            node.start(sys.executable, "-m", "relay", "serve", *self._access, *place, *cluster, *self._flags)
        for node in self.nodes:
            await self.retry(lambda node=node: self.get("/readyz", node), START_SECONDS_MAX)

    async def viewer(self, replay=False, skim=False, **query):
        return await self.connect(RelayViewer(skim, **query, **({"after": 0} if replay else {})))

    async def get(self, target, node=None):
        port = (node or self.nodes[0]).port
        reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=self.tls)
        writer.write(f"GET {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{self._read_headers}\r\n".encode())
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        if not head.startswith(b"HTTP/1.1 200"):
            raise Failure(f"{target}: {body.decode().strip()}")
        return body

    async def metrics(self):
        """Those without labels, by name."""
        samples = re.findall(r"^(\w+) (\S+)$", (await self.get("/metrics")).decode(), re.MULTILINE)
        return {name: float(value) for name, value in samples}

    async def runs(self, node=None):
        query = {"limit": 1000}
        while True:
            page = json.loads(await self.get(f"/v1/runs?{urlencode(query)}", node))
            for run in page["runs"]:
                yield run
            if not page.get("cursor"):
                return
            query["cursor"] = page["cursor"]

    async def stored(self):
        """On the node that has the fewest."""
        return min([sum([run["events"] async for run in self.runs(node)]) for node in self.nodes])


class TeamRelay(Relay):
    """As a team runs it: over TLS, with a token for each person's agents."""

    def __init__(self, directory, nodes=1):
        super().__init__(directory, nodes)
        (node,), authority = self.nodes, trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            pem := directory / "server.pem"
        )
        self.tls = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        self._access = ["--tls-cert", pem, "--tls-key", pem]
        (data := node.directory / "data").mkdir()

        def header(name, role):
            return f"Authorization: Bearer {TokenFile(data).create(name, role)}\r\n"

        self._read_headers = header("bench", "view")
        self._publish_headers = [header(f"person{number}", "publish") for number in range(PEOPLE)]

    def publisher(self, run, **query):
        publisher = RelayPublisher(run, **query)
        publisher.headers = self._publish_headers[zlib.crc32(publisher.run) % PEOPLE]
        return publisher
