"""Claude Code's hooks: which of them ask, how they are answered, and the settings that call them."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from relay import wire
from relay.adapters.hooks.harness import Asking, HookCall, Options, Verdict, parse
from relay.client import naming
from relay.client.errors import RelayError

# Apart from the terminal's requests, which the end of a turn abandons.
HEADLESS_TASK = "headless"
# As in the dialect, which is too slow to import here: these need an answer in words.
TERMINAL_TOOLS = ("AskUserQuestion", "ExitPlanMode")
EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Notification",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "StopFailure",
    "SessionEnd",
)


class _Input(msgspec.Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""


class ClaudeCode(HookCall):
    name = "claude-code"

    def __init__(self, data: bytes, options: Options) -> None:
        self._data = data
        self._options = options
        self._input = given = parse(data, _Input)
        self.session = given.session_id
        self.directory = os.environ.get("CLAUDE_PROJECT_DIR") or given.cwd
        self.begins_session = given.hook_event_name == "SessionStart"

    def is_request(self) -> bool:
        event, tool, options = self._input.hook_event_name, self._input.tool_name, self._options
        if tool in TERMINAL_TOOLS:
            return False
        if event == "PreToolUse" and options.headless:
            return options.tools is None or bool(options.tools.fullmatch(tool))
        return event == "PermissionRequest"

    def asking(self, clean: Callable[[bytes], bytes]) -> Asking:
        from relay.dialects.claude_code import PermissionRequest, category_of

        call = self._input
        if call.hook_event_name == "PermissionRequest":
            return Asking(parse(clean(self._data), PermissionRequest).call_id)
        id = call.tool_use_id or naming.new_id("call")
        arguments = call.tool_input if isinstance(call.tool_input, dict) else {"input": call.tool_input}
        request = {"type": "relay.approval_requested", "id": id, "task": HEADLESS_TASK}
        request |= {"tool": call.tool_name, "class": category_of(call.tool_name)}
        return Asking(id, HEADLESS_TASK, [clean(wire.encode(request | {"input": arguments}))])

    def answer(self, verdict: Verdict) -> object:
        from relay.dialects.claude_code import PermissionRequest

        event = self._input.hook_event_name
        remembers = verdict.remember and event == "PermissionRequest"
        return _answer(
            event, verdict, parse(self._data, PermissionRequest).suggested_rules if remembers else []
        )

    @classmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        event = "PreToolUse"
        with suppress(RelayError):
            event = parse(data, _Input).hook_event_name
        return (
            _answer(event, Verdict(False, words), [])
            if event in ("PreToolUse", "PermissionRequest")
            else None
        )

    @classmethod
    def settings(cls, command: str, options: Options) -> object:
        handler: dict[str, object] = {"type": "command", "command": command}
        waiting = ("PermissionRequest", "PreToolUse") if options.headless else ("PermissionRequest",)
        timed = handler | {"timeout": math.ceil(options.timeout)}
        return {"hooks": {event: [{"hooks": [timed if event in waiting else handler]}] for event in EVENTS}}


def _answer(event: str, verdict: Verdict, rules: list[dict[str, Any]]) -> object:
    behavior = "allow" if verdict.allow else "deny"
    answer: dict[str, Any]
    if event == "PreToolUse":
        answer = {"permissionDecision": behavior}
        if not verdict.allow:
            answer["permissionDecisionReason"] = verdict.words
    else:
        decision: dict[str, Any] = {"behavior": behavior}
        if not verdict.allow:
            decision |= {"message": verdict.words} | ({"interrupt": True} if verdict.stop else {})
        elif rules:
            # Claude Code suggests saving them in a file. A decision's scope ends with the run.
            grant = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
            decision["updatedPermissions"] = [grant]
        answer = {"decision": decision}
    output: dict[str, Any] = {"hookSpecificOutput": {"hookEventName": event} | answer}
    if verdict.stop and event == "PreToolUse":
        output |= {"continue": False, "stopReason": verdict.words}
    return output
