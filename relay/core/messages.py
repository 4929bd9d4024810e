"""The lifecycle of a person's message to a run: waiting, and then delivered or unconfirmed."""

from relay import wire
from relay.core import activity
from relay.core.model import MessageState, Run, RunMessage

TAKES = "messages"
WAITING_MAX = 20
# How many closed messages a run keeps. Older ones are only in its records.
CLOSED_MAX = 20


def waiting(run: Run, now: str) -> list[RunMessage]:
    return [message for message in run.messages if message.state_at(now) is MessageState.WAITING]


def refusal(run: Run, text: str, now: str) -> wire.Error | None:
    if TAKES not in run.takes:
        return wire.Error("invalid", f"run {run.id} does not take messages")
    if run.ended:
        return wire.Error("not_pending", f"run {run.id} has already ended")
    if not text.strip():
        return wire.Error("invalid", "the message is empty")
    if len(waiting(run, now)) >= WAITING_MAX:
        return wire.Error("invalid", f"run {run.id} has yet to read {WAITING_MAX} earlier messages")
    return None


def add(run: Run, record: wire.MessageRecord) -> None:
    for message in run.messages:
        _move(message, message.state_at(record.at))
    closed = [message.seq for message in run.messages if message.state is not MessageState.WAITING]
    run.messages = [message for message in run.messages if message.seq not in closed[:-CLOSED_MAX]]
    run.messages.append(
        RunMessage(record.seq, record.at, record.by, record.text, record.expires_at, record.key)
    )


def confirm(run: Run, seq: int, at: str) -> None:
    """Mark a message as delivered. A late confirmation counts too, since the agent did get it."""
    for message in run.messages:
        if message.seq == seq and not message.delivered_at:
            message.delivered_at = at
            _move(message, MessageState.DELIVERED)
            run.speaking = None
            # A message lifts an earlier cancel, as any prompt does.
            if run.cancel and run.cancel.seq < seq:
                activity.lift_cancel(run)
            # Only a message sent after the turn ended resumes the run. An earlier one may have been acted on
            # already.
            if 0 < run.idle_seq < seq:
                activity.resume(run)


def give_up(run: Run) -> None:
    """Drop an ended run's waiting messages, so that they are not delivered if it starts again."""
    for message in run.messages:
        if message.state is MessageState.WAITING:
            _move(message, MessageState.UNCONFIRMED)


def _move(message: RunMessage, state: MessageState) -> None:
    message.state = state
    if state is not MessageState.WAITING:
        message.text = message.text[activity.WORDS]
