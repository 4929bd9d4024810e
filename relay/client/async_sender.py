"""Drives a `Sender` over asyncio and websockets, for long-lived processes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from relay import wire
from relay.client import transport
from relay.client.address import Address
from relay.client.backlog import Backlog
from relay.client.errors import Unreachable
from relay.client.requests import Request
from relay.client.sender import Sender, StartOver

GOODBYE_SECONDS_MAX = 0.25

log = logging.getLogger("relay")


class AsyncSender(Sender):
    def __init__(self, address: Address, backlog: Backlog, observe: Callable[[wire.Message], None]) -> None:
        super().__init__(backlog, observe)
        self._address = address
        self._sendable = asyncio.Event()

    def add(self, lines: list[bytes], request: Request | None = None) -> None:
        super().add(lines, request)
        self._sendable.set()

    async def talk(self) -> None:
        """Send and receive until the connection is lost. Never returns: it always ends by raising."""
        while True:
            try:
                await self._talk_once()
            except BaseException as error:
                if not self.disconnected(error):
                    raise
                if isinstance(error, StartOver):
                    log.warning("relay: the journal is behind what it acknowledged: starting a new stream")

    async def _talk_once(self) -> None:
        socket = await transport.connect(self._address, "/v1/publish", self.query)
        sending = asyncio.create_task(self._send(socket))
        sending.add_done_callback(lambda task: _abort_if_failed(task, socket))
        try:
            async with aclosing(transport.receive(socket)) as messages:  # type: ignore[type-var]
                async with asyncio.timeout(transport.ANSWER_SECONDS_MAX):
                    self.receive(await anext(messages))
                self._sendable.set()
                async for message in messages:
                    self.receive(message)
                    if self.backlog.has_unsent:
                        self._sendable.set()
        except TimeoutError:
            raise Unreachable("the relay took the connection, but sent no welcome") from None
        finally:
            self.welcomed = False
            sending.cancel()
            await _hang_up(socket)

    async def _send(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                self._sendable.clear()
                while frame := self.next_frame():
                    await socket.send(frame)
                await self._sendable.wait()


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
