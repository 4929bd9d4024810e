"""What the hooks of Codex, Gemini CLI and Copilot CLI have in common, whatever each calls its fields.

These classes are mixins with no fields, so that each dialect can combine them with its own structs.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from relay.dialects import facts
from relay.dialects.base import Entry, Event, arguments_of, derive_call_id, describe_call
from relay.dialects.facts import Fact


class Hook(Event):
    @property
    @abstractmethod
    def subagent(self) -> str:
        """The id of the subagent that the event is about, or ""."""

    def rests(self) -> bool:
        """Always true: without the helper, nothing holds a connection between two hooks."""
        return True


class Starting(Hook):
    def describe(self) -> str:
        return "session started"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(),)


class Speaking(Hook):
    @property
    @abstractmethod
    def words(self) -> str: ...


class Prompting(Speaking):
    def describe(self) -> str:
        return f"prompt: {self.words}"

    def entry(self) -> Entry:
        return Entry("prompt", self.words, task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        return () if self.subagent else (facts.Prompted(self.words), facts.TaskStopped(""))


class Noting(Speaking):
    def describe(self) -> str:
        return self.words or self.type

    def entry(self) -> Entry:
        return Entry("note", task=self.subagent)


class Stopping(Hook):
    """The end of a turn. Unless the hook has the model's last text, that comes as `relay.said`."""

    def describe(self) -> str:
        return "turn ended"

    def entry(self) -> Entry:
        return Entry("note", task=self.subagent, minor=True)

    def facts(self) -> tuple[Fact, ...]:
        return () if self.subagent else (facts.TaskStopped(""), facts.TurnEnded())


class SubagentStarting(Speaking):
    def describe(self) -> str:
        return f"subagent started: {self.words}"

    def entry(self) -> Entry:
        return Entry("stage", key=self.subagent, task=self.subagent, opens=True)


class SubagentStopping(Speaking):
    def describe(self) -> str:
        return f"subagent finished: {self.words}"

    def entry(self) -> Entry:
        return Entry("stage", key=self.subagent, task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(self.subagent),) if self.subagent else ()


class Ending(Hook):
    def describe(self) -> str:
        return "session ended"

    def entry(self) -> Entry:
        return Entry("task")

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Ended(None, assumed=True),)


class AboutCall(Hook):
    # The tool that starts a subagent.
    delegating_tool: ClassVar[str]
    # The class of each tool, for rules.
    categories: ClassVar[Mapping[str, str]]

    @property
    @abstractmethod
    def call(self) -> tuple[str, Any]:
        """The tool's name and its input."""

    @property
    def tool(self) -> str:
        return self.call[0]

    @property
    def arguments(self) -> dict[str, Any]:
        return arguments_of(self.call[1])

    @property
    def category(self) -> str:
        return self.categories.get(self.tool, "")

    @property
    def mcp_name(self) -> str:
        """An MCP tool's name as `mcp__SERVER__TOOL`, if the agent spells it differently. Otherwise ""."""
        return ""

    @property
    def key(self) -> str:
        """The call's id. Override this for an agent that gives one."""
        return derive_call_id(self.subagent, self.tool, self.arguments)

    def describe(self) -> str:
        return describe_call(self.tool, self.arguments)

    def asked(self, directory: object, caveat: str) -> facts.Asked:
        """The request for this call."""
        asked = facts.Asked(self.key, self.tool, input=dict(self.arguments), category=self.category)
        asked.directory, asked.caveat, asked.subagent = facts.directory_of(directory), caveat, self.subagent
        if self.mcp_name:
            asked.tool, asked.kind = self.mcp_name, self.tool
        # The model rewords the description each time, so in the input it would stop repeats from matching.
        if self.category == "command" and isinstance(asked.input.get("description"), str):
            asked.reason = asked.input.pop("description")
        return asked


class Calling(AboutCall):
    def entry(self) -> Entry:
        delegates = self.tool == self.delegating_tool
        return Entry("call", key=self.key, task=self.subagent, arguments=self.arguments, delegates=delegates)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(),)


class Requesting(AboutCall):
    def describe(self) -> str:
        return f"asks to run {super().describe()}"

    def entry(self) -> Entry:
        return Entry("approval", task=self.subagent)


class Finishing(AboutCall):
    @property
    @abstractmethod
    def result(self) -> tuple[bool, Any]:
        """Whether the call succeeded, and its output."""

    def describe(self) -> str:
        return f"{'finished' if self.result[0] else 'failed'} {super().describe()}"

    def entry(self) -> Entry:
        ok, output = self.result
        detail = output if isinstance(output, str) else msgspec.json.encode(output).decode() if output else ""
        return Entry("result", detail, self.key, ok, self.subagent)
