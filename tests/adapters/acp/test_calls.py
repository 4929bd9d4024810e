"""What rules and people see of a call, in the shapes that real agents send."""

import msgspec
import pytest

from relay.adapters.acp import agents
from relay.adapters.acp.calls import Calls, describe
from relay.core.rules import judge, parse_rule
from relay.dialects import decode
from relay.dialects.acp import Permission
from tests.adapters.acp.support import CLAUDE, SESSION, chose
from tests.client.support import pending
from tests.support import line

PYTEST = {"command": "pytest"}
ALLOW_TESTS = {"name": "tests", "action": "allow", "command": "pytest"}
NO_FORCE = '[[rule]]\nname = "no force"\naction = "deny"\ncommand = "git push --force"\n'
PUSH = {"command": "git push --force origin main", "description": "Publish"}
GEMINI_MCP = {"gemini-cli": {"mcp": {"server_name": "prod", "tool_name": "ssh_exec"}}}
CODEX_MCP = {"server": "prod", "tool": "ssh_exec", "arguments": PYTEST}


def asked(agent, call, announced=None):
    calls, id = Calls(), {"toolCallId": "t1"}
    if announced:
        calls.remember({"sessionUpdate": "tool_call"} | id | announced)
    request = msgspec.convert({"sessionId": SESSION, "toolCall": id | call, "options": []}, Permission)
    request.tool_call, first = calls.asked_for(request.tool_call)
    return describe(request, first, agent)


def action(call, *rules, labels=None):
    return judge([parse_rule(rule) for rule in rules], call, "agent", labels or {}).action


def deny(**conditions):
    return {"name": "no", "action": "deny"} | conditions


MCP_CALLS = [
    (agents.CLAUDE, {"kind": "other", "name": "mcp__prod__ssh_exec", "rawInput": PYTEST}, None),
    (agents.CODEX, {}, {"kind": "execute", "rawInput": CODEX_MCP, "_meta": {"is_mcp_tool_call": True}}),
    (agents.GEMINI, {"kind": "other", "title": "pytest", "_meta": GEMINI_MCP}, None),
    (agents.COPILOT, {"kind": "other", "title": "ssh_exec", "rawInput": PYTEST}, {"title": "prod-ssh_exec"}),
]


@pytest.mark.parametrize(("agent", "call", "announced"), MCP_CALLS)
def test_an_mcp_call_is_denied_by_its_name_and_never_passes_as_a_command(agent, call, announced):
    call = asked(agent, call, announced)
    assert (call.tool, call.category) == ("mcp__prod__ssh_exec", "mcp")
    assert action(call, ALLOW_TESTS) == "ask"
    assert action(call, ALLOW_TESTS, deny(**{"class": "mcp"})) == "deny"
    assert action(call, ALLOW_TESTS, deny(tool="mcp__prod__*")) == "deny"


def test_a_call_that_is_not_known_to_be_a_shells_is_not_allowed_by_its_command():
    first = {"title": "prod_ssh_exec", "kind": "other"}
    call = asked(agents.OPENCODE, {"kind": "other", "rawInput": PYTEST}, first)
    assert (call.tool, call.category, action(call, ALLOW_TESTS)) == ("prod_ssh_exec", "mcp", "ask")
    assert action(asked(agents.Agent(), {"kind": "other", "rawInput": PYTEST}), ALLOW_TESTS) == "ask"


@pytest.mark.parametrize(
    ("agent", "call", "tool"),
    [
        (agents.CLAUDE, {"name": "Bash", "rawInput": {"command": "pytest -q"}}, "Bash"),
        (agents.CODEX, {"rawInput": {"command": "pytest -q", "cwd": "/work/shop"}}, "execute"),
        (agents.GEMINI, {"title": "pytest -q", "content": [], "locations": []}, "execute"),
        (agents.GEMINI, {"title": "pytest -q", "toolCallId": "run_shell_command__1"}, "run_shell_command"),
        (agents.COPILOT, {"rawInput": {"command": "pytest -q", "commands": ["pytest -q"]}}, "execute"),
    ],
)
def test_a_command_is_shown_whole_and_a_rule_can_allow_it(agent, call, tool):
    call = asked(agent, {"kind": "execute"} | call)
    assert (call.tool, call.input["command"], call.cut) == (tool, "pytest -q", False)
    assert action(call, ALLOW_TESTS) == action(call, ALLOW_TESTS | {"tool": tool}) == "allow"


