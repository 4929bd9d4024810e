"""Remembers a session's calls, and works out which tool each is and what it would run."""

from contextlib import suppress
from typing import Any

import msgspec

from relay.adapters.acp.agents import COPILOT, GEMINI, OPENCODE, Agent
from relay.adapters.acp.messages import field_of
from relay.dialects import facts
from relay.dialects.acp import Permission, ToolCall, text_of

CALLS_MAX = 1000
# OpenCode names an MCP tool SERVER_TOOL. These built-in tools have an underscore too.
_OPENCODE_TOOLS = ("apply_patch", "plan_enter", "plan_exit")


class Calls:
    """The latest state of each call.

    A permission request may give only a call's id, and some agents name the tool only in the first update.
    """

    def __init__(self) -> None:
        self._first: dict[str, ToolCall] = {}
        self._latest: dict[str, ToolCall] = {}
        self._titles_asked: dict[str, str | None] = {}

    def remember(self, update: Any) -> ToolCall | None:
        """Merge an update, and return all that is known of its call, or None if it is not about a call."""
        if field_of(update, "sessionUpdate") not in ("tool_call", "tool_call_update"):
            return None
        with suppress(msgspec.ValidationError):
            call = msgspec.convert(update, ToolCall)
            # An agent may use an id again, and the new call must not be described by the old.
            if update["sessionUpdate"] == "tool_call":
                self._forget(call.tool_call_id)
                self._first[call.tool_call_id] = call
            call = self._latest[call.tool_call_id] = self._merged(call)
            if call.finished:
                self._forget(call.tool_call_id)
            if len(self._latest) > CALLS_MAX:
                self._forget(next(iter(self._latest)))
            return call
        return None

    def asked_for(self, call: ToolCall) -> tuple[ToolCall, ToolCall]:
        """Return the call's current state, and the call as it was first announced."""
        id = call.tool_call_id
        # A second request with the same id but another title is a different call, so drop the old state.
        if id in self._latest and self._titles_asked.setdefault(id, call.title) != call.title:
            self._forget(id)
        return self._merged(call), self._first.get(id) or ToolCall(tool_call_id=id)

    def _merged(self, call: ToolCall) -> ToolCall:
        known = self._latest.get(call.tool_call_id)
        return known.updated(call) if known else call

    def _forget(self, id: str) -> None:
        for kept in (self._first, self._latest, self._titles_asked):
            kept.pop(id, None)


def describe(request: Permission, first: ToolCall, agent: Agent) -> facts.Asked:
    """The request as people and rules should see it. `first` is the call as it was announced."""
    call, kind = request.tool_call, request.tool_call.kind or "other"
    tool = _tool_of(call, first, agent) or kind
    asked = facts.Asked(call.tool_call_id, tool, call.title or "", call.arguments, request.session_id)
    asked.kind, asked.cut, asked.subagent = kind, not call.raw_input, call.subagent
    asked.category = "mcp" if _is_mcp(tool, kind, agent) else facts.class_of(kind)
    if (kind == "switch_mode" and tool != "EnterPlanMode") or tool == "exit_plan_mode":
        asked.category = facts.PLAN
        if not isinstance(asked.input.get("plan"), str):
            asked.input = {"plan": text_of(call.content) or asked.reason}
    elif asked.category == "command" and call.raw_input is None and call.title:
        _take_command_from_title(asked, request, agent)
    elif asked.category == "command":
        asked.input = _without_repeats(asked.input)
        asked.cut |= not asked.input.keys() - {"cwd"}
    return asked


def _tool_of(call: ToolCall, first: ToolCall, agent: Agent) -> str:
    if name := call.tool:
        return name
    if agent.name == GEMINI.name and "__" in call.tool_call_id:
        return call.tool_call_id.partition("__")[0]
    # If the kind differs, OpenCode is asking for something else, such as access to a directory.
    if agent.name == OPENCODE.name and first.kind == call.kind:
        return first.title or ""
    # Copilot announces an MCP call as SERVER-TOOL, and asks for it as TOOL.
    if agent.name == COPILOT.name and call.kind != "execute" and first.title and call.title:
        server = first.title.removesuffix(f"-{call.title}")
        return facts.mcp_tool(server, call.title) if server != first.title else ""
    return ""


def _is_mcp(tool: str, kind: str, agent: Agent) -> bool:
    if agent.name == OPENCODE.name and kind == "other":
        return "_" in tool and tool not in _OPENCODE_TOOLS
    return facts.class_of(tool) == "mcp"


def _take_command_from_title(asked: facts.Asked, request: Permission, agent: Agent) -> None:
    """Use the title as the command. Only Gemini's is known to be complete, so others stay marked as cut."""
    call = request.tool_call
    if agent.name != GEMINI.name:
        asked.input = {"command": call.title} | asked.input
        return
    about = text_of(call.content)
    asked.reason, asked.input = "", {"command": call.title} | ({"description": about} if about else {})
    if about.endswith("[background]"):
        asked.input["is_background"] = True
    # A request to widen Gemini's sandbox looks the same, except that it offers no "proceed_always".
    offered = {option.option_id for option in request.options}
    asked.cut = "proceed_once" in offered and "proceed_always" not in offered


def _without_repeats(input: dict[str, Any]) -> dict[str, Any]:
    """Drop `commands` if it only repeats the parts of `command`, as Copilot's does."""
    match input:
        case {"command": str(command), "commands": list(parts)} if all(
            isinstance(part, str) and part in command for part in parts
        ):
            return {name: value for name, value in input.items() if name != "commands"}
    return input
