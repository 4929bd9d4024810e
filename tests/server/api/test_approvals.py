import json

import pytest

from tests.support import ask, line, sample, until


def settle(id, allowed=True):
    return line(type="relay.approval_settled", id=id, allowed=allowed)


def speccoder_ask(task, call="c1"):
    return line(type="approval.requested", v=2, task=task, call=call, tool="shell", what="shell make")


def states(daemon, **query):
    return [approval["state"] for approval in daemon.approvals(**query)]


def numbers(daemon, **query):
    return [approval["approval"] for approval in daemon.approvals(**query)]


def test_a_request_waits_is_decided_delivered_and_settled(daemon):
    publisher = daemon.publisher()
    publisher.publish("{}", ask("a1", scopes={"run": "every make"}))
    assert (daemon.run("r1")["state"], numbers(daemon, state="pending")) == ("waiting", [3])
    assert daemon.decide(3, scope="run", note="go", ref="x", by="someone else") == {
        "op": "ok",
        "ref": "x",
        "seq": 4,
    }
    decision = {
        "approval": 3,
        "id": "a1",
        "allow": True,
        "scope": "run",
        "by": "local",
        "how": "person",
        "note": "go",
    }
    assert publisher.next() == {"op": "decision", "stream": "s1", "pos": 2, **decision}
    assert decision.items() <= daemon.records()[-1].items()
    assert (daemon.run("r1")["state"], states(daemon)) == ("running", ["decided"])
    publisher.publish(settle("a1"))
    (approval,) = daemon.approvals()
    assert (approval["state"], approval["allow"], approval["by"]) == ("settled", True, "local")


def test_a_decision_is_sent_again_on_each_connection_until_settled_also_after_a_restart(daemon):
    publisher = daemon.publisher()
    publisher.publish(ask("a1"))
    publisher.close()
    daemon.decide(2, allow=False)
    for without_index in (False, True):
        daemon.restart(without_index)
        assert daemon.publisher().expect(op="decision")["allow"] is False
    daemon.publisher().publish(settle("a1", False))
    assert daemon.publisher().publish("{}") == []


def test_the_same_id_in_other_runs_and_tasks_is_another_call(daemon):
    one, two, bystander = daemon.publisher("r1"), daemon.publisher("r2"), daemon.publisher("r1", "s2")
    one.publish(speccoder_ask("T1"), speccoder_ask("T2"))
    two.publish(speccoder_ask("T2"))
    daemon.decide(numbers(daemon)[1])
    assert one.next()["pos"] == 2
    assert two.publish("{}") == bystander.publish("{}") == []
    one.publish(
        line(type="approval.decided", task="T1", call="c1", decision="reject", by="dev", how="asserted")
    )
    assert states(daemon) == ["settled", "decided", "pending"]


@pytest.mark.parametrize("stream", ["s1", "s2"])
def test_asking_again_abandons_the_earlier_request_with_its_decision(daemon, stream):
    first = daemon.publisher()
    first.publish(ask("a1", "ls"))
    daemon.decide(2)
    first.expect(op="decision")
    second = first if stream == "s1" else daemon.publisher("r1", stream)
    second.send(ask("a1", "rm -rf ~"))
    assert first.expect(op="abandoned") == {"op": "abandoned", "approval": 2, "id": "a1", "pos": 1}
    assert states(daemon) == ["abandoned", "pending"]
    assert [m["op"] for m in daemon.publisher("r1", stream).publish("{}")] == ["abandoned"] * (stream == "s1")


def test_a_late_word_on_an_old_request_does_not_settle_the_new_one(daemon):
    old, new = daemon.publisher(), daemon.publisher("r1", "s2")
    old.publish(ask("a1"))
    new.publish(ask("a1"))
    old.publish(settle("a1"))
    assert states(daemon) == ["abandoned", "pending"]


