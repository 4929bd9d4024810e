"""Copilot CLI's hooks: which of them ask, how they are answered, and the settings that call them.

Copilot sends `permissionRequest` for every command, but accepts a changed input only from `preToolUse`. So
commands are asked about in `preToolUse`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from relay.adapters.hooks.gate import WAITING, GateCall
from relay.adapters.hooks.harness import Asking, Options, Verdict, parse
from relay.client.errors import RelayError

if TYPE_CHECKING:
    from relay.dialects.relay import Question

ASKING_EVENTS = ("preToolUse", "permissionRequest")
EVENTS = (
    *("sessionStart", "userPromptSubmitted", *ASKING_EVENTS, "postToolUse", "postToolUseFailure"),
    *("notification", "errorOccurred", "subagentStart", "subagentStop", "agentStop", "sessionEnd"),
)
COMMAND_TOOLS = ("bash", "powershell")
# These only control how Copilot waits for a command. Requests omit them, or no rule would allow the call.
WAITING_FIELDS = ("mode", "initial_wait", "shellId")
QUESTION_TOOL = "ask_user"
SUBAGENTS_MAX = 1000

# Each subagent's root session. A subagent's hooks name only its parent, which may be a subagent too.
_sessions: dict[str, str] = {}


class _Input(Struct, rename="camel"):
    session_id: str
    hook_name: str = ""
    timestamp: float = 0
    cwd: str | None = None
    agent_id: str | None = None
    parent_agent_id: str | None = None
    tool_name: str = ""
    tool_args: Any = None


class Copilot(GateCall):
    name = "copilot"
    reads_messages = "Copilot CLI reads a message after its next tool call. If idle, with its next prompt."
    follows_files = True
    # With any other exit status, Copilot denies every call.
    failure_status = 0
    serving_words = ("--acp", "--server", "--headless")
    headless_words = ("-p", "--prompt")
    switches = "s"

    def __init__(self, data: bytes, options: Options) -> None:
        super().__init__(data, options)
        self._input = given = parse(data, _Input)
        self._event = event = options.event or given.hook_name
        if not event:
            raise RelayError("Copilot's input does not name its event: give the hook --event")
        self._data = self._with(hookName=event)
        self.session, self.subagent, self.directory = _session_of(given), given.agent_id or "", given.cwd
        self.begins_session, self.ends_session = event == "sessionStart", event == "sessionEnd"
        self.is_prompt = event == "userPromptSubmitted" and not self.subagent
        self.precedes_call = event == "preToolUse"
        self.takes_messages = event in ("userPromptSubmitted", "postToolUse", "agentStop")
        if not self.subagent and (self.is_prompt or event == "agentStop"):
            self.idle = not self.is_prompt

    def catch_up(self) -> list[bytes]:
        from relay.adapters.hooks import copilot_events

        # At a turn's end, wait for its text. Published later, it would look like the start of a new turn.
        until = self._input.timestamp / 1000 if self.idle or self.ends_session else 0
        self._input.timestamp = 0
        return copilot_events.new_lines(self.session, self._options.environ, self.state, until)

    def lines(self) -> list[bytes]:
        return [] if self._event == "permissionRequest" else [self._data]

    def asking(self, clean: Callable[[bytes], bytes]) -> Asking | None:
        tool = self._input.tool_name
        if self._event == "permissionRequest" and tool not in COMMAND_TOOLS:
            from relay.dialects.copilot import PermissionRequest

            return Asking(parse(clean(self._data), PermissionRequest).key, [self._data])
        if self.precedes_call and tool == QUESTION_TOOL:
            return self._ask_questions(self._input.tool_args)
        if self.precedes_call and (tool in COMMAND_TOOLS or self._is_chosen(tool)):
            from relay.dialects.copilot import CAVEAT, PreToolUse

            # Writes and MCP calls always get a `permissionRequest` next, so they are asked about only there.
            if (call := parse(self._data, PreToolUse)).category not in ("write", "mcp"):
                return self._ask_before(call, CAVEAT, WAITING_FIELDS)
        return None

    def _questions_in(self, input: object) -> "list[Question]":
        """Copilot asks with a form, as ACP does."""
        from relay.adapters.acp.forms import questions_of

        return questions_of(input)

    def progress(self) -> object | None:
        waits_for_a_person = self._is_attended and not self._options.headless
        return {"type": "progress", "message": WAITING, "temporary": True} if waits_for_a_person else None

    def answer(self, verdict: Verdict | None) -> object | None:
        if verdict is None:
            return None
        self._interrupt_if_cancelled(verdict)
        if (words := self._objection(verdict)) is not None:
            return _denial(self._event, words)
        if self._event == "permissionRequest":
            return {"behavior": "allow"}
        changed = {"modifiedArgs": verdict.changed(self._input.tool_args)} if verdict.changes else {}
        return {"permissionDecision": "allow"} | changed

    def tell(self, text: str) -> object:
        return {"decision": "block", "reason": text} if self.idle else {"additionalContext": text}

    @classmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        event = "preToolUse"
        with suppress(RelayError):
            if not (given := parse(data, _Input)).tool_name:
                return None
            event = given.hook_name or event
        return _denial(event, words)

    @classmethod
    def settings(cls, command: str, options: Options) -> object:
        hooks: dict[str, list[dict[str, object]]] = {}
        for event in EVENTS:
            timeout = {"timeoutSec": math.ceil(options.timeout)} if event in ASKING_EVENTS else {}
            hooks[event] = [{"type": "command", "bash": f"{command} --event={event}", **timeout}]
        return {"version": 1, "hooks": hooks}


def _session_of(given: _Input) -> str:
    parent = given.parent_agent_id or given.session_id
    session = _sessions.get(parent, parent)
    if given.agent_id:
        _sessions[given.agent_id] = session
    if len(_sessions) > SUBAGENTS_MAX:
        del _sessions[next(iter(_sessions))]
    return session


def _denial(event: str, words: str) -> object:
    if event == "permissionRequest":
        return {"behavior": "deny", "message": words}
    return {"permissionDecision": "deny", "permissionDecisionReason": words}
