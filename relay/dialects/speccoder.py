"""speccoder: its `--events` stream, and the serde form of the same 14 events.

The stream names an event in `type`, inside an envelope. The serde form names it in `event` and has no
envelope. Each `Serde…` struct is a subclass of its twin in the stream.
"""

from typing import Any

import msgspec
from msgspec import Struct, field

from relay.dialects import facts
from relay.dialects.base import Entry, Event, describe_verdict
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

CHECKED_STAGES = frozenset({"verify", "audit", "mutation", "strength", "unchanged", "red", "reproduce"})


class SpeccoderEvent(Event, tag_field="type", kw_only=True):
    dialect = "speccoder"
    # Events with common names require `v`, since other harnesses have a `usage` and a `result` too.
    v: int = 2
    seq: int = 0
    ts: str | None = None

    def timestamp(self) -> str | None:
        return self.ts


class SessionStarted(SpeccoderEvent, tag="session.started"):
    speccoder: str
    command: str
    capabilities: list[str] = []

    def describe(self) -> str:
        return f"speccoder {self.speccoder} {self.command}"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(),)


class PlannedTask(Struct):
    id: str
    title: str
    state: str


class RunStarted(SpeccoderEvent, tag="run.started"):
    feature: str
    tasks: list[PlannedTask]

    def describe(self) -> str:
        return f"{self.feature}: {len(self.tasks)} tasks"

    def entry(self) -> Entry:
        return Entry("prompt", "\n".join(f"{task.id} {task.title} ({task.state})" for task in self.tasks))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(self.feature),)


class TaskStarted(SpeccoderEvent, tag="task.started"):
    feature: str
    task: str
    title: str

    def describe(self) -> str:
        return f"{self.task}: {self.title}"

    def entry(self) -> Entry:
        return Entry("task", key=self.task, task=self.task, opens=True)


class Stage(SpeccoderEvent, tag="stage", kw_only=True):
    """A stage's start or end. The stream tells the two apart by type, and the serde form by `state`."""

    task: str
    stage: str
    state: str
    detail: str | None = None
    elapsed_ms: int | None = None
    tail: list[str] = []

    def describe(self) -> str:
        return f"{self.task} {self.stage} {self.state}" + (f" ({self.detail})" if self.detail else "")

    def entry(self) -> Entry:
        ok = {"passed": True, "failed": False}.get(self.state)
        checked = ok is not None and self.stage in CHECKED_STAGES
        detail, key, opens = "\n".join(self.tail), f"{self.task} {self.stage}", self.state == "started"
        return Entry("verdict" if checked else "stage", detail, key, ok, self.task, opens)

    def facts(self) -> tuple[Fact, ...]:
        if self.stage == "attempt" and self.state == "started":
            return (facts.Attempted(self.task, self.detail or ""),)
        return ()


class StageStarted(Stage, tag="stage.started", kw_only=True):
    state: str = "started"


class StageFinished(Stage, tag="stage.finished"):
    pass


class TaskResumed(SpeccoderEvent, tag="task.resumed"):
    task: str
    stage: str | None = None
    last_call: str | None = None

    def describe(self) -> str:
        return f"{self.task} resumed" + (f" at {self.stage}" if self.stage else "")


class ToolCall(SpeccoderEvent, tag="tool_call", kw_only=True):
    v: int
    task: str
    turn: int
    tool: str
    target: str
    decision: str
    ok: bool | None = None
    tail: list[str] = []

    def describe(self) -> str:
        remark = self.decision if self.decision != "allow" else "failed" if self.ok is False else ""
        return f"{self.task} {self.tool}: {self.target}" + (f" ({remark})" if remark else "")

    def entry(self) -> Entry:
        return Entry("result", "\n".join(self.tail), ok=False if self.decision == "deny" else self.ok)


class ApprovalRequested(SpeccoderEvent, tag="approval.requested"):
    task: str
    call: str
    tool: str
    what: str
    class_: str = field(default="", name="class")
    object: str = ""

    def describe(self) -> str:
        return f"{self.task} asks to run {self.what}"

    def entry(self) -> Entry:
        return Entry("approval")

    def facts(self) -> tuple[Fact, ...]:
        # `what` is a label of at most 60 characters, never the call's arguments.
        shown = {"what": self.what, "object": self.object} if self.object else {"what": self.what}
        return (facts.Asked(self.call, self.tool, "", shown, self.task, self.class_, cut=True),)


