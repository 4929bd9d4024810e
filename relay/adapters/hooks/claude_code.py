"""Claude Code's hooks: which of them ask, how they are answered, and the settings that call them."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from relay import wire
from relay.adapters.hooks.allowed_calls import AllowedCalls
from relay.adapters.hooks.harness import (
    Asking,
    HookCall,
    Options,
    Verdict,
    parse,
    relay_line,
    specific_output,
)
from relay.client import naming
from relay.client.errors import RelayError

if TYPE_CHECKING:
    from relay.dialects.claude_code import PermissionRequest
    from relay.dialects.facts import Asked
    from relay.dialects.relay import Question

# Headless requests get their own task, since the end of a turn abandons those of the default task.
HEADLESS_TASK = "headless"
QUESTION_TOOL, PLAN_TOOL = "AskUserQuestion", "ExitPlanMode"
# These need an answer in words, so they are relayed from their dialog, and not gated before the call.
TERMINAL_TOOLS = (QUESTION_TOOL, PLAN_TOOL)
COMMAND_TOOLS = ("Bash", "PowerShell", "Monitor")
# A skill's inline command has an event of its own in place of PreToolUse.
BEFORE_CALL = ("PreToolUse", "PreSkillShellCommand")
AFTER_CALL = ("PostToolUse", "PostToolUseFailure")
TURN_ENDS = ("Stop", "StopFailure")
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "MessageDisplay", *BEFORE_CALL, "PermissionRequest", *AFTER_CALL),
    *("Notification", "SubagentStart", "SubagentStop", *TURN_ENDS, "SessionEnd"),
)
# After these, a hook stays in the background to start the next turn with a person's message.
WAKING_EVENTS = ("UserPromptSubmit", "Stop")
WAKING_SECONDS = 7 * 86400
# Larger inputs are not editable, because offering an edit publishes the input a second time.
EDITABLE_BYTES_MAX = 256 << 10
SAYING_CHARS_MAX = 64 << 10
# How long a dialog must be gone to count as answered. Claude Code may work briefly between two dialogs.
DIALOG_GAP_SECONDS = 1.0


class _Process(Struct):
    """The status file of a running Claude Code."""

    status: str


class _Input(Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    transcript_path: str | None = None
    agent_id: str | None = None
    notification_type: Any = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""
    last_assistant_message: str | None = None
    delta: str = ""
    final: bool = True


class ClaudeCode(HookCall):
    name = "claude-code"
    reads_messages = "Claude Code reads a message after its next tool call, or at once if it is idle."
    stops_silently = True

    def __init__(self, data: bytes, options: Options) -> None:
        self._data = data
        self._options = options
        self._input = given = parse(data, _Input)
        self._event = event = given.hook_event_name
        self._attended = options.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "1"
        self._dialog_seen_at = math.inf
        self.session, self.subagent = given.session_id, given.agent_id or ""
        self.directory = options.environ.get("CLAUDE_PROJECT_DIR") or given.cwd
        self.begins_session, self.ends_session = event == "SessionStart", event == "SessionEnd"
        self.is_prompt = event == "UserPromptSubmit" and not self._is_injected()
        self.precedes_call = event in BEFORE_CALL
        self.takes_messages = event in (*AFTER_CALL, "Stop")
        # Under `claude -p`, a hook in the background would hold up the turn.
        self.may_stay = self._attended
        if self.subagent:
            return
        if event in TURN_ENDS or given.notification_type == "idle_prompt":
            self.idle = True
        elif event in ("UserPromptSubmit", *BEFORE_CALL):
            self.idle = False

    def _is_injected(self) -> bool:
        from relay.dialects.claude_code import UserPromptSubmit

        return parse(self._data, UserPromptSubmit).injected

    def catch_up(self) -> list[bytes]:
        # Without the helper, reading the transcript would dominate a hook's time, so only a few hooks do it.
        seldom = self._event in (*TURN_ENDS, "SubagentStop", "SessionEnd")
        if not (self._input.transcript_path and (self._options.agent or seldom)):
            return []
        from relay.adapters.hooks.claude_code_usage import new_totals

        # In a terminal, Claude Code makes model calls that no transcript has, such as for a title.
        return new_totals(self._input.transcript_path, self.state, partial=self._attended)

    def lines(self) -> list[bytes]:
        given = self._input
        if self._event == "MessageDisplay":
            return self._said(given.delta, given.final)
        if self._event == "PermissionRequest" and given.tool_input in self._allowed:
            return []
        earlier = self._said("", True)
        if self._event == "Stop" and not self._is_news(given.last_assistant_message or "", "stop"):
            whole = parse(self._data, dict[str, Any])
            return [*earlier, msgspec.json.encode(whole | {"last_assistant_message": None})]
        if self._event == "UserPromptSubmit":
            self.state.pop("said", None)
        if self.ends_session and not self._attended:
            from relay.adapters.hooks.claude_code_usage import last_error

            # `claude -p` exits without waiting for its StopFailure hook.
            if error := last_error(self.state):
                earlier.append(relay_line("turn_ended", failed=True, error=error))
        return [*earlier, self._data]

    def _said(self, piece: str, final: bool) -> list[bytes]:
        """Collect the model's text, which arrives a few lines per hook. Publish it once it is complete."""
        saying = self.state.setdefault("saying", {})
        text = saying.pop(self.subagent, "") + piece
        if not final and len(text) < SAYING_CHARS_MAX:
            saying[self.subagent] = text
        elif text.strip() and (self.subagent or self._is_news(text, "display")):
            return [relay_line("said", text=text, task=self.subagent)]
        return []

    def _is_news(self, text: str, source: str) -> bool:
        """Whether this text is new. A turn's last text comes from both the display and Stop, in any order."""
        digest = wire.line_digest(text.strip().encode())
        earlier_digest, earlier_source = self.state.pop("said", ("", ""))
        if earlier_digest == digest and earlier_source != source:
            return False
        self.state["said"] = [digest, source]
        return True

    def asking(self, clean: Callable[[bytes], bytes]) -> Asking | None:
        if self._event == "PermissionRequest" and self._input.tool_input not in self._allowed:
            return self._dialog(_as_request(clean(self._data)))
        if not (self._event in BEFORE_CALL and self._is_gated()):
            return None
        from relay.adapters.request_lines import request_for

        call = self._described(_as_request(clean(self._data)))
        call.id, call.task = self._input.tool_use_id or naming.new_id("call"), HEADLESS_TASK
        return Asking(call.id, [self._data, msgspec.json.encode(request_for(call))], call.task)

    def _is_gated(self) -> bool:
        tool, pattern = self._input.tool_name, self._options.tools
        if not self._options.headless or tool in TERMINAL_TOOLS:
            return False
        # A pattern that matches Bash also gates the other tools that run commands.
        names = (tool, "Bash") if tool in COMMAND_TOOLS else (tool,)
        return pattern is None or any(map(pattern.fullmatch, names))

    def _dialog(self, request: "PermissionRequest") -> Asking | None:
        from relay.adapters.request_lines import details_of, request_for

        call = self._described(request)
        if call.tool == QUESTION_TOOL:
            if not (questions := self._questions()):
                return None
            asked = relay_line("question_asked", id=call.id, questions=questions, subagent=self.subagent)
            return Asking(call.id, [self._data, asked])
        if call.tool == PLAN_TOOL:
            if not isinstance(plan := call.input.get("plan"), str):
                return None
            call.category, call.input, call.editable = "plan", {"plan": plan}, []
            return Asking(call.id, [self._data, msgspec.json.encode(request_for(call))])
        if not call.editable:
            return Asking(call.id, [self._data])
        call.reason, call.scopes = request.reason, request.scopes
        return Asking(call.id, [msgspec.json.encode(details_of(call)), self._data])

    def _described(self, request: "PermissionRequest") -> "Asked":
        from relay.dialects.facts import Asked

        call = Asked(request.call_id, request.tool_name, input=request.arguments, subagent=self.subagent)
        runs_command = call.tool in COMMAND_TOOLS
        call.category, call.directory = "command" if runs_command else request.category, self._input.cwd or ""
        # A hook can refuse a skill's inline command, but not change it.
        can_change = self._event != "PreSkillShellCommand" and isinstance(self._input.tool_input, dict)
        if can_change and len(self._data) <= EDITABLE_BYTES_MAX:
            call.editable = [name for name in call.input if name == "command" or not runs_command]
        return call

    def _questions(self) -> "list[Question]":
        from relay.adapters.questions import questions_in

        return questions_in(self._input.tool_input)

    @property
    def _allowed(self) -> AllowedCalls:
        return AllowedCalls(self.state, self.subagent, self._input.tool_name)

    def gives_way(self) -> bool:
        """Whether the terminal's dialog has closed. An allow there fires no hook until the call ends."""
        environ = self._options.environ
        if self._event != "PermissionRequest" or self.subagent or not self._options.agent:
            return False
        directory = environ.get("CLAUDE_CONFIG_DIR") or os.path.join(environ.get("HOME", ""), ".claude")
        path = os.path.join(directory, "sessions", f"{self._options.agent}.json")
        with suppress(OSError, RelayError), open(path, "rb") as file:
            if parse(file.read(), _Process).status != "waiting":
                return time.monotonic() - self._dialog_seen_at > DIALOG_GAP_SECONDS
            self._dialog_seen_at = time.monotonic()
        return False

    def answer(self, verdict: Verdict | None) -> object | None:
        given = self._input
        if self._event in AFTER_CALL:
            self._allowed.finish(given.tool_use_id)
        if verdict is None:
            is_repeat = self._event == "PermissionRequest" and self._allowed.use(given.tool_input)
            return _answer(self._event, Verdict(True)) if is_repeat else None
        changed = self._changed_input(verdict)
        if self._event in BEFORE_CALL and verdict.allow:
            self._allowed.add(given.tool_use_id, changed or given.tool_input)
        return _answer(self._event, verdict, changed, self._permissions(verdict))

    def _changed_input(self, verdict: Verdict) -> dict[str, Any] | None:
        """Apply edits or answers to the hook's own input, since the relay's copy may be masked."""
        changes = verdict.changes
        if verdict.answers:
            pairs = zip(self._questions(), verdict.answers, strict=True)
            changes = {"answers": {one.text: ", ".join(chosen) for one, chosen in pairs}}
        elif not (changes or self._input.tool_name == PLAN_TOOL):
            return None
        return dict(self._input.tool_input) | changes

    def _permissions(self, verdict: Verdict) -> list[dict[str, Any]]:
        if self._input.tool_name == PLAN_TOOL:
            # Otherwise Claude Code could go on in a mode that asks less.
            return [{"type": "setMode", "mode": "default", "destination": "session"}]
        if not (verdict.remember and self._event == "PermissionRequest"):
            return []
        # Claude Code suggests saving the rules in a file, but a decision's scope ends with the run.
        rules = _as_request(self._data).suggested_rules
        grant = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
        return [grant] if rules else []

    def tell(self, text: str) -> object:
        return specific_output(self._event, additionalContext=text)

    @classmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        event = "PreToolUse"
        with suppress(RelayError):
            event = parse(data, _Input).hook_event_name
        return _answer(event, Verdict(False, words)) if event in (*BEFORE_CALL, "PermissionRequest") else None

    @classmethod
    def settings(cls, command: str, options: Options) -> object:
        handler: dict[str, object] = {"type": "command", "command": command}
        waiting = ("PermissionRequest", *BEFORE_CALL) if options.headless else ("PermissionRequest",)
        timed = handler | {"timeout": math.ceil(options.timeout)}
        hooks = {event: [{"hooks": [timed if event in waiting else handler]}] for event in EVENTS}
        waking = handler | {"command": f"{command} --wake", "asyncRewake": True, "timeout": WAKING_SECONDS}
        for event in WAKING_EVENTS if "--agent=" in command else ():
            hooks[event].append({"hooks": [waking]})
        return {"hooks": hooks}


