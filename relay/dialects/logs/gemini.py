"""The output of `gemini --output-format stream-json`."""

from typing import Any

from msgspec import Struct

from relay.dialects import facts
from relay.dialects.base import Entry, arguments_of, describe_call, describe_result
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact, Usage
from relay.dialects.logs.base import Count, Row, UnreadRow, text_of

NAME = "gemini-log"


class _Row(Row):
    dialect = NAME


class Problem(Struct):
    message: str = ""


class Tokens(Struct):
    total_tokens: Count = 0
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached: Count = 0

    def usage(self) -> Usage:
        """Count thinking as output, as it is billed. It appears only in `total_tokens`."""
        input = self.input_tokens or 0
        output = max(self.output_tokens or 0, (self.total_tokens or 0) - input)
        return Usage.of(input, output, self.cached or 0)


class Stats(Tokens):
    models: dict[str, Tokens] = {}


class Init(_Row, tag="init"):
    model: str = ""

    def describe(self) -> str:
        return "session started"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(model=self.model),)


class Message(_Row, tag="message"):
    role: str = ""
    content: str = ""
    delta: bool = False

    def describe(self) -> str:
        return f"prompt: {self.content}" if self.role == "user" else self.content

    def entry(self) -> Entry:
        return Entry("prompt" if self.role == "user" else "delta" if self.delta else "said", self.content)

    def facts(self) -> tuple[Fact, ...]:
        return (
            facts.Prompted(self.content) if self.role == "user" else facts.Said(self.content, self.delta),
        )


class ToolUse(_Row, tag="tool_use"):
    tool_name: str = ""
    tool_id: str = ""
    parameters: Any = None

    def describe(self) -> str:
        return describe_call(self.tool_name, arguments_of(self.parameters))

    def entry(self) -> Entry:
        return Entry("call", key=self.tool_id, arguments=arguments_of(self.parameters))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(),)


class ToolResult(_Row, tag="tool_result"):
    tool_id: str = ""
    status: str = ""
    output: Any = None
    error: Problem | None = None

    def describe(self) -> str:
        return describe_result(self.status != "error")

    def entry(self) -> Entry:
        detail = text_of(self.output) or (self.error.message if self.error else "")
        return Entry("result", detail, self.tool_id, self.status != "error")


class Error(_Row, tag="error"):
    severity: str = ""
    message: str = ""

    def describe(self) -> str:
        return self.message or self.type

    def entry(self) -> Entry:
        return Entry("note", self.message, ok=None if self.severity == "warning" else False)


class Result(_Row, tag="result"):
    quiet = True
    status: str = "success"
    error: Problem | None = None
    # Covers this process only. A resumed session has several results, which their times tell apart.
    stats: Stats | None = None

    def describe(self) -> str:
        return f"ended: {self.status}"

    def entry(self) -> Entry:
        return Entry("task", self.error.message if self.error else "", ok=self.status == "success")

    def facts(self) -> tuple[Fact, ...]:
        stats = self.stats or Stats()
        by_model = {f"{self.timestamp()} {model}": (model, one) for model, one in stats.models.items()}
        calls = by_model or {str(self.timestamp()): ("", stats)}
        used = (facts.Itemized(key, tokens.usage(), model, key) for key, (model, tokens) in calls.items())
        return (*used, facts.Ended(self.status, failed=self.status != "success"))


class Unread(UnreadRow):
    dialect = NAME


DIALECT = Dialect(NAME, Init, Message, ToolUse, ToolResult, Error, Result, unread=Unread)