class ApprovalDecided(SpeccoderEvent, tag="approval.decided"):
    task: str
    call: str
    decision: str
    by: str
    how: str
    scope: str | None = None
    class_: str = field(default="", name="class")
    object: str = ""

    @property
    def allowed(self) -> bool | None:
        return {"approve": True, "reject": False}.get(self.decision)

    def describe(self) -> str:
        return f"{self.task} {describe_verdict(self.allowed)} by {self.by}"

    def entry(self) -> Entry:
        return Entry("approval", ok=self.allowed)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Settled(self.call, self.allowed, self.task, self.by),)


class _Counted(SpeccoderEvent, kw_only=True):
    task: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None

    def _usage(self) -> facts.Usage:
        return facts.Usage.of(
            self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens, self.usd
        )


class Usage(_Counted, tag="usage", kw_only=True):
    """The usage so far of the task's current attempt."""

    quiet = True
    v: int

    def describe(self) -> str:
        return f"{self.task} attempt so far: {self.input_tokens:,} tokens in, {self.output_tokens:,} out"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Metered(self.task, self._usage()),)


class TaskFinished(_Counted, tag="task.finished", kw_only=True):
    outcome: str
    message: str
    run: str | None = None

    def describe(self) -> str:
        return f"{self.task} {self.outcome}: {self.message}"

    def entry(self) -> Entry:
        ok = None if self.rests() else self.outcome == "verified"
        return Entry("task", self.message, self.task, ok, self.task)

    def facts(self) -> tuple[Fact, ...]:
        # A parked or crashed task reports zero, whatever it spent.
        total = self._usage() if self.input_tokens or self.output_tokens else None
        return (facts.TaskStopped(self.task, total, self.rests(), self.outcome == "interrupted"),)

    def rests(self) -> bool:
        return self.outcome == "needs_approval"


class _Words(SpeccoderEvent, kw_only=True):
    v: int
    task: str
    turn: int
    text: str

    def describe(self) -> str:
        return f"{self.task}: {self.text}"

    def entry(self) -> Entry:
        return Entry("said", self.text, task=self.task)


class Said(_Words, tag="said"):
    pass


class Reasoning(_Words, tag="reasoning"):
    pass


class Notice(SpeccoderEvent, tag="notice", kw_only=True):
    v: int
    text: str

    def describe(self) -> str:
        return self.text


class Outcome(Struct):
    command: str
    status: str
    exit_code: int
    message: str
    schema_version: int = 2
    code: str | None = None
    data: Any = None


class Result(SpeccoderEvent, tag="result", kw_only=True):
    v: int
    result: Outcome

    def describe(self) -> str:
        return f"{self.result.status}: {self.result.message}"

    def entry(self) -> Entry:
        return Entry("task", ok=None if self.rests() else self.result.exit_code == 0)

    def facts(self) -> tuple[Fact, ...]:
        return () if self.rests() else (facts.Ended(self.result.status, self.result.exit_code != 0),)

    def rests(self) -> bool:
        """Whether the process exited to wait for a decision, after which the run goes on."""
        return self.result.code == "NEEDS-APPROVAL"


class BugStep(SpeccoderEvent):
    task: str

    def describe(self) -> str:
        return f"{self.task} bug: {self.type.removeprefix('bug.').replace('_', ' ')}"


class BugRecorded(BugStep, tag="bug.recorded"):
    home: str
    unit: str
    requirement: str
    triad_digest: str
    via: str


class BugReproduceTry(BugStep, tag="bug.reproduce_try"):
    n: int
    of: int
    per_statement: list[dict[str, Any]]


class BugReproduced(BugStep, tag="bug.reproduced"):
    reproductions: list[dict[str, Any]]


class BugConfirmWaiting(BugStep, tag="bug.confirm_waiting"):
    digest: str
    next: str


class BugConfirmed(BugStep, tag="bug.confirmed"):
    digest: str
    by: str
    via: str
    basis: str


class BugConfirmRejected(BugStep, tag="bug.confirm_rejected"):
    digest: str
    reason: str


