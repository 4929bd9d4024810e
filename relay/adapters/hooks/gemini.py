"""Gemini CLI's hooks: which of them ask, how they are answered, and the settings that call them.

A hook's allow does not skip Gemini's dialog, so the relay asks only where no dialog will follow: in YOLO
mode, and headless. There the relay is the only gate, so a call that it does not decide must not just run.
"""

import math
import string
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from msgspec import Struct

from relay.adapters.hooks.gate import WAITING, GateCall
from relay.adapters.hooks.harness import Asking, Options, Verdict, parse, relay_line, specific_output
from relay.client.errors import RelayError

TOOL_EVENTS = ("BeforeTool", "AfterTool")
EVENTS = ("SessionStart", "BeforeAgent", *TOOL_EVENTS, "Notification", "AfterAgent", "SessionEnd")
QUESTION_TOOL = "ask_user"
# Gemini either never asks about these, or asks in every mode. All other tools are gated, including new ones.
UNGATED_TOOLS = frozenset(
    {"glob", "grep_search", "list_directory", "read_file", "read_many_files", "google_web_search"}
    | {"get_internal_docs", "list_mcp_resources", "read_mcp_resource", "update_topic", "write_todos"}
    | {"list_background_processes", "read_background_output", "invoke_agent", "complete_task"}
    | {"enter_plan_mode", "exit_plan_mode", QUESTION_TOOL}
    | {f"tracker_{what}" for what in ("create_task", "update_task", "get_task", "list_tasks")}
    | {"tracker_add_dependency", "tracker_visualize"}
)
_UNDECIDED = "The relay has not decided this call."


class _Input(Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    transcript_path: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    mcp_context: dict[str, Any] | None = None


class Gemini(GateCall):
    name = "gemini"
    reads_messages = "Gemini CLI reads a message after its next tool call. If idle, with its next prompt."
    stops_silently = True
    follows_files = True
    # With any other exit status, Gemini ignores the answer.
    failure_status = 0
    serving_words = ("--acp", "--experimental-acp")
    headless_words = ("-p", "--prompt")
    # Its parser takes every letter of a group as a flag.
    switches = string.ascii_letters

    def __init__(self, data: bytes, options: Options) -> None:
        super().__init__(data, options)
        self._input = given = parse(data, _Input)
        self._event = event = given.hook_event_name
        self._is_gate = False
        if context := given.mcp_context:
            # Drop the other fields: the server's command line or address may hold a secret.
            self._data = self._with(
                mcp_context={key: context.get(key) for key in ("server_name", "tool_name")}
            )
        self.session, self.directory = given.session_id, given.cwd
        self.begins_session, self.ends_session = event == "SessionStart", event == "SessionEnd"
        self.is_prompt, self.precedes_call = event == "BeforeAgent", event == "BeforeTool"
        self.takes_messages = event in ("BeforeAgent", "AfterTool", "AfterAgent")
        self.idle = True if event == "AfterAgent" else False if self.is_prompt else None

    @property
    def _is_yolo(self) -> bool:
        parts = [part for word in self._agent.words for part in word.split("=", 1)]
        modes = {value for flag, value in pairwise(parts) if flag in ("--approval-mode", "--approvalMode")}
        return "yolo" in modes or self._agent.has("-y", "--y", "--yolo")

    @property
    def _runs_one_prompt(self) -> bool:
        agent, environ = self._agent, self._options.environ
        if agent.has("-i", "--prompt-interactive", "--promptInteractive"):
            return False
        in_ci = "true" in (environ.get("CI"), environ.get("GITHUB_ACTIONS"))
        return super()._runs_one_prompt or agent.is_redirected(1) or in_ci

    def catch_up(self) -> list[bytes]:
        if not self._input.transcript_path:
            return []
        from relay.adapters.hooks.gemini_chats import Chats

        chats = Chats(self._input.transcript_path, self.session, self.state)
        lines = chats.new_lines()
        if self._input.tool_name and not self.subagent:
            self.subagent = chats.caller_of(self._input.tool_name, self._input.tool_input)
        return lines

    def lines(self) -> list[bytes]:
        if self.idle is not None:
            self.state["working"] = not self.idle
        # When headless, SessionEnd is the only hook that a failed turn fires.
        if self.ends_session and self.state.get("working") and not self._is_attended:
            return [relay_line("turn_ended", failed=True), self._data]
        return [self._with(agent_id=self.subagent) if self.subagent else self._data]

    def asking(self, clean: Callable[[bytes], bytes]) -> Asking | None:
        if not self.precedes_call:
            return None
        if (tool := self._input.tool_name) == QUESTION_TOOL:
            return self._ask_questions(self._input.tool_input)
        if self._options.tools:
            self._is_gate = self._is_chosen(tool)
        elif tool not in UNGATED_TOOLS:
            self._is_gate = self._options.headless or self._is_yolo or not self._is_attended
        if not self._is_gate:
            return None
        from relay.dialects.gemini import BeforeTool

        return self._ask_before(parse(self._data, BeforeTool))

    def answer(self, verdict: Verdict | None) -> object | None:
        if verdict is None and not self._is_gate:
            return None
        if verdict is None:
            return {"decision": "ask"} if self._is_attended else _denial(f"Not approved. {_UNDECIDED}")
        if verdict.stop:
            return _denial(verdict.words) | {"continue": False, "stopReason": verdict.words}
        if (words := self._objection(verdict)) is not None:
            return _denial(words)
        changed = specific_output(self._event, tool_input=verdict.changed(self._input.tool_input))
        return {"decision": "allow"} | (changed if verdict.changes else {})

    def tell(self, text: str) -> object:
        if self._event == "AfterAgent":
            return _denial(text)
        return specific_output(self._event, additionalContext=text)

    @classmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        return _denial(words) if _may_be_gated(data) else None

    @classmethod
    def fallback(cls, data: bytes, problem: str) -> object | None:
        return {"decision": "ask", "systemMessage": f"relay: {problem}"} if _may_be_gated(data) else None

    @classmethod
    def settings(cls, command: str, options: Options) -> object:
        handler: dict[str, object] = {"type": "command", "name": "relay", "command": command}
        asks = handler | {"name": WAITING, "timeout": math.ceil(options.timeout * 1000)}
        return {
            "hooks": {event: [{"hooks": [asks if event == "BeforeTool" else handler]}] for event in EVENTS}
        }


def _denial(words: str) -> dict[str, object]:
    return {"decision": "deny", "reason": words}


def _may_be_gated(data: bytes) -> bool:
    with suppress(RelayError):
        given = parse(data, _Input)
        return given.hook_event_name == "BeforeTool" and given.tool_name not in UNGATED_TOOLS
    return True
