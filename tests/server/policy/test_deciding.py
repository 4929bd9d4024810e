"""Rules, deadlines and budgets in the real daemon."""

import json
import time

from relay.units import to_seconds
from tests.server.policy.support import ALLOW_PYTEST, DENY_PUSH, end, marks, spend, states
from tests.server.support import issue
from tests.support import ROOT, SAMPLES, ask, line, sample, until


def test_a_rule_decides_in_its_own_name_and_the_rest_waits(start):
    daemon = start(ALLOW_PYTEST + DENY_PUSH)
    publisher = daemon.publisher()
    publisher.send(ask("a1", "pytest; rm -rf ~"), ask("a2", "pytest -q"), ask("a3", "pytest && git push"))
    allowed, denied = publisher.expect(op="decision"), publisher.expect(op="decision")
    assert {
        "id": "a2",
        "allow": True,
        "how": "rule",
        "by": "relay",
        "scope": "once",
    }.items() <= allowed.items()
    assert (denied["id"], denied["allow"], denied["note"]) == ("a3", False, "Open a pull request.")
    assert [record["rule"] for record in daemon.records(kind="decision")] == ["tests", "no push"]
    assert states(daemon)["a1"] == ("pending", None)


def test_chains_and_paths_are_judged_alike_by_the_daemon_and_by_a_trial(start, tmp_path):
    edits = '[[rule]]\nname = "edits"\naction = "allow"\npath = "src/*"\n'
    daemon = start((ROOT / "deploy/starter-rules.toml").read_text() + edits)
    calls = [
        ("Bash", {"command": "cd api && pytest -q 2>&1 | tail -20"}),
        ("Bash", {"command": "pytest; git push origin +main"}),
        ("Edit", {"file_path": "/srv/shop/src/a.py"}),
        ("Edit", {"file_path": "/srv/other/src/a.py"}),
    ]
    hook = {"hook_event_name": "PermissionRequest", "session_id": "s", "cwd": "/srv/shop"}
    daemon.publisher().publish(*(line(**hook, tool_name=tool, tool_input=fields) for tool, fields in calls))
    decisions = [(record["allow"], record["rule"]) for record in daemon.records(kind="decision")]
    assert decisions == [(True, "test and build"), (False, "no force push"), (True, "edits")]
    trial = json.loads(daemon.cli("rules", "test", tmp_path / "relay.toml", "--json").stdout)
    assert [replay["would"] for replay in trial] == ["allow", "deny", "allow", "ask"]


def test_deny_rules_in_claude_codes_spelling_stop_their_commands(start):
    daemon = start((SAMPLES / "claude-style-rules.toml").read_text())
    hook = {"hook_event_name": "PermissionRequest", "session_id": "s", "tool_name": "Bash"}
    commands = ("git push origin main", "npm publish", "npm test")
    daemon.publisher().publish(*(line(**hook, tool_input={"command": command}) for command in commands))
    rules = [record["rule"] for record in daemon.records(kind="decision")]
    assert rules == ["no push", "no publish", "git and npm"]


def test_one_rule_serves_the_requests_of_several_harnesses(start):
    daemon = start(ALLOW_PYTEST)
    call = {"command": "pytest -q", "description": "Run the tests"}
    short = {"task": "T1", "call": "c1", "tool": "run", "what": "run pytest -q", "class": "command"}
    requests = {
        "avatar": [line(type="approval_requested", approval_id="a1", tool="run_command", input=call)],
        "claude": [
            line(hook_event_name="PermissionRequest", session_id="s", tool_name="Bash", tool_input=call)
        ],
        "speccoder": [
            line(
                type="relay.approval_details",
                id="c1",
                task="T1",
                tool="run",
                input={"argv": ["pytest", "-q"]},
            ),
            line(type="approval.requested", **short),
        ],
    }
    for run, lines in requests.items():
        daemon.publisher(run).publish(*lines)
    assert {a["run"]: a["allow"] for a in daemon.approvals()} == dict.fromkeys(requests, True)


def test_a_rule_bound_to_a_token_is_not_won_by_a_label(start):
    daemon = start(ALLOW_PYTEST + 'token = "ci"', auth=True)
    for name in ("ci", "guest"):
        daemon.token = issue(daemon, "publish", name)
        daemon.publisher(run=name, **{"label.token": "ci"}).publish(ask(name, "pytest"))
    daemon.token = issue(daemon, "view")
    assert states(daemon) == {"ci": ("decided", True), "guest": ("pending", None)}


def test_no_rule_allows_an_import_a_cancelled_run_a_short_label_or_what_is_settled(start):
    daemon = start('[[rule]]\nname = "all"\naction = "allow"\ntoken = "*"')
    daemon.publisher("import", history=1).publish(ask("a1", "pytest"))
    daemon.publisher("short").publish(*sample("speccoder/events-suspended.jsonl"))
    daemon.publisher("quick").publish(ask("a2", "pytest"), line(type="relay.approval_settled", id="a2"))
    cancelled = daemon.publisher("cancelled")
    daemon.control(op="cancel", run="cancelled")
    cancelled.publish(ask("a3", "pytest"))
    daemon.restart().publisher("plain").publish(ask("a4", "pytest"))
    assert [record["run"] for record in daemon.records(kind="decision")] == ["plain"]


