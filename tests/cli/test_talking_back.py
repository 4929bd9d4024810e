"""`relay answer`, `tell`, `dismiss`, `approve --command` and `runs --needs`."""

import json

import pexpect

from tests.cli.test_commands import HOSTILE, one_sentence
from tests.server.dashboard.support import agent_asking
from tests.support import PATIENCE_SECONDS, RELAY, environment, line

QUESTIONS = [
    {"text": "Which database?", "options": ["Postgres", "SQLite"], "descriptions": ["a server"]},
    {"text": "Which checks?", "options": ["lint", "types", "tests"], "multiple": True},
]


def agent_unsure(daemon, run="unsure"):
    agent = daemon.publisher(run)
    agent.publish(line(type="relay.question_asked", id="q1", questions=QUESTIONS))
    agent.asked = daemon.approvals(run=run, questions=1)[-1]["approval"]
    return agent


def agent_idle(daemon, run="idle", said="Shall I push?", **query):
    agent = daemon.publisher(run, **{"takes": "messages", "label.project": "shop"} | query)
    agent.publish(line(type="relay.said", text=said), line(type="relay.turn_ended"))
    return agent


def test_runs_lists_who_needs_what_until_it_is_dismissed(daemon):
    agent_asking(daemon, "asking"), agent_unsure(daemon), agent_idle(daemon, said=HOSTILE)
    daemon.publisher("busy").publish(line(type="relay.prompt", text="go"))
    rows = [row.split(maxsplit=4) for row in daemon.cli("runs", "--needs").stdout.decode().splitlines()[1:]]
    assert [(run, needs, project, last.strip()) for run, needs, _, project, last in rows] == [
        ("idle", "prompt", "shop", "[red]rm<U+001B>[2J <U+202E>x"),
        ("unsure", "answer", "-", "asks: Which database?"),
        ("asking", "decision", "-", "asks to run shell: make deploy"),
    ]
    assert daemon.cli("dismiss", "idle").stdout == b"dismissed idle\n"
    assert json.loads(daemon.cli("runs", "--needs", "prompt", "--json").stdout) == []
    one_sentence(daemon.cli("dismiss", "busy"), "does not wait for a prompt")


def test_a_question_is_listed_and_answered_with_a_text_for_each_part(daemon):
    agent, call = agent_unsure(daemon), agent_asking(daemon, "asking")
    assert "│ option: Postgres (a server)\n" in daemon.cli("approvals").stdout.decode()
    assert len(json.loads(daemon.cli("approvals", "--json").stdout)) == 1
    assert b"one TEXT for each question: 2, not 3" in daemon.cli("answer", agent.asked, *"abc").stderr
    one_sentence(daemon.cli("answer", call.asked, "yes"), "is no question")
    assert daemon.cli("answer", agent.asked, "$(id), please", "Tests, lint").returncode == 0
    assert agent.expect(op="answered")["answers"] == [["$(id), please"], ["tests", "lint"]]
    assert "│ answer: tests, lint\n" in daemon.cli("approvals", "--state", "decided").stdout.decode()


def test_an_edit_is_shown_as_a_diff_and_in_a_terminal_sent_only_once_confirmed(daemon):
    agent, fixed = agent_asking(daemon, "r1", editable=["command"]), agent_asking(daemon, "r2")
    one_sentence(daemon.cli("approve", fixed.asked, "--command", "ls"), "no command that can be edited")
    edit = ["approve", str(agent.asked), "--command", "make staging"]
    assert daemon.cli(*edit, "--scope", "run").returncode == daemon.cli(*edit[:3], " ").returncode == 2
    person = pexpect.spawn(
        RELAY[0], RELAY[1:] + edit, PATIENCE_SECONDS, env=environment(RELAY_URL=daemon.url)
    )
    person.expect("make staging.*Allow the edited call")
    person.sendline("")
    person.expect(pexpect.EOF)
    assert person.wait() == 1 and len(daemon.approvals(state="pending")) == 2

    diff = "  │ edit: command\n  │   - make deploy\n  │   + make staging\n"
    assert daemon.cli(*edit).stdout.decode().endswith(f"{diff}edited and allowed {agent.asked}\n")
    assert agent.expect(op="edited")["input"] == {"command": "make staging"}
    assert diff in daemon.cli("approvals", "--state", "decided").stdout.decode()
    assert b"edited and allowed by local: make staging" in daemon.cli("log").stdout

    same = agent_asking(daemon, "r3", editable=["command"])
    assert daemon.cli("approve", same.asked, "--command", "make deploy").stdout.endswith(b", unchanged\n")
    assert same.expect(op="decision")["allow"] is True


def test_tell_says_whether_the_message_has_arrived(daemon, spawn):
    agent = agent_idle(daemon)
    agent.publish(line(type="relay.attached", reads_messages="It reads at its next step."))
    late = daemon.cli("tell", "idle", "-", "--wait", "10ms", input=b"\xef\xbb\xbfone\r\ntwo\r\n")
    one_sentence(late, "has not read it yet. It reads at its next step.")
    assert agent.expect(op="message")["text"] == "one\ntwo"

    telling = spawn("tell", "idle", "`go`", "--wait", "1m", RELAY_URL=daemon.url)
    agent.publish(line(type="relay.message_delivered", message=agent.expect(text="`go`")["seq"]))
    assert (telling.wait(PATIENCE_SECONDS), telling.stderr.read()) == (0, b"the agent has it\n")
    assert daemon.cli("log").stdout.count(b"`go`") == 1
    agent_asking(daemon, "deaf")
    one_sentence(daemon.cli("tell", "deaf", "hello"), "does not take messages")
    assert b"10,001 characters" in daemon.cli("tell", "idle", "x" * 10_001).stderr


def test_relay_approvals_shows_an_edit_as_a_diff(daemon):
    edit = {"path": "a\n.py", "old": "x\ny", "new": "x\nz\x1b"}
    daemon.publisher().publish(line(type="relay.approval_requested", id="e", tool="edit", input=edit))
    shown = daemon.cli("approvals").stdout.decode().split("\n")
    assert shown[1:5] == ["  │ edit: a<U+000A>.py", "  │     x", "  │   - y", "  │   + z<U+001B>"]
