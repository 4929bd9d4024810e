"""The hook's own WebSocket, against websockets' server."""

import threading
import time
from contextlib import closing, contextmanager

import pytest
from websockets.sync.server import serve

from relay.client.address import Address
from relay.client.errors import Refused
from relay.client.sync_websocket import WebSocket
from tests.support import PATIENCE_SECONDS, free_port


@contextmanager
def connected(handler, **options):
    with serve(handler, "127.0.0.1", port := free_port(), max_size=None, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, deadline = Address.parse(f"ws://127.0.0.1:{port}"), time.monotonic() + PATIENCE_SECONDS
        with closing(WebSocket(address, address.nodes[0], "/", deadline)) as socket:
            yield socket, deadline


def test_messages_of_each_length_come_back_through_fragments_and_pings():
    def echo(connection):
        for message in connection:
            assert connection.ping().wait(PATIENCE_SECONDS)
            connection.send([message[:1], message[1:]])

    with connected(echo) as (socket, deadline):
        for size in (2, 125, 126, 127, 65535, 65536, 65537, 300_000):
            socket.send(message := (bytes(range(256)) * 1200)[:size], deadline)
            assert socket.receive(deadline) == message


def test_a_server_that_did_not_read_the_handshake_is_no_relay():
    def spoil(connection, request, response):
        del response.headers["Sec-WebSocket-Accept"]

    with pytest.raises(Refused, match="does not speak"), connected(lambda _: None, process_response=spoil):
        pass
