"""Runs, streams and approvals. The index and the checkpoint store these structs as they are.

They form no reference cycles, so they opt out of garbage collection, which makes setting a field cheaper.
"""

import sys
from enum import StrEnum

from msgspec import UNSET, Struct

from relay.core.log_totals import FileTotals, LogTotals
from relay.core.usage import NOTHING, Consumption, Meter
from relay.dialects.facts import Asked, Settled, Usage
from relay.wire import (
    Abandoned,
    Answered,
    Cancelled,
    CancelRecord,
    Decision,
    DecisionRecord,
    Edited,
    RuleRecord,
)


class ApprovalState(StrEnum):
    PENDING = "pending"
    DECIDED = "decided"
    SETTLED = "settled"
    ABANDONED = "abandoned"


_OPEN = frozenset({ApprovalState.PENDING, ApprovalState.DECIDED})


class Approval(Struct, omit_defaults=True, gc=False):
    """A call that was asked for, or that a standing grant let through. `number` is its record's seq."""

    number: int
    at: str
    run: str
    stream: str
    stream_number: int
    pos: int
    dialect: str
    call: Asked
    state: ApprovalState
    last_seq: int
    history: bool = False
    decision: DecisionRecord | None = None
    settlement: Settled | None = None
    closed_at: str | None = None
    marks: dict[str, str] = {}
    # Set if the relay can allow repeats of this call. See `relay.core.repeats`.
    fingerprint: str = ""

    @property
    def open(self) -> bool:
        return self.state in _OPEN

    @property
    def granted(self) -> bool:
        return self.settlement is not None and self.settlement.granted and not self.pos

    def as_decision(self) -> Decision | Answered | Edited:
        made = self.decision
        assert made is not None
        request = (self.number, made.id, self.stream, self.pos)
        if made.answers is not UNSET:
            return Answered(*request, made.answers, made.by)
        if made.redacted:
            # The edit was redacted, so deny: nobody allowed either the redacted call or the original one.
            return Decision(
                *request, False, "once", made.by, made.how, "a secret was erased from the edit: ask again"
            )
        if made.input is not UNSET:
            return Edited(*request, made.input, made.by, made.note, made.changed or [])
        scope = "once" if made.kept else made.scope
        return Decision(*request, made.allow, scope, made.by, made.how, made.note)


class Repeat(Struct, array_like=True):
    """A person's allow of one call for the rest of its run."""

    approval: int
    at: str
    by: str


class Unanswered(Struct, array_like=True):
    """A stream's request for which no decision will come."""

    approval: int
    task: str
    id: str
    pos: int

    def as_message(self) -> Abandoned:
        return Abandoned(self.approval, self.id, self.pos)


class Stream(Struct, omit_defaults=True, gc=False):
    """One producer's lines in a run. `number` is its first line's seq, which orders streams by age."""

    run_number: int
    id: str
    number: int
    began_at: str
    pos: int = 0
    last: str | None = None
    crc32: int = 0
    # In a cluster, the seq of the record that last opened the stream.
    fence: int = 0
    unanswered: list[Unanswered] = []
    # Whether any request in `unanswered` was imported.
    imported: bool = False
    # The pos and the reason of each of the latest rejected lines.
    rejections: list[tuple[int, str]] = []
    # The call from a `relay.approval_details` line, kept for the request that follows, and that line's pos.
    details: Asked | None = None
    details_pos: int = 0
    # The number of a grant whose call is not yet known. The next tool call fills it in.
    grant: int | None = None
    log: FileTotals | None = None


class MessageState(StrEnum):
    WAITING = "waiting"
    DELIVERED = "delivered"
    UNCONFIRMED = "unconfirmed"


class RunMessage(Struct, omit_defaults=True):
    """A person's message to a run. Once it stops waiting, only the start of `text` is kept here."""

    seq: int
    at: str
    by: str
    text: str
    expires_at: str
    key: str = ""
    state: MessageState = MessageState.WAITING
    delivered_at: str | None = None

    def state_at(self, now: str) -> MessageState:
        late = self.state is MessageState.WAITING and now >= self.expires_at
        return MessageState.UNCONFIRMED if late else self.state