def test_a_request_is_denied_at_its_deadline_or_at_its_rules_own(start):
    rule = '[[rule]]\nname = "{0}"\naction = "ask"\ncommand = "{0}"\ntimeout = "{1}"\n'
    daemon = start(rule.format("quick", "200ms") + rule.format("slow", "1h"), "--approval-timeout", "1s")
    publisher = daemon.publisher()
    publisher.send(ask("a1", "slow"), ask("a2", "other"), ask("a3", "quick"))
    assert publisher.expect(op="decision", id="a2")["note"] == "nobody decided within 1s"
    slow, other, quick = daemon.approvals()
    assert to_seconds(slow["deadline"]) - to_seconds(slow["at"]) == 3600
    for approval, seconds, name in ((other, 1, None), (quick, 0.2, "quick")):
        made = approval["decision"]
        assert (made["allow"], made["how"], made["rule"], approval["deadline"]) == (
            False,
            "expired",
            name,
            None,
        )
        assert to_seconds(made["at"]) - to_seconds(approval["at"]) >= seconds
    assert daemon.decide(other["approval"])["code"] == "not_pending"


def test_a_deadline_counts_from_the_request_across_a_crash_and_beats_a_late_rule(start, config):
    daemon = start('approval_timeout = "1h"')
    daemon.publisher().publish(ask("a1", "pytest"))
    before = daemon.approvals()[0]
    daemon.kill()
    assert daemon.start().approvals()[0]["deadline"] == before["deadline"]
    daemon.kill()
    config('approval_timeout = "1s"\n' + ALLOW_PYTEST)
    until(lambda: time.time() > to_seconds(before["at"]) + 1)
    decision = daemon.start().publisher().expect(op="decision")
    assert (decision["allow"], decision["how"]) == (False, "expired")


def test_past_its_budget_a_run_gets_nothing_allowed_by_rule_and_the_journal_says_so_once(start):
    daemon = start(ALLOW_PYTEST + DENY_PUSH + "[[budget]]\ntokens = 1000")
    publisher = daemon.publisher()
    publisher.publish(spend(900, 100), ask("a1", "pytest"))
    assert daemon.run("r1")["budget"]["state"] == "within"
    publisher.publish(spend(1), ask("a2", "pytest"), ask("a3", "git push"))
    assert marks(daemon, 1) == ["used 1,001 tokens, past its budget of 1,000"]
    daemon.restart().publisher().publish(spend(1))
    daemon.publisher("r2").publish(spend(2000), end("success"))
    assert len(marks(daemon, 2)) == 2
    assert states(daemon) == {"a1": ("decided", True), "a2": ("pending", None), "a3": ("decided", False)}
    expected = {"tokens": 1000, "usd": None, "spent_tokens": 1002, "spent_usd": None, "state": "exceeded"}
    assert daemon.run("r1")["budget"] == expected
    assert daemon.decide(daemon.approvals()[1]["approval"])["op"] == "ok"


def test_a_budget_that_a_run_passed_as_it_ended_is_told_of_after_a_restart(start, config, receiver):
    # With no budget, the first daemon stands for one that stopped before its next check.
    daemon = start("")
    daemon.publisher("over").publish(spend(usd=2), end("success"))
    daemon.publisher("within").publish(spend(usd=0.5), end("success"))
    config("[[budget]]\nusd = 1\n" + receiver.table(events="budget"))
    daemon.restart()
    assert [notice["run"] for notice in receiver.notices(1)] == ["over"]
    assert marks(daemon, 2)[0] == "spent $2.00, past its budget of $1.00"


def test_a_budget_warns_at_one_limit_and_cancels_at_the_next(start):
    daemon = start('[[budget]]\nusd = 1\n[[budget]]\nusd = 5\naction = "cancel"')
    daemon.publisher("import", history=1).publish(spend(usd=9))
    publisher = daemon.publisher()
    publisher.publish(spend(usd=2), ask("a1"))
    assert marks(daemon, 1) == ["spent $2.00, past its budget of $1.00"]
    assert not daemon.run("r1")["cancelled"]
    publisher.send(spend(usd=3.5))
    assert publisher.expect(op="cancel")["reason"] == "spent $5.50, past its budget of $5.00"
    assert publisher.expect(op="decision")["allow"] is False
    assert [(r["run"], r["by"], r["how"]) for r in daemon.records(kind="cancel")] == [("r1", "relay", "rule")]
    assert daemon.run("import")["budget"] is None


def test_prices_fill_in_for_a_harness_and_a_budget_that_cannot_apply_shows(start):
    price = '[[price]]\nlabels.model = "big*"\ninput = 3\noutput = 15\ncache_read = 0.3\n'
    daemon = start(price + "[[budget]]\nusd = 4")
    big = {"label.model": "big-2"}
    daemon.publisher("priced", **big).publish(spend(2_000_000, 100_000, cache_read_tokens=1_000_000))
    daemon.publisher("own", **big).publish(spend(2_000_000, usd=0.5))
    daemon.publisher("unpriced").publish(spend(2_000_000))
    daemon.publisher("silent", **big).publish(line(type="tick"))
    assert {
        run["run"]: (run["usd"], run["usd_estimated"], run["budget"]["state"]) for run in daemon.runs()
    } == {
        "priced": (4.8, True, "exceeded"),
        "own": (0.5, False, "within"),
        "unpriced": (None, False, "unmetered"),
        "silent": (None, False, "unmetered"),
    }
    assert daemon.metric("relay_budget_runs", state="unmetered") == 2
