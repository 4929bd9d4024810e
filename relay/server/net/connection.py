"""One TCP connection: an HTTP request, then its answer or a WebSocket, on websockets' sans-I/O layer.

Owning the transport is what lets the daemon stop reading from a publisher, stop writing to a viewer, hand
over all the frames of one read together, and drop a peer whose buffers will never drain.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol, cast

from websockets.datastructures import Headers
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from relay.library_internals import (
    allow_header_lines,
    in_mid_message,
    limit_messages,
    peer_has_closed,
    unsent,
)
from relay.server.net.framing import Splitter, text_frame
from relay.server.net.large_frames import LARGE_FRAME_BYTES, LargeFrames
from relay.wire import Close

REQUEST_SECONDS_MAX = 10
CLOSE_SECONDS_MAX = 2
# How long an HTTP response may take, allowing for a slow link.
ANSWER_SECONDS_MAX = 60
# How long a viewer may take to read the rest of a finished replay. It may be printing into a pager.
UNREAD_HISTORY_SECONDS_MAX = 3600
PINGS_UNANSWERED_MAX = 2
WRITE_BUFFER_BYTES = 256 << 10
SMALL_FRAME_BYTES_MAX = 64 << 10
CLOSE_REASON_BYTES_MAX = 123
URL_BYTES_MAX = 8 << 10
# A browser sends the cookies of every service on the same host, whatever their ports.
HEAD_BYTES_MAX = 128 << 10
allow_header_lines(HEAD_BYTES_MAX)

_PONG = b"\x8a"

# websockets logs tokens and event content at debug level, and noise at info level.
_protocol_log = logging.getLogger("relay.websockets")
_protocol_log.setLevel(logging.WARNING)


class Endpoint(Protocol):
    """What serves a WebSocket."""

    # Whether to drop a peer that misses pings. Viewers may be far behind, so TCP detects their loss instead.
    must_answer_pings: bool

    def received(self, messages: list[bytes]) -> None: ...
    def writable(self) -> None: ...
    def closed(self) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(
        self,
        route: Callable[["Connection", Request], None],
        everyone: set["Connection"],
        large_frames: LargeFrames,
    ) -> None:
        self._large_frames = large_frames
        # Bytes read since the last whole message, and whether reading waits for a turn in `LargeFrames`.
        self._partial_bytes = 0
        self._waits_for_turn = False
        self._held_by_endpoint = False
        self._route = route
        self._everyone = everyone
        self._protocol = ServerProtocol(max_size=SMALL_FRAME_BYTES_MAX, logger=_protocol_log)
        self._splitter: Splitter | None = None
        self._fragments = bytearray()
        self._held = False
        self._pings_unanswered = 0
        self._timer: asyncio.TimerHandle | None = None
        self._method = ""
        self._on_pong: Callable[[], None] | None = None
        self._head_bytes = 0
        self._in_first_line = True
        self.endpoint: Endpoint | None = None
        # What the peer signed in with, so that revoking it can close this connection.
        self.credential: object = None
        self.is_open = False
        self.is_writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(WRITE_BUFFER_BYTES)
        self._everyone.add(self)
        self._abort_after(REQUEST_SECONDS_MAX)

    def data_received(self, data: bytes) -> None:
        self._pings_unanswered = 0
        if self._splitter:
            messages = self._splitter.split(data)
        else:
            if not self._method:
                self._limit_head(data)
            self._parse(data, messages := [])
        if messages:
            was_large, self._partial_bytes = self._partial_bytes > LARGE_FRAME_BYTES, 0
            if self.endpoint:
                self.endpoint.received(messages)
            if was_large and not self._held:
                self._large_frames.release(self)
        elif self.is_open and self._frame_bytes_max > 2 * LARGE_FRAME_BYTES and self._is_in_mid_frame():
            self._partial_bytes += len(data)
            if self._partial_bytes > LARGE_FRAME_BYTES:
                self._large_frames.request(self)
        if due := unsent(self._protocol):
            if not self._method and due == [b""]:
                self.answer(plain(HTTPStatus.BAD_REQUEST, "only GET and HEAD are served, without a body"))
            self._write_protocol()

    def _is_in_mid_frame(self) -> bool:
        return self._splitter is None or self._splitter.in_mid_frame or in_mid_message(self._protocol)

    def _limit_head(self, data: bytes) -> None:
        """Bound the URL and the whole head. websockets has only one limit, which applies to each line."""
        if self._in_first_line:
            first_line, newline, _ = data.partition(b"\n")
            self._in_first_line = not newline
            if self._head_bytes + len(first_line) > URL_BYTES_MAX:
                self.answer(plain(HTTPStatus.REQUEST_URI_TOO_LONG, "the URL is too long"))
        self._head_bytes += len(data.partition(b"\r\n\r\n")[0])
        if self._head_bytes > HEAD_BYTES_MAX:
            self.answer(plain(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too large"))

    def _parse(self, data: bytes, messages: list[bytes]) -> bool:
        protocol = self._protocol
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                self._method = event.method
                self._abort_after(ANSWER_SECONDS_MAX)
                if self.transport.is_closing():
                    break
                self._route(self, event)
                # A client that sent frames before the handshake's response does not get the fast path.
                if self.is_open and data.endswith(b"\r\n\r\n") and data.count(b"\r\n\r\n") == 1:
                    self._splitter = Splitter(self._parse, self._frame_bytes_max)
            elif isinstance(event, Frame) and event.opcode is Opcode.PONG and self._on_pong:
                answered, self._on_pong = self._on_pong, None
                answered()
            elif isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._fragments += event.data
                if event.fin:
                    messages.append(bytes(self._fragments))
                    self._fragments.clear()
        return protocol.state is State.OPEN and not in_mid_message(protocol)

    def connection_lost(self, error: Exception | None) -> None:
        self._everyone.discard(self)
        self._large_frames.release(self)
        if self._timer:
            self._timer.cancel()
        self._release_endpoint()

    def pause_writing(self) -> None:
        self.is_writable = False

    def resume_writing(self) -> None:
        self.is_writable = True
        if self.endpoint:
            self.endpoint.writable()

    def answer(self, response: Response) -> None:
        if not self.transport.is_closing():
            if self._method == "HEAD":
                response.body = b""
            self.transport.write(response.serialize())
            self.transport.close()

    def upgrade(
        self, request: Request, subprotocol: str | None = None, frame_bytes_max: int = SMALL_FRAME_BYTES_MAX
    ) -> bool:
        """Complete the WebSocket handshake. If the request is not a handshake, refuse it and return False."""
        response = self._protocol.accept(request)
        if response.status_code != HTTPStatus.SWITCHING_PROTOCOLS:
            self.answer(response)
            return False
        if subprotocol:
            response.headers["Sec-WebSocket-Protocol"] = subprotocol
        self._frame_bytes_max = frame_bytes_max
        limit_messages(self._protocol, frame_bytes_max)
        self._protocol.send_response(response)
        self._write_protocol()
        if self._timer:
            self._timer.cancel()
        self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.is_open = True
        return True

    def send(self, data: bytes) -> None:
        if self.is_open and not self.transport.is_closing():
            self.transport.write(text_frame(data))

    def send_frame(self, frame: bytes) -> None:
        if self.is_open and not self.transport.is_closing():
            self.transport.write(frame)

    def hold_reading(self, hold: bool) -> None:
        if hold != self._held_by_endpoint:
            self._held_by_endpoint = hold
            if not hold and self._partial_bytes <= LARGE_FRAME_BYTES:
                self._large_frames.release(self)
            self._pace()

    def wait_for_turn(self, wait: bool) -> None:
        self._waits_for_turn = wait
        self._pace()

    def drop(self) -> None:
        self.transport.abort()

    def _pace(self) -> None:
        hold = self._held_by_endpoint or self._waits_for_turn
        if hold != self._held and not self.transport.is_closing():
            self._held = hold
            self.transport.pause_reading() if hold else self.transport.resume_reading()

    def ping(self) -> None:
        """Ping the peer, or drop it if it has missed too many pings.

        This is called at intervals, which also keeps proxies from closing an idle connection.
        """
        if not self.endpoint:
            return
        # A pong cannot arrive while reading is paused, so do not count this ping, unless the pause is because
        # the peer reads nothing.
        if self.endpoint.must_answer_pings and not (self._held and self.is_writable):
            self._pings_unanswered += 1
        if self._pings_unanswered > PINGS_UNANSWERED_MAX:
            self.transport.abort()
        elif self.is_writable:
            self._protocol.send_ping(b"")
            self._write_protocol()

    def probe(self, answered: Callable[[], None]) -> None:
        """Ping the peer, and call `answered` when it answers."""
        self._on_pong = answered
        self._protocol.send_ping(b"")
        self._write_protocol()

    def close(self, code: int = Close.DONE, reason: str = "") -> None:
        if self.is_open and self._protocol.state is State.OPEN:
            reason = reason.encode()[:CLOSE_REASON_BYTES_MAX].decode(errors="ignore")
            self._protocol.send_close(code, reason)
            self._write_protocol()
            if code == Close.DONE:
                self._abort_after(UNREAD_HISTORY_SECONDS_MAX)

    def _write_protocol(self) -> None:
        for data in self._protocol.data_to_send():
            if self.transport.is_closing():
                break
            if data.startswith(_PONG) and not self.is_writable:
                continue  # Pongs would pile up for a peer that pings and does not read.
            if data:
                self.transport.write(data)
            elif peer_has_closed(self._protocol) or not self.transport.can_write_eof():
                self.transport.close()
            else:
                # Closing with unread input would reset the connection, and lose the close code.
                self.transport.write_eof()
        if self.is_open and self._protocol.state is not State.OPEN:
            self._release_endpoint()
            self.hold_reading(False)
            self._abort_after(CLOSE_SECONDS_MAX if peer_has_closed(self._protocol) else REQUEST_SECONDS_MAX)

    def _release_endpoint(self) -> None:
        endpoint, self.endpoint, self.is_open = self.endpoint, None, False
        if endpoint:
            endpoint.closed()

    def _abort_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self.transport.abort)


def respond(
    status: HTTPStatus, body: bytes, content_type: str, headers: dict[str, str] | None = None
) -> Response:
    fields = {
        "Content-Type": content_type,
        "Content-Length": str(len(body)),
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
        "Connection": "close",
    }
    return Response(status.value, status.phrase, Headers(fields | (headers or {})), body)


def plain(status: HTTPStatus, text: str, headers: dict[str, str] | None = None) -> Response:
    return respond(status, f"{text}\n".encode(), "text/plain; charset=utf-8", headers)
