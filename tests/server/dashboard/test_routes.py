"""What the daemon sends the page, seen without a browser."""

import json
import socket

import pytest

from relay.units import now
from tests.server.dashboard.support import agent_asking, settled
from tests.server.policy.support import ALLOW_PYTEST
from tests.server.support import bearer, handshake, issue
from tests.support import ask, line, until


def feed(daemon, **options):
    return daemon.peer("/v1/dashboard/feed", options=options)


def next_change(peer, kind):
    while not (message := peer.next())[kind]:
        pass
    return message[kind]


def test_the_files_need_no_token_and_the_data_does(start_daemon):
    daemon = start_daemon(auth=True)
    status, headers, body = daemon.request("/")
    assert status == 200 and b"static/app.js" in body
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert daemon.request("/static/app.js", headers={"If-None-Match": headers["ETag"]})[::2] == (304, b"")
    for path in ("/static/../feed.py", "/static/%2e%2e/feed.py", "/static/lib"):
        assert daemon.request(path)[0] == 404
    agent = bearer(issue(daemon, "publish"))
    for path in ("history", "runs/r1", "approvals/1"):
        assert daemon.request(f"/v1/dashboard/{path}")[0] == 401
        assert daemon.request(f"/v1/dashboard/{path}", headers=agent)[0] == 403
    assert [handshake(daemon, "/v1/dashboard/feed", headers) for headers in (None, agent)] == [401, 403]


def test_the_feed_is_a_snapshot_and_then_only_what_changed(daemon):
    agent = agent_asking(daemon, "r1")
    daemon.publisher("over").publish(line(type="relay.run_ended"))
    peer = feed(daemon)
    snapshot = peer.next()
    assert [(run["run"], run["state"]) for run in snapshot["runs"]] == [("r1", "waiting")]
    assert snapshot["approvals"][0]["parts"] == [
        {"kind": "command", "name": "command", "text": "make deploy"}
    ]

    agent.publish(*[line(type="model_update", delta="x")] * 5000)
    changes = next_change(peer, "runs")
    while changes[-1]["events"] < 5001:
        changes += next_change(peer, "runs")
    assert len(changes) < 10 and set(changes[-1]) <= {"run", "events", "last_at", "seq", "dialect"}
    agent.publish(settled())
    assert next_change(peer, "approvals")[0]["state"] == "settled"
    assert feed(daemon).next()["approvals"] == []


def test_a_run_shows_as_lost_though_no_record_says_so(start_daemon):
    daemon = start_daemon(RELAY_LOST_AFTER="500ms")
    agent, peer = daemon.publisher(), feed(daemon)
    peer.expect(op="snapshot")
    agent.close()
    until(lambda: next_change(peer, "runs")[0].get("state") == "lost")


def test_a_page_that_reads_nothing_gets_a_new_snapshot_and_no_backlog(daemon):
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect(("127.0.0.1", daemon.port))
    stalled, reading = feed(daemon, sock=narrow, max_queue=1), feed(daemon)
    stalled.expect(op="snapshot")
    for run in range(12):
        daemon.publisher(f"r{run}").publish(*(ask(f"a{n}", "x" * 3500) for n in range(200)))
        last = daemon.approvals(run=f"r{run}", limit=1)[0]["approval"]
        until(lambda last=last: next_change(reading, "approvals")[-1]["approval"] == last)
    snapshot = stalled.expect(op="snapshot")
    assert sum(len(update["approvals"]) for update in stalled.passed) < 2400
    whole = {row["approval"] for row in snapshot["approvals"]}
    while len(whole) < 2400:
        whole |= {row["approval"] for row in stalled.next()["approvals"] if row.get("whole")}
    assert whole == set(snapshot["open"])


def test_labels_are_sent_once_for_a_run_and_not_with_each_request(daemon):
    labels = {f"label.k{n}": "x" * 1024 for n in range(7)}
    daemon.publisher(**labels).publish(*(ask(f"a{n}") for n in range(1000)))
    snapshot = feed(daemon).socket.recv()
    assert len(snapshot) < 2_000_000 and snapshot.count("x" * 1024) == 7