class HourMark(Struct, array_like=True):
    """A run's reported totals at the start of an hour."""

    hour: str
    tokens: int
    usd: float


class Run(Struct, omit_defaults=True, gc=False):
    """One piece of work by one harness. `number` is the seq of its first record."""

    id: str
    number: int
    owner: str
    started_at: str
    last_at: str
    last_seq: int
    labels: dict[str, str] = {}
    dialect: str = ""
    goal: str = ""
    # The start of each recent prompt other than the goal, for searches.
    prompts: list[str] = []
    doing: str = ""
    last_said: str = ""
    # The name of the model's answer that `last_said` is from, for as long as more text may be appended.
    speaking: str | None = None
    # While the run is idle: when its turn ended, and the seq of that record.
    idle_since: str | None = None
    idle_seq: int = 0
    dismissed: bool = False
    # Whether the main agent's turn has ended. The run is idle once `subagents` have stopped too.
    turn_over: bool = False
    subagents: list[str] = []
    turn_failed: bool = False
    # The harness's latest error message, until the run is working again.
    error: str = ""
    # Whether the harness reports prompts, so that a cancel can hold until the next prompt.
    prompted: bool = False
    events: int = 0
    rejected: int = 0
    # `history`: the latest line was imported. `live`: at least one line was not.
    history: bool = False
    live: bool = False
    # The harness may be silent and disconnected without being lost.
    resting: bool = False
    # The adapter stays connected while the agent lives, so a disconnect matters even when `resting`.
    stays: bool = False
    takes: list[str] = []
    reads_messages: str = ""
    # The waiting messages and the latest closed ones, oldest first.
    messages: list[RunMessage] = []
    # The number of the newest stream that started or prompted the run. Older streams cannot end it.
    started_by: int = 0
    ended_at: str | None = None
    ended_seq: int = 0
    # The run has ended before, and started again.
    resumed: bool = False
    outcome: str | None = None
    failed: bool = False
    cancel: CancelRecord | None = None
    # The numbers of its pending and decided approvals, oldest first.
    open: list[int] = []
    # The calls that a person allowed for the whole run, by fingerprint, oldest first.
    repeats: dict[str, Repeat] = {}
    usage: Usage = NOTHING
    # The part of `usage` whose model is known, and the latest model.
    models: dict[str, Usage] = {}
    model: str = ""
    usage_partial: bool = False
    # Whether any of `usage` was reported live.
    usage_live: bool = False
    # The hour of the latest event, and a mark for that hour and for each earlier one that had usage.
    hour: str = ""
    hours: list[HourMark] = []
    meters: dict[str, Meter] = {}
    # The latest running total for each `Counted` key, oldest first.
    counters: dict[str, Usage] = {}
    log: LogTotals | None = None
    marks: dict[str, str] = {}

    @property
    def ended(self) -> bool:
        return self.ended_at is not None

    def consumption(self) -> Consumption:
        return Consumption(self.usage, self.models, self.model, self.log.stated if self.log else NOTHING)

    @property
    def can_be_lost(self) -> bool:
        """Whether being silent and disconnected would mean that something is wrong."""
        return self.stays or not self.resting


def as_cancelled(cancel: CancelRecord) -> Cancelled:
    # msgspec omits a default only if it is the same object. Without `intern`, a cancel would be encoded
    # differently after a restart.
    return Cancelled(cancel.seq, cancel.by, cancel.reason, sys.intern(cancel.how))


class RuleEntry(Struct, omit_defaults=True):
    """The state kept under a rule's name. For a rule in the settings file, that is only its uses."""

    name: str
    last_seq: int = 0
    # The record that added the rule. None once it is removed, and for a rule in the settings file.
    added: RuleRecord | None = None
    uses: int = 0
    used_at: str | None = None


# Each has a table in `relay.journal.tables`.
Entity = Run | Stream | Approval | RuleEntry
