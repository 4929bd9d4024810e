"""avatar-harness: the 19 events of its `Session` journal, and the older `EventLog` of its plain command.

One struct reads both forms of an event: a field that a form lacks has a default.
"""

import re
from typing import Any

from msgspec import Struct

from relay.dialects.base import Entry, Event, describe_call, describe_verdict
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Asked, Called, Ended, Fact, Settled, Spent, Started, Usage

UNGRANTABLE_TOOLS = frozenset({"alter_verification", "switch_to_editing"})


class AvatarEvent(Event, tag_field="type", kw_only=True):
    dialect = "avatar"
    # None in the older form.
    schema_version: int | None = None
    event_id: int = 0
    session_id: str = ""
    task_id: str | None = None
    turn: int | None = None
    ts: str | None = None

    def timestamp(self) -> str | None:
        return self.ts


class AgentStart(AvatarEvent, tag="agent_start"):
    goal: str = ""
    task_kind: str | None = None
    mode_source: str | None = None

    def describe(self) -> str:
        return f"started: {self.goal}"

    def entry(self) -> Entry:
        return Entry("prompt", self.goal)

    def facts(self) -> tuple[Fact, ...]:
        return (Started(self.goal),)


class AgentEnd(AvatarEvent, tag="agent_end"):
    outcome: str | None = None

    def describe(self) -> str:
        return f"ended: {self.outcome or 'no outcome'}"

    def entry(self) -> Entry:
        return Entry("task", ok=self.outcome == "success")

    def facts(self) -> tuple[Fact, ...]:
        return (Ended(self.outcome, failed=self.outcome not in ("success", None)),)


class TurnStart(AvatarEvent, tag="turn_start"):
    iteration: int = 0

    def describe(self) -> str:
        return f"turn {self.iteration}"

    def entry(self) -> Entry:
        return Entry("note", minor=True)


class TurnEnd(AvatarEvent, tag="turn_end"):
    quiet = True

    def describe(self) -> str:
        return "turn ended"


class PhaseChanged(AvatarEvent, tag="phase_changed"):
    old: str
    new: str

    def describe(self) -> str:
        return f"{self.old} → {self.new}"

    def entry(self) -> Entry:
        return Entry("stage")


class DeclarationRequired(AvatarEvent, tag="declaration_required"):
    nudge: int = 0
    max_nudges: int = 0
    tool: str | None = None

    def describe(self) -> str:
        return f"must declare how its work is verified (reminder {self.nudge})"


class ModelDecision(AvatarEvent, tag="model_decision"):
    thought: str = ""
    action_type: str = ""
    action: str = ""
    transport: str = ""

    def describe(self) -> str:
        if self.action_type == "tool_call":
            return self.thought or self.action
        return f"{'asks' if self.action_type == 'ask_user' else 'answers'}: {self.action}"

    def entry(self) -> Entry:
        if self.action_type == "tool_call":
            return Entry("said", self.describe(), minor=not self.thought)
        return Entry("said", self.action)


class ModelUpdate(AvatarEvent, tag="model_update"):
    quiet = True
    delta: str = ""
    channel: str = "display"

    def describe(self) -> str:
        return f"writes: {self.delta}"

    def entry(self) -> Entry:
        return Entry("delta", self.delta)


class ModelUsage(AvatarEvent, tag="model_usage"):
    """One turn's tokens."""

    quiet = True
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def describe(self) -> str:
        return f"{self.prompt_tokens:,} tokens in, {self.completion_tokens:,} out"

    def facts(self) -> tuple[Fact, ...]:
        return (Spent(Usage.of(self.prompt_tokens, self.completion_tokens)),)


class DecisionError(AvatarEvent, tag="decision_error"):
    error: str = ""
    raw: str = ""
    recovered: bool | None = None

    def __post_init__(self) -> None:
        # When the field is missing, the older form means false and the newer form means true.
        if self.recovered is None:
            self.recovered = self.schema_version is not None

    def describe(self) -> str:
        return f"unusable model reply, {'recovered' if self.recovered else 'turn lost'}: {self.error}"


class ToolStart(AvatarEvent, tag="tool_start"):
    tool: str
    call_id: str = ""
    input: dict[str, Any] = {}

    def describe(self) -> str:
        return describe_call(self.tool, self.input)

    def entry(self) -> Entry:
        return Entry("call", key=self.call_id, arguments=self.input)

    def facts(self) -> tuple[Fact, ...]:
        return (Called(self.tool, self.input),)


class ToolEnd(AvatarEvent, tag="tool_end"):
    tool: str
    success: bool
    call_id: str = ""
    summary: str = ""
    content: str = ""

    def describe(self) -> str:
        return self.summary or f"{self.tool} {'finished' if self.success else 'failed'}"

    def entry(self) -> Entry:
        return Entry("result", self.content, self.call_id, self.success and not _exited_badly(self.summary))


