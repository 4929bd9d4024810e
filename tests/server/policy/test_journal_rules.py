"""Rules that people add to a running relay."""

import pytest

from relay import units, wire
from relay.core import commands
from relay.server.auth.tokens import TokenFile
from tests.core.test_machine import machine
from tests.server.policy.support import ALLOW_PYTEST, DENY_PUSH, add_rule, end, rules, spend, states
from tests.server.support import issue, reload
from tests.support import ask, line, until

WAITS, ALLOWED, DENIED = ("pending", None), ("decided", True), ("decided", False)


def test_a_new_rule_decides_what_waits_and_what_comes_until_it_is_removed(start):
    daemon = start(DENY_PUSH)
    agent = daemon.publisher()
    agent.publish(ask("waits", "pytest -q"), ask("large", "pytest " + "x" * 5000), ask("other"))
    assert add_rule(daemon, chains=True, lasts="8h")["op"] == "ok"
    assert [agent.expect(op="decision", allow=True)["id"] for _ in range(2)] == ["waits", "large"]
    add_rule(daemon, "git", command="git", chains=True)
    agent.publish(ask("chain", "git diff && pytest"), ask("push", "git push"))
    listed = rules(daemon)
    assert [(name, rule["source"], rule["by"], rule["uses"]) for name, rule in listed.items()] == [
        ("git", "journal", "local", 1),
        ("tests", "journal", "local", 3),
        ("no push", "file", None, 1),
    ]
    lasts = units.to_seconds(listed["tests"]["expires_at"]) - units.to_seconds(listed["tests"]["at"])
    assert lasts == pytest.approx(8 * 3600, abs=5) and listed["git"]["expires_at"] is None
    assert daemon.control(op="remove_rule", name="tests")["op"] == "ok"
    agent.publish(ask("late", "pytest"))
    assert [states(daemon)[id] for id in ("other", "chain", "push", "late")] == [
        WAITS,
        ALLOWED,
        DENIED,
        WAITS,
    ]
    assert [run["run"] for run in daemon.runs()] == ["r1"]
    assert (
        daemon.metric("relay_decisions_by_rule_ratio") == daemon.metric("relay_rules", source="journal") == 1
    )


def test_bad_requests_are_refused_with_their_cause_and_change_nothing(start):
    daemon = start(DENY_PUSH)
    daemon.publisher("over").publish(end("success"))
    add_rule(daemon, "taken", action="deny")
    before = rules(daemon)
    for keys, code, words in [
        ({"name": "taken"}, "invalid", "there is a rule named taken"),
        ({"name": "no push"}, "invalid", "the settings file has"),
        ({"name": "for this run"}, "invalid", "the relay's own"),
        ({"name": "two\nlines"}, "invalid", "one line"),
        ({"command": None}, "invalid", "anyone anything"),
        ({"command": "a; b"}, "invalid", "one command"),
        ({"comand": "x"}, "invalid", "unknown key comand"),
        ({"command": ["x" * 900] * 20}, "invalid", "split it"),
        ({"action": "ask", "timeout": "9" * 400}, "invalid", "too large"),
        ({"lasts": "soon"}, "invalid", "not a duration"),
        ({"lasts": 0}, "invalid", "above zero"),
        ({"lasts": True}, "invalid", "for"),
        ({"run": "unborn"}, "not_found", "no run unborn"),
        ({"run": "*"}, "not_found", "no run *"),
        ({"run": "over"}, "not_pending", "ended"),
    ]:
        answer = add_rule(daemon, **keys)
        assert answer.get("code") == code and words in answer["message"], keys
    removals = [{"name": "no push"}, {"name": "unknown"}, {"name": "taken", "seq": 1}]
    codes = [daemon.control(op="remove_rule", **fields)["code"] for fields in removals]
    assert codes == ["invalid", "not_found", "not_found"] and rules(daemon) == before
    again = {"op": "add_rule", "rule": {"name": "keyed", "action": "ask"}, "key": "k1", "for": "9" * 400}
    assert daemon.control(**again)["seq"] == daemon.control(**again)["seq"]


def test_a_rule_for_a_run_ends_at_its_first_end_and_reaches_no_other(start):
    daemon = start('[[rule]]\nname = "filed"\naction = "allow"\ncommand = "mypy"\nrun = "r1"')
    agent = daemon.publisher()
    add_rule(daemon, run="r1")
    agent.publish(ask("own", "pytest"), ask("own filed", "mypy"))
    daemon.publisher("r10").publish(ask("other", "pytest"), ask("other filed", "mypy"))
    assert list(states(daemon).values()) == [ALLOWED, ALLOWED, WAITS, WAITS]
    agent.publish(end("success"), ask("resumed", "pytest"), ask("resumed filed", "mypy"))
    assert list(states(daemon).values())[-2:] == [WAITS, WAITS]
    assert "tests" not in rules(daemon.restart(without_index=True))


