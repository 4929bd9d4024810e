"""Three relays on three NATS servers, under load, while one thing after another fails."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle

import pytest
from websockets.exceptions import WebSocketException

from relay import client
from tests.server.cluster.support import Wire, same_journals
from tests.support import Publisher, ask, line, needs, relay, until

pytestmark = [needs("nats-server"), pytest.mark.timeout(400)]
LINES_MAX = 100_000


class Load:
    """A publisher that moves on to the next node after any failure, and resumes from the welcome."""

    def __init__(self, run, nodes):
        self.run, self.nodes = run, nodes
        self.acknowledged = 0
        self.longest_pause = 0
        self.done = threading.Event()

    def publish(self):
        last_ack = time.monotonic()
        for node in cycle(self.nodes):
            with suppress(OSError, WebSocketException):
                keepalive = {"open_timeout": 2, "ping_interval": 2, "ping_timeout": 3, "close_timeout": 0.1}
                publisher = Publisher(f"{node.url}/v1/publish?run={self.run}&stream=s", **keepalive)
                assert publisher.pos >= self.acknowledged
                while not self.done.wait(0.02) and publisher.pos < LINES_MAX:
                    publisher.publish(*(line(n=publisher.pos + n) for n in range(1, 6)))
                    self.acknowledged = publisher.pos
                    self.longest_pause = max(self.longest_pause, time.monotonic() - last_ack)
                    last_ack = time.monotonic()
                publisher.close()
            if self.done.wait(0.05):
                return


def test_nothing_acknowledged_is_lost_or_doubled_whatever_fails(
    make_nats, make_daemon, request, record_property
):
    servers = [make_nats() for _ in range(3)]
    for server in servers:
        server.start(servers)
    wires = [Wire(server.port) for server in servers]
    for wire in wires:
        request.addfinalizer(wire.close)
    routes = (servers, servers[1:] + servers[:1], wires[::-1])
    nodes = [make_daemon("--nats", ",".join(stop.url for stop in route)).start() for route in routes]
    loads = [Load(f"r{n}", nodes[n:] + nodes[:n]) for n in range(3)]

    def goes_on(failure):
        marks = [load.acknowledged + 50 for load in loads]
        until(lambda: all(load.acknowledged > mark for load, mark in zip(loads, marks, strict=True)), 90)
        record_property(f"seconds without an ack: {failure}", max(load.longest_pause for load in loads))
        for load in loads:
            load.longest_pause = 0

    def leader():
        return until(lambda: [server for server in servers if server.leads()])[0]

    def all_ready():
        until(lambda: sum(len(server.sound_streams()) for server in servers) == 2, 90)
        until(lambda: all(node.request("/readyz")[0] == 200 for node in nodes), 90)

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(load.publish) for load in loads]
        try:
            goes_on("none")

            for wire in wires:
                wire.whole.clear()
            until(lambda: b"no quorum" in nodes[2].request("/readyz")[2])
            goes_on("a relay is cut off")
            for wire in wires:
                wire.whole.set()
            all_ready()

            nodes[0].kill()
            goes_on("a relay is killed")
            nodes[0].start()

            nodes[1].process.send_signal(signal.SIGSTOP)
            goes_on("a relay is paused")
            nodes[1].process.send_signal(signal.SIGCONT)

            (killed := leader()).kill()
            goes_on("the NATS leader is killed")
            killed.start(servers)
            all_ready()

            (paused := leader()).process.send_signal(signal.SIGSTOP)
            goes_on("the NATS leader is paused")
            paused.process.send_signal(signal.SIGCONT)
            all_ready()
            goes_on("the paused leader returns")
        finally:
            for load in loads:
                load.done.set()
    assert [future.result() for future in running] == [None] * 3
    records = same_journals(*nodes)
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    for load in loads:
        numbers = [r["event"]["n"] for r in records if r["run"] == load.run and r["kind"] == "event"]
        assert numbers == list(range(1, len(numbers) + 1)) and len(numbers) >= load.acknowledged

    for server in set(servers) - {leader()}:
        server.kill()
    until(lambda: all(b"no quorum" in node.request("/readyz")[2] for node in nodes))
    assert nodes[0].control(op="end", run="r0")["code"] == "unavailable"
    for node in nodes:
        node.stop()
        assert relay("verify", "--data-dir", node.data_dir).returncode == 0


def test_a_paused_node_costs_a_fleet_with_open_requests_no_answer(start_node):
    paused, *others = (start_node() for _ in range(3))
    urls = ",".join(node.url for node in (paused, *others))
    with ExitStack() as stack:

        def ask_all(prefix):
            agents = [stack.enter_context(client.Publisher(f"{prefix}{n}", url=urls)) for n in range(10)]
            return [(agent, agent.ask(ask("a1"))) for agent in agents]

        fleet = ask_all("connected")
        until(lambda: len(paused.approvals()) == 10)
        paused.process.send_signal(signal.SIGSTOP)
        # The paused node will read their handshakes long after they were given up.
        fleet += ask_all("late")
        until(lambda: sum(run["connected"] for run in others[0].runs()) == 20, 90)
        paused.process.send_signal(signal.SIGCONT)
        until(lambda: paused.request("/readyz")[0] == 200 and paused.metric("relay_connections") == 1)
        fences = len(same_journals(paused, *others))
        for approval in others[1].approvals():
            assert others[1].decide(approval["approval"])["op"] == "ok"
        assert [(bool(asked.result(60)), agent.error) for agent, asked in fleet] == [(True, None)] * 20
        assert {record["kind"] for record in others[0].records(after=fences)} == {"decision"}
