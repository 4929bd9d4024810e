"""The relay's own dialect: for harnesses that have no events, and for what adapters add to a harness's."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from relay.dialects import facts
from relay.dialects.base import (
    Entry,
    Event,
    describe_call,
    describe_result,
    describe_verdict,
)
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact
from relay.text import has_mask

GOOD_OUTCOMES = frozenset({"success", "ok", None})
QUESTIONS_MAX = 100
EDITABLE_MAX = 32
# The limit on names and remarks, which stay in memory.
TEXT_CHARS_MAX = 300


class RelayEvent(Event, tag_field="type", omit_defaults=True, kw_only=True):
    dialect = "relay"
    ts: Any = None

    def timestamp(self) -> str | None:
        return self.ts if isinstance(self.ts, str) else None


class RunStarted(RelayEvent, tag="relay.run_started"):
    goal: str = ""

    def describe(self) -> str:
        return f"started: {self.goal}" if self.goal else "started"

    def entry(self) -> Entry:
        return Entry("prompt", self.goal)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(self.goal),)


class _Call(RelayEvent):
    id: str
    tool: str
    reason: str | None = None
    input: dict[str, Any] | None = None
    task: str = ""
    class_: str = field(default="", name="class")
    cut: bool = False
    scopes: dict[str, str] = {}
    # Version 0.1 accepted any value for these, so a value of the wrong type is ignored.
    kind: Any = None
    caveat: Any = None
    subagent: Any = None
    editable: Any = None
    directory: Any = None

    def _asked(self) -> facts.Asked:
        call = self._asked_as_released()
        call.kind, call.caveat, call.subagent = _text(self.kind), _text(self.caveat), _text(self.subagent)
        call.directory = facts.directory_of(self.directory)
        names = self.editable[:EDITABLE_MAX] if isinstance(self.editable, list) and not self.cut else []
        # A field with a masked secret is not editable, since the edit would replace the secret with the mask.
        call.editable = [
            name
            for name in names
            if name and name == _text(name) and not has_mask(msgspec.json.encode(call.input.get(name)))
        ]
        return call

    def _asked_as_released(self) -> facts.Asked:
        arguments = self.input or {}
        return facts.Asked(
            self.id, self.tool, self.reason or "", arguments, self.task, self.class_, self.cut, self.scopes
        )


class ApprovalRequested(_Call, tag="relay.approval_requested"):
    def describe(self) -> str:
        return f"asks to run {describe_call(self.tool, self.input or {})}"

    def entry(self) -> Entry:
        return Entry("approval", self.reason or "", task=_text(self.subagent))

    def facts(self) -> tuple[Fact, ...]:
        return (self._asked(),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (self._asked_as_released(),)


class ApprovalDetails(_Call, tag="relay.approval_details"):
    """The full content of a call. It replaces that of the next request with the same `id` and `task`."""

    quiet = True

    def describe(self) -> str:
        return f"in full: {describe_call(self.tool, self.input or {})}"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Detailed(self._asked()),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.Detailed(self._asked_as_released()),)


class Question(Struct):
    text: str
    options: list[str] = []
    multiple: bool = False
    # A description for each option, in the same order.
    descriptions: list[str] | msgspec.UnsetType = msgspec.UNSET


class QuestionAsked(RelayEvent, tag="relay.question_asked"):
    id: str
    questions: Annotated[list[Question], Meta(min_length=1, max_length=QUESTIONS_MAX)]
    task: str = ""
    subagent: str = ""
    caveat: str = ""

    def describe(self) -> str:
        return f"asks: {self.questions[0].text}"

    def entry(self) -> Entry:
        return Entry("approval", "\n".join(question.text for question in self.questions), task=self.subagent)

    def facts(self) -> tuple[Fact, ...]:
        call = facts.Asked(
            self.id, "question", "", {"questions": msgspec.to_builtins(self.questions)}, self.task
        )
        call.subagent, call.caveat, call.questions = (
            _text(self.subagent),
            _text(self.caveat),
            len(self.questions),
        )
        return (call,)


class ApprovalSettled(RelayEvent, tag="relay.approval_settled"):
    id: str
    allowed: bool | None = None
    task: str | None = None
    by: str = ""

    def describe(self) -> str:
        return f"{self.id} {describe_verdict(self.allowed)}"

    def entry(self) -> Entry:
        return Entry("approval", ok=self.allowed)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Settled(self.id, self.allowed, self.task, self.by),)


class _Usage(RelayEvent):
    quiet = True
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None
    # As in `_Call`, a value of the wrong type is ignored.
    model: Any = None
    partial: Any = None

    def describe(self) -> str:
        return f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out"

    def _usage(self) -> facts.Usage:
        return facts.Usage.of(
            self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens, self.usd
        )


class Usage(_Usage, tag="relay.usage"):
    """Usage to add to the run's total."""

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Spent(self._usage(), _text(self.model), self.partial is True),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.Spent(self._usage()),)


