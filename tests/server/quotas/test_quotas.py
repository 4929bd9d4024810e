"""A token at its quota waits and loses nothing, and the others go on."""

import json
import tempfile

import pytest
from websockets.exceptions import InvalidStatus

from relay.client import Publisher
from tests.adapters.hooks.test_helper import PERMISSION, PRE, PROMPT, RUN, START, Agent
from tests.client.support import events, numbers, pending, spool_files, spooled
from tests.server.support import issue, reload
from tests.support import PATIENCE_SECONDS, ask, line, needs, relay, until

END = line(type="relay.run_ended")


def refusal(daemon, *place):
    with pytest.raises(InvalidStatus) as refused:
        daemon.publisher(*place)
    response = refused.value.response
    assert (response.status_code, "Retry-After" in response.headers) == (429, True)
    return response.body.decode().strip()


def lift(daemon, config):
    config("")
    reload(daemon)


def test_connections_and_runs_are_refused_to_that_token_alone(start):
    daemon = start('[[quota]]\ntoken = "web*"\nconnections = 3\nruns = 2', auth=True)
    web, web2, db = (issue(daemon, "publish", name) for name in ("web", "web2", "db"))
    daemon.token = web
    first, _ = daemon.publisher("r1"), daemon.publisher("r2")
    assert refusal(daemon, "r3") == "the token web is at its quota of 2 runs that have not ended"
    extra = daemon.publisher("r2", "s2")
    assert refusal(daemon, "r2", "s3") == "the token web is at its quota of 3 connections"
    assert len(daemon.get("/v1/publisher")["quotas_reached"]) == 2
    # A client whose connection has silently died gets back in.
    daemon.publisher("r2", "s1").publish("{}")
    for daemon.token, runs in ((db, "abcd"), (web2, "ef")):
        for run in runs:
            daemon.publisher(run).publish("{}")
    assert daemon.metric("relay_quota_refusals_total") == 2 and "the token web is at" in daemon.log
    assert daemon.metric("relay_quota_used_ratio", limit="runs") == 1
    assert b"web" not in daemon.request("/metrics")[2]
    daemon.token = web
    first.publish(END), extra.close()
    daemon.publisher("r3").publish("{}")
    assert "2 runs" in refusal(daemon.restart(), "r1")


def test_a_request_waits_for_room_while_its_stream_still_gets_decisions(start):
    daemon = start("[quota]\nrequests = 2")
    agent = daemon.publisher(held=1)
    agent.send(ask("a1"), ask("a2"), line(n=1), ask("a3"), line(n=2))
    assert agent.expect(op="held")["reason"].endswith("2 requests that wait for a decision")
    assert agent.passed[-1] == {"op": "ack", "pos": 3} and daemon.metric("relay_quota_held_streams") == 1
    daemon.publisher("quiet").publish(line(n=0))
    daemon.publisher("old", history=1).publish(ask("imported"))
    daemon.decide(pending(daemon, 2)["approval"])
    assert agent.expect(op="decision")["id"] == "a2"
    agent.expect(op="ack", pos=5)
    # The line that withdraws a request is behind the one that is held.
    agent.send(ask("a4"))
    agent.expect(op="held")
    agent.send(line(type="relay.approval_settled", id="a1", allowed=False))
    agent.expect(op="ack", pos=7)
    assert [a["id"] for a in daemon.approvals(state="pending")] == ["a3", "a4"]
    # What a client that has gone still had waiting is its own to send again.
    agent.send(ask("a5"))
    agent.expect(op="held"), agent.close()
    until(lambda: daemon.metric("relay_quota_held_streams") == 0)
    assert daemon.publisher().pos == 7 and daemon.run("r1")["rejected"] == 0


def test_bytes_stay_used_up_after_a_restart_and_a_held_run_can_be_cancelled(start):
    daemon = start('[quota]\nbytes_per_day = "2KB"')
    daemon.publisher(held=1).send(*(line(n=n, text="x" * 300) for n in range(10)))
    daemon.peers[-1].expect(op="held")
    assert numbers(daemon.restart()) == [0, 1, 2, 3]
    assert "2,000 bytes a day" in refusal(daemon, "r2")
    (agent := daemon.publisher(held=1)).send("{}")
    agent.expect(op="held")
    daemon.control(op="cancel", run="r1")
    assert agent.next()["op"] == "cancel"


