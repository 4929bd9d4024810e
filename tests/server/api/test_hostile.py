"""No wrong call, no lost answer and nothing unbounded, whatever publishers do."""

import json
import resource
import socket
import sys

import pytest
from websockets.exceptions import InvalidStatus

from tests.client.support import start_with_tokens
from tests.server.policy.support import ALLOW_PYTEST, DENY_PUSH, end, states
from tests.server.support import bearer, handshake
from tests.support import ask, line, until


def details(id, command):
    return line(type="relay.approval_details", id=id, tool="shell", input={"command": command})


def settle(id):
    return line(type="relay.approval_settled", id=id, allowed=False)


def raw_handshake(daemon, path):
    peer = socket.create_connection(("127.0.0.1", daemon.port))
    headers = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
    peer.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}{key}\r\n".encode())
    return peer


@pytest.mark.parametrize(
    "lost",
    [ask("a1", "ls"), ask("a1")[:-1], line(type="relay.note", text="left out"), "{}"],
    ids=["past the limit", "malformed", "too large", "never sent"],
)
def test_details_describe_only_the_request_that_follows_them(start_daemon, lost):
    daemon = start_daemon("--max-pending", 1)
    daemon.publisher("r1", "other").publish(ask("first"))
    agent = daemon.publisher()
    agent.publish(details("a1", "ls -la"), lost)
    daemon.publisher("r1", "other").publish(settle("first"))
    agent.publish(ask("a1", "rm -rf build"))
    for without_index in (False, True):
        [waiting] = daemon.restart(without_index).approvals(state="pending")
        assert waiting["input"] == {"command": "rm -rf build"}


def test_a_grant_is_not_named_after_a_later_call_when_its_own_was_rejected(daemon):
    granted = line(type="approval_resolved", approval_id="g", allowed=True, via="grant")
    daemon.publisher().publish(granted, line(type="tool_start"), line(type="tool_start", tool="later"))
    assert [grant["tool"] for grant in daemon.approvals(grants=1)] == [""]


def test_a_rejection_is_told_again_on_each_connection(start_daemon):
    daemon = start_daemon("--max-pending", 1)
    told = daemon.publisher().publish(ask("a1"), ask("a2"), "oops")
    assert [message["pos"] for message in told] == [2, 3]
    for without_index in (False, True):
        assert daemon.restart(without_index).publisher().publish("{}") == told


def test_an_end_is_told_again_for_every_request_that_it_abandoned(start_daemon):
    daemon = start_daemon("--max-pending", 1500)
    daemon.publisher().publish(*(ask(f"a{n}") for n in range(1500)))
    daemon.control(op="end", run="r1")
    assert [message["pos"] for message in daemon.publisher().publish("{}")] == list(range(1, 1501))


def test_a_handshake_whose_client_has_gone_displaces_nobody(daemon):
    live = daemon.publisher()
    live.publish(ask("a1"))
    with raw_handshake(daemon, "/v1/publish?run=r1&stream=s1") as late:
        assert late.recv(12) == b"HTTP/1.1 101"
    until(lambda: daemon.metric("relay_connections") == 2)
    daemon.decide(2)
    assert live.expect(op="decision")["allow"]


def test_a_person_gets_in_whatever_publishers_hold(make_daemon):
    daemon, agent_url = start_with_tokens(make_daemon, "--max-connections", 5)
    decider, daemon.token = daemon.token, agent_url.split(":")[2].partition("@")[0]
    agents = [daemon.publisher(f"r{n}") for n in range(5)]
    agents[0].publish(ask("a1"))
    with pytest.raises(InvalidStatus, match="503"):
        daemon.publisher("one-more")
    daemon.token = decider
    number = daemon.approvals()[0]["approval"]
    pages = [daemon.peer("/v1/dashboard/feed") for _ in range(32)]
    assert pages[-1].next()["approvals"] and handshake(daemon, "/v1/dashboard/feed", bearer(decider)) == 503
    assert daemon.cli("approve", number).returncode == daemon.cli("cancel", "r1").returncode == 0
    assert daemon.request("/readyz")[0] == 200


def test_open_approvals_have_limits_for_a_run_and_in_all(start_daemon):
    limits = ("--max-pending-size", "250KB", "--max-pending-total-size", "350KB", "--max-pending-total", 5)
    daemon = start_daemon(*limits)

    def refusals(run, *lines):
        return [
            message["reason"] for message in daemon.publisher(run, f"s{len(daemon.peers)}").publish(*lines)
        ]

    large = [ask(f"a{n}", "x" * 100_000) for n in range(3)]
    assert refusals("r1", *large) == ["the run's open approvals would take more than 250,000 bytes"]
    daemon.restart()
    assert refusals("r2", *large[:2]) == ["the relay's open approvals would take more than 350,000 bytes"]
    assert refusals("r3", ask("a"), ask("b"), ask("c")) == ["the relay already has 5 open approvals"]
    assert refusals("r1", settle("a0"), large[2]) == []
    many = line(type="relay.approval_requested", id="a", tool="t", input={"rows": [{"n": 1}] * 130_000})
    assert (
        "250,000 values" in refusals("r4", many)[0]
        and "1,024 characters" in refusals("r4", ask("x" * 1025))[0]
    )


