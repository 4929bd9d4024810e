"""Checks a decision, an answer or an edit against the request that it is for, and makes its record."""

from operator import attrgetter

from msgspec import UNSET, json

from relay import wire
from relay.core.commands import Decide
from relay.core.model import Approval
from relay.dialects.facts import Asked
from relay.wire import Error, Ok

_compared_fields = attrgetter("by", "how", "allow", "scope", "answers", "input")


def decide(approval: Approval | None, command: Decide, seq: int) -> wire.DecisionRecord | Ok | Error:
    """Return the decision's record, or an `Error`, or `Ok` if the same decision was already made."""
    number = command.approval
    if not approval or approval.granted or command.asked_at not in (None, approval.at):
        return Error("not_found", f"there is no approval {number}")
    if misfit := _why_invalid(approval.call, command):
        return Error("invalid", f"approval {number} {misfit}")
    record = _as_record(approval, command, seq)
    if made := approval.decision:
        if _compared_fields(made) == _compared_fields(record):
            return Ok(made.seq)
        done = {"answer": "answered", "edit": "edited"}.get(made.kind, "allowed" if made.allow else "denied")
        return Error("not_pending", f"approval {number} was already {done} by {made.by}", by=made.by)
    if word := approval.settlement:
        who = f"the harness ({word.by[:128]})" if word.by else "the harness"
        return Error("not_pending", f"approval {number} was already settled in {who}")
    if not approval.open:
        return Error("not_pending", f"approval {number} was abandoned: nothing waits for it")
    return record


def _why_invalid(call: Asked, command: Decide) -> str | None:
    if call.redacted and command.allow:
        return "was changed by relay redact, and can only be denied"
    if command.input is not None:
        if not call.editable:
            return "cannot be edited"
        if not command.changed or not set(command.changed) <= set(call.editable):
            return f"takes an edit of these fields, and no others: {', '.join(call.editable)}"
    elif command.answers is not None:
        if not call.questions:
            return "is no question: allow or deny it"
        if len(command.answers) != call.questions:
            return f"takes one list of answers a question: {call.questions}, not {len(command.answers)}"
    elif call.questions and command.allow:
        return "is a question: answer it, or deny it to decline"
    return None


def _as_record(approval: Approval, command: Decide, seq: int) -> wire.DecisionRecord:
    answers, edit = command.answers, command.input
    return wire.DecisionRecord(
        seq=seq,
        at=command.at,
        kind="edit" if edit is not None else "answer" if answers is not None else "decision",
        run=approval.run,
        approval=approval.number,
        id=approval.call.id,
        allow=command.allow,
        scope=command.scope,
        by=command.by,
        how=command.how,
        note=command.note,
        rule=command.rule,
        rules=list(command.rules) if len(command.rules) > 1 else UNSET,
        answers=UNSET if answers is None else answers,
        input=UNSET if edit is None else json.decode(edit),
        changed=command.changed or UNSET,
        kept=True if command.allow and command.scope == "run" and approval.fingerprint else UNSET,
    )
