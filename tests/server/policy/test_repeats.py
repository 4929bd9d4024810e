"""Scope `run`, where the relay keeps it."""

import pytest

from relay.core import repeats
from relay.core.calls import set_aside
from relay.dialects.facts import Asked
from relay.server.auth.tokens import TokenFile
from tests.server.policy.support import end, spend, states
from tests.server.support import issue, reload
from tests.support import ask, line

WAITS, ALLOWED = ("pending", None), ("decided", True)


def allow_for_the_run(daemon, id):
    (approval,) = [approval for approval in daemon.approvals() if approval["id"] == id]
    assert daemon.decide(approval["approval"], scope="run")["op"] == "ok"


@pytest.mark.parametrize("command", ["make deploy", "make " + "x" * 5000], ids=["small", "set aside"])
def test_identical_calls_of_one_run_are_allowed_once_each_until_it_ends(daemon, command):
    agent = daemon.publisher()
    agent.publish(ask("first", command), ask("waiting", command), ask("longer", f"{command} now"))
    assert daemon.approvals()[0]["scopes"] == {"run": repeats.COVERS}
    allow_for_the_run(daemon, "first")
    told = [agent.expect(op="decision") for _ in range(2)]
    assert [(one["id"], one["scope"], one["how"]) for one in told] == [
        ("first", "once", "person"),
        ("waiting", "once", "rule"),
    ]
    agent = daemon.restart(without_index=True).publisher()
    assert agent.expect(op="decision", id="first")["scope"] == "once"
    other_tool = line(type="relay.approval_requested", id="tool", tool="ssh", input={"command": command})
    agent.publish(ask("later", command, reason="other words"), other_tool)
    daemon.publisher("r2").publish(ask("elsewhere", command))
    assert states(daemon) == dict.fromkeys(("first", "waiting", "later"), ALLOWED) | dict.fromkeys(
        ("longer", "tool", "elsewhere"), WAITS
    )
    assert b"allowed by an earlier allow for this run" in daemon.cli("log").stdout
    agent.publish(end("success"), ask("resumed", command))
    assert states(daemon)["resumed"] == WAITS


@pytest.mark.parametrize("command", ["make", "make " + "x" * 5000], ids=["small", "set aside"])
def test_a_request_that_offers_only_its_task_can_be_allowed_for_the_run_too(daemon, command):
    agent, own = daemon.publisher(), {"task": "the same command"}
    agent.publish(*(ask(id, command, task=id, scopes=own) for id in ("T1", "T2", "T3")))
    first, *_ = sorted(daemon.approvals(), key=lambda approval: approval["approval"])
    assert first["scopes"] == own | {"run": repeats.COVERS}
    daemon.decide(first["approval"], scope="task")
    allow_for_the_run(daemon, "T2")
    told = [agent.expect(op="decision") for _ in range(3)]
    assert [(one["id"], one["scope"], one["how"]) for one in told] == [
        ("T1", "task", "person"),
        ("T2", "once", "person"),
        ("T3", "once", "rule"),
    ]


def test_approve_says_when_its_scope_is_not_on_offer(daemon):
    daemon.publisher().publish(ask("plain"), ask("masked", "curl -u [masked]"))
    numbers = {approval["id"]: str(approval["approval"]) for approval in daemon.approvals()}
    said = {id: daemon.cli("approve", number, "--scope", "run") for id, number in numbers.items()}
    assert not said["plain"].stderr and b"does not offer the scope run" in said["masked"].stderr
    assert states(daemon) == {"plain": ALLOWED, "masked": ALLOWED}


def test_it_yields_to_deny_and_ask_rules_a_cancel_and_a_budget(start, config):
    daemon = start("[[budget]]\ntokens = 10")
    agents = {name: daemon.publisher(name) for name in ("deny", "ask", "cancel", "budget", "plain")}
    for name, agent in agents.items():
        agent.publish(ask(f"first {name}", name))
        allow_for_the_run(daemon, f"first {name}")
    rule = '[[rule]]\nname = "{0}"\naction = "{0}"\ncommand = "{0}"\n'
    config("[[budget]]\ntokens = 10\n" + rule.format("deny") + rule.format("ask"))
    reload(daemon)
    daemon.control(op="cancel", run="cancel")
    agents["budget"].publish(spend(11))
    for name, agent in agents.items():
        agent.publish(ask(name, name))
    assert [states(daemon)[name] for name in agents] == [("decided", False), WAITS, WAITS, WAITS, ALLOWED]


def test_it_ends_with_the_token_that_gave_it(start_daemon):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "publish")
    agent = daemon.publisher()
    agent.publish(ask("first"))
    daemon.token = issue(daemon, "decide")
    allow_for_the_run(daemon, "first")
    agent.publish(ask("before"))
    TokenFile(daemon.data_dir).revoke("oncall")
    daemon.token = issue(daemon, "decide")
    agent.publish(ask("after"))
    assert states(daemon) == {"first": ALLOWED, "before": ALLOWED, "after": WAITS}


@pytest.mark.parametrize(
    "fields",
    [
        {"input": {}},
        {"cut": True},
        {"input": {"command": "curl -u [masked]"}},
        {"input": {"command": "curl -u [masked]" + " " * 5000}},
        {"scopes": {"run": "the same file"}},
        {"category": "plan"},
        {"questions": 1},
    ],
)
def test_calls_that_may_differ_unseen_and_those_with_a_run_scope_of_their_own_are_not_kept(fields):
    call = Asked("a1", "shell", **{"input": {"command": "make"}} | fields)
    assert repeats.fingerprint(set_aside(call, 1)) == ""


def test_the_order_of_fields_does_not_matter_and_their_types_do():
    inputs = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": True, "b": 2}, {"a": "1", "b": 2}]
    first, *others = (repeats.fingerprint(Asked("a1", "tool", input=input)) for input in inputs)
    assert [other == first for other in others] == [True, False, False]