def test_a_large_request_is_kept_once_and_is_whole_wherever_it_is_read(start, receiver):
    daemon = start(receiver.table())
    command = "echo " + "needle " * 5000
    daemon.publisher().publish(details("a1", command), ask("a1", "in short"), ask("a2", command))
    assert receiver.notices(2)[0]["detail"].startswith("echo needle")
    for without_index in (False, True):
        found = daemon.restart(without_index).approvals()
        assert [a["input"] for a in found] == [{"command": command}] * 2
    assert daemon.get(f"/v1/dashboard/approvals/{found[0]['approval']}")["parts"][0]["text"] == command
    first, second = daemon.peer("/v1/dashboard/feed").next()["approvals"]
    assert first["parts"] is None and first["likeness"] == second["likeness"]
    daemon.control(op="end", run="r1")
    assert len(daemon.get("/v1/dashboard/history", search="needle")["approvals"]) == 2
    daemon.stop()
    assert b"needle " * 100 not in (daemon.data_dir / "index.sqlite").read_bytes()


def test_rules_judge_the_whole_of_a_large_request_also_after_a_restart(start, config):
    daemon, padding = start(""), " x" * 2500
    daemon.publisher().publish(ask("a1", f"pytest{padding}"), ask("a2", f"pytest{padding}; git push"))
    config(ALLOW_PYTEST + DENY_PUSH)
    daemon.restart().publisher().publish(ask("a3", f"pytest{padding}; git push"))
    until(
        lambda: (
            states(daemon) == {"a1": ("decided", True), "a2": ("decided", False), "a3": ("decided", False)}
        )
    )


def test_a_large_request_whose_record_is_damaged_says_so_and_no_rule_allows_it(start, config):
    daemon = start("")
    daemon.publisher().publish(ask("a1", "pytest" + " x" * 5000))
    daemon.publisher().publish("{}")
    daemon.stop()
    (segment,) = daemon.journal_dir.iterdir()
    segment.write_bytes(segment.read_bytes().replace(b"pytest", b"pyjest"))
    config('[[rule]]\nname = "all"\naction = "allow"\ntool = "shell"\n')
    daemon.flags += ["--approval-timeout", "1h"]
    daemon.start()
    [waiting] = until(lambda: [a for a in daemon.approvals() if a["deadline"]])
    assert (waiting["state"], waiting["cut"], waiting["input"]) == ("pending", True, {})
    assert "can no longer read" in waiting["reason"]


def test_a_page_of_large_requests_ends_early_and_its_cursor_goes_on(daemon):
    agent = daemon.publisher()
    for n in range(5):
        agent.publish(ask(f"a{n}", "x" * (6 << 20)))
    agent.publish(end("success"))
    assert len(daemon.get("/v1/approvals")["approvals"]) == 2
    listed = json.loads(daemon.cli("approvals", "--state", "all", "--json").stdout)
    assert [len(a["input"]["command"]) for a in listed] == [6 << 20] * 5


def test_large_frames_take_turns_and_hold_up_no_small_one(daemon):
    header = b"\x82\xff" + (2 << 20).to_bytes(8) + bytes(4)
    slow = [raw_handshake(daemon, f"/v1/publish?run=slow{n}") for n in range(4)]
    for n, peer in enumerate(slow):
        until(lambda n=n: daemon.request(f"/v1/runs/slow{n}")[0] == 200)
        peer.sendall(header + b" " * (1 << 20))
    small, large = daemon.publisher("small"), daemon.publisher("large")
    for _ in range(20):
        small.publish("{}")
    large.send(line(text="x" * (1 << 20)))
    for _ in range(20):
        small.publish("{}")
    assert daemon.run("large")["events"] == 0
    slow.pop().close()
    assert large.expect(op="ack")["pos"] == 1
    for peer in slow:
        peer.close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit")
def test_out_of_memory_the_daemon_exits_and_has_lost_nothing(daemon):
    agent = daemon.publisher()
    agent.publish(ask("a1"))
    room = int(daemon.metric("process_virtual_memory_bytes")) + (60 << 20)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (room, room))
    agent.send(line(type="tool_start", tool="t", input={"rows": [{"n": 1}] * 1_000_000}))
    assert daemon.process.wait(60) == 1 and "out of memory" in daemon.log
    assert [a["state"] for a in daemon.start().approvals()] == ["pending"]
