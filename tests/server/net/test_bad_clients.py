import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus

from tests.journal.test_durability import linux_only
from tests.support import ask, line, until

MEGABYTE_LINE = line(type="big", text="x" * 1_000_000)


def memory_bytes(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]) * resource.getpagesize()


def mute_peer(daemon, path):
    """A WebSocket that answers nothing, and reads nothing past the handshake."""
    raw = socket.create_connection(("127.0.0.1", daemon.port))
    daemon.peers.append(raw)
    raw.sendall(
        f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{daemon.port}\r\n"
        "Upgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n".encode()
    )
    assert raw.recv(12) == b"HTTP/1.1 101"
    return raw


@linux_only
def test_a_stalled_viewer_costs_no_memory_holds_nobody_up_and_later_gets_everything(start_daemon):
    daemon = start_daemon("--ping-interval", "1s")
    stalled = daemon.peer("/v1/watch", options={"max_queue": 1, "ping_interval": None}, after=0)
    publisher = daemon.publisher()
    for _ in range(30):
        publisher.publish(MEGABYTE_LINE)
    before = memory_bytes(daemon)
    for _ in range(120):
        publisher.publish(MEGABYTE_LINE)
    assert memory_bytes(daemon) - before < 50 << 20
    stalled.expect(op="hello")
    assert [stalled.next()["seq"] for _ in range(151)] == list(range(1, 152))


def test_a_stalled_viewer_cannot_hang_shutdown(daemon):
    mute_peer(daemon, "/v1/watch")
    daemon.publisher().publish(*[MEGABYTE_LINE] * 15)
    daemon.stop()


def test_a_dead_publisher_is_freed_and_a_viewer_has_no_deadline(start_daemon):
    daemon = start_daemon("--ping-interval", "200ms")
    mute_peer(daemon, "/v1/watch")
    mute_peer(daemon, "/v1/publish?run=dead")
    until(lambda: not daemon.run("dead")["connected"])
    assert (daemon.metric("relay_publishers"), daemon.metric("relay_viewers")) == (0, 1)


def test_a_flood_starves_neither_another_publisher_nor_a_decision(daemon):
    flooder, polite = daemon.publisher("flood"), daemon.publisher("polite")
    lines = 400_000
    with ThreadPoolExecutor() as pool:
        pool.submit(flooder.send, *["{}"] * lines)
        flooder.expect(op="ack")
        polite.publish(ask("a1"))
        seq = daemon.decide(daemon.approvals()[0]["approval"])["seq"]
        polite.expect(op="decision")
    # Counted in records, not in seconds: the decision was made in the midst of that one frame.
    assert seq < lines
    flooder.expect(op="ack", pos=lines)


def test_a_frame_past_the_limit_closes_with_1009_and_costs_nothing_acknowledged(start_daemon):
    daemon = start_daemon("--max-frame-size", "1000")
    publisher = daemon.publisher()
    assert publisher.welcome["frame_bytes_max"] == 1000
    publisher.publish(line(text="x" * 989))
    publisher.send(line(text="x" * 100_000))
    assert (publisher.close_code(), daemon.publisher().pos) == (1009, 1)


def test_limits_on_nesting_labels_approvals_and_connections_refuse_clearly(start_daemon):
    daemon = start_daemon("--max-nesting", 8, "--max-labels", 2, "--max-pending", 2, "--max-connections", 2)
    publisher = daemon.publisher(**{"label.a": 1, "label.b": 1})
    told = publisher.publish('{"a":[[[[[[[[]]]]]]]]}', ask("a1"), ask("a2"), ask("a3"))
    assert [(message["pos"], message["reason"]) for message in told] == [
        (1, "nested deeper than 8 levels"),
        (4, "the run already has 2 open approvals"),
    ]
    for query, words in (({"label.c": 1}, b"at most 2 labels"), ({"label.a": "x" * 1025}, b"at most 1024")):
        with pytest.raises(InvalidStatus) as refusal:
            daemon.publisher("r1", "s2", **query)
        assert refusal.value.response.status_code == 400 and words in refusal.value.response.body
    daemon.viewer()
    with pytest.raises(InvalidStatus) as refusal:
        daemon.viewer()
    assert refusal.value.response.status_code == 503 and b"limit of 2" in refusal.value.response.body
    assert daemon.request("/healthz")[0] == 200


@linux_only
def test_out_of_descriptors_the_daemon_serves_those_that_it_has(start_daemon):
    daemon = start_daemon("--segment-size", "4KiB")
    publisher, viewer, decider = daemon.publisher(), daemon.viewer(), daemon.peer("/v1/control")
    pid, (_, hard) = daemon.process.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(
        pid,
        resource.RLIMIT_NOFILE,
        (min(set(range(999)) - set(map(int, os.listdir(f"/proc/{pid}/fd")))), hard),
    )
    for _ in range(20):
        with suppress(OSError):
            daemon.peers.append(socket.create_connection(("127.0.0.1", daemon.port)))
    for n in range(20):
        publisher.publish(ask(f"a{n}", "x" * 1000))
    decider.send(line(op="decide", approval=2, allow=True))
    assert publisher.expect(op="decision")["approval"] == viewer.expect(kind="decision")["approval"] == 2
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))
    assert len(daemon.restart().records()) == 22


def test_garbage_on_the_port_harms_nobody(daemon):
    publisher = daemon.publisher()
    for garbage in (b"\x16\x03\x01\r\n", b"GET /" + b"x" * 10_000, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 200):
        with socket.create_connection(("127.0.0.1", daemon.port)) as raw:
            raw.sendall(garbage)
            assert raw.recv(10) == b"HTTP/1.1 4"
    unmasked = mute_peer(daemon, "/v1/publish?run=rude")
    unmasked.sendall(b"\x81\x02{}")
    until(lambda: not daemon.run("rude")["connected"])
    assert publisher.publish("{}") == []


def test_rejections_do_not_pile_up_behind_a_publisher_that_does_not_read(daemon):
    lines, deaf = 1_000_000, mute_peer(daemon, "/v1/publish?run=deaf")
    deaf.sendall(b"\x81\xff" + (2 * lines).to_bytes(8) + bytes(4) + b"?\n" * lines)
    other, counts = daemon.publisher(), [0]

    def stands_still():
        other.publish("{}")
        counts.append(daemon.run("deaf")["rejected"])
        return counts[-1] == counts[-2] > 0

    until(stands_still)
    assert counts[-1] < lines / 2
