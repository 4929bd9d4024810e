"""`session/request_permission`: which of the agent's options each decision picks."""

import shlex
from typing import Any

from msgspec.structs import asdict

from relay.adapters.acp import calls
from relay.adapters.acp.agents import CODEX, COPILOT, GEMINI, Agent
from relay.adapters.acp.dialogs import Dialog, Reply, caveat_on_notes, refusal_words
from relay.adapters.acp.messages import field_of
from relay.client.requests import Answer
from relay.dialects import facts
from relay.dialects.acp import Option, Permission, ToolCall
from relay.dialects.base import describe_call
from relay.text import one_line

_DETAILS = ("id", "tool", "kind", "reason", "input", "task", "subagent", "cut")


class PermissionDialog(Dialog):
    def __init__(self, request: Permission, line: bytes, known: calls.Calls, agent: Agent) -> None:
        self.id, self.cancelled = request.tool_call.tool_call_id, {"outcome": {"outcome": "cancelled"}}
        self._request, self._line, self._agent = request, line, agent
        request.tool_call, self._first = known.asked_for(request.tool_call)
        self._asked = calls.describe(request, self._first, agent)

    @property
    def lacks_input(self) -> bool:
        return (self._asked.cut and self._request.tool_call.raw_input is not None) or not self._asked.input

    def learn(self, call: ToolCall) -> bool:
        if not (self.lacks_input and call.raw_input and call.raw_input != self._request.tool_call.raw_input):
            return False
        self._request.tool_call = self._request.tool_call.updated(call)
        self._asked = calls.describe(self._request, self._first, self._agent)
        return True

    def events(self) -> list[object]:
        fields, grant = asdict(self._asked), self._grant()
        details = {"type": "relay.approval_details"} | {name: fields[name] for name in _DETAILS}
        details |= {"class": self._asked.category, "scopes": {"run": grant[1]} if grant else {}}
        return [details | {"caveat": caveat_on_notes(self._agent, self._refusal_ends_turn())}, self._line]

    def reply(self, answer: Answer) -> Reply | None:
        if answer.allowed:
            grant = self._grant() if answer.scope == "run" else None
            # A one-time allow is never widened.
            option = grant[0] if grant else self._request.option("allow_once")
            return Reply(_chosen(option)) if option else None
        option, ends_turn = self._request.option("reject_once"), self._refusal_ends_turn()
        result = _chosen(option) if option else self.cancelled
        if self._asked.category == facts.PLAN:
            # Without remarks, the agent has nothing to plan anew from.
            return Reply(result, answer.note and refusal_words("Your plan was sent back", answer), ends_turn)
        if not (answer.note or ends_turn):
            return Reply(result)
        call = one_line(describe_call(self._asked.tool, self._asked.input))
        words = refusal_words(f"Your call ({call}) was denied", answer)
        return Reply(result, f"{words}\nGo on with the task, without that call.", ends_turn)

    def allows(self, result: Any) -> bool | None:
        if (chosen := field_of(result, "outcome", "optionId")) is None:
            return False
        kind = next((option.kind for option in self._request.options if option.option_id == chosen), "")
        return kind.startswith("allow") if kind else None

    def _refusal_ends_turn(self) -> bool:
        option = self._request.option("reject_once")
        if self._agent.name == CODEX.name and option:
            return self._asked.category != "mcp" and option.option_id in ("cancel", "revise_plan")
        return self._agent.stops_when_denied or self._asked.category == facts.PLAN

    def _grant(self) -> tuple[Option, str] | None:
        """An option that is known to end with the session, and all that it covers.

        `allow_always` alone promises neither. Claude and Codex write theirs to the user's settings, and
        OpenCode's holds for every session of its process.
        """
        asked, id, covers = self._asked, "", ""
        options = {each.option_id: each for each in self._request.options if each.kind == "allow_always"}
        if self._agent.name == GEMINI.name and asked.category == "mcp":
            id, covers = "proceed_always_tool", f"every call of {asked.tool}, with any arguments"
        elif self._agent.name == GEMINI.name and asked.category == "command":
            id, covers = "proceed_always", _programs_of(str(asked.input.get("command")))
        elif self._agent.name == CODEX.name and asked.category == "mcp":
            id, covers = "allow_session", f"every call of {asked.tool}, with any arguments"
        elif self._agent.name == CODEX.name and asked.category == "write":
            id, covers = "allow_for_session", "every change to these files"
        elif self._agent.name == COPILOT.name and asked.category == "command":
            id, covers = "allow_always", "this very command"
        return (options[id], f"{covers}, for the rest of the session") if covers and id in options else None


def _programs_of(command: str) -> str:
    """Gemini remembers each program that a command starts. Empty unless there is plainly just one."""
    if any(sign in command for sign in "\n;&|<>()$`\\"):
        return ""
    try:
        program = shlex.split(command)[0]
    except (ValueError, IndexError):
        return ""
    # It looks through a shell to the command within.
    plain = program.replace("-", "").isalnum() and not program.endswith("sh") and program != "cmd"
    return f"every {program} command, with any arguments" if plain else ""


def _chosen(option: Option) -> dict[str, Any]:
    return {"outcome": {"outcome": "selected", "optionId": option.option_id}}