def test_a_timeline_pages_both_ways_over_one_runs_records(daemon):
    ours, other = daemon.publisher("ours"), daemon.publisher("other")
    for batch in range(4):
        for agent in (ours, other):
            agent.publish(*(line(type="relay.note", text=f"{batch} {n}") for n in range(100)))
    expected = [record["seq"] for record in daemon.records(run="ours")]
    backward, forward = [], []
    page = {"more": True}
    while page["more"]:
        page = daemon.get("/v1/dashboard/runs/ours", **({"before": backward[0]} if backward else {}))
        backward[:0] = [item["seq"] for item in page["items"]]
    page = {"more": True, "reached": 0}
    while page["more"]:
        page = daemon.get("/v1/dashboard/runs/ours", after=page["reached"])
        forward += [item["seq"] for item in page["items"]]
    assert backward == forward == expected
    assert daemon.get("/v1/dashboard/runs/ours", before=0)["items"] == []


def test_the_history_pages_past_requests_that_still_wait(daemon):
    agent = daemon.publisher()
    agent.publish(*(text for n in range(130) for text in (ask(f"a{n}", f"make {n}"), settled(id=f"a{n}"))))
    daemon.publisher("r2").publish(*(ask(f"w{n}") for n in range(100)))
    first = daemon.get("/v1/dashboard/history")
    second = daemon.get("/v1/dashboard/history", cursor=first["cursor"])
    summaries = [row["summary"] for row in first["approvals"] + second["approvals"]]
    assert summaries == [f"shell: make {n}" for n in reversed(range(130))] and second["cursor"] is None
    assert daemon.request("/v1/dashboard/history?show=nonsense")[0] == 400


@pytest.mark.parametrize("value", ["1e999", "1" + "0" * 40, "[" * 190 + "]" * 190])
def test_any_argument_that_the_daemon_accepts_reaches_the_page(daemon, value):
    call = json.dumps({"type": "approval_requested", "approval_id": "a", "tool": "t", "input": {"n": "?"}})
    call = call.replace('"?"', value)
    assert not daemon.publisher().publish(call, call.replace("approval_requested", "tool_start"))
    [row] = feed(daemon).next()["approvals"]
    assert (row["parts"] or daemon.get(f"/v1/dashboard/approvals/{row['approval']}")["parts"])[0][
        "name"
    ] == "n"
    assert len(daemon.get("/v1/dashboard/runs/r1")["items"]) == 3


def test_a_search_and_the_rules_tally_reach_past_thousands_of_other_requests(start_daemon, tmp_path):
    (config := tmp_path / "relay.toml").write_text(ALLOW_PYTEST.replace('"ci"', '"local"'))
    daemon = start_daemon("--config", config)
    early = daemon.publisher("early", **{"label.team": "billing"})
    early.publish(
        line(type="relay.prompt", text="Fix the Größe"), ask("a", "git PUSH -f"), ask("b", "pytest")
    )
    daemon.decide(daemon.approvals(state="pending")[0]["approval"], False, note="not today")
    early.publish(settled(False, "a"), settled(True, "b"), line(type="relay.run_ended"))
    since, busy = now(), daemon.publisher("busy")
    busy.publish(*(text for n in range(2100) for text in (ask(f"a{n}", "ls"), settled(id=f"a{n}"))))
    busy.publish(ask("ruled", "pytest"))
    daemon.restart()

    def found(**query):
        page = daemon.get("/v1/dashboard/history", **query)
        return [row["summary"] for row in page["approvals"]], page["cursor"]

    for query in ({"search": '"git push" größe team=billing'}, {"search": "TODAY"}, {"show": "denied"}):
        assert found(**query) == (["shell: git PUSH -f"], None)
    assert found(show="rule") == (["shell: pytest"] * 2, None)
    assert found(show="rule", since=since) == (["shell: pytest"], None)
    for period, count in (({}, 2), ({"since": since}, 1)):
        tally = {"source": "by rule tests", "rule": "tests", "allow": True, "count": count}
        assert daemon.get("/v1/dashboard/by-rule", **period) == {"rules": [tally]}


def test_each_row_of_the_history_gets_the_result_of_its_own_call_however_far_that_lies(daemon):
    def begin(id):
        call = line(type="relay.tool_call", id=id, tool="shell", input={"command": id})
        return call, ask(id, id), settled(id=id)

    def result(id, ok):
        return line(type="relay.tool_result", id=id, ok=ok)

    def notes(count):
        return [line(type="relay.note", text="busy")] * count

    def results():
        return [row["result"] for row in daemon.get("/v1/dashboard/history")["approvals"]][::-1]

    agent = daemon.publisher()
    agent.publish(*begin("a"), result("a", True), *notes(100), *begin("forgotten"), *notes(2100))
    agent.publish(*begin("b"), *begin("c"), result("c", True), *notes(100), *begin("d"), result("b", False))
    assert results() == ["finished", None, "failed", "finished", "running"]
    agent.publish(result("d", False))
    assert results() == ["finished", None, "failed", "finished", "failed"]