def test_a_request_settled_from_another_stream_releases_the_one_that_asked(daemon):
    asking = daemon.publisher()
    asking.publish(line(type="approval_requested", approval_id="a1", tool="t"))
    daemon.publisher("r1", "s2").publish(settle("a1", None))
    assert asking.next()["op"] == "abandoned"
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", None)]


def test_the_harnesss_word_is_what_is_shown(daemon):
    publisher = daemon.publisher()
    publisher.publish(ask("a1"))
    daemon.decide(2, allow=True)
    publisher.publish(line(type="approval_resolved", approval_id="a1", allowed=False, via="auto"))
    (approval,) = daemon.approvals()
    assert (approval["allow"], approval["how"], approval["decision"]["allow"]) == (False, "harness", True)


def test_grants_and_unattended_runs_leave_nothing_waiting(daemon):
    daemon.publisher("grant").publish(*sample("avatar/05-remember-grant-two-repl-goals.jsonl"))
    daemon.publisher("auto").publish(*sample("avatar/06-unattended-auto-deny.jsonl"))
    assert states(daemon) == ["settled"] * 3
    assert daemon.decide(numbers(daemon, run="auto")[0])["code"] == "not_pending"
    granted = [a for a in daemon.approvals(grants=1) if a["how"] == "grant"]
    assert granted and all(a["input"]["command"].startswith("python") for a in granted)
    assert daemon.decide(granted[0]["approval"])["code"] == "not_found"


def test_of_two_answers_at_once_one_wins(daemon):
    publisher, deciders = daemon.publisher(), [daemon.peer("/v1/control") for _ in range(2)]
    publisher.publish(*(ask(f"a{n}") for n in range(50)))
    for number in numbers(daemon):
        for allow, decider in enumerate(deciders):
            decider.send(line(op="decide", approval=number, allow=bool(allow)))
        answers = [decider.next() for decider in deciders]
        (loser,) = [answer for answer in answers if answer["op"] == "error"]
        assert (loser["code"], loser["by"]) == ("not_pending", "local")
        assert publisher.next()["allow"] is (answers[1]["op"] == "ok")
    assert publisher.publish("{}") == []


def test_the_same_decision_again_is_ok_and_makes_no_record(daemon):
    daemon.publisher().publish(ask("a1"))
    assert daemon.decide(2) == daemon.decide(2) == {"op": "ok", "seq": 3}
    assert daemon.decide(2, scope="run")["code"] == "not_pending"
    assert len(daemon.records()) == 3


def test_a_bad_request_gets_its_code_and_allows_nothing(daemon):
    daemon.publisher().publish(ask("a1"))
    decider = daemon.peer("/v1/control")
    for fields, code in [
        *[({"allow": allow}, "invalid") for allow in ("true", 1, None)],
        ({"scope": "forever"}, "invalid"),
        ({"approval": "2"}, "invalid"),
        ({"approval": 10**30}, "invalid"),
        ({"op": "bless"}, "invalid"),
        ({"approval": 1}, "not_found"),
        ({"at": "2020-01-01T00:00:00.000000Z"}, "not_found"),
        ({"op": "cancel", "run": "none"}, "not_found"),
        ({"op": "end", "run": "none"}, "not_found"),
    ]:
        decider.send(json.dumps({"op": "decide", "approval": 2, "allow": True, "ref": "x"} | fields))
        assert {"op": "error", "ref": "x", "code": code}.items() <= decider.next().items(), fields
    for garbage in (b"\xff", b"[" * 5000, b"[]"):
        decider.send(garbage)
        assert decider.next()["code"] == "invalid"
    assert states(daemon) == ["pending"]
    assert daemon.decide(2, at=daemon.approvals()[0]["at"], unknown="ignored")["op"] == "ok"


