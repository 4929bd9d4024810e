"""Questions, edits and messages, between plain WebSocket peers and a real daemon."""

import json

from tests.support import ask, line, until

QUESTION = {"text": "Which database?", "options": ["Postgres", "SQLite"], "multiple": False}
RULES = """
[[rule]]
name = "no rm"
action = "deny"
command = "rm"

[[rule]]
name = "anything"
action = "allow"
tool = ["question", "ExitPlanMode"]
"""


def question(id="q1", count=1):
    return line(type="relay.question_asked", id=id, questions=[QUESTION] * count)


def newest(daemon):
    return daemon.approvals(questions=1)[-1]


def told(publisher):
    """All messages that a connection has been sent by now."""
    return [m["text"] for m in publisher.publish(line(type="relay.note", text="")) if m["op"] == "message"]


def test_a_question_is_answered_once_and_the_answer_outlives_a_restart(start):
    daemon = start(RULES)
    daemon.publisher().publish(question())
    number = newest(daemon)["approval"]
    assert daemon.approvals() == [] and newest(daemon)["questions"] == [QUESTION]
    assert daemon.run("r1")["needs"] == "answer" and daemon.runs(needs="decision") == []
    assert daemon.decide(number)["code"] == "invalid"
    assert daemon.control(op="answer", approval=number, answers=[["a"], ["b"]])["code"] == "invalid"
    assert daemon.control(op="edit", approval=number, input={"questions": []})["code"] == "invalid"

    first = daemon.control(op="answer", approval=number, answers=[["DuckDB"]])
    assert daemon.control(op="answer", approval=number, answers=[["DuckDB"]]) == first
    assert daemon.control(op="answer", approval=number, answers=[["SQLite"]])["code"] == "not_pending"
    daemon.restart(without_index=True)
    assert daemon.publisher().next() == {
        "op": "answered",
        "approval": number,
        "id": "q1",
        "stream": "s1",
        "pos": 1,
        "answers": [["DuckDB"]],
        "by": newest(daemon)["by"],
    }
    assert newest(daemon)["answers"] == [["DuckDB"]] and daemon.run("r1")["needs"] is None

    publisher = daemon.publisher()
    publisher.publish(question("q2", count=100))
    assert len(newest(daemon)["questions"]) == 100
    daemon.decide(newest(daemon)["approval"], False, note="you choose")
    assert publisher.expect(op="decision", id="q2")["note"] == "you choose"

    plan = {"type": "relay.approval_requested", "id": "p", "tool": "ExitPlanMode", "class": "plan"}
    publisher.publish(line(**plan))
    assert newest(daemon)["state"] == "pending"
    assert daemon.control(op="answer", approval=newest(daemon)["approval"], answers=[])["code"] == "invalid"


def test_an_edit_takes_only_what_was_offered_and_is_never_sent_as_a_decision(start):
    daemon = start(RULES)
    publisher = daemon.publisher()

    def edit(**input):
        return daemon.control(op="edit", approval=newest(daemon)["approval"], input=input)

    for request in (
        ask("plain"),
        ask("mistyped", editable="command"),
        ask("cut", editable=["command"], cut=True),
        ask("masked", "curl -u [masked]", editable=["command"]),
    ):
        assert publisher.publish(request) == []
        assert edit(command="ls")["code"] == "invalid" and newest(daemon)["editable"] == []

    asked = {"command": "make deploy", "notes": "x" * 10_000}
    publisher.publish(
        line(type="relay.approval_requested", id="a", tool="shell", input=asked, editable=["command"])
    )
    assert edit(notes="")["code"] == edit()["code"] == "invalid"
    for mistyped in (None, 5, ["ls"]):
        assert edit(command=mistyped)["message"] == "the field command must stay text"
    assert "nested deeper" in edit(command=json.loads("[" * 300 + "]" * 300))["message"]
    assert edit(command="ls && rm -rf /")["message"] == "the rule no rm denies the edited call"
    assert edit(command="make stage")["op"] == "ok"
    assert daemon.decide(newest(daemon)["approval"])["code"] == "not_pending"
    edited = publisher.next()
    assert (edited["op"], edited["pos"], edited["input"]) == ("edited", 5, asked | {"command": "make stage"})

    daemon.restart(without_index=True)
    assert daemon.publisher().next() == edited
    assert (newest(daemon)["input"], newest(daemon)["edited_input"]) == (asked, edited["input"])
    assert [r["kind"] for r in daemon.records() if "approval" in r] == ["edit"]


def test_messages_go_in_order_to_one_connection_until_they_are_confirmed(daemon):
    silent = daemon.publisher(stream="silent")
    assert daemon.control(op="tell", run="r1", text="hi")["code"] == "invalid"
    first, second = (daemon.publisher(stream=name, takes="messages") for name in ("first", "second"))
    one = daemon.control(op="tell", run="r1", text="one", key="k")["seq"]
    assert daemon.control(op="tell", run="r1", text="one", key="k")["seq"] == one
    daemon.control(op="tell", run="r1", text="two")
    assert (told(first), told(second), told(silent)) == (["one", "two"], [], [])

    assert told(daemon.publisher(stream="silent", takes="messages")) == []

    first.publish(line(type="relay.message_delivered", message=one))
    first.close()
    assert second.expect(op="message")["text"] == "two"
    daemon.restart(without_index=True)
    again = daemon.publisher(takes="messages")
    assert told(again) == ["two"] and daemon.run("r1")["takes"] == ["messages"]
    assert [m["state"] for m in daemon.run("r1")["messages"]] == ["delivered", "waiting"]

    again.publish(line(type="relay.run_ended"))
    assert daemon.control(op="tell", run="r1", text="late")["code"] == "not_pending"
    again.publish(line(type="relay.run_started"))
    assert told(daemon.publisher(takes="messages")) == []
    assert [m["state"] for m in daemon.run("r1")["messages"]] == ["delivered", "unconfirmed"]


def test_a_message_past_its_timeout_is_never_sent(start_daemon):
    daemon = start_daemon("--message-timeout", "0.05s")
    daemon.publisher(takes="messages").close()
    daemon.control(op="tell", run="r1", text="stale")
    until(lambda: daemon.run("r1")["messages"][0]["state"] == "unconfirmed")
    assert told(daemon.publisher(takes="messages")) == []


def test_a_run_needs_a_prompt_from_its_turns_end_until_it_is_dismissed_or_works(daemon):
    publisher = daemon.publisher()
    turn = [line(type="relay.said", text="Done."), line(type="relay.turn_ended")]
    publisher.publish(line(type="relay.prompt", text="Fix it"), line(type="relay.turn_ended", task="helper"))
    assert daemon.control(op="dismiss", run="r1")["code"] == "not_pending"
    publisher.publish(*turn)
    (run,) = daemon.runs(needs="any")
    assert (run["state"], run["needs"], run["last_said"]) == ("running", "prompt", "Done.")
    assert daemon.control(op="dismiss", run="r1", since="earlier")["code"] == "not_pending"
    daemon.control(op="dismiss", run="r1", since=run["needs_since"])
    assert daemon.runs(needs="any") == [] and daemon.run("r1")["idle"]
    publisher.publish(line(type="relay.prompt", text="ok thanks"), *turn)
    assert [(run["needs"], run["goal"]) for run in daemon.runs(needs="prompt")] == [("prompt", "Fix it")]
    assert daemon.request("/v1/runs?needs=love")[0] == 400
