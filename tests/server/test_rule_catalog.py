"""Proposals for one request, and suggestions from many."""

from tests.server.policy.support import DENY_PUSH, add_rule, decided_by_people
from tests.support import ask

SHOP = {"label.project": "shop"}


def proposals_for(daemon, command, run="r1", **query):
    daemon.publisher(run, f"s{len(daemon.peers)}", **query).publish(ask(f"p{len(daemon.peers)}", command))
    return daemon.get(f"/v1/approvals/{daemon.approvals()[-1]['approval']}/proposals")


def suggested(daemon):
    return [one["rule"]["command"][0] for one in daemon.get("/v1/rules/suggestions")["suggestions"]]


def test_each_part_that_is_not_allowed_gets_a_rule_with_what_it_would_have_covered(start):
    daemon = start(DENY_PUSH)
    add_rule(daemon, "git commit", command="tail", chains=True)
    decided_by_people(daemon, ["git commit -m one", "mypy ."], **SHOP)
    decided_by_people(daemon, ["!git commit --amend", "git commit -m two; make"], "r2", **SHOP)
    daemon.publisher("r3").publish(ask("waits", "git commit -m three"))
    run, project, token = proposals_for(daemon, "mypy src | tail -3 && git commit -m x")["reaches"]
    assert [one["rule"] for one in project["proposals"]] == [
        {"name": name, "action": "allow", "token": "local", "labels": {"project": "shop"}}
        | {"command": [command], "chains": True}
        for name, command in (("mypy", "mypy"), ("git commit (2)", "git commit"))
    ]
    assert run["proposals"][0]["rule"]["run"] == "r1"
    past = [reach["proposals"][1]["past"] for reach in (run, project, token)]
    assert [(one["requests"], one["denied"], one["waiting"]) for one in past] == [
        (1, 0, 0),
        (2, 1, 0),
        (3, 1, 1),
    ]
    assert past[2]["examples"][0] == "git commit --amend"
    agent = daemon.publisher("r4", **SHOP)
    agent.publish(ask("a1", "mypy && git commit"))
    for proposal in project["proposals"]:
        assert daemon.control(op="add_rule", rule=proposal["rule"])["op"] == "ok"
    assert agent.expect(op="decision")["allow"]


def test_no_rule_is_proposed_where_none_could_allow_and_a_star_is_no_project(daemon):
    refused = proposals_for(daemon, "make > out")
    assert refused["reaches"] == [] and "No rule can allow this" in refused["why_not"]
    starred = proposals_for(daemon, "mypy", "r2", **{"label.project": "*"})
    assert [reach["name"] for reach in starred["reaches"]] == ["run", "token"]
    assert daemon.request("/v1/approvals/999/proposals")[0] == 404


def test_suggestions_are_what_people_always_allowed_and_nothing_that_runs_anything(daemon):
    unsafe = ["bash run.sh", "python x.py", "sudo ls", "rm -rf build", "node -e 1", "env ls", "ls && rm x"]
    once_denied = ["cargo test", "cargo test", "cargo test", "!make $(cargo test)"]
    chain = ["mypy src | tail -5"] * 4
    decided_by_people(
        daemon, [*unsafe * 3, *once_denied, *chain, *["git status"] * 5, "ruff check", "ruff check"]
    )
    assert suggested(daemon) == ["git status", "mypy", "tail"]
    found = daemon.get("/v1/rules/suggestions")
    assert (found["saved"], found["requests"]) == (9, 36)
    daemon.control(op="add_rule", rule=found["suggestions"][0]["rule"])
    assert suggested(daemon) == ["mypy", "tail"]


def test_an_edit_and_a_rules_own_decision_are_no_allow_by_a_person(daemon):
    add_rule(daemon)
    daemon.publisher().publish(
        *(ask(f"edit{n}", "git status", editable=["command"]) for n in range(3)),
        *(ask(f"rule{n}", "pytest") for n in range(3)),
    )
    for approval in daemon.approvals(state="pending"):
        assert (
            daemon.control(op="edit", approval=approval["approval"], input={"command": "git diff"})["op"]
            == "ok"
        )
    daemon.control(op="remove_rule", name="tests")
    assert suggested(daemon) == []
