"""Claude Code: the object that each of its hooks reads from standard input."""

from typing import Any

import msgspec

from relay.dialects import facts
from relay.dialects.base import Entry, Event, arguments_of, derive_call_id, describe_call
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

# These tools need an answer in words, which a plain allow cannot carry.
TERMINAL_TOOLS = frozenset({"AskUserQuestion", "ExitPlanMode"})
SUBAGENT_TOOLS = ("Agent", "Task")
# Each tool's class, which rules match on.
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
        """Always true: without the helper, nothing holds a connection between two hooks."""
        return True

    @property
    def subagent(self) -> str:
        return self.agent_id or ""


class SessionStart(HookEvent, tag="SessionStart"):
    source: str | None = None

    def describe(self) -> str:
        return f"session started ({self.source or 'startup'})"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(),)


class UserPromptSubmit(HookEvent, tag="UserPromptSubmit"):
    prompt: str = ""
    source: Any = None

    @property
    def injected(self) -> bool:
        """Whether Claude Code wrote the prompt itself, as when a background task ends or a timer fires."""
        return self.source not in (None, "user", "sdk") or self.prompt.startswith("<task-notification>")

    def describe(self) -> str:
        return "woken with no prompt from a person" if self.injected else f"prompt: {self.prompt}"

    def entry(self) -> Entry:
        return Entry("note", self.prompt, minor=True) if self.injected else Entry("prompt", self.prompt)

    def facts(self) -> tuple[Fact, ...]:
        if self.injected:
            return (facts.Working(),)
        # A denial in the terminal fires no hook. The next prompt shows that the dialog is gone.
        return (facts.Prompted(self.prompt), facts.TaskStopped(""))

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.Started(self.prompt), facts.TaskStopped(""))


class _ToolEvent(HookEvent):
    tool_name: str
    tool_input: Any = None
    tool_use_id: str = ""

    @property
    def arguments(self) -> dict[str, Any]:
        return arguments_of(self.tool_input)

    @property
    def category(self) -> str:
        return category_of(self.tool_name)

    @property
    def call_id(self) -> str:
        """A derived id, since a PermissionRequest has none of its own."""
        # The rest of these tools' input changes once they are answered.
        arguments = self.arguments.get("questions") if self.tool_name in TERMINAL_TOOLS else self.arguments
        return derive_call_id(self.agent_id, self.tool_name, arguments)

    def describe(self) -> str:
        return describe_call(self.tool_name, self.arguments)


class PreToolUse(_ToolEvent, tag="PreToolUse"):
    def entry(self) -> Entry:
        entry = Entry("call", key=self.tool_use_id, task=self.subagent, arguments=self.arguments)
        entry.delegates = self.tool_name in SUBAGENT_TOOLS
        return entry

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(self.subagent),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return ()


class PreSkillShellCommand(PreToolUse, tag="PreSkillShellCommand"):
    """A command in a skill's text, which runs as the skill is loaded. No event tells how it ended."""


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

    @property
    def scopes(self) -> dict[str, str]:
        rules = ", ".join(map(_spell_rule, self.suggested_rules))
        return {"run": f"{rules} for the rest of the session"} if rules else {}

    @property
    def reason(self) -> str:
        return f"asked by the subagent {self.agent_type}" if self.agent_id and self.agent_type else ""

    def describe(self) -> str:
        if self.tool_name in TERMINAL_TOOLS:
            return f"waits for an answer: {self.tool_name}"
        return f"asks to run {super().describe()}"

    def entry(self) -> Entry:
        return Entry("note" if self.tool_name in TERMINAL_TOOLS else "approval", task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        return self._asked(self.subagent)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return self._asked("")

    def _asked(self, subagent: str) -> tuple[Fact, ...]:
        """Build the request. Questions and plans make none: a hook that can answer them sends its own."""
        if self.tool_name in TERMINAL_TOOLS:
            return ()
        call = (self.call_id, self.tool_name, self.reason, self.arguments)
        asked = facts.Asked(*call, category=self.category, scopes=self.scopes, subagent=subagent)
        asked.directory = facts.directory_of(self.cwd)
        return (asked,)


class _ToolResult(_ToolEvent):
    def facts(self) -> tuple[Fact, ...]:
        # An allow in the terminal fires no hook, so a result is the first sign of it.
        return (facts.Settled(self.call_id, True, "", "terminal"),)


class PostToolUse(_ToolResult, tag="PostToolUse"):
    tool_response: Any = None

    def describe(self) -> str:
        return f"finished {super().describe()}"

    def entry(self) -> Entry:
        return Entry("result", _spell_response(self.tool_response), self.tool_use_id, True, self.subagent)


class PostToolUseFailure(_ToolResult, tag="PostToolUseFailure"):
    error: str = ""

    def describe(self) -> str:
        return f"failed {super().describe()}"

    def entry(self) -> Entry:
        return Entry("result", self.error, self.tool_use_id, False, self.subagent)


class Notification(HookEvent, tag="Notification"):
    message: str = ""
    notification_type: Any = None

    def describe(self) -> str:
        return self.message or self.type

    def entry(self) -> Entry:
        return Entry("note", minor=self.notification_type in ("idle_prompt", "permission_prompt"))

    def facts(self) -> tuple[Fact, ...]:
        # A turn that is interrupted in the terminal has no Stop.
        return (facts.TurnEnded(),) if self.notification_type == "idle_prompt" else ()

    def facts_as_released(self) -> tuple[Fact, ...]:
        return ()


class _TurnEnd(HookEvent):
    """The end of a turn. The session goes on."""

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(""),)


