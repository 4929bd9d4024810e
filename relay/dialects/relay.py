"""The relay's own dialect: for harnesses with no events, and for adapters to say what theirs leave unsaid."""

from typing import Any

from msgspec import field

from relay.dialects import facts
from relay.dialects.base import Entry, Event, describe_call, describe_verdict
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

GOOD_OUTCOMES = frozenset({"success", "ok", None})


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

    def _asked(self) -> facts.Asked:
        arguments = self.input or {}
        return facts.Asked(
            self.id, self.tool, self.reason or "", arguments, self.task, self.class_, self.cut, self.scopes
        )


class ApprovalRequested(_Call, tag="relay.approval_requested"):
    def describe(self) -> str:
        return f"asks to run {describe_call(self.tool, self.input or {})}"

    def entry(self) -> Entry:
        return Entry("approval", self.reason or "")

    def facts(self) -> tuple[Fact, ...]:
        return (self._asked(),)


class ApprovalDetails(_Call, tag="relay.approval_details"):
    """Goes before a harness's own request with this `id` and `task`, and stands in for what that says."""

    quiet = True

    def describe(self) -> str:
        return f"in full: {describe_call(self.tool, self.input or {})}"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Detailed(self._asked()),)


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


class Usage(RelayEvent, tag="relay.usage"):
    """An increment."""

    quiet = True
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None

    def describe(self) -> str:
        return f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out"

    def facts(self) -> tuple[Fact, ...]:
        usage = facts.Usage.of(
            self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens, self.usd
        )
        return (facts.Spent(usage),)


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
        return Entry("task", ok=self.outcome in GOOD_OUTCOMES)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Ended(self.outcome, failed=self.outcome not in GOOD_OUTCOMES),)


DIALECT = Dialect(
    "relay",
    *(RunStarted, ApprovalRequested, ApprovalDetails, ApprovalSettled),
    *(Usage, Note, RunEnded),
)
