"""The lifecycle of an approval. Every change of state goes through `NEXT_STATE`."""

from bisect import bisect_left
from typing import Literal

from msgspec.structs import replace

from relay.core import repeats
from relay.core.effects import Effects, Outgoing
from relay.core.entities import Entities
from relay.core.model import Approval, ApprovalState, Run, Stream, Unanswered
from relay.core.open_approvals import OpenApprovals
from relay.dialects.facts import Asked, Settled
from relay.units import to_seconds
from relay.wire import DecisionRecord

UNANSWERED_MAX = 1000
# The limit for a call's id, task, tool and class, which stay in memory even when the call is set aside.
NAME_CHARS_MAX = 1024

Cause = Literal["decided", "settled", "abandoned"]
NEXT_STATE: dict[tuple[ApprovalState, Cause], ApprovalState] = {
    (ApprovalState.PENDING, "decided"): ApprovalState.DECIDED,
    (ApprovalState.PENDING, "settled"): ApprovalState.SETTLED,
    (ApprovalState.PENDING, "abandoned"): ApprovalState.ABANDONED,
    (ApprovalState.DECIDED, "settled"): ApprovalState.SETTLED,
    (ApprovalState.DECIDED, "abandoned"): ApprovalState.ABANDONED,
    # Only in an import, whose requests count as abandoned until the file says how they came out.
    (ApprovalState.ABANDONED, "settled"): ApprovalState.SETTLED,
}


class Approvals:
    """Applies the changes that the record `seq` makes to one run's approvals."""

    def __init__(self, entities: Entities, effects: Effects, run: Run, seq: int, at: str) -> None:
        self._entities = entities
        self._effects = effects
        self._run = run
        self._seq = seq
        self._at = at

    def ask(self, stream: Stream, pos: int, dialect: str, call: Asked, reading: int) -> None:
        stream.details = None
        # Trim only here, when the stream has just been heard from. A run's end may abandon any number at
        # once, and the publisher must learn of them all.
        del stream.unanswered[: 1 - UNANSWERED_MAX]
        if self._run.history:
            approval = self._create(stream, pos, dialect, call, ApprovalState.ABANDONED)
            _leave_unanswered(stream, approval)
            stream.imported = True
            return
        for earlier in self._open.of_call(call.task, call.id):
            self._abandon(earlier)
        approval = self._create(stream, pos, dialect, call, ApprovalState.PENDING)
        if reading > 1:
            approval.fingerprint = repeats.fingerprint(call)
        self._run.open.append(approval.number)
        self._entities.note_opened(approval)
        self._effects.asked.append(approval)

    def decide(self, approval: Approval, decision: DecisionRecord) -> None:
        approval.decision = decision
        if decision.kept and approval.fingerprint:
            repeats.allow(self._run, approval)
            self._effects.to_judge_again += self._open.pending_calls.values()
        self._open.note_decision(approval)
        self._move(approval, "decided")
        self._effects.outgoing.append(Outgoing(approval.run, approval.stream, approval.as_decision()))
        self._effects.decisions[decision.how, decision.allow] += 1
        self._effects.waits.append(to_seconds(decision.at) - to_seconds(approval.at))

    def settle(self, stream: Stream, dialect: str, word: Settled) -> None:
        approval = self._meant_by(stream, word)
        word = Settled(
            word.id[:NAME_CHARS_MAX],
            word.allowed,
            word.task and word.task[:NAME_CHARS_MAX],
            word.by[:NAME_CHARS_MAX],
            word.granted,
        )
        if approval:
            if approval.history:
                stream.unanswered = [left for left in stream.unanswered if left.approval != approval.number]
            elif approval.stream != stream.id:
                self._tell_unanswered(approval)
            approval.settlement = word
            self._move(approval, "settled")
        elif word.granted:
            grant = self._create(
                stream, 0, dialect, Asked(word.id[:NAME_CHARS_MAX], ""), ApprovalState.SETTLED
            )
            grant.settlement, grant.closed_at = word, self._at
            stream.grant = grant.number

    def name_grant(self, number: int, call: Asked) -> None:
        if grant := self._entities.approval(number):
            grant.call = replace(call, id=grant.call.id, tool=call.tool[:NAME_CHARS_MAX])
            self._touch(grant)

    def abandon(self, task: str | None = None, newest_stream: int | None = None) -> None:
        """Abandon the open approvals, or one task's, except those of streams after `newest_stream`."""
        for approval in self._open.of_task(task, newest_stream):
            self._abandon(approval)

    def _meant_by(self, stream: Stream, word: Settled) -> Approval | None:
        candidates = [] if self._run.history else self._open.of_call(word.task, word.id)
        if own := [approval for approval in candidates if approval.stream == stream.id]:
            candidates = own
        elif candidates or stream.imported or self._run.history:
            for left in reversed(stream.unanswered):
                if left.id == word.id and word.task in (None, left.task):
                    # The stream means its own closed request, not another stream's open one with the same id.
                    approval = self._entities.approval(left.approval)
                    return approval if approval and approval.history else None
        return min(candidates, key=lambda approval: approval.decision is None, default=None)

    @property
    def _open(self) -> OpenApprovals:
        return self._entities.open_in(self._run)

    def _create(self, stream: Stream, pos: int, dialect: str, call: Asked, state: ApprovalState) -> Approval:
        approval = Approval(
            number=self._seq,
            at=self._at,
            run=self._run.id,
            stream=stream.id,
            stream_number=stream.number,
            pos=pos,
            dialect=dialect,
            call=call,
            state=state,
            last_seq=self._seq,
            history=self._run.history,
        )
        self._touch(approval)
        return approval

    def _abandon(self, approval: Approval) -> None:
        self._move(approval, "abandoned")
        self._tell_unanswered(approval)

    def _tell_unanswered(self, approval: Approval) -> None:
        if stream := self._entities.stream(self._run, approval.stream):
            message = _leave_unanswered(stream, approval).as_message()
            self._entities.touch_stream(stream)
            self._effects.outgoing.append(Outgoing(approval.run, approval.stream, message))

    def _move(self, approval: Approval, cause: Cause) -> None:
        was_open = approval.open
        approval.state = NEXT_STATE[approval.state, cause]
        if not approval.open:
            approval.closed_at = self._at
            if was_open:
                del self._run.open[bisect_left(self._run.open, approval.number)]
                self._entities.note_closed(approval)
        self._touch(approval)

    def _touch(self, approval: Approval) -> None:
        self._entities.touch_approval(approval, self._seq)
        self._effects.approvals[approval.number] = approval


def _leave_unanswered(stream: Stream, approval: Approval) -> Unanswered:
    """Note that no decision will come. Each new connection is told, as the publisher may be offline."""
    left = Unanswered(approval.number, approval.call.task, approval.call.id, approval.pos)
    stream.unanswered.append(left)
    return left
