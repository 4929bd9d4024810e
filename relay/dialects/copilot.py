"""Copilot CLI: the object that each of its hooks reads from standard input.

Only a `permissionRequest` comes with its `hookName`. The adapter adds that field to the others.
"""

import re
from typing import Any

from msgspec import field

from relay.dialects import facts, hook_events
from relay.dialects.base import Entry, describe_error
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

CAVEAT = "Copilot asks the relay before it consults its own rules, so an allow here overrides them."
_FAILED_COMMAND = re.compile(r"completed with exit code -?[1-9]\d*>\s*\Z")


class CopilotEvent(hook_events.Hook, tag_field="hookName", rename="camel", kw_only=True):
    dialect = "copilot"
    session_id: str
    agent_id: str | None = None
    agent_type: str | None = None

    @property
    def subagent(self) -> str:
        return self.agent_id or ""


class SessionStart(CopilotEvent, hook_events.Starting, tag="sessionStart"):
    pass


class UserPromptSubmitted(CopilotEvent, hook_events.Prompting, tag="userPromptSubmitted"):
    prompt: str = ""

    @property
    def words(self) -> str:
        return self.prompt


class ToolEvent(CopilotEvent, hook_events.AboutCall):
    delegating_tool = "task"
    categories = {
        **dict.fromkeys(("bash", "powershell", "write_bash", "write_powershell"), "command"),
        **dict.fromkeys(("create", "edit", "apply_patch", "str_replace_editor"), "write"),
        **dict.fromkeys(("web_fetch", "web_search"), "network"),
    }
    tool_name: str
    tool_args: Any = None

    @property
    def call(self) -> tuple[str, Any]:
        return self.tool_name, self.tool_args

    @property
    def category(self) -> str:
        # An MCP tool is named `server-tool` or `server/tool`. No built-in tool has either character.
        return "mcp" if {"-", "/"} & set(self.tool_name) else super().category


class PreToolUse(ToolEvent, hook_events.Calling, tag="preToolUse"):
    pass


class PermissionRequest(ToolEvent, hook_events.Requesting, tag="permissionRequest"):
    tool_args: Any = field(default=None, name="toolInput")
    cwd: Any = None

    @property
    def mcp_name(self) -> str:
        server, _, tool = self.tool_name.rpartition("/")
        return facts.mcp_tool(server, tool) if server else ""

    def facts(self) -> tuple[Fact, ...]:
        return (self.asked(self.cwd, CAVEAT),)


class PostToolUse(ToolEvent, hook_events.Finishing, tag="postToolUse"):
    tool_result: dict[str, Any] = {}

    @property
    def result(self) -> tuple[bool, Any]:
        output = self.tool_result.get("textResultForLlm")
        failed = self.category == "command" and _FAILED_COMMAND.search(str(output)[-100:])
        return self.tool_result.get("resultType", "success") == "success" and not failed, output


class PostToolUseFailure(ToolEvent, hook_events.Finishing, tag="postToolUseFailure"):
    error: Any = None

    @property
    def result(self) -> tuple[bool, Any]:
        return False, self.error


class Notification(CopilotEvent, hook_events.Noting, tag="notification"):
    message: str = ""
    kind: str = field(default="", name="notification_type")

    @property
    def words(self) -> str:
        return (
            f"left to Copilot's dialog: {self.message}" if self.kind == "permission_prompt" else self.message
        )


class ErrorOccurred(CopilotEvent, hook_events.Noting, tag="errorOccurred"):
    error: Any = None
    error_context: str = ""

    @property
    def words(self) -> str:
        return f"error: {describe_error(self.error)}"

    def entry(self) -> Entry:
        return Entry("note", ok=False, task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        # A turn that fails has no agentStop. If Copilot retries, its next event marks the run as working
        # again.
        return (
            (facts.Erred(self.words), facts.TurnEnded(failed=True))
            if self.error_context == "model_call" and not self.subagent
            else ()
        )


class AgentStop(CopilotEvent, hook_events.Stopping, tag="agentStop"):
    pass


class SubagentStart(CopilotEvent, hook_events.SubagentStarting, tag="subagentStart"):
    @property
    def words(self) -> str:
        return self.agent_type or ""


class SubagentStop(CopilotEvent, hook_events.SubagentStopping, tag="subagentStop"):
    @property
    def words(self) -> str:
        return self.agent_type or ""


class SessionEnd(CopilotEvent, hook_events.Ending, tag="sessionEnd"):
    reason: str = ""

    def facts(self) -> tuple[Fact, ...]:
        if self.reason in ("error", "timeout"):
            return (facts.Ended(self.reason, failed=True),)
        return (facts.Ended("cancelled"),) if self.reason == "abort" else super().facts()


DIALECT = Dialect(
    "copilot",
    *(SessionStart, UserPromptSubmitted, PreToolUse, PermissionRequest, PostToolUse, PostToolUseFailure),
    *(Notification, ErrorOccurred, AgentStop, SubagentStart, SubagentStop, SessionEnd),
)
