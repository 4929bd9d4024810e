"""`relay rules list`, `add`, `remove` and `suggest`."""

import json
import shlex

from tests.server.policy.support import DENY_PUSH, decided_by_people, states
from tests.support import ask


def test_a_suggestion_is_pasted_listed_used_and_removed(start):
    daemon = start(DENY_PUSH)
    assert b"nothing to suggest" in daemon.cli("rules", "suggest").stderr
    agent = decided_by_people(daemon, ["git status -s"] * 3, **{"label.project": "it's $(here)"})
    suggested = daemon.cli("rules", "suggest")
    comment, command = suggested.stdout.decode().strip().split("\n")
    assert comment == "# 3 allowed: commands that begin with git status" and b"3 of 3" in suggested.stderr
    added = daemon.cli(*shlex.split(command)[1:], "--for", "9h")
    assert added.stdout.startswith(b"added git status: allow git status"), added.stderr
    agent.publish(ask("later", "git status"))
    rows = [" ".join(row.split()) for row in daemon.cli("rules", "list").stdout.decode().splitlines()]
    assert rows[1:] == [
        "git status allow git status … (also in chains) token local, project=it's $(here) local 1 in 8h",
        "no push deny git push … every run the file 0 never",
    ]
    assert b"1 (25%)" in daemon.cli("usage").stdout
    assert daemon.cli("rules", "remove", "git status").returncode == 0
    assert [rule["name"] for rule in json.loads(daemon.cli("rules", "list", "--json").stdout)] == ["no push"]
    log = daemon.cli("log").stdout
    assert b"rule git status added by local" in log and b"rule git status removed by local" in log


def test_mistakes_are_named_and_an_empty_option_does_not_widen_a_rule(daemon):
    add = ("add", "tests", "--action", "allow", "--command", "pytest")
    for arguments, words in [
        ((*add, "--token", ""), b"token"),
        ((*add, "--run", ""), b"a run's id"),
        ((*add, "--for", ""), b"not a duration"),
        ((*add, "--class", "files"), b"class"),
        (("remove", "tests"), b"there is no rule tests"),
    ]:
        result = daemon.cli("rules", *arguments)
        assert result.returncode and words in result.stderr and b"Traceback" not in result.stderr
    assert daemon.get("/v1/rules")["rules"] == []


def test_add_warns_of_a_dead_rule_says_when_it_ends_and_keeps_each_value_of_a_label(daemon):
    dead = daemon.cli(
        "rules", "add", "dead", "--action", "deny", "--tool", "Bash (git push:*)", "--for", "90"
    )
    assert b"is probably no tool's name" in dead.stderr and b"ends in 1m" in dead.stdout
    typo = daemon.cli("rules", "add", "typo", "--action", "deny", "--token", "locl", "--token", "loc*")
    assert typo.stderr.count(b"warning: rule typo: no publish token fits") == 1 and b"'locl'" in typo.stderr
    assert daemon.cli("rules", "list").stderr == typo.stderr
    assert daemon.cli("rules", "remove", "typo").returncode == 0
    labels = ("--label", "project=shop", "--label", "project=blog")
    assert not daemon.cli("rules", "add", "both", "--action", "deny", "--command", "make", *labels).stderr
    for project in ("shop", "blog", "wiki"):
        daemon.publisher(project, **{"label.project": project}).publish(ask(project, "make"))
    assert states(daemon) == {
        "shop": ("decided", False),
        "blog": ("decided", False),
        "wiki": ("pending", None),
    }