class Stop(_TurnEnd, tag="Stop"):
    last_assistant_message: str | None = None
    background_tasks: Any = None

    def describe(self) -> str:
        return self.last_assistant_message or "turn ended"

    def entry(self) -> Entry:
        words = self.last_assistant_message
        return Entry("said", words) if words else Entry("note", minor=True)

    def facts(self) -> tuple[Fact, ...]:
        tasks = self.background_tasks
        # A subagent that is killed has no SubagentStop, so check the list of background tasks.
        alone = isinstance(tasks, list) and not any(isinstance(t, dict) and "agent_type" in t for t in tasks)
        said = facts.Said(self.last_assistant_message or "")
        return (said, facts.TaskStopped(""), facts.TurnEnded(no_subagents=alone))


class StopFailure(_TurnEnd, tag="StopFailure"):
    error: Any = None

    def describe(self) -> str:
        return f"turn failed: {self.error}"

    def entry(self) -> Entry:
        return Entry("note", ok=False, task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        stopped = facts.TaskStopped(self.subagent)
        if self.subagent:
            return (stopped,)
        return (stopped, facts.Erred(self.describe()), facts.TurnEnded(failed=True))


class _SubagentEvent(HookEvent):
    def facts_as_released(self) -> tuple[Fact, ...]:
        return ()


class SubagentStart(_SubagentEvent, tag="SubagentStart"):
    def describe(self) -> str:
        return f"subagent started: {self.agent_type}"

    def entry(self) -> Entry:
        return Entry("stage", key=self.subagent, task=self.subagent, opens=True)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(self.subagent, starts=True),)


class SubagentStop(_SubagentEvent, tag="SubagentStop"):
    last_assistant_message: str | None = None

    def describe(self) -> str:
        return f"subagent finished: {self.agent_type}"

    def entry(self) -> Entry:
        return Entry("stage", self.last_assistant_message or "", self.subagent, task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(self.subagent),) if self.subagent else ()


class SessionEnd(HookEvent, tag="SessionEnd"):
    reason: str | None = None

    def describe(self) -> str:
        return f"session ended ({self.reason or 'other'})"

    def entry(self) -> Entry:
        return Entry("task")

    def facts(self) -> tuple[Fact, ...]:
        # Claude Code does not say whether the work succeeded.
        return (facts.Ended(None, assumed=True),)

    def facts_as_released(self) -> tuple[Fact, ...]:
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


# Hooks of which only the name is read.
_PLAIN = (
    *("Setup", "InstructionsLoaded", "UserPromptExpansion", "MessageDisplay", "PostToolBatch"),
    *("PermissionDenied", "TaskCreated", "TaskCompleted", "TeammateIdle", "ConfigChange", "CwdChanged"),
    *("DirectoryAdded", "FileChanged", "WorktreeCreate", "WorktreeRemove", "PreCompact", "PostCompact"),
    *("Elicitation", "ElicitationResult"),
)

DIALECT = Dialect(
    "claude-code",
    *(SessionStart, UserPromptSubmit, PreToolUse, PermissionRequest, PostToolUse, PostToolUseFailure),
    *(PreSkillShellCommand, Notification, Stop, StopFailure, SubagentStart, SubagentStop, SessionEnd),
    *(type(name, (HookEvent,), {}, tag=name) for name in _PLAIN),
)