def test_a_rule_expires_and_the_journal_says_so(daemon):
    add_rule(daemon, lasts="200ms")
    (removal,) = until(lambda: daemon.records(kind="removal"))
    daemon.publisher().publish(ask("late", "pytest"))
    assert (removal["how"], rules(daemon), states(daemon)) == ("expired", {}, {"late": WAITS})
    assert add_rule(daemon)["op"] == "ok"


def test_allow_rules_outlive_a_rotation_and_end_with_their_token(start_daemon):
    daemon = start_daemon(auth=True)
    tokens, daemon.token = TokenFile(daemon.data_dir), issue(daemon, "publish")
    agent = daemon.publisher()
    daemon.token = issue(daemon, "decide")
    add_rule(daemon), add_rule(daemon, "no rm", action="deny", command="rm")
    daemon.token = tokens.rotate("oncall", 0)
    agent.publish(ask("rotated", "pytest"))
    daemon.stop()
    tokens.revoke("oncall")
    daemon.token = issue(daemon, "decide")
    assert list(rules(daemon.start())) == ["no rm"]
    assert "revoked" in until(lambda: daemon.records(kind="removal"))[0]["reason"]
    assert states(daemon) == {"rotated": ALLOWED}


def test_the_operator_turns_them_off_and_on(start, config):
    daemon = start("")
    add_rule(daemon)
    config("file_rules_only = true\n" + DENY_PUSH)
    reload(daemon)
    (agent := daemon.publisher()).publish(ask("a1", "pytest"))
    assert "settings file only" in add_rule(daemon, "another")["message"]
    assert "settings file only" in daemon.get("/v1/approvals/3/proposals")["why_not"]
    assert (list(rules(daemon)), states(daemon)) == (["no push"], {"a1": WAITS})
    config("")
    reload(daemon)
    assert agent.expect(op="decision")["allow"]


def test_rules_and_their_uses_outlive_retention_and_a_rebuild(start_daemon):
    daemon = start_daemon("--segment-size", "4KiB", "--retain-size", "16KiB")
    add_rule(daemon), add_rule(daemon, "gone", command="mypy")
    agent = daemon.publisher()
    agent.publish(ask("a1", "pytest"))
    last = daemon.control(op="remove_rule", name="gone")["seq"]
    before = rules(daemon)

    def removed():
        agent.publish(*[line(type="relay.note", text=f"{agent.pos} {n} " * 100) for n in range(10)])
        return min(int(path.name[:20]) for path in daemon.journal_dir.glob("0*")) > last

    until(removed)
    assert rules(daemon.restart(without_index=True)) == before and before["tests"]["uses"] == 1
    daemon.publisher().publish(ask("a2", "pytest"), ask("a3", "mypy"))
    assert (states(daemon)["a2"], states(daemon)["a3"]) == (ALLOWED, WAITS)


def test_a_pending_request_says_why_it_is_asked(start):
    daemon = start(ALLOW_PYTEST + "chains = true\n[[budget]]\ntokens = 10")
    daemon.publisher().publish(ask("chain", "pytest && npm publish"), ask("allowed", "pytest"))
    daemon.publisher("costly").publish(spend(11), ask("budget", "pytest"))
    assert [approval["why"] for approval in daemon.approvals()] == [
        "No rule allows `npm publish`.",
        "",
        "The run is over budget, so only a person can allow this: it used 11 tokens, past its budget of 10.",
    ]
    assert b"No rule allows `npm publish`." in daemon.cli("approvals").stdout


def test_their_number_is_bounded_and_a_limited_caller_reaches_only_what_is_theirs():
    core, now = machine(), units.now()
    core.apply(commands.Open(now, "r1", "s1", "api"))

    def code_of(command):
        (reply,) = core.apply(command)
        return reply.code if isinstance(reply, wire.Error) else "ok"

    assert (
        code_of(commands.Limited(["web-*"], commands.AddRule(now, "a", "web", b"{}", run="r1")))
        == "not_found"
    )
    codes = [code_of(commands.AddRule(now, name, "ada", b"{}", rules_max=2)) for name in "abc"]
    assert codes == ["ok", "ok", "invalid"]
    assert code_of(commands.Limited(["web-*"], commands.RemoveRule(now, "a", "web"))) == "not_found"
    assert code_of(commands.Limited(["web-*"], commands.RemoveRule(now, "a", "ada"))) == "ok"
    assert code_of(commands.AddRule(now, "c", "ada", b"{}", rules_max=2)) == "ok"
