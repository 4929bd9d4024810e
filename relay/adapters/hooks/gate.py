"""The base adapter for Codex, Gemini CLI and Copilot CLI, which show no dialog while a hook waits."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from relay.adapters.hooks.harness import Asking, HookCall, Options, Verdict, parse, relay_line
from relay.client import naming

if TYPE_CHECKING:
    from relay.adapters.hooks.agent_process import AgentProcess, Keyboard
    from relay.dialects.hook_events import AboutCall
    from relay.dialects.relay import Question

# The agent shows this while a hook waits.
WAITING = "relay (to answer here, hold →)"
# If the person's keyboard cannot be watched, as in an editor, the agent's own dialog opens after this long.
UNWATCHED_SECONDS = 60.0
# Paths are not editable, since the agent may already have checked the path that the model gave.
_EDITABLE = ("command", "content", "file_text", "new_string", "new_str", "url")


class GateCall(HookCall):
    # Command-line arguments that show that the agent serves an editor, and that it runs headless.
    serving_words: ClassVar[tuple[str, ...]]
    headless_words: ClassVar[tuple[str, ...]]
    # The short flags that can begin a group of them.
    switches: ClassVar[str] = ""

    def __init__(self, data: bytes, options: Options) -> None:
        self._data = data
        self._options = options
        self._began = time.monotonic()
        self._questions: list[Question] = []

    @cached_property
    def _agent(self) -> "AgentProcess":
        from relay.adapters.hooks.agent_process import AgentProcess

        return AgentProcess(self._options.agent, self.name, self.switches)

    @property
    def _is_attended(self) -> bool:
        """Whether the agent has a dialog to fall back on, in a terminal or an editor."""
        agent = self._agent
        return agent.has(*self.serving_words) or bool(agent.terminal and not self._runs_one_prompt)

    @property
    def _runs_one_prompt(self) -> bool:
        """Whether the agent is headless even if it was started from a terminal."""
        return self._agent.has(*self.headless_words) or self._agent.is_redirected(0)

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
        """Return the hook's input with these fields added."""
        return msgspec.json.encode(parse(self._data, dict[str, Any]) | fields)

    def _is_chosen(self, tool: str) -> bool:
        """Whether `--headless` asks for this tool."""
        options = self._options
        return options.headless and (options.tools is None or bool(options.tools.fullmatch(tool)))

    def _ask_before(self, call: "AboutCall", caveat: str = "", unshown: Sequence[str] = ()) -> Asking:
        """Build a request in the hook that precedes a call, where the call's input can still be changed."""
        from relay.adapters.request_lines import request_for

        asked = call.asked(self.directory, caveat)
        asked.id = naming.new_id("call")
        if asked.category == "command":
            asked.input = {name: value for name, value in asked.input.items() if name not in unshown}
        asked.editable = [name for name in _EDITABLE if isinstance(asked.input.get(name), str)]
        return Asking(asked.id, [*self.lines(), msgspec.json.encode(request_for(asked))])

    def _questions_in(self, input: object) -> "list[Question]":
        from relay.adapters.questions import questions_in

        return questions_in(input)

    def _ask_questions(self, input: object) -> Asking | None:
        """Build a request from the input of the agent's question tool, if it has any questions."""
        questions = self._questions_in(input)
        if not questions:
            return None
        id, self._questions = naming.new_id("question"), questions
        line = relay_line("question_asked", id=id, questions=questions, subagent=self.subagent)
        return Asking(id, [*self.lines(), line])

    def _objection(self, verdict: Verdict) -> str | None:
        """Return the text with which to refuse the call, or None if it may run.

        No hook can fill in a question's dialog, so the call that would open it is refused, with the answers
        as the reason.
        """
        if verdict.answers:
            pairs = zip(self._questions, verdict.answers, strict=True)
            answers = "\n\n".join(f"{question.text}\n{', '.join(chosen)}" for question, chosen in pairs)
            return f"This is no error: the user has answered through the relay.\n\n{answers}"
        if verdict.stop:
            return f"{verdict.words}\nMake no further call, and end your turn."
        return None if verdict.allow else verdict.words

    def _interrupt_if_cancelled(self, verdict: Verdict) -> None:
        """Interrupt an unattended agent, whose hooks cannot end a turn.

        Attended, it would lose its session.
        """
        if verdict.stop and self._agent.words and not self._is_attended:
            self.state["interrupted"] = True
            self._agent.interrupt()

    def agent_exited(self) -> list[bytes]:
        return [relay_line("run_ended", outcome="cancelled")] if self.state.pop("interrupted", 0) else []
