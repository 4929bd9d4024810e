"""Gemini's dialog takes no answer from a hook, so none of these is a request. The adapter makes its own."""

import re
from typing import Any

from relay.dialects import facts, hook_events
from relay.dialects.dialect import Dialect

_FAILED_COMMAND = re.compile(r"^Exit Code: -?[1-9]\d*$", re.MULTILINE)
_WRAPPING = re.compile(r"\A<untrusted_context>\n|(\nProcess Group PGID: \d+)?\n</untrusted_context>\Z")


class GeminiEvent(hook_events.Hook, tag_field="hook_event_name", kw_only=True):
    dialect = "gemini"
    session_id: str
    # Gemini does not say which subagent makes a call. The adapter adds that.
    agent_id: str = ""

    @property
    def subagent(self) -> str:
        return self.agent_id


class SessionStart(GeminiEvent, hook_events.Starting, tag="SessionStart"):
    pass


class BeforeAgent(GeminiEvent, hook_events.Prompting, tag="BeforeAgent"):
    prompt: str = ""

    @property
    def words(self) -> str:
        return self.prompt


class ToolEvent(GeminiEvent, hook_events.AboutCall):
    delegating_tool = "invoke_agent"
    categories = {
        "run_shell_command": "command",
        **dict.fromkeys(("write_file", "replace"), "write"),
        **dict.fromkeys(("web_fetch", "google_web_search"), "network"),
    }
    tool_name: str
    tool_input: Any = None
    mcp_context: Any = None

    @property
    def call(self) -> tuple[str, Any]:
        return self.tool_name, self.tool_input

    @property
    def category(self) -> str:
        return "mcp" if self.mcp_context or self.tool_name.startswith("mcp_") else super().category

    @property
    def mcp_name(self) -> str:
        match self.mcp_context:
            case {"server_name": str(server), "tool_name": str(tool)}:
                return facts.mcp_tool(server, tool)
        return ""


class BeforeTool(ToolEvent, hook_events.Calling, tag="BeforeTool"):
    pass


class AfterTool(ToolEvent, hook_events.Finishing, tag="AfterTool"):
    tool_response: dict[str, Any] = {}

    @property
    def result(self) -> tuple[bool, Any]:
        output, failed = self.tool_response.get("llmContent"), bool(self.tool_response.get("error"))
        if isinstance(output, list) and all(isinstance(part, dict) and "text" in part for part in output):
            output = "".join(str(part["text"]) for part in output)
        if isinstance(output, str):
            failed |= self.category == "command" and bool(_FAILED_COMMAND.search(output))
            output = _WRAPPING.sub("", output)
        return not failed, output


class Notification(GeminiEvent, hook_events.Noting, tag="Notification"):
    message: str = ""
    details: dict[str, Any] = {}

    @property
    def words(self) -> str:
        return f"waits in the terminal: {self.details.get('command') or self.message}"


class AfterAgent(GeminiEvent, hook_events.Stopping, tag="AfterAgent"):
    pass


class SessionEnd(GeminiEvent, hook_events.Ending, tag="SessionEnd"):
    pass


DIALECT = Dialect(
    "gemini", SessionStart, BeforeAgent, BeforeTool, AfterTool, Notification, AfterAgent, SessionEnd
)
