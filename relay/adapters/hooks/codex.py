"""Codex's hooks: which of them ask, how they are answered, and the settings that call them."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from relay.adapters.hooks.allowed_calls import AllowedCalls
from relay.adapters.hooks.gate import WAITING, GateCall
from relay.adapters.hooks.harness import Asking, Options, Verdict, parse, relay_line, specific_output
from relay.client.errors import RelayError

ASKING_EVENTS = ("PreToolUse", "PermissionRequest")
EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PostModelRequest", *ASKING_EVENTS, "PostToolUse"),
    *("SubagentStart", "SubagentStop", "Stop", "Interrupt", "SessionEnd"),
)
QUESTION_TOOLS = ("request_user_input", "message_userrequest_user_input")
QUEUE_SECONDS_MAX = 5
_LEAVES_SANDBOX = "Codex does not say here whether the call will leave its sandbox. An allow covers that too."


class _Input(Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    transcript_path: str | None = None
    agent_id: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""


class _Text(Struct):
    text: str = ""


class _Item(Struct):
    type: str
    role: str = ""
    content: list[_Text] = []


class _Row(Struct):
    type: str
    payload: _Item


class Codex(GateCall):
    name = "codex"
    reads_messages = "Codex reads a message after its next tool call, or within seconds if it is idle."
    serving_words = ("app-server",)
    headless_words = ("exec", "e", "review")

    def __init__(self, data: bytes, options: Options) -> None:
        super().__init__(data, options)
        self._input = given = parse(data, _Input)
        self._event = event = given.hook_event_name
        self.session, self.subagent, self.directory = given.session_id, given.agent_id or "", given.cwd
        self.begins_session, self.ends_session = event == "SessionStart", event == "SessionEnd"
        self.is_prompt = event == "UserPromptSubmit" and not self.subagent
        self.precedes_call = event == "PreToolUse"
        self.takes_messages = event in ("UserPromptSubmit", "PostToolUse", "Stop")
        # An Interrupt does not count as idle: Codex then holds back its queue until the person's next prompt.
        if not self.subagent and event in ("UserPromptSubmit", "PreToolUse", "Stop"):
            self.idle = event == "Stop"

    def _terminals(self) -> set[str]:
        """Fall back on terminals in this directory, since hooks usually run under a shared Codex server."""
        return super()._terminals() or self._agent.terminals_in(self.directory or ".")

    def catch_up(self) -> list[bytes]:
        """Return the model's text that preceded a call. The text that ends a turn comes with its Stop."""
        if self._event != "PreToolUse" or not (path := self._input.transcript_path):
            return []
        from relay.adapters.hooks.transcripts import new_rows

        said: list[str] = []
        held = self.state.setdefault("words", {})
        for row in new_rows(path, self.state.setdefault("offsets", {}), _Row):
            if (item := row.payload).type == "task_started":
                said, held[path] = [], []
            elif row.type == "response_item" and item.role == "assistant":
                held.setdefault(path, []).append("".join(part.text for part in item.content))
            elif row.type == "response_item" and item.role == "user":
                held.pop(path, None)
            elif row.type == "response_item" and item.type.endswith("_call"):
                said += held.pop(path, [])
        return [relay_line("said", text=text, task=self.subagent) for text in said if text.strip()]

    def lines(self) -> list[bytes]:
        # No hook reports the model call that writes a session's title, nor one that is interrupted.
        if self._event == "Interrupt" or (self.begins_session and self._is_attended):
            return [self._data, relay_line("usage", partial=True)]
        return [] if self._event == "PermissionRequest" else [self._data]

    @property
    def _allowed(self) -> AllowedCalls:
        return AllowedCalls(self.state, self.subagent, self._input.tool_name)

    @property
    def _own_input(self) -> Any:
        """The call's input without the `description` that Codex adds when it asks about a command."""
        input = self._input.tool_input
        if self._input.tool_name == "Bash" and isinstance(input, dict):
            return {name: value for name, value in input.items() if name != "description"}
        return input

    def asking(self, clean: Callable[[bytes], bytes]) -> Asking | None:
        tool = self._input.tool_name
        if self._event == "PermissionRequest" and self._own_input not in self._allowed:
            from relay.dialects.codex import PermissionRequest

            return Asking(parse(clean(self._data), PermissionRequest).key, [self._data])
        if self._event == "PreToolUse" and tool in QUESTION_TOOLS:
            return self._ask_questions(self._input.tool_input)
        if self._event == "PreToolUse" and self._is_chosen(tool):
            from relay.dialects.codex import PreToolUse

            return self._ask_before(parse(self._data, PreToolUse), _LEAVES_SANDBOX)
        return None

    def answer(self, verdict: Verdict | None) -> object | None:
        if self._event == "PostToolUse":
            self._allowed.finish(self._input.tool_use_id)
        if verdict is None and self._event == "PermissionRequest" and self._allowed.use(self._own_input):
            verdict = Verdict(True)
        if verdict is None:
            return None
        self._interrupt_if_cancelled(verdict)
        if (words := self._objection(verdict)) is not None:
            return _denial(self._event, words)
        if self._event == "PermissionRequest":
            return specific_output(self._event, decision={"behavior": "allow"})
        input = verdict.changed(self._input.tool_input)
        self._allowed.add(self._input.tool_use_id, input)
        # In PreToolUse, Codex accepts an allow only together with a changed input.
        if not verdict.changes:
            return None
        return specific_output(self._event, permissionDecision="allow", updatedInput=input)

    def tell(self, text: str) -> object:
        if self._event == "Stop":
            return {"decision": "block", "reason": text}
        return specific_output(self._event, additionalContext=text)

    def wake(self, text: str) -> bool:
        import subprocess

        # `codex exec` is about to exit, and would never read its queue.
        if not self._is_attended:
            return False
        command = [self._agent.executable, "queue", f"--thread={self.session}", f"--message={text}"]
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            subprocess.check_output(command, input=b"", env=self._options.environ, timeout=QUEUE_SECONDS_MAX)
            return True
        return False

    @classmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        event = "PreToolUse"
        with suppress(RelayError):
            event = parse(data, _Input).hook_event_name
        return _denial(event, words) if event in ASKING_EVENTS else None

    @classmethod
    def settings(cls, command: str, options: Options) -> object:
        handler: dict[str, object] = {"type": "command", "command": command}
        asks = handler | {"timeout": math.ceil(options.timeout), "statusMessage": WAITING}
        return {
            "hooks": {event: [{"hooks": [asks if event in ASKING_EVENTS else handler]}] for event in EVENTS}
        }


def _denial(event: str, words: str) -> object:
    if event == "PermissionRequest":
        return specific_output(event, decision={"behavior": "deny", "message": words})
    return specific_output(event, permissionDecision="deny", permissionDecisionReason=words)