def test_a_cancel_denies_what_waits_and_reaches_every_stream_until_the_run_ends(daemon):
    asking, other = daemon.publisher(), daemon.publisher("r1", "s2")
    asking.publish(ask("a1"))
    ok = daemon.control(op="cancel", run="r1", reason="wrong branch")
    cancel = {"op": "cancel", "seq": ok["seq"], "by": "local", "reason": "wrong branch"}
    assert asking.next() == other.next() == cancel
    assert asking.next()["allow"] is False
    daemon.restart()
    again = daemon.publisher()
    assert again.expect(op="cancel") == cancel
    again.publish(settle("a1", False), line(type="relay.run_ended", outcome="cancelled"))
    assert daemon.publisher().publish("{}") == []


def test_end_abandons_what_is_open_and_an_absent_publisher_hears_of_it_later(daemon):
    publisher = daemon.publisher()
    publisher.publish(ask("a1"), ask("a2"))
    publisher.close()
    daemon.decide(2)
    assert daemon.control(op="end", run="r1") == daemon.control(op="end", run="r1")
    assert (daemon.run("r1")["state"], states(daemon)) == ("ended", ["abandoned"] * 2)
    assert daemon.decide(3)["code"] == "not_pending"
    assert [(m["op"], m["pos"]) for m in daemon.publisher().publish("{}")] == [
        ("abandoned", 1),
        ("abandoned", 2),
    ]


def test_an_end_spares_newer_streams(daemon):
    old, new = daemon.publisher(), daemon.publisher("r1", "s2")
    old.publish(ask("a1"))
    new.publish(ask("a2"))
    old.publish(line(type="agent_end"))
    assert (daemon.run("r1")["state"], states(daemon)) == ("waiting", ["abandoned", "pending"])


def test_a_finished_task_abandons_its_own_requests_alone(daemon):
    finished = line(
        type="task.finished", task="T1", outcome="failed", message="", input_tokens=0, output_tokens=0
    )
    daemon.publisher().publish(speccoder_ask("T1"), speccoder_ask("T2"), finished)
    assert states(daemon) == ["abandoned", "pending"]


def test_a_parked_speccoder_run_has_not_ended_and_keeps_what_it_spent(start_daemon):
    daemon = start_daemon("--lost-after", "1ms")
    publisher = daemon.publisher()
    publisher.publish(*sample("speccoder/events-suspended.jsonl"))
    publisher.close()
    until(lambda: not daemon.run("r1")["connected"])
    run = daemon.run("r1")
    assert (run["state"], run["input_tokens"], run["usd"]) == ("waiting", 7400, 0.030675)
    assert daemon.decide(numbers(daemon)[0])["op"] == "ok"


def test_a_run_that_ended_and_starts_again_is_running(daemon):
    daemon.publisher().publish(line(type="agent_end", outcome="failed"), line(type="relay.usage"))
    assert (daemon.run("r1")["state"], daemon.run("r1")["outcome"]) == ("ended", "failed")
    daemon.restart().publisher().publish(line(type="agent_start"))
    run = daemon.run("r1")
    assert (run["state"], run["outcome"], run["events"]) == ("running", None, 3)


def test_a_run_is_lost_only_while_it_is_away(start_daemon):
    daemon = start_daemon("--lost-after", "50ms")
    daemon.publisher("here").publish("{}")
    daemon.publisher("away").close()
    until(lambda: daemon.run("away")["state"] == "lost")
    assert daemon.run("here")["state"] == "running"
    daemon.publisher("away")
    assert daemon.run("away")["state"] == "running"


def test_a_run_that_stays_lost_is_ended_and_a_connected_one_never(start_daemon):
    daemon = start_daemon("--abandon-after", "300ms")
    daemon.publisher("here").publish(ask("a1"))
    away = daemon.publisher("away")
    away.publish(ask("a1"))
    away.close()
    until(lambda: daemon.run("away")["state"] == "ended")
    assert states(daemon) == ["pending", "abandoned"]
    assert {"kind": "end", "run": "away", "how": "expired"}.items() <= daemon.records()[-1].items()