@pytest.mark.parametrize("size", [10, 100_000], ids=["kept by the relay", "sent again"])
def test_the_python_client_says_why_spools_and_goes_on(start, config, caplog, size):
    daemon = start("[quota]\nbytes_per_day = 500")
    with Publisher("r1", url=daemon.url) as client:
        for n in range(10):
            client.publish({"n": n, "text": "x" * size})
        answer = client.ask(ask("a1"))
        until(lambda: "is at its quota of 500 bytes a day" in caplog.text and b"a1" in b"".join(spooled()))
        lift(daemon, config)
        daemon.decide(pending(daemon)["approval"])
        assert answer.result(PATIENCE_SECONDS).allowed
    assert numbers(daemon) == list(range(10)) and not spool_files()
    assert caplog.text.count("quota") == 1


def test_flush_sends_what_fits_and_the_rest_once_there_is_room(start, caplog):
    daemon = start("[quota]\nruns = 1")
    daemon.publisher("going").publish("{}")
    daemon.stop()
    for run, event in (("new", line(n=1)), ("going", END)):
        (client := Publisher(run, url=daemon.url)).publish(event)
        client.close(0)
    first = daemon.start().cli("flush")
    assert first.returncode == 1 and b"quota of 1 runs" in first.stderr and b"sent 1 event" in first.stderr
    assert daemon.cli("flush").returncode == 0 and numbers(daemon) == [1]


def test_send_waits_for_room_and_gives_up_its_own_idle_connections(start, config, spawn, tmp_path):
    daemon = start("[quota]\nconnections = 2\nbytes_per_day = 1000")
    (file := tmp_path / "all.jsonl").write_text(
        "".join(line(n=n, session_id=f"r{n % 4}") + "\n" for n in range(12))
    )
    send = spawn("send", file, RELAY_URL=daemon.url)
    until(lambda: b"bytes a day, until 00:00 UTC; waiting for room" in send.stderr.readline())
    config("[quota]\nconnections = 2")
    reload(daemon)
    assert send.wait(PATIENCE_SECONDS) == 0 and sorted(numbers(daemon)) == list(range(12))


@pytest.mark.parametrize("helped", [True, False], ids=["helper", "direct"])
def test_a_hook_says_why_leaves_the_call_to_its_agent_and_loses_nothing(start, config, helped):
    daemon = start("[quota]\nrequests = 1")
    daemon.publisher("other").publish(ask("a1"))
    with tempfile.TemporaryDirectory() as sockets:
        agent = Agent(daemon.url, sockets, helped)
        try:
            agent.hook(START)
            asked = relay(*agent.arguments, input=PERMISSION, **agent.variables)
            assert (asked.returncode, asked.stdout) == (1, b"") and b"quota of 1 requests" in asked.stderr
            headless = relay(*agent.arguments, "--headless", input=PRE, **agent.variables)
            denial = json.loads(headless.stdout)["hookSpecificOutput"]
            assert denial["permissionDecision"] == "deny" and "quota" in denial["permissionDecisionReason"]
            relay(*agent.arguments, input=PROMPT, **agent.variables)
            until(lambda: json.loads(PROMPT) in events(daemon, run=RUN))
        finally:
            agent.exit()
    assert [a["state"] for a in daemon.approvals(run=RUN)] == ["settled", "settled"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('token = "ci"', "a quota needs a limit"),
        ("runs = 0", "runs"),
        ('bytes_per_day = "lots"', "is not a size"),
        ('runs = 1\nlabels = {team = "web"}', "unknown key labels"),
        (f'runs = 1\ntoken = "relay_publish_{"0" * 48}"', "not the secret"),
    ],
)
def test_a_quota_that_would_not_hold_is_refused(config, text, problem):
    result = relay("serve", "--check", "--config", config(f"[[quota]]\n{text}"))
    assert result.returncode == 2 and problem in result.stderr.decode()


@needs("nats-server")
def test_a_cluster_counts_runs_requests_and_bytes_over_all_nodes(start_node, config):
    file = config('[quota]\nruns = 2\nrequests = 2\nbytes_per_day = "3KB"')
    one, other = start_node("--config", file), start_node("--config", file)
    one.publisher("r1").publish(ask("a1"))
    (agent := other.publisher("r2", held=1)).send(*map(ask, "bcd"))
    assert "requests" in agent.expect(op="held")["reason"]
    assert len(one.approvals()) == 2 and "runs" in refusal(one, "r3")
    one.publisher("r1", "s2").publish(line(text="x" * 3000))
    one.decide(one.approvals()[0]["approval"])
    assert "bytes a day" in agent.expect(op="held")["reason"]
