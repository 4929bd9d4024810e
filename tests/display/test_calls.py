"""The records of one call become one call, in whichever order and by whichever names a harness sends them."""

import json

from msgspec import Raw

from relay import wire
from relay.dialects.decoding import decode
from relay.display.calls import Calls
from tests.support import ask, line, sample


def calls_in(*steps):
    """A step is a line, or the fields of a decision on the latest request."""
    folding, found = Calls(), {}
    for seq, step in enumerate(steps, 1):
        place = {"seq": seq, "at": "", "run": "r"}
        if isinstance(step, dict):
            number = max(call.approval or 0 for call in found)
            made = {"id": "", "scope": "once", "by": "oncall", "how": "person", "note": ""}
            record = wire.DecisionRecord(**place, approval=number, **made | step)
        else:
            event = decode(step)
            names = {"dialect": event.dialect, "type": event.type}
            record = wire.EventRecord(**place, stream="s", pos=seq, **names, event=Raw(step))
        if joined := folding.add(record):
            found[joined[1]] = None
    return [(call.summary, str(call.verdict or ""), call.state) for call in found]


def call(id, command, **fields):
    return line(type="relay.tool_call", id=id, tool="shell", input={"command": command}, **fields)


def result(id, ok=True):
    return line(type="relay.tool_result", id=id, ok=ok)


def hook(name, id=None, **fields):
    about = {"tool_name": "Bash", "tool_input": {"command": "make"}} | ({"tool_use_id": id} if id else {})
    return json.dumps({"hook_event_name": name, "session_id": "s", **about, **fields})


def test_a_denied_call_does_not_take_the_result_of_its_repetition():
    asking = hook("PermissionRequest")
    assert calls_in(
        *(hook("PreToolUse", "1"), asking, {"allow": False}),
        *(hook("PreToolUse", "2"), asking, {"allow": True}, hook("PostToolUseFailure", "2")),
    ) == [("Bash: make", "denied by oncall", "denied"), ("Bash: make", "allowed by oncall", "failed")]


def test_a_request_joins_the_call_of_its_own_subagent():
    steps = call("1", "make", task="a"), call("2", "make", task="b"), ask("x", "make", subagent="a")
    assert [state for *_, state in calls_in(*steps, result("2"))] == ["asked", "finished"]


def test_a_request_that_names_no_subagent_joins_the_call_of_one():
    steps = call("1", "make", task="a"), ask("x", "make"), {"allow": True}, result("1")
    assert calls_in(*steps) == [("shell: make", "allowed by oncall", "finished")]


def test_an_edited_call_is_shown_as_it_ran():
    edit = {"kind": "edit", "allow": True, "input": {"command": "make staging"}}
    assert calls_in(ask("a", "make prod"), edit, call("1", "make staging"), result("1")) == [
        ("shell: make staging", "edited and allowed by oncall", "finished")
    ]


def test_a_denial_that_the_harness_reports_as_a_failure_is_a_denial():
    assert (
        calls_in(call("1", "rm x"), ask("1", "rm x"), {"allow": False}, result("1", False))[0][2] == "denied"
    )


def test_a_harness_that_asks_first_and_has_grants_gives_one_call_each():
    found = calls_in(*sample("avatar/05-remember-grant-two-repl-goals.jsonl"))
    tests = [(verdict, state) for summary, verdict, state in found if "pytest" in summary]
    granted = "allowed by an earlier, wider approval"
    assert tests[:2] == [("allowed in the harness (human)", "failed"), (granted, "finished")]
    assert all(summary and state in ("finished", "failed") for summary, _, state in found)


def test_a_title_in_the_models_words_does_not_stand_in_for_the_command():
    def acp(method, **params):
        return line(jsonrpc="2.0", id=1, method=f"session/{method}", params={"sessionId": "s", **params})

    titled = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Tidy up", "kind": "execute"}
    whole = titled | {"rawInput": {"command": "rm -rf src"}}
    asking = acp("request_permission", toolCall=whole, options=[])
    assert calls_in(acp("update", update=whole)) == [("rm -rf src", "", "started")]
    assert calls_in(acp("update", update=titled), asking) == [("execute: rm -rf src", "", "asked")]
    assert decode(asking).summarize() == "asks to run rm -rf src"
