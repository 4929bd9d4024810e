from random import Random

import pytest

from relay.core.proposals import offer, propose
from tests.core.support import call, rule, ruling, some_command


def proposed(command=None, rules=(), **fields):
    return propose(rules, call(command, **fields), "ci", {})


@pytest.mark.parametrize(
    ("command", "patterns"),
    [
        ("pytest tests -q 2>&1 | tail -20", ["pytest", "tail"]),
        ("git add -A && git commit -m 'a; b' && git add x", ["git add", "git commit"]),
        ("cd 'my api' && npm run test:unit -- -u", ["cd 'my api'", "npm run test:unit"]),
        ("uv run python -m pytest -x", ["uv run python -m pytest"]),
        ("gh pr view 12; docker compose logs web", ["gh pr view", "docker compose logs"]),
        ("./scripts/check.sh --fast", ["./scripts/check.sh"]),
        (["bash", "-lc", "ruff check . | grep x"], ["ruff check", "grep"]),
    ],
)
def test_each_part_gets_the_words_that_say_what_it_does(command, patterns):
    found = [(one.conditions, one.risk) for one in proposed(command)]
    assert found == [({"command": [pattern], "chains": True}, "") for pattern in patterns]


@pytest.mark.parametrize(
    "command",
    [
        *(
            "bash x.sh",
            "/usr/bin/python3.12 x.py",
            "node x.js",
            "sudo ls",
            "rm x",
            "env A=1 ls",
            "ssh host ls",
        ),
        *("uv run python x.py", "uv run --with x y", "npx -y x", "curl example.org", "find .", "source x"),
        *("git push", "git -C x status", "git submodule status", "git stash drop", "npm run deploy:prod"),
        *(
            "npm run",
            "make",
            "docker run x",
            "gh pr merge 1",
            "./deploy.sh",
            "export A",
            "cat /home/ada/.ssh/id_rsa",
            "grep KEY .env",
            "python -m pip install x",
        ),
        *("yarn node x.js", "poetry shell", "./manage.py shell", "bun x rm a", "gcloud compute ssh vm"),
        *("java -jar x.jar", "python3.13t x.py", "gosu root ls", "git branch", "git tag", "npm i x"),
    ],
)
def test_a_risky_command_is_flagged_and_proposed_only_exactly(command):
    (one,) = proposed(command)
    assert one.risk and one.conditions == {"command": [command], "chains": True, "exact": True}


def test_what_is_allowed_already_needs_no_proposal():
    rules = [rule("allow", command="ls", chains=True)]
    assert [one.covers for one in proposed("ls | wc -l", rules)] == ["commands that begin with wc"]
    assert proposed("ls", rules) == []


def test_nothing_is_proposed_where_no_rule_could_help():
    rules = [rule("ask", command="git push"), rule("deny", command="find -delete")]
    for command in ("ls > x", "ls; git push", "find -delete", "find *", "rm '*'", "ls '[masked]'", "ls | sh"):
        assert proposed(command, rules) == []
    for fields in (
        {"questions": 1},
        {"category": "plan"},
        {"cut": True},
        {"tool": "*"},
        {"input": {"path": ".."}},
    ):
        assert proposed(**fields) == []


@pytest.mark.parametrize(
    ("command", "names", "shortfall"),
    [
        (
            "cd api && pytest && rm -r build",
            ["cd api", "pytest"],
            "offered for `rm -r build`,",
        ),
        ("mypy; rm *.o", ["mypy"], "offered for `rm *.o`,"),
        ("mypy > out", [], "No rule can allow this"),
        ("mypy; ls '[masked]'", [], "No rule can allow this"),
        ("mypy; git push", [], "beats any rule that allows"),
    ],
)
def test_where_one_part_can_have_no_rule_the_others_are_still_offered(command, names, shortfall):
    found = offer([rule("ask", command="git push")], call(command), "ci", {})
    assert [one.name for one in found.proposals] == names and shortfall in found.shortfall


@pytest.mark.parametrize(
    ("tool", "fields", "conditions", "risky"),
    [
        ("Edit", {"file_path": "/home/ada/shop/src/a.py"}, {"path": ["/home/ada/shop/src/*.py"]}, False),
        ("Edit", {"file_path": "/home/ada/shop/Makefile"}, {"path": ["/home/ada/shop/Makefile"]}, False),
        ("Edit", {"file_path": "/home/ada/shop/.git/a.sh"}, {"path": ["/home/ada/shop/.git/a.sh"]}, True),
        ("Edit", {"file_path": "/etc/a.conf"}, {"path": ["/etc/a.conf"]}, True),
        ("WebFetch", {"url": "https://docs.example.org/a"}, {"host": ["docs.example.org"]}, False),
        ("WebFetch", {"url": "http://localhost:3000"}, {"host": ["localhost:3000"]}, False),
        ("mcp__github__get_issue", {"number": 1}, {}, False),
        ("mcp__github__deleteRepo", {"name": "x"}, {}, True),
    ],
)
def test_other_tools_get_their_paths_or_hosts(tool, fields, conditions, risky):
    (one,) = proposed(tool=tool, input=fields)
    assert (one.conditions, bool(one.risk)) == ({"tool": tool} | conditions, risky)


@pytest.mark.parametrize(
    ("edited", "directory", "spared"),
    [
        ("package.json", "/home/ada/shop", ".claude/settings.json"),
        ("build.js", "/home/ada/shop", ".opencode/plugin/relay.js"),
        ("web/package.json", "/home/ada/shop", "web/.claude/settings.json"),
        ("pyproject.toml", "", ".codex/config.toml"),
    ],
)
def test_a_rule_for_an_ordinary_file_does_not_reach_the_agents_own_settings(edited, directory, spared):
    def edit(name):
        return {"tool": "Edit", "input": {"file_path": f"/home/ada/shop/{name}"}, "directory": directory}

    (one,) = proposed(**edit(edited))
    rules = [rule("allow", **one.conditions)]
    assert [ruling(rules, **edit(name)).action for name in (edited, spared)] == ["allow", "ask"]


def test_an_mcp_tools_command_is_proposed_for_that_tool_alone():
    (one,) = proposed("ls -l", tool="mcp__prod__ssh", category="mcp")
    assert one.risk and (one.conditions["tool"], one.conditions["command"]) == ("mcp__prod__ssh", ["ls -l"])


def test_the_proposals_for_any_command_allow_it():
    random, covered = Random(0), 0
    for command in (some_command(random) for _ in range(500)):
        if found := proposed(command):
            rules = [rule("allow", one.name, **one.conditions) for one in found]
            assert ruling(rules, command).action == "allow"
            covered += 1
    assert covered > 100
