"""Accepts connections, leaving enough file descriptors for the journal.

The daemon calls `accept` itself, because an asyncio server accepts any number of connections, and hides those
that are still in their TLS handshake.
"""

import asyncio
import errno
import logging
import resource
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from websockets.http11 import Request

from relay.server.net.connection import REQUEST_SECONDS_MAX, Connection
from relay.server.net.large_frames import LargeFrames
from relay.server.net.listeners import BACKLOG, Listener, is_dead
from relay.wire import Close

# File descriptors that connections may not use, kept for the journal, the index and notifications.
DESCRIPTORS_RESERVED = 64
SOCKETS_MIN = 8
# Sockets that WebSockets may not use, kept for health checks and for answering "try again".
REQUESTS_RESERVED = 16
PEOPLE_RESERVED = 64
ACCEPTS_PER_TURN = 64
PAUSE_SECONDS = 0.05
# At the socket limit, connections older than this that have not become WebSockets are dropped.
GRACE_SECONDS = 0.5
STOP_SECONDS_MAX = 1.5

Route = Callable[[Connection, Request], None]

log = logging.getLogger(__name__)


class _Accepted(Connection):
    """A connection that the acceptor counts from its accept to its close."""

    def __init__(self, acceptor: "Acceptor", listener: Listener, accepted: socket.socket) -> None:
        # Looked up for each request: a route may be replaced while a connection is silent.
        super().__init__(
            lambda *request: acceptor.routes[listener.for_metrics](*request),
            acceptor.connections,
            acceptor.large_frames,
        )
        self.socket = accepted
        self.accepted_at = time.monotonic()
        self._acceptor = acceptor
        acceptor.accepted.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._acceptor.accepted.discard(self)
        super().connection_lost(error)

    def drop(self) -> None:
        if self in self._acceptor.connections:
            self.transport.abort()
        else:
            # During the TLS handshake the event loop owns the descriptor, and closes it on seeing EOF.
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)


class Acceptor:
    def __init__(self, listeners: list[Listener], tls: ssl.SSLContext | None, max_connections: int) -> None:
        self.listeners = listeners
        # Used for new connections. Open connections keep the certificate that they began with.
        self.tls = tls
        # By `Listener.for_metrics`.
        self.routes: dict[bool, Route] = {}
        self.connections: set[Connection] = set()
        self.accepted: set[_Accepted] = set()
        spare = max(_raise_descriptor_limit() - DESCRIPTORS_RESERVED, SOCKETS_MIN)
        # Connections beyond `websockets_max` that are reserved for people.
        self.people_max = min(PEOPLE_RESERVED, spare // 4)
        self.websockets_max = min(
            max_connections, spare - self.people_max - min(REQUESTS_RESERVED, spare // 4)
        )
        self.large_frames = LargeFrames()
        self.turned_away = 0
        self._sockets_max = min(spare, max_connections + BACKLOG)
        self._handshakes: set[asyncio.Task[None]] = set()
        self._paused: asyncio.TimerHandle | None = None

    def open(self, main: Route, metrics: Route) -> None:
        self.routes = {False: main, True: metrics}
        self._resume()

    def close_listeners(self) -> None:
        """Stop accepting. On a socket from systemd, new clients wait for the next process."""
        self._stop_accepting()
        for listener in self.listeners:
            listener.socket.close()
        self.listeners = []

    async def ping(self) -> None:
        for count, connection in enumerate(list(self.accepted), 1):
            if connection.is_open:
                with suppress(OSError):
                    connection.drop() if is_dead(connection.socket) else connection.ping()
            if not count % 100:
                await asyncio.sleep(0)

    async def close_connections(self) -> None:
        """Close every connection, waiting only briefly for any peer."""
        deadline = time.monotonic() + STOP_SECONDS_MAX
        while self.accepted and time.monotonic() < deadline:
            for connection in list(self.accepted):
                connection.close(Close.STOPPING, "the relay is stopping")
            await asyncio.sleep(0.02)
        for connection in list(self.accepted):
            connection.drop()

    def _accept(self, listener: Listener) -> None:
        for _ in range(ACCEPTS_PER_TURN):
            if len(self.accepted) >= self._sockets_max:
                self._make_room()
                return
            try:
                accepted, _ = listener.socket.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    self._make_room()
                return
            task = asyncio.create_task(self._handshake(_Accepted(self, listener, accepted), listener))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    async def _handshake(self, connection: _Accepted, listener: Listener) -> None:
        tls = None if listener.for_metrics else self.tls
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection,
                connection.socket,
                ssl=tls,
                ssl_handshake_timeout=REQUEST_SECONDS_MAX if tls else None,
            )
        except OSError as error:
            log.debug("a connection ended in its handshake: %s", error)
        finally:
            if connection not in self.connections:
                self.accepted.discard(connection)

    def _make_room(self) -> None:
        """Pause accepting, and drop old connections that are not WebSockets.

        New clients wait in the kernel's backlog meanwhile, where they use no descriptor.
        """
        self._stop_accepting()
        self._paused = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._resume)
        cutoff = time.monotonic() - GRACE_SECONDS
        for connection in [one for one in self.accepted if not one.is_open and one.accepted_at < cutoff]:
            self.turned_away += 1
            connection.drop()

    def _resume(self) -> None:
        for listener in self.listeners:
            asyncio.get_running_loop().add_reader(listener.socket.fileno(), self._accept, listener)

    def _stop_accepting(self) -> None:
        if self._paused:
            self._paused.cancel()
        for listener in self.listeners:
            asyncio.get_running_loop().remove_reader(listener.socket.fileno())


def _raise_descriptor_limit() -> int:
    """Raise the limit on open files as far as allowed, and return it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (1 << 20 if hard == resource.RLIM_INFINITY else hard, hard)
        )
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
