"""Opens WebSockets and makes HTTP requests, turning every failure into one of the client's errors."""

import asyncio
import http.client
import logging
import random
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import TypeVar

import msgspec
from websockets.asyncio import client
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from relay import wire
from relay.client.address import Address, Node, target
from relay.client.errors import (
    RelayError,
    Unreachable,
    explain_close,
    explain_failure,
    explain_status,
    not_a_relay,
)
from relay.client.network import open_socket, tls_context
from relay.threads import in_thread

CONNECT_SECONDS_MAX = 5.0
ANSWER_SECONDS_MAX = 30.0
BACKOFF_SECONDS = (0.05, 3.0)
PING_SECONDS = 5.0

Answer = TypeVar("Answer")

# websockets' debug log contains the token, and a harness may well log at that level.
_quiet_log = logging.getLogger("relay.websockets")
_quiet_log.setLevel(logging.CRITICAL)


async def connect(
    address: Address, path: str, query: dict[str, str] | None = None, timeout: float = CONNECT_SECONDS_MAX
) -> client.ClientConnection:
    """Open a WebSocket to the first node that accepts the connection."""
    failure = None
    for node in address.nodes:
        try:
            async with asyncio.timeout(timeout):
                return await _connect(address, node, path, query or {}, time.monotonic() + timeout)
        except RelayError as error:
            failure = error
        except (OSError, WebSocketException, EOFError, ValueError) as error:
            if isinstance(answer := error.__cause__ or error, InvalidStatus):
                failure = explain_status(node, answer.response.status_code, bytes(answer.response.body))
            else:
                failure = explain_failure(node, address.ca_file, error)
        if not isinstance(failure, Unreachable):
            break
        address.fail_over(node)
    assert failure is not None
    raise failure


async def _connect(
    address: Address, node: Node, path: str, query: dict[str, str], deadline: float
) -> client.ClientConnection:
    return await client.connect(
        node.url(path, query),
        ssl=tls_context(address.ca_file) if node.secure else None,
        # Given its own socket, websockets follows no redirects, which would leak the token.
        sock=await in_thread(lambda: open_socket(node, deadline)),
        additional_headers=address.headers,
        proxy=None,
        compression=None,
        max_size=None,
        open_timeout=None,
        close_timeout=1,
        ping_interval=PING_SECONDS,
        # A viewer has no timeout, since its pong queues behind unread records. With no other node to fail
        # over to, wait longer.
        ping_timeout=None if path == "/v1/watch" else PING_SECONDS if address.nodes[1:] else 60,
        logger=_quiet_log,
    )


async def receive(socket: client.ClientConnection) -> AsyncIterator[wire.Message | wire.Record]:
    """Yield what the relay sends. Never returns: it ends by raising `Unreachable` or `Refused`."""
    async for item, _ in receive_lines(socket):
        yield item


async def receive_lines(
    socket: client.ClientConnection,
) -> AsyncIterator[tuple[wire.Message | wire.Record, bytes]]:
    """Like `receive`, but yield each item with its raw line."""
    try:
        while True:
            for line in wire.split_lines(await socket.recv(decode=False)):
                if item := wire.decode_line(line):
                    yield item, line
    except ConnectionClosed as closed:
        raise explain_closed(closed) from None
    except (msgspec.DecodeError, ValueError):
        raise not_a_relay() from None


def explain_closed(closed: ConnectionClosed) -> RelayError:
    return explain_close(closed.rcvd.code, closed.rcvd.reason) if closed.rcvd else explain_close()


def get(address: Address, path: str, query: dict[str, str], shape: type[Answer]) -> Answer:
    """GET from the first node that is up to date. Failing that, use a stale answer and log a warning."""
    failure: RelayError | None = None
    behind = None
    for node in address.nodes:
        try:
            status, stale, body = _request(address, node, node.prefix + target(path, query))
            if status == http.client.OK:
                answer = msgspec.json.decode(body, type=shape)
                if not stale:
                    return answer
                behind, failure = answer, Unreachable(f"the relay at {node} has lost its cluster")
            else:
                failure = explain_status(node, status, body)
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
            failure = explain_failure(node, address.ca_file, error)
        except Unreachable as error:
            failure = error
        if not isinstance(failure, Unreachable):
            break
        address.fail_over(node)
    if behind is not None:
        logging.getLogger("relay").warning("this answer may be out of date: its relay has lost its cluster")
        return behind
    assert failure is not None
    raise failure


def backoff() -> Iterator[float]:
    """Yield the delay before each retry, with jitter so that many clients do not reconnect at once."""
    ceiling, longest = BACKOFF_SECONDS
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, longest)


def _request(address: Address, node: Node, path: str) -> tuple[int, bool, bytes]:
    with closing(http.client.HTTPConnection(node.host, node.port)) as connection:
        connection.sock = plain = open_socket(node, time.monotonic() + ANSWER_SECONDS_MAX)
        plain.settimeout(ANSWER_SECONDS_MAX)
        if node.secure:
            connection.default_port = http.client.HTTPS_PORT
            connection.sock = tls_context(address.ca_file).wrap_socket(plain, server_hostname=node.host)
        connection.request("GET", path, headers=address.headers)
        response = connection.getresponse()
        return response.status, wire.STALE_HEADER in response.headers, response.read()