def _as_request(data: bytes) -> "PermissionRequest":
    """Parse any hook input about a call as if it were that call's PermissionRequest."""
    from relay.dialects.claude_code import PermissionRequest

    fields = parse(data, dict[str, Any]) | {"hook_event_name": "PermissionRequest"}
    return parse(msgspec.json.encode(fields), PermissionRequest)


def _answer(
    event: str, verdict: Verdict, changed: dict[str, Any] | None = None, permissions: Sequence[object] = ()
) -> object:
    behavior = "allow" if verdict.allow else "deny"
    updated = {"updatedInput": changed} if verdict.allow and changed is not None else {}
    answer: dict[str, Any]
    if event in BEFORE_CALL:
        answer = {"permissionDecision": behavior} | updated
        if not verdict.allow:
            answer["permissionDecisionReason"] = verdict.words
    else:
        decision: dict[str, Any] = {"behavior": behavior} | updated
        if not verdict.allow:
            decision |= {"message": verdict.words} | ({"interrupt": True} if verdict.stop else {})
        elif permissions:
            decision["updatedPermissions"] = permissions
        answer = {"decision": decision}
    output = specific_output(event, **answer)
    if verdict.stop and event in BEFORE_CALL:
        output |= {"continue": False, "stopReason": verdict.words}
    return output
