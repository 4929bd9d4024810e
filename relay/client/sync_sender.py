"""A blocking connection to `/v1/publish`, for processes that live for a moment.

A hook has 150 ms in all, and importing websockets takes about half of that. So this speaks the little of
RFC 6455 that one publisher needs, and imports neither that library nor asyncio.
"""

import base64
import os
import socket
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from relay import wire
from relay.client.address import Address, Node, target
from relay.client.backlog import FRAME_BYTES_MIN, Backlog
from relay.client.errors import BUSY_STATUSES, Refused, RelayError, Unreachable
from relay.text import one_line
from relay.wire import Close

PING_SECONDS = 10.0
HEAD_BYTES_MAX = 64 << 10
FINAL_CLOSES = (Close.REVOKED, Close.FORBIDDEN, Close.REPLACED, Close.INVALID)

_FINAL_FRAGMENT, _MASKED = 0x80, 0x80
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10


class _TooLarge(Unreachable):
    """A proxy on the way takes less than the relay does."""


class Connection:
    """Carries one backlog. Every wait ends at a `time.monotonic` deadline, by raising `Unreachable`."""

    def __init__(self, address: Address, node: Node, backlog: Backlog, deadline: float) -> None:
        self._address = address
        self._node = node
        self._backlog = backlog
        # Decisions, rejections and the like, as they were read. A line too large to send counts as rejected.
        self.heard: list[wire.Message] = []
        self._welcome = self._connect(deadline)
        self._frame_bytes_max = self._welcome.frame_bytes_max or wire.FRAME_BYTES_MAX

    @classmethod
    def open(cls, address: Address, backlog: Backlog, deadline: float) -> "Connection":
        """To the first node that answers in its share of the time, resumed where the relay is."""
        nodes = list(address.nodes)
        while True:
            now = time.monotonic()
            try:
                connection = cls(address, nodes[0], backlog, now + (deadline - now) / len(nodes))
            except Unreachable:
                address.fail_over(nodes.pop(0))
                if not nodes:
                    raise
                continue
            if backlog.resume(connection._welcome):
                return connection
            connection.close()
            backlog.start_over()

    def send_batch(self, deadline: float) -> None:
        """Send the backlog's next lines, and wait until they are durable."""
        frame, too_large = self._backlog.next_frame(self._frame_bytes_max)
        if too_large:
            self.heard.append(wire.Rejected(too_large, "it is too large for the relay"))
        # Whoever hung up in the middle of the frame may have said why, so listen all the same.
        with suppress(Unreachable):
            self._write(_BINARY, frame, deadline)
        try:
            while self._backlog.sent_bytes:
                self.listen(deadline)
        except _TooLarge:
            self._socket.close()
            if len(frame) <= FRAME_BYTES_MIN or not self._backlog.resume(self._connect(deadline)):
                raise
            self._frame_bytes_max = max(len(frame) // 2, FRAME_BYTES_MIN)

    def send_all(self, deadline: float) -> None:
        while len(self._backlog):
            self.send_batch(deadline)

    def listen(self, deadline: float) -> None:
        """Take in one message."""
        if isinstance(message := self._next(deadline), wire.Ack):
            self._backlog.acknowledge(message.pos)
        else:
            self.heard.append(message)

    def close(self) -> None:
        with suppress(RelayError):
            self._write(_CLOSE, struct.pack("!H", Close.DONE), 0)
        self._socket.close()

    def _connect(self, deadline: float) -> wire.Welcome:
        self._buffer = bytearray()
        self._unread: deque[wire.Message] = deque()
        self._pinged = False
        self._socket = socket.socket()
        try:
            self._open(self._address, deadline)
            self._upgrade(self._address, deadline)
            if not isinstance(welcome := self._next(deadline), wire.Welcome):
                raise self._stranger()
        except BaseException as error:
            self._socket.close()
            raise self._explain(error) if isinstance(error, OSError) else error from None
        return welcome

    def _open(self, address: Address, deadline: float) -> None:
        places = _resolve(self._node, deadline)
        for left, (family, kind, protocol, _, place) in zip(range(len(places), 0, -1), places, strict=True):
            try:
                self._socket.close()
                self._socket = socket.socket(family, kind, protocol)
                self._socket.settimeout(_seconds_until(deadline) / left)
                self._socket.connect(place)
                break
            except OSError:
                if left == 1:
                    raise
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._node.secure:
            self._secure(address.ca_file, deadline)

    def _secure(self, ca_file: str | None, deadline: float) -> None:
        import ssl

        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            problem = f"cannot read CA certificates from {ca_file} ({error.strerror})"
            raise Refused(f"{problem}: check RELAY_CA", "tls") from None
        try:
            self._socket.settimeout(_seconds_until(deadline))
            self._socket = context.wrap_socket(self._socket, server_hostname=self._node.host)
        except ssl.SSLCertVerificationError as error:
            problem = f"the certificate of {self._node} is not trusted ({error.verify_message})"
            raise Refused(f"{problem}: for a private CA, set RELAY_CA to its certificate", "tls") from None

    def _upgrade(self, address: Address, deadline: float) -> None:
        node, host = self._node, self._node.host.encode("idna").decode()
        headers = address.headers | {
            "Host": f"[{host}]:{node.port}" if ":" in host else f"{host}:{node.port}",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        lines = [f"GET {node.prefix}{target('/v1/publish', self._backlog.query)} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._socket.sendall("\r\n".join([*lines, "", ""]).encode())
        while (end := self._buffer.find(b"\r\n\r\n")) < 0 and len(self._buffer) < HEAD_BYTES_MAX:
            self._receive(deadline)
        status = self._buffer[9:12]
        if not (end >= 0 and self._buffer.startswith(b"HTTP/1.") and status.isdigit()):
            raise self._stranger()
        del self._buffer[: end + 4]
        if status != b"101":
            raise self._explain_status(int(status), deadline)

    def _next(self, deadline: float) -> wire.Message:
        data = b""
        while not self._unread:
            first, payload = self._read_frame(deadline)
            if (opcode := first & 0x0F) == _CLOSE:
                code, reason = int.from_bytes(payload[:2]), one_line(payload[2:].decode(errors="replace"))
                if code in FINAL_CLOSES:
                    raise Refused(f"the relay closed the connection: {reason or code}", code)
                failure = _TooLarge if code == Close.TOO_LARGE else Unreachable
                raise failure(f"the relay at {self._node} closed the connection: {reason or code}")
            if opcode == _PING:
                self._write(_PONG, payload, deadline)
            elif opcode != _PONG:
                data += payload
                if first & _FINAL_FRAGMENT:
                    self._unread += self._decode(data)
                    data = b""
        return self._unread.popleft()

    def _decode(self, data: bytes) -> list[wire.Message]:
        try:
            items = [wire.decode_line(line) for line in wire.split_lines(data)]
        except (msgspec.DecodeError, ValueError):
            raise self._stranger() from None
        return [item for item in items if isinstance(item, wire.Message)]

    def _read_frame(self, deadline: float) -> tuple[int, bytes]:
        first, size = self._read(2, deadline)
        if size in (126, 127):
            size = int.from_bytes(self._read(2 if size == 126 else 8, deadline))
        if size > wire.FRAME_BYTES_MAX:
            raise self._stranger()
        return first, self._read(size, deadline)

    def _read(self, size: int, deadline: float) -> bytes:
        while len(self._buffer) < size:
            self._receive(deadline)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _receive(self, deadline: float) -> None:
        try:
            self._socket.settimeout(min(_seconds_until(deadline), PING_SECONDS))
            data = self._socket.recv(1 << 16)
        except OSError as error:
            if not isinstance(error, TimeoutError) or self._pinged or time.monotonic() >= deadline:
                raise self._explain(error) from None
            # A long wait for a person must not hide a connection that has died.
            self._pinged = True
            self._write(_PING, b"", deadline)
            return
        if not data:
            raise Unreachable(f"lost the connection to the relay at {self._node}")
        self._buffer += data
        self._pinged = False

    def _write(self, opcode: int, payload: bytes, deadline: float) -> None:
        size, first, key = len(payload), _FINAL_FRAGMENT | opcode, os.urandom(4)
        if size < 126:
            head = struct.pack("!BB", first, _MASKED | size)
        elif size < 1 << 16:
            head = struct.pack("!BBH", first, _MASKED | 126, size)
        else:
            head = struct.pack("!BBQ", first, _MASKED | 127, size)
        masked = int.from_bytes(payload) ^ int.from_bytes((key * (size // 4 + 1))[:size])
        try:
            self._socket.settimeout(_seconds_until(deadline))
            self._socket.sendall(head + key + masked.to_bytes(size))
        except OSError as error:
            raise self._explain(error) from None

    def _explain(self, error: OSError) -> Unreachable:
        cause = "no answer in time" if isinstance(error, TimeoutError) else error.strerror
        return Unreachable(f"cannot reach a relay at {self._node} ({cause}): start one, or check RELAY_URL")

    def _explain_status(self, status: int, deadline: float) -> RelayError:
        if not self._buffer:
            with suppress(Unreachable):
                self._receive(deadline)
        said = one_line(self._buffer.decode(errors="replace").strip(), 400)
        if status >= 500 or status in BUSY_STATUSES:
            return Unreachable(
                f"the relay at {self._node} is not available: {said if status == 503 else status}"
            )
        return (
            Refused(said or f"it answered {status}", status)
            if status in (400, 401, 403)
            else self._stranger()
        )

    def _stranger(self) -> Refused:
        return Refused(f"{self._node} does not answer like a relay: check RELAY_URL", "invalid")


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def _resolve(node: Node, deadline: float) -> list[Any]:
    """In a thread, because no timeout applies to a name server that is away."""
    outcome: list[Any] = []

    def look_up() -> None:
        try:
            outcome.append(socket.getaddrinfo(node.host, node.port, type=socket.SOCK_STREAM))
        except OSError as error:
            outcome.append(error)

    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(_seconds_until(deadline))
    if not outcome or isinstance(outcome[0], OSError):
        raise outcome[0] if outcome else TimeoutError()
    return list(outcome[0])
