import json

import pytest

from relay.dialects import NotAnEvent, decode
from tests.support import line, sample

HOOKS = sample("claude-code-hooks.jsonl")
OPTIONS = [{"optionId": "y", "name": "Yes", "kind": "allow_once"}]


def rpc(method, **params):
    return line(jsonrpc="2.0", id=1, method=method, params={"sessionId": "s", **params})


def update(kind, **fields):
    return rpc("session/update", update={"sessionUpdate": kind, **fields})


def test_a_claude_code_session_reads_as_one_run_whose_prompt_the_terminal_answered(daemon):
    assert daemon.publisher().publish(*HOOKS) == []
    records = daemon.records(kind="event")
    assert [r["type"] for r in records] == [json.loads(hook)["hook_event_name"] for hook in HOOKS]
    assert {r["dialect"] for r in records} == {"claude-code"}
    [approval] = daemon.approvals()
    assert (approval["class"], approval["state"], approval["allow"]) == ("command", "settled", True)
    assert approval["scopes"] == {"run": "Bash(pytest -q tests/test_price.py) for the rest of the session"}
    run = daemon.run("r1")
    assert (run["state"], run["goal"]) == ("ended", "The price test fails. Find the cause and fix it.")


def test_a_subagents_call_does_not_settle_the_same_call_of_its_parent(daemon):
    daemon.publisher().publish(HOOKS[3], json.dumps(json.loads(HOOKS[5]) | {"agent_id": "a1"}))
    assert daemon.approvals()[0]["state"] == "pending"


def test_a_call_and_its_result_share_a_key():
    text = [{"type": "content", "content": {"type": "text", "text": "3 passed"}}]
    call = decode(update("tool_call", toolCallId="c1", title="Run tests")).entry()
    result = decode(update("tool_call_update", toolCallId="c1", status="completed", content=text)).entry()
    assert (call.role, result.role, result.key, result.detail) == ("call", "result", call.key, "3 passed")
    assert decode(HOOKS[2]).entry().key == decode(HOOKS[5]).entry().key != ""


def test_a_call_unfolds_to_its_arguments_and_a_thought_stays_apart_from_a_message():
    call = decode(update("tool_call", toolCallId="c1", rawInput={"command": "ls"})).entry()
    assert call.arguments == {"command": "ls"}
    assert decode(HOOKS[2]).entry().arguments == json.loads(HOOKS[2])["tool_input"]
    thought, message = (decode(update(f"agent_{kind}_chunk")).entry() for kind in ("thought", "message"))
    assert thought.key != message.key


@pytest.mark.parametrize(
    ("message", "minor"),
    [
        (rpc("initialize"), True),
        (line(jsonrpc="2.0", id=1, result={}), True),
        (update("tool_call_update", toolCallId="c1", status="in_progress"), True),
        (update("tool_call_update", toolCallId="c1", status="failed"), False),
        (update("a_kind_from_next_year"), False),
        (rpc("fs/write_text_file"), False),
        (line(jsonrpc="2.0", id=1, result={"stopReason": "refusal"}), False),
        (line(jsonrpc="2.0", id=1, error={"code": -32603}), False),
    ],
)
def test_only_acp_bookkeeping_is_folded_away_in_a_timeline(message, minor):
    assert decode(message).entry().minor is minor


def test_acp_cost_is_a_running_total(daemon):
    costs = [update("usage_update", cost={"amount": usd, "currency": "USD"}) for usd in (0.25, 1)]
    daemon.publisher().publish(*costs, update("usage_update", cost={"amount": 900, "currency": "JPY"}))
    assert daemon.run("r1")["usd"] == 1


def test_an_acp_request_without_its_input_is_marked_as_cut(daemon):
    request = rpc("session/request_permission", toolCall={"toolCallId": "c1"}, options=OPTIONS)
    daemon.publisher().publish(request)
    [approval] = daemon.approvals()
    assert (approval["id"], approval["dialect"], approval["cut"]) == ("c1", "acp", True)


@pytest.mark.parametrize(
    ("text", "dialect", "name"),
    [
        (line(jsonrpc="2.0", id=3, result={"stopReason": "end_turn"}), "acp", "response"),
        (rpc("session/new"), "acp", "session/new"),
        (update("a_kind_from_next_year"), "acp", "session/update"),
        (rpc("_vendor/ping"), "other", "_vendor/ping"),
        (line(method="session/prompt"), "other", ""),
        (line(hook_event_name="PreCompact", session_id="s"), "claude-code", "PreCompact"),
        (line(hook_event_name="FromNextYear", session_id="s"), "other", "FromNextYear"),
    ],
)
def test_each_line_is_recognised_by_itself(text, dialect, name):
    event = decode(text)
    assert (event.dialect, event.type) == (dialect, name)


@pytest.mark.parametrize("odd", [None, 7, -(10**400), "x", [], [[1]], {}, {"text": 1}, [{"type": []}]])
@pytest.mark.parametrize("kind", ["agent_message_chunk", "tool_call_update", "plan", "usage_update"])
def test_odd_values_in_open_fields_are_still_shown(kind, odd):
    fields = dict.fromkeys(("content", "entries", "status", "title", "toolCallId"), odd)
    offers = [odd, {"type": "addRules", "behavior": "allow", "rules": odd}]
    hook = json.loads(HOOKS[3]) | {"tool_input": odd, "permission_suggestions": offers}
    for text in (update(kind, cost={"currency": "USD", "amount": odd}, **fields), json.dumps(hook)):
        event = decode(text)
        assert event.summarize() and event.entry().role and len(event.facts()) <= 1


def test_a_missing_field_is_named():
    with pytest.raises(NotAnEvent, match="lacks the field options"):
        decode(rpc("session/request_permission", toolCall={"toolCallId": "c1"}))
    with pytest.raises(NotAnEvent, match="PreToolUse lacks the field tool_name"):
        decode(line(hook_event_name="PreToolUse", session_id="s"))
