"""A minimal blocking WebSocket client (RFC 6455).

Importing websockets, even its sans-I/O layer, would take longer than all the rest of a hook.
"""

import base64
import hashlib
import os
import socket
import struct
import threading
import time
from contextlib import suppress

from relay import wire
from relay.client.address import Address, Node
from relay.client.errors import RelayError, explain_close, explain_failure, explain_status, not_a_relay
from relay.client.network import open_socket, seconds_until, tls_context
from relay.hosts import join_address

PING_SECONDS = 10.0
HEAD_BYTES_MAX = 64 << 10

_ACCEPT_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_FINAL_FRAGMENT, _MASKED = 0x80, 0x80
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10


class WebSocket:
    """One connection. Deadlines are `time.monotonic` values, and every failure raises a `RelayError`."""

    def __init__(self, address: Address, node: Node, target: str, deadline: float) -> None:
        self._address = address
        self._node = node
        self._buffer = bytearray()
        self._pinged = False
        try:
            self._socket = plain = _open_in_time(node, deadline)
        except OSError as error:
            raise self._explain(error) from None
        try:
            plain.settimeout(seconds_until(deadline))
            if node.secure:
                self._socket = tls_context(address.ca_file).wrap_socket(plain, server_hostname=node.host)
            self._upgrade(target, deadline)
        except BaseException as error:
            self._socket.close()
            raise self._explain(error) if isinstance(error, OSError) else error from None

    def send(self, data: bytes, deadline: float) -> None:
        self._write(_BINARY, data, deadline)

    def receive(self, deadline: float) -> bytes:
        """One whole message."""
        data = b""
        while True:
            first, payload = self._read_frame(deadline)
            if (opcode := first & 0x0F) == _CLOSE:
                raise explain_close(int.from_bytes(payload[:2]), payload[2:].decode(errors="replace"))
            if opcode == _PING:
                self._write(_PONG, payload, deadline)
            elif opcode != _PONG:
                data += payload
                if first & _FINAL_FRAGMENT:
                    return data

    def close(self) -> None:
        with suppress(RelayError):
            self._write(_CLOSE, struct.pack("!H", wire.Close.DONE), 0)
        self._socket.close()

    def _upgrade(self, target: str, deadline: float) -> None:
        node, host = self._node, self._node.host.encode("idna").decode()
        key = base64.b64encode(os.urandom(16)).decode()
        headers = self._address.headers | {
            "Host": join_address(host, node.port),
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": key,
        }
        lines = [f"GET {node.prefix}{target} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._socket.sendall("\r\n".join([*lines, "", ""]).encode())
        while (end := self._buffer.find(b"\r\n\r\n")) < 0 and len(self._buffer) < HEAD_BYTES_MAX:
            self._fill(deadline)
        head, self._buffer = self._buffer[:end], self._buffer[end + 4 :]
        status = head[9:12]
        if not (end >= 0 and head.startswith(b"HTTP/1.") and status.isdigit()):
            raise not_a_relay()
        if status != b"101":
            if not self._buffer:
                with suppress(RelayError):
                    self._fill(deadline)
            raise explain_status(node, int(status), bytes(self._buffer))
        accept = hashlib.sha1((key + _ACCEPT_SUFFIX).encode(), usedforsecurity=False).digest()
        if base64.b64encode(accept) not in head:
            raise not_a_relay()

    def _read_frame(self, deadline: float) -> tuple[int, bytes]:
        first, size = self._read(2, deadline)
        if size in (126, 127):
            size = int.from_bytes(self._read(2 if size == 126 else 8, deadline))
        if size > wire.FRAME_BYTES_MAX:
            raise not_a_relay()
        return first, self._read(size, deadline)

    def _read(self, size: int, deadline: float) -> bytes:
        while len(self._buffer) < size:
            self._fill(deadline)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _fill(self, deadline: float) -> None:
        try:
            self._socket.settimeout(min(seconds_until(deadline), PING_SECONDS))
            data = self._socket.recv(1 << 16)
        except OSError as error:
            if not isinstance(error, TimeoutError) or self._pinged or time.monotonic() >= deadline:
                raise self._explain(error) from None
            # Ping when idle, so that a dead connection is noticed during a long wait for a person.
            self._pinged = True
            self._write(_PING, b"", deadline)
            return
        if not data:
            raise explain_close()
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
            self._socket.settimeout(seconds_until(deadline))
            self._socket.sendall(head + key + masked.to_bytes(size))
        except OSError as error:
            raise self._explain(error) from None

    def _explain(self, error: OSError) -> RelayError:
        return explain_failure(self._node, self._address.ca_file, error)


def _open_in_time(node: Node, deadline: float) -> socket.socket:
    """Connect in a thread, because a DNS lookup ignores socket timeouts."""
    outcome: list[socket.socket | Exception] = [TimeoutError()]

    def work() -> None:
        try:
            outcome.append(open_socket(node, deadline))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds_until(deadline))
    if isinstance(result := outcome[-1], Exception):
        raise result
    return result