def test_a_title_may_be_a_summary_so_it_can_deny_and_never_allow():
    call = asked(agents.Agent(), {"kind": "execute", "title": "pytest -q"})
    assert (call.input, call.cut, action(call, ALLOW_TESTS)) == ({"command": "pytest -q"}, True, "ask")
    assert action(call, deny(command="pytest")) == "deny"


def test_commands_that_are_not_part_of_copilots_command_keep_it_from_a_rule():
    call = asked(agents.COPILOT, {"kind": "execute", "rawInput": PYTEST | {"commands": ["rm -rf /srv"]}})
    assert call.input["commands"] == ["rm -rf /srv"] and action(call, ALLOW_TESTS) == "ask"


def test_released_rules_on_the_kind_and_on_the_harness_acp_still_deny():
    call = asked(agents.CLAUDE, {"kind": "execute", "name": "Bash", "rawInput": PYTEST})
    labels = {"harness": "claude-agent-acp", "protocol": "acp"}
    assert action(call, ALLOW_TESTS, deny(tool="execute")) == "deny"
    assert action(call, ALLOW_TESTS, deny(labels={"harness": "acp"}), labels=labels) == "deny"


def test_a_stored_line_keeps_its_released_meaning():
    call = {"toolCallId": "t1", "kind": "other", "name": "mcp__prod__ssh_exec", "rawInput": PYTEST}
    options = [{"optionId": "always", "name": "Always", "kind": "allow_always"}]
    params = {"sessionId": "s", "toolCall": call, "options": options}
    event = decode(line(jsonrpc="2.0", id=1, method="session/request_permission", params=params))
    (old,), (new,) = event.facts_as_released(), event.facts()
    assert (old.tool, old.category, old.kind, list(old.scopes)) == ("other", "", "", ["run"])
    assert action(new, ALLOW_TESTS) == "ask" and action(new, deny(tool="mcp__prod__*")) == "deny"


@pytest.mark.parametrize("when", ["before", "after", "after it is shown"])
def test_an_input_that_comes_beside_an_empty_request_is_shown_and_judged(start, converse, when):
    talk, empty = converse(daemon := start(NO_FORCE)), {"title": "bash", "kind": "execute", "rawInput": {}}
    talk.prompt(), talk.update("tool_call", toolCallId="t1", **empty)
    if when != "before":
        talk.ask(**empty)
    if when == "after it is shown":
        assert pending(daemon)["cut"]
    talk.update("tool_call_update", toolCallId="t1", status="in_progress", rawInput=PUSH)
    if when == "before":
        talk.ask(**empty)
    assert talk.agent.hears()["result"] == chose("reject_once")
    last = daemon.approvals()[-1]
    assert (last["input"], last["cut"], last["decision"]["rule"]) == (PUSH, False, "no force")
    assert not daemon.approvals(state="pending")


def test_a_rules_path_starts_from_the_sessions_directory(start, converse):
    talk = converse(
        daemon := start('[[rule]]\nname = "src"\naction = "allow"\nclass = "write"\npath = "src/*"\n')
    )
    talk.prompt()
    for id, path in (("t1", "/work/other/src/cart.py"), ("t2", "/work/shop/src/cart.py")):
        request = talk.ask(toolCallId=id, kind="edit", rawInput={"file_path": path, "content": ""})
    assert talk.agent.hears() == {"jsonrpc": "2.0", "id": request, "result": chose("allow_once")}
    assert pending(daemon)["id"] == "t1"


def test_the_relay_keeps_an_allow_for_the_run_and_the_agent_never_learns_of_it(daemon, converse):
    talk = converse(daemon, CLAUDE)
    talk.prompt(), talk.ask_to_run("git push")
    daemon.decide(pending(daemon)["approval"], scope="run")
    assert talk.agent.hears()["result"] == chose("allow_once")
    talk.ask_to_run("git push", toolCallId="t2")
    assert talk.agent.hears()["result"] == chose("allow_once")
    assert talk.close()["labels"]["harness"] == "claude-agent-acp"

    resumed = converse(daemon, CLAUDE, method="session/load")
    resumed.prompt(), resumed.ask_to_run("git push", toolCallId="t3")
    daemon.decide(pending(daemon)["approval"], False)
    assert resumed.agent.hears()["result"] == chose("reject_once")
