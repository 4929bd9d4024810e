"""Drives a `Sender` over a blocking socket, for short-lived processes that avoid importing asyncio."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from relay import wire
from relay.client.address import Address, target
from relay.client.backlog import Backlog
from relay.client.errors import RelayError, Unreachable, not_a_relay
from relay.client.sender import Sender, StartOver
from relay.client.sync_websocket import WebSocket


class SyncSender(Sender):
    """A blocking sender. Each deadline is a `time.monotonic` value, and passing it raises `Unreachable`.

    It never waits for a quota, but raises `OverQuota` at once.
    """

    def __init__(
        self, address: Address, backlog: Backlog, observe: Callable[[wire.Message], None] = lambda _: None
    ) -> None:
        super().__init__(backlog, observe)
        self._address = address
        self._socket: WebSocket | None = None

    def connect(self, deadline: float) -> None:
        """Connect and resume the stream, trying each node for an equal share of the remaining time."""
        self.close()
        nodes = list(self._address.nodes)
        while not self.welcomed:
            now, path = time.monotonic(), target("/v1/publish", self.query)
            share = now + (deadline - now) / len(nodes)
            try:
                self._socket = WebSocket(self._address, nodes[0], path, share)
                self._listen(self._socket, share)
            except (RelayError, StartOver) as error:
                if self._hang_up(error):
                    continue
                if not isinstance(error, Unreachable):
                    raise
                self._address.fail_over(nodes.pop(0))
                if not nodes:
                    raise

    def step(self, deadline: float) -> None:
        """Send a frame if the previous one is acknowledged, then receive one frame."""
        socket = self._socket
        assert socket is not None
        try:
            if not self.backlog.sent_bytes and (frame := self.next_frame()):
                # A peer that closes in mid-frame may have said why, so read even if the send fails.
                with suppress(Unreachable):
                    socket.send(frame, deadline)
            self._listen(socket, deadline)
        except RelayError as error:
            if not self._hang_up(error):
                raise
            self.connect(deadline)

    def send_all(self, deadline: float) -> None:
        while len(self.backlog):
            self.step(deadline)

    def close(self) -> None:
        self._hang_up(Unreachable())

    def _listen(self, socket: WebSocket, deadline: float) -> None:
        try:
            messages = list(map(wire.decode_line, wire.split_lines(socket.receive(deadline))))
        except (msgspec.DecodeError, ValueError):
            raise not_a_relay() from None
        for message in filter(None, messages):
            self.receive(message)
        if self.held:
            raise self.held

    def _hang_up(self, cause: Exception) -> bool:
        socket, self._socket = self._socket, None
        if socket:
            socket.close()
        return self.disconnected(cause)
