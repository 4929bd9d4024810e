"""`session/request_permission`: which of the agent's options each decision picks.

No decision picks `allow_always`. Claude and Codex write that to the user's settings, and with any agent it
would hide later calls from the rules. The relay implements "for this run" itself.
"""

from typing import Any

from msgspec.structs import replace

from relay.adapters.acp import calls
from relay.adapters.acp.agents import CODEX, Agent
from relay.adapters.acp.dialogs import Dialog, Reply, caveat_on_notes, refusal_words
from relay.adapters.acp.messages import field_of
from relay.adapters.acp.sessions import Session
from relay.adapters.request_lines import details_of
from relay.client.requests import Answer
from relay.dialects import facts
from relay.dialects.acp import Option, Permission, ToolCall
from relay.dialects.base import describe_call
from relay.text import one_line


class PermissionDialog(Dialog):
    def __init__(self, request: Permission, line: bytes, session: Session, agent: Agent) -> None:
        self.id, self.cancelled = request.tool_call.tool_call_id, {"outcome": {"outcome": "cancelled"}}
        self._request, self._line, self._agent = request, line, agent
        self._directory = session.settings.directory
        request.tool_call, self._first = session.calls.asked_for(request.tool_call)
        self._asked = calls.describe(request, self._first, agent)
        self.refusal_ends_turn = self._refusal_ends_turn()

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
        caveat = caveat_on_notes(self._agent, self.refusal_ends_turn)
        return [details_of(replace(self._asked, caveat=caveat, directory=self._directory or "")), self._line]

    def reply(self, answer: Answer) -> Reply | None:
        option = self._request.option("allow_once" if answer.allowed else "reject_once")
        if answer.allowed:
            return Reply(_chosen(option)) if option else None
        result = _chosen(option) if option else self.cancelled
        if self._asked.category == facts.PLAN:
            # Without a note, send nothing: the agent would have no feedback for a new plan.
            return Reply(result, answer.note and refusal_words("Your plan was sent back", answer))
        if not (answer.note or self.refusal_ends_turn):
            return Reply(result)
        call = one_line(describe_call(self._asked.tool, self._asked.input))
        words = refusal_words(f"Your call ({call}) was denied", answer)
        return Reply(result, f"{words}\nGo on with the task, without that call.")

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


def _chosen(option: Option) -> dict[str, Any]:
    return {"outcome": {"outcome": "selected", "optionId": option.option_id}}