class UsageTotal(_Usage, tag="relay.usage_total"):
    """A running total for `key`, for adapters that cannot know what they have already reported."""

    key: str = ""
    from_start: bool = False

    def describe(self) -> str:
        return f"so far {super().describe()}"

    def facts(self) -> tuple[Fact, ...]:
        model, partial = _text(self.model), self.partial is True
        return (facts.Counted(self.key, self._usage(), model, partial, self.from_start),)


class _Step(RelayEvent, kw_only=True):
    """A step of the agent. `task` names a subagent that takes it, and `parent` the call that began that."""

    task: str = ""
    parent: str = ""


class Prompt(_Step, tag="relay.prompt"):
    text: str

    def describe(self) -> str:
        return f"prompt: {self.text}"

    def entry(self) -> Entry:
        return Entry("prompt", self.text, task=self.task, parent=self.parent)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(self.task, starts=True) if self.task else facts.Prompted(self.text),)


class Said(_Step, tag="relay.said"):
    text: str

    def describe(self) -> str:
        return self.text

    def entry(self) -> Entry:
        return Entry("said", self.text, task=self.task, parent=self.parent)

    def facts(self) -> tuple[Fact, ...]:
        return () if self.task else (facts.Said(self.text),)


class ToolCall(_Step, tag="relay.tool_call"):
    id: str
    tool: str
    input: dict[str, Any] | None = None

    def describe(self) -> str:
        return describe_call(self.tool, self.input or {})

    def entry(self) -> Entry:
        return Entry("call", key=self.id, task=self.task, parent=self.parent, arguments=self.input or {})

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(self.task),)


class ToolResult(_Step, tag="relay.tool_result"):
    id: str
    ok: bool = True
    output: Any = None

    def describe(self) -> str:
        return describe_result(self.ok)

    def entry(self) -> Entry:
        output = "" if self.output is None else self.output
        detail = output if isinstance(output, str) else msgspec.json.encode(output).decode()
        return Entry("result", detail, self.id, self.ok, self.task, parent=self.parent)


class TurnEnded(_Step, tag="relay.turn_ended"):
    failed: bool = False
    error: str = ""

    def describe(self) -> str:
        if not self.failed:
            return "turn ended"
        return f"turn failed: {self.error}" if self.error else "turn failed"

    def entry(self) -> Entry:
        return Entry("note", ok=False if self.failed else None, task=self.task, minor=not self.failed)

    def facts(self) -> tuple[Fact, ...]:
        if self.task:
            return (facts.TaskStopped(self.task),)
        ended = facts.TurnEnded(self.failed)
        return (facts.Erred(self.error), ended) if self.failed and self.error else (ended,)


class Attached(RelayEvent, tag="relay.attached"):
    quiet = True
    stays: bool | None = None
    reads_messages: str | None = None

    def describe(self) -> str:
        return "the adapter attached"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Attached(self.stays, self.reads_messages),)


class MessageDelivered(RelayEvent, tag="relay.message_delivered"):
    quiet = True
    message: int
    # The agent starts work on the message at once, even if its turn has just ended.
    resumes: bool = False

    def describe(self) -> str:
        return f"the agent got message {self.message}"

    def entry(self) -> Entry:
        return Entry("note", key=f"message-{self.message}", ok=True)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Delivered(self.message), *([facts.Working()] if self.resumes else []))


class Note(RelayEvent, tag="relay.note"):
    """A remark for people. It also stands in for a line that could not be sent."""

    text: str

    def describe(self) -> str:
        return self.text

    def entry(self) -> Entry:
        return Entry("note", self.text)


class RunEnded(RelayEvent, tag="relay.run_ended"):
    outcome: str | None = None

    def describe(self) -> str:
        return f"ended: {self.outcome or 'no outcome'}"

    def entry(self) -> Entry:
        return Entry("task", ok=None if self.outcome == "cancelled" else self.outcome in GOOD_OUTCOMES)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Ended("cancelled"),) if self.outcome == "cancelled" else self.facts_as_released()

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.Ended(self.outcome, failed=self.outcome not in GOOD_OUTCOMES),)


def _text(value: object) -> str:
    return value[:TEXT_CHARS_MAX] if isinstance(value, str) else ""


DIALECT = Dialect(
    "relay",
    *(RunStarted, Attached, Prompt, Said, ToolCall, ToolResult, TurnEnded, Note, RunEnded),
    *(ApprovalRequested, ApprovalDetails, QuestionAsked, ApprovalSettled),
    *(Usage, UsageTotal, MessageDelivered),
)
