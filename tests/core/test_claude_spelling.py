import pytest

from tests.core.support import rule, ruling


@pytest.mark.parametrize("action", ["deny", "ask"])
@pytest.mark.parametrize(
    ("condition", "tool", "stopped", "spared"),
    [
        ({"command": "git push:*"}, "Bash", {"command": "git push"}, {"command": "git status"}),
        ({"command": "git push *"}, "shell", {"command": "git push"}, {"command": "git pushy"}),
        ({"command": "npm run test:*"}, "Bash", {"command": "npm run test:unit"}, {"command": "npm run x"}),
        ({"tool": "Bash(npm publish:*)"}, "Bash", {"command": "ls; npm publish -f"}, {"command": "npm test"}),
        ({"tool": ["x", "Bash(rm -rf *)"]}, "Bash", {"command": "rm -fr x"}, {"command": "rm x"}),
        ({"tool": "Bash(curl * | sh)"}, "Bash", {"command": "curl x | sh"}, {"command": "curl x"}),
        ({"tool": "Read(./.env)"}, "Read", {"file_path": "/a/.env"}, {"file_path": "/a/env"}),
        ({"tool": "Read(~/.aws/**)"}, "Grep", {"path": "/home/ada/.aws"}, {"path": "/home/ada/x"}),
        ({"tool": "Edit(/docs/**)"}, "Write", {"file_path": "/a/docs/b/c"}, {"file_path": "/a/src/c"}),
        ({"tool": "Edit(//etc/**)"}, "Edit", {"file_path": "/etc/x"}, {"file_path": "/a/etc/x"}),
        (
            {"tool": "WebFetch(domain:a.test)"},
            "WebFetch",
            {"url": "http://a.test/"},
            {"url": "http://b.test/"},
        ),
        ({"tool": "Agent(Explore)"}, "Agent", {"subagent_type": "Explore"}, {"subagent_type": "Plan"}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_deny_and_ask_rules_also_match_as_claude_code_means_them(action, condition, tool, stopped, spared):
    rules = [rule("allow", token="ci"), rule(action, **condition)]
    assert ruling(rules, tool=tool, input=stopped).rule == action
    assert ruling(rules, tool=tool, input=spared).rule == "allow"
    assert rules[1].warnings() == []


def test_a_whole_tool_or_server_may_be_named_that_way():
    rules = [rule("deny", tool=["Bash(*)", "mcp__prod"])]
    found = [
        ruling(rules, tool=tool).action for tool in ("Bash", "mcp__prod__ssh", "mcp__prod2__ssh", "Edit")
    ]
    assert found == ["deny", "deny", "ask", "ask"]


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ({"command": "git status:*"}, 'write "git status"'),
        ({"tool": "Bash(git status:*)"}, 'write tool = "Bash" and command = "git status"'),
        ({"tool": "WebFetch(domain:a.test)"}, 'write tool = "WebFetch" and host = "a.test"'),
        ({"tool": "mcp__github"}, 'write tool = "mcp__github__*"'),
    ],
)
def test_an_allow_rule_keeps_its_meaning_and_gets_a_warning(condition, advice):
    allowing = rule("allow", "mine", chains=True, **condition)
    assert ruling([allowing], "git status", tool="Bash").action == "ask"
    (warning,) = allowing.warnings()
    assert warning.startswith("rule mine: ") and warning.endswith(advice)


@pytest.mark.parametrize("tool", ["Bash (git push:*)", "Bash(git push:*", "git push:*"])
def test_a_near_miss_gets_a_warning_in_a_deny_rule_too(tool):
    (warning,) = rule("deny", tool=tool).warnings()
    assert "is probably no tool's name" in warning


def test_a_list_that_is_written_as_one_string_gets_a_warning():
    lists = {
        "tool": "Edit|Write",
        "token": "ci,dev",
        "command": "git push, npm publish",
        "path": ".env, .git",
    }
    for key, pattern in lists.items():
        (warning,) = rule("deny", **{key: pattern}).warnings()
        assert f'{key} = "{pattern}" is read as one pattern' in warning
    assert rule("deny", tool="Bash(curl * | sh)", command=["cut -f1,2", "echo 'a, b'"]).warnings() == []
