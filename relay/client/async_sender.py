"""Keeps one stream connected: sends its backlog, and routes what the relay says."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from relay import wire
from relay.client import transport
from relay.client.address import Address
from relay.client.backlog import FRAME_BYTES_MIN, Backlog
from relay.client.errors import Unreachable
from relay.client.requests import Answer, OpenRequests, Request
from relay.text import one_line

IN_FLIGHT_BYTES_MAX = 4 << 20
GOODBYE_SECONDS_MAX = 0.25
REJECTIONS_LOGGED_MAX = 10

log = logging.getLogger("relay")


class AsyncSender:
    def __init__(
        self,
        address: Address,
        backlog: Backlog,
        on_progress: Callable[[], None],
        on_cancel: Callable[[wire.Cancelled], None],
    ) -> None:
        self.requests = OpenRequests()
        # How many lines the relay has taken, in all of this link's streams.
        self.delivered = 0
        self.connected = False
        self._address = address
        self._backlog = backlog
        self._on_progress = on_progress
        self._on_cancel = on_cancel
        self._cancel: wire.Cancelled | None = None
        self._sendable = asyncio.Event()
        self._rejections = 0
        self._largest_frame = 0
        # What a proxy on the way allows, once that has shown.
        self._path_bytes_max = 1 << 62

    def add(self, lines: list[bytes], request: Request | None = None) -> None:
        self._backlog.append(*lines)
        if request:
            self.requests.add(self._backlog.end, request)
        self._sendable.set()

    async def talk(self) -> None:
        """One connection. It returns when the stream has to start over, and raises when the relay is lost."""
        socket = await transport.connect(self._address, "/v1/publish", self._backlog.query)
        sending = None
        try:
            async with aclosing(transport.receive(socket)) as messages:  # type: ignore[type-var]
                welcome = await _first(messages)
                if not self._resume(welcome):
                    return
                limit = min(welcome.frame_bytes_max or wire.FRAME_BYTES_MAX, self._path_bytes_max)
                sending = asyncio.create_task(self._send(socket, limit))
                sending.add_done_callback(lambda task: _abort_if_failed(task, socket))
                async for message in messages:
                    self._hear(message)
        finally:
            self.connected = False
            if socket.close_code == wire.Close.TOO_LARGE:
                self._path_bytes_max = max(self._largest_frame // 2, FRAME_BYTES_MIN)
            if sending:
                sending.cancel()
            await _hang_up(socket)

    def _resume(self, welcome: wire.Welcome) -> bool:
        backlog, before = self._backlog, len(self._backlog)
        if not backlog.resume(welcome):
            log.warning("relay: the journal is behind what it acknowledged: starting a new stream")
            again = self.requests.renumber(backlog.acknowledged)
            backlog.start_over()
            for request in again:
                self.add(request.lines, request)
            return False
        self.delivered += before - len(backlog)
        self.connected, self._largest_frame = True, 0
        self._on_progress()
        return True

    async def _send(self, socket: ClientConnection, limit: int) -> None:
        with suppress(ConnectionClosed):
            while True:
                self._sendable.clear()
                while self._backlog.sent_bytes < IN_FLIGHT_BYTES_MAX:
                    frame, too_large = self._backlog.next_frame(limit)
                    if not frame:
                        break
                    if too_large:
                        self._rejected(
                            too_large, f"it is larger than {limit:,} bytes, so a note took its place"
                        )
                    self._largest_frame = max(self._largest_frame, len(frame))
                    await socket.send(frame)
                await self._sendable.wait()

    def _hear(self, message: wire.Message | wire.Record) -> None:
        backlog = self._backlog
        match message:
            case wire.Ack():
                self.delivered += max(0, message.pos - backlog.acknowledged)
                backlog.acknowledge(message.pos)
                self._sendable.set()
                self._on_progress()
            case wire.Decision() if message.stream == backlog.stream:
                answer = Answer(
                    message.allow, message.how, message.note, message.by, message.scope, message.approval
                )
                self.requests.answer(message.pos, answer)
            case wire.Abandoned():
                self.requests.answer(message.pos, Answer(False, "abandoned", "no decision will come"))
            case wire.Rejected():
                self._rejected(message.pos, message.reason)
            case wire.Cancelled() if message != self._cancel:
                self._cancel = message
                self._on_cancel(message)
                # The relay denies only what it had at the time, and a request may have crossed the cancel.
                self.requests.answer_all(answer_to(message))

    def _rejected(self, pos: int, reason: str) -> None:
        self._rejections += 1
        if self._rejections <= REJECTIONS_LOGGED_MAX:
            log.warning(
                "relay: event %d of run %s was not accepted: %s", pos, self._backlog.run, one_line(reason)
            )
        self.requests.fail_line(pos, f"the request was not accepted: {reason}")


def answer_to(cancel: wire.Cancelled) -> Answer:
    return Answer(False, "cancelled", cancel.reason or "the run was cancelled", cancel.by)


async def _first(messages: AsyncIterator[wire.Message | wire.Record]) -> wire.Welcome:
    with suppress(TimeoutError):
        async with asyncio.timeout(transport.ANSWER_SECONDS_MAX):
            if isinstance(welcome := await anext(messages), wire.Welcome):
                return welcome
    raise Unreachable("the relay took the connection, but sent no welcome")


def _abort_if_failed(sending: asyncio.Task[None], socket: ClientConnection) -> None:
    if not sending.cancelled() and sending.exception():
        socket.transport.abort()


async def _hang_up(socket: ClientConnection) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(GOODBYE_SECONDS_MAX):
                await socket.close()
    finally:
        socket.transport.abort()
