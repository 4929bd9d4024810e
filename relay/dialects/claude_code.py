"""Claude Code: the object that each of its hooks reads from standard input."""

import hashlib
from typing import Any

import msgspec

from relay.dialects import facts
from relay.dialects.base import Entry, Event, describe_call
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

# These ask for an answer in words, which an allow cannot carry.
TERMINAL_TOOLS = frozenset({"AskUserQuestion", "ExitPlanMode"})
# The class of call, for rules.
_CATEGORIES = {
    **dict.fromkeys(("Bash", "PowerShell"), "command"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "write"),
    **dict.fromkeys(("WebFetch", "WebSearch"), "network"),
}


class HookEvent(Event, tag_field="hook_event_name", kw_only=True):
    dialect = "claude-code"
    session_id: str
    cwd: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None

    def rests(self) -> bool:
        """Between two hooks no process of ours is there to hold a connection."""
        return True


class SessionStart(HookEvent, tag="SessionStart"):
    source: str | None = None

    def describe(self) -> str:
        return f"session started ({self.source or 'startup'})"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(),)


class UserPromptSubmit(HookEvent, tag="UserPromptSubmit"):
    prompt: str = ""

    def describe(self) -> str:
        return f"prompt: {self.prompt}"

    def entry(self) -> Entry:
        return Entry("prompt", self.prompt)

    def facts(self) -> tuple[Fact, ...]:
        # A denial in the terminal fires no hook. The next prompt shows that the dialog is gone.
        return (facts.Started(self.prompt), facts.TaskStopped(""))


class _ToolEvent(HookEvent):
    tool_name: str
    tool_input: Any = None
    tool_use_id: str = ""

    @property
    def arguments(self) -> dict[str, Any]:
        if isinstance(self.tool_input, dict):
            return self.tool_input
        return {} if self.tool_input is None else {"input": self.tool_input}

    @property
    def call_id(self) -> str:
        """A PermissionRequest has no id, so a call is known by who makes it and what it is."""
        call = msgspec.json.encode([self.agent_id, self.tool_name, self.arguments], order="sorted")
        return f"call-{hashlib.sha256(call).hexdigest()[:24]}"

    def describe(self) -> str:
        return describe_call(self.tool_name, self.arguments)


class PreToolUse(_ToolEvent, tag="PreToolUse"):
    def entry(self) -> Entry:
        return Entry("call", key=self.tool_use_id, arguments=self.arguments)


class PermissionRequest(_ToolEvent, tag="PermissionRequest"):
    permission_suggestions: list[Any] | None = None

    @property
    def suggested_rules(self) -> list[dict[str, Any]]:
        """The rules that the terminal would offer with "don't ask again"."""
        return [
            rule
            for offer in self.permission_suggestions or ()
            if isinstance(offer, dict) and (offer.get("type"), offer.get("behavior")) == ("addRules", "allow")
            if isinstance(offer.get("rules"), list)
            for rule in offer["rules"]
            if isinstance(rule, dict)
        ]

    def describe(self) -> str:
        if self.tool_name in TERMINAL_TOOLS:
            return f"waits in the terminal: {self.tool_name}"
        return f"asks to run {super().describe()}"

    def entry(self) -> Entry:
        return Entry("note" if self.tool_name in TERMINAL_TOOLS else "approval")

    def facts(self) -> tuple[Fact, ...]:
        if self.tool_name in TERMINAL_TOOLS:
            return ()
        rules = ", ".join(map(_spell_rule, self.suggested_rules))
        scopes = {"run": f"{rules} for the rest of the session"} if rules else {}
        reason = f"asked by the subagent {self.agent_type}" if self.agent_id and self.agent_type else ""
        call = (self.call_id, self.tool_name, reason, self.arguments)
        return (facts.Asked(*call, category=category_of(self.tool_name), scopes=scopes),)


class _ToolResult(_ToolEvent):
    def facts(self) -> tuple[Fact, ...]:
        # An allow in the terminal fires no hook either, but the call has run.
        return (facts.Settled(self.call_id, True, "", "terminal"),)


class PostToolUse(_ToolResult, tag="PostToolUse"):
    tool_response: Any = None

    def describe(self) -> str:
        return f"finished {super().describe()}"

    def entry(self) -> Entry:
        return Entry("result", _spell_response(self.tool_response), self.tool_use_id, True)


class PostToolUseFailure(_ToolResult, tag="PostToolUseFailure"):
    error: str = ""

    def describe(self) -> str:
        return f"failed {super().describe()}"

    def entry(self) -> Entry:
        return Entry("result", self.error, self.tool_use_id, False)


class Notification(HookEvent, tag="Notification"):
    message: str = ""

    def describe(self) -> str:
        return self.message or self.type


class Stop(HookEvent, tag="Stop"):
    """A turn is over. The session is not."""

    last_assistant_message: str | None = None

    def describe(self) -> str:
        return self.last_assistant_message or "turn ended"

    def entry(self) -> Entry:
        return Entry("said", self.last_assistant_message or "")

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(""),)


class StopFailure(HookEvent, tag="StopFailure"):
    error: Any = None

    def describe(self) -> str:
        return f"turn failed: {self.error}"

    def entry(self) -> Entry:
        return Entry("note", ok=False)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(""),)


class SubagentStart(HookEvent, tag="SubagentStart"):
    def describe(self) -> str:
        return f"subagent started: {self.agent_type}"

    def entry(self) -> Entry:
        return Entry("stage", key=self.agent_id or "", opens=True)


class SubagentStop(HookEvent, tag="SubagentStop"):
    last_assistant_message: str | None = None

    def describe(self) -> str:
        return f"subagent finished: {self.agent_type}"

    def entry(self) -> Entry:
        return Entry("stage", self.last_assistant_message or "", self.agent_id or "")


class SessionEnd(HookEvent, tag="SessionEnd"):
    reason: str | None = None

    def describe(self) -> str:
        return f"session ended ({self.reason or 'other'})"

    def entry(self) -> Entry:
        return Entry("task")

    def facts(self) -> tuple[Fact, ...]:
        # Claude Code does not say whether the work succeeded.
        return (facts.Ended(self.reason),)


def category_of(tool: str) -> str:
    return "mcp" if tool.startswith("mcp__") else _CATEGORIES.get(tool, "")


def _spell_rule(rule: dict[str, Any]) -> str:
    tool, content = rule.get("toolName"), rule.get("ruleContent")
    return f"{tool}({content})" if content else f"every {tool} call"


def _spell_response(response: Any) -> str:
    if isinstance(response, dict) and "stdout" in response:
        return "\n".join(str(response[name]) for name in ("stdout", "stderr") if response.get(name))
    return response if isinstance(response, str) else msgspec.json.encode(response).decode()


# Nothing is read from these but their names.
_PLAIN = (
    *("Setup", "InstructionsLoaded", "UserPromptExpansion", "MessageDisplay", "PostToolBatch"),
    *("PermissionDenied", "TaskCreated", "TaskCompleted", "TeammateIdle", "ConfigChange", "CwdChanged"),
    *("DirectoryAdded", "FileChanged", "WorktreeCreate", "WorktreeRemove", "PreCompact", "PostCompact"),
    *("Elicitation", "ElicitationResult"),
)

DIALECT = Dialect(
    "claude-code",
    *(SessionStart, UserPromptSubmit, PreToolUse, PermissionRequest, PostToolUse, PostToolUseFailure),
    *(Notification, Stop, StopFailure, SubagentStart, SubagentStop, SessionEnd),
    *(type(name, (HookEvent,), {}, tag=name) for name in _PLAIN),
)
