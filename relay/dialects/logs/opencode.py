"""The output of `opencode run --format json`."""

from typing import Any

from msgspec import Struct, field

from relay.dialects import facts
from relay.dialects.base import Entry, arguments_of, describe_call
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact, Usage
from relay.dialects.logs.base import Count, Row, UnreadRow, text_of

NAME = "opencode-log"


class Cache(Struct):
    read: Count = 0
    write: Count = 0


class Tokens(Struct):
    """`input` excludes cached tokens, and `output` excludes reasoning."""

    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: Cache = field(default_factory=Cache)

    def usage(self, usd: float | None) -> Usage:
        read, written = self.cache.read or 0, self.cache.write or 0
        output = (self.output or 0) + (self.reasoning or 0)
        return Usage.of((self.input or 0) + read + written, output, read, written, usd)


class CallState(Struct):
    status: str = ""
    input: Any = None
    output: Any = None
    error: Any = None


class Part(Struct):
    id: str = ""
    text: str = ""
    tool: str = ""
    state: CallState = field(default_factory=CallState)
    reason: str = ""
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None


class _Row(Row):
    dialect = NAME
    part: Part = field(default_factory=Part)


class StepStart(_Row, tag="step_start"):
    quiet = True

    def facts(self) -> tuple[Fact, ...]:
        # This output omits the model calls of subagents, and the call that writes the session's title.
        return (facts.Working(), facts.LogContext(partial=True))


class Text(_Row, tag="text"):
    def describe(self) -> str:
        return self.part.text

    def entry(self) -> Entry:
        return Entry("said", self.part.text)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Said(self.part.text),)


class ToolUse(_Row, tag="tool_use"):
    """A call together with its result."""

    def describe(self) -> str:
        return describe_call(self.part.tool, arguments_of(self.part.state.input))

    def entry(self) -> Entry:
        state = self.part.state
        detail = text_of(state.output) or text_of(state.error)
        return Entry("result", detail, ok=state.status != "error", arguments=arguments_of(state.input))


class StepFinish(_Row, tag="step_finish"):
    quiet = True

    def facts(self) -> tuple[Fact, ...]:
        step = self.part
        # A cost of zero stands for a model whose price OpenCode does not know.
        used = facts.Itemized(step.id, step.tokens.usage(step.cost or None), thread=step.id)
        return (used, facts.Ended("success")) if step.reason == "stop" else (used,)


class Error(_Row, tag="error"):
    error: Any = None

    def describe(self) -> str:
        return "ended: error"

    def entry(self) -> Entry:
        return Entry("task", text_of(self.error), ok=False)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Ended("error", failed=True),)


class Unread(UnreadRow):
    dialect = NAME


DIALECT = Dialect(NAME, StepStart, Text, ToolUse, StepFinish, Error, unread=Unread)