class BugUnchangedSelected(BugStep, tag="bug.unchanged_selected"):
    state: str
    count: int


class BugDiscrimination(BugStep, tag="bug.discrimination"):
    revert: str
    special_case: list[dict[str, Any]]


class BugOutcome(BugStep, tag="bug.outcome"):
    outcome: str
    verdict: str | None = None
    code: str | None = None
    next: list[str] = []

    def describe(self) -> str:
        return f"{self.task} bug: {self.outcome}"


class OracleStep(SpeccoderEvent):
    requirement: str

    def describe(self) -> str:
        return f"acceptance tests for {self.requirement}: {self.type.removeprefix('oracle.')}"


class OracleStage(OracleStep, tag="oracle.stage"):
    stage: str
    n: int
    of: int

    def describe(self) -> str:
        return f"acceptance tests for {self.requirement}: {self.stage} ({self.n}/{self.of})"


class OracleFrozen(OracleStep, tag="oracle.frozen"):
    unit: str
    manifest_sha256: str
    approval_sha256: str
    visible_count: int
    held_out_count: int
    by: str
    via: str


class OracleLapsed(OracleStep, tag="oracle.lapsed"):
    unit: str
    frozen_wording_sha256: str
    current_wording_sha256: str


_STEPS: dict[object, type[SpeccoderEvent]] = {
    step.__struct_config__.tag: step for step in (*BugStep.__subclasses__(), *OracleStep.__subclasses__())
}


class SerdeRunStarted(RunStarted, tag_field="event", tag="run_started"):
    pass


class SerdeTaskStarted(TaskStarted, tag_field="event", tag="task_started"):
    pass


class SerdeStage(Stage, tag_field="event", tag="stage"):
    pass


class SerdeResumed(TaskResumed, tag_field="event", tag="resumed"):
    pass


class SerdeToolCall(ToolCall, tag_field="event", tag="tool_call", kw_only=True):
    v: int = 2


class SerdeApprovalRequested(ApprovalRequested, tag_field="event", tag="approval_requested"):
    pass


class SerdeApprovalDecided(ApprovalDecided, tag_field="event", tag="approval_decided"):
    pass


class SerdeUsage(Usage, tag_field="event", tag="usage", kw_only=True):
    v: int = 2


class SerdeTaskFinished(TaskFinished, tag_field="event", tag="task_finished"):
    pass


class SerdeSaid(Said, tag_field="event", tag="said", kw_only=True):
    v: int = 2


class SerdeReasoning(Reasoning, tag_field="event", tag="reasoning", kw_only=True):
    v: int = 2


class SerdeNotice(Notice, tag_field="event", tag="notice", kw_only=True):
    v: int = 2


class _Nested(SpeccoderEvent, tag_field="event"):
    """A step in the serde form, which nests the fields that the stream has at the top level."""

    step: dict[str, Any]

    def __post_init__(self) -> None:
        self.as_streamed()

    def as_streamed(self) -> SpeccoderEvent | None:
        """Convert to the stream's form, or return None for a kind that this module does not know."""
        name = f"{self.type}.{self.step.get('kind')}"
        fields = self.step | {"type": name, "task": getattr(self, "task", "")}
        return msgspec.convert(fields, _STEPS[name]) if name in _STEPS else None

    def describe(self) -> str:
        step = self.as_streamed()
        return step.describe() if step else f"{self.type}: {self.step.get('kind')}"


class SerdeBug(_Nested, tag="bug"):
    task: str


class SerdeOracle(_Nested, tag="oracle"):
    pass


DIALECT = Dialect(
    "speccoder",
    *(SessionStarted, RunStarted, TaskStarted, StageStarted, StageFinished, TaskResumed, ToolCall),
    *(ApprovalRequested, ApprovalDecided, Usage, TaskFinished, Said, Reasoning, Notice, Result),
    *_STEPS.values(),
    *(SerdeRunStarted, SerdeTaskStarted, SerdeStage, SerdeResumed, SerdeToolCall, SerdeApprovalRequested),
    *(SerdeApprovalDecided, SerdeUsage, SerdeTaskFinished, SerdeSaid, SerdeReasoning, SerdeNotice),
    *(SerdeBug, SerdeOracle),
)