class ApprovalRequested(AvatarEvent, tag="approval_requested"):
    approval_id: str
    tool: str
    reason: str = ""
    input: dict[str, Any] = {}

    def describe(self) -> str:
        return f"asks to run {describe_call(self.tool, self.input)}"

    def entry(self) -> Entry:
        return Entry("approval", self.reason)

    def facts(self) -> tuple[Fact, ...]:
        return (Asked(self.approval_id, self.tool, self.reason, self.input, scopes=self._scopes()),)

    def _scopes(self) -> dict[str, str]:
        if self.tool in UNGRANTABLE_TOOLS:
            return {}
        words = str(self.input.get("command", "")).split(maxsplit=1)
        covered = f"command that starts with {words[0]}" if words else f"{self.tool} call"
        return {"run": f"every later {covered}, also for later goals of this conversation"}


class ApprovalResolved(AvatarEvent, tag="approval_resolved"):
    approval_id: str
    allowed: bool
    via: str = "human"

    def describe(self) -> str:
        return f"{describe_verdict(self.allowed)} ({self.via})"

    def entry(self) -> Entry:
        return Entry("approval", ok=self.allowed)

    def facts(self) -> tuple[Fact, ...]:
        return (Settled(self.approval_id, self.allowed, "", self.via, granted=self.via == "grant"),)


class Check(Struct):
    name: str = ""
    command: str = ""
    kind: str = ""
    provenance: str = ""
    chain: str | None = None


class VerificationPlanFrozen(AvatarEvent, tag="verification_plan_frozen"):
    checks: list[Check] = []
    change_kinds: list[str] | None = None

    def describe(self) -> str:
        return f"will verify with: {'; '.join(check.command for check in self.checks) or 'nothing'}"


class VerificationStart(AvatarEvent, tag="verification_start"):
    def describe(self) -> str:
        return "verifying"

    def entry(self) -> Entry:
        return Entry("stage", key="verification", opens=True)


class VerificationEnd(AvatarEvent, tag="verification_end"):
    passed: bool
    summary: str = ""
    next_action: str | None = None

    def describe(self) -> str:
        return self.summary or f"verification {'passed' if self.passed else 'failed'}"

    def entry(self) -> Entry:
        return Entry("verdict", self.next_action or "", "verification", self.passed)


class CancellationObserved(AvatarEvent, tag="cancellation_observed"):
    reason: str = ""

    def describe(self) -> str:
        return f"stopping: {self.reason}"


class TaskEscalated(AvatarEvent, tag="task_escalated"):
    from_kind: str = "investigate"
    to_kind: str = "edit"
    trigger: str = "model"

    def describe(self) -> str:
        return f"escalated from {self.from_kind} to {self.to_kind} ({self.trigger})"

    def entry(self) -> Entry:
        return Entry("stage")


# Only the older form has these.


class ToolExecutionEnd(AvatarEvent, tag="tool_execution_end"):
    tool: str = ""
    input: dict[str, Any] = {}
    success: bool | None = None
    summary: str = ""
    content: str = ""

    def describe(self) -> str:
        return self.summary or describe_call(self.tool, self.input)

    def entry(self) -> Entry:
        ok = self.success and not _exited_badly(self.summary)
        return Entry("result", self.content, ok=ok, arguments=self.input)


class PermissionBlocked(AvatarEvent, tag="permission_blocked"):
    tool: str = ""
    reason: str = ""

    def describe(self) -> str:
        return f"blocked {self.tool}: {self.reason}"

    def entry(self) -> Entry:
        return Entry("approval", ok=False)


class OutOfPhase(AvatarEvent, tag="out_of_phase"):
    tool: str = ""
    phase: str = ""

    def describe(self) -> str:
        return f"{self.tool} is not available while {self.phase}"


class TransportError(AvatarEvent, tag="transport_error"):
    error: str = ""

    def describe(self) -> str:
        return f"model unreachable: {self.error}"


class TransportRetry(AvatarEvent, tag="transport_retry"):
    error: str = ""
    recovered: bool = False

    def describe(self) -> str:
        return f"model call retried: {self.error}"


class StreamingFallback(AvatarEvent, tag="streaming_fallback"):
    reason: str = ""

    def describe(self) -> str:
        return f"stopped streaming: {self.reason}"


def _exited_badly(summary: str) -> bool:
    """Whether a summary ends in a non-zero exit code. avatar reports success for any command that started."""
    return bool(re.search(r" exit=-?[1-9]\d*$", summary))


DIALECT = Dialect("avatar", *AvatarEvent.__subclasses__())
