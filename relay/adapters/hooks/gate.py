"""What the adapters of Codex, Gemini CLI and Copilot CLI share. These show no dialog while a hook waits."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from relay.adapters.hooks.harness import Asking, HookCall, Options, Verdict, parse, relay_line
from relay.adapters.hooks.questions import Question
from relay.client import naming

if TYPE_CHECKING:
    from relay.adapters.hooks.agent_process import AgentProcess, Keyboard
    from relay.dialects.hook_events import AboutCall

# The agent shows this while a hook waits.
WAITING = "relay (to answer here, hold →)"
# Where a person may be at a keyboard that cannot be watched, as in an editor, their dialog opens after this.
UNWATCHED_SECONDS = 60.0
# Never a path: an agent may have judged the one that the model named.
_EDITABLE = ("command", "content", "file_text", "new_string", "new_str", "url")


class GateCall(HookCall):
    def __init__(self, data: bytes, options: Options) -> None:
        self._data = data
        self._options = options
        self._began = time.monotonic()
        self._questions: list[Question] = []

    @cached_property
    def _agent(self) -> "AgentProcess":
        from relay.adapters.hooks.agent_process import AgentProcess

        return AgentProcess(self._options.agent, self.name)

    @property
    @abstractmethod
    def _is_attended(self) -> bool:
        """Whether the agent has a dialog to fall back on, in a terminal or an editor."""

    def _terminals(self) -> set[str]:
        return {self._agent.terminal} if self._agent.terminal else set()

    @cached_property
    def _keyboard(self) -> "Keyboard":
        from relay.adapters.hooks.agent_process import Keyboard

        return Keyboard(self._terminals())

    def gives_way(self) -> bool:
        if self._options.headless or not self._is_attended:
            return False
        if self._keyboard.terminals:
            return self._keyboard.is_held()
        return time.monotonic() - self._began > UNWATCHED_SECONDS

    def lines(self) -> list[bytes]:
        return [self._data]

    def _with(self, **fields: object) -> bytes:
        """The hook's input, with fields that the agent leaves out."""
        return msgspec.json.encode(parse(self._data, dict[str, Any]) | fields)

    def _is_chosen(self, tool: str) -> bool:
        """Whether `--headless` asks for this tool."""
        options = self._options
        return options.headless and (options.tools is None or bool(options.tools.fullmatch(tool)))

    def _ask_before(self, call: "AboutCall", caveat: str = "", unshown: Sequence[str] = ()) -> Asking:
        """Ask for a call in the hook that precedes it. There, its input can still be changed."""
        id, unshown = naming.new_id("call"), unshown if call.category == "command" else ()
        arguments = {name: value for name, value in call.arguments.items() if name not in unshown}
        request: dict[str, Any] = {"tool": call.tool, "class": call.category, "input": arguments}
        # The model words this anew each time, which would keep "for this run" from ever matching.
        if call.category == "command" and isinstance(arguments.get("description"), str):
            request["reason"] = arguments.pop("description")
        request["editable"] = [name for name in _EDITABLE if isinstance(arguments.get(name), str)]
        line = relay_line("approval_requested", id=id, subagent=self.subagent, caveat=caveat, **request)
        return Asking(id, [*self.lines(), line])

    def _ask_questions(self, questions: list[Question]) -> Asking | None:
        if not questions:
            return None
        id, self._questions = naming.new_id("question"), questions
        line = relay_line("question_asked", id=id, questions=questions, subagent=self.subagent)
        return Asking(id, [*self.lines(), line])

    def _objection(self, verdict: Verdict) -> str | None:
        """The words with which to refuse the call, if it must not run.

        No hook can fill in a question's dialog. So the call that would open it is refused with the answers.
        """
        if verdict.answers:
            pairs = zip(self._questions, verdict.answers, strict=True)
            answers = "\n\n".join(f"{question.text}\n{', '.join(chosen)}" for question, chosen in pairs)
            return f"This is no error: the user has answered through the relay.\n\n{answers}"
        if verdict.stop:
            return f"{verdict.words}\nMake no further call, and end your turn."
        return None if verdict.allow else verdict.words

    def _interrupt_if_cancelled(self, verdict: Verdict) -> None:
        """For an agent whose hooks cannot end a turn. With a person at it, Ctrl-C would close the session."""
        if verdict.stop and self._agent.words and not self._is_attended:
            self.state["interrupted"] = True
            self._agent.interrupt()

    def agent_exited(self) -> list[bytes]:
        return [relay_line("run_ended", outcome="cancelled")] if self.state.pop("interrupted", 0) else []
