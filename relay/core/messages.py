"""The life of a person's message to a run: it waits, and is then delivered or never confirmed."""

from relay import wire
from relay.core import activity
from relay.core.model import MessageState, Run, RunMessage

TAKES = "messages"
WAITING_MAX = 20
# Beyond these, a message is found in the run's records alone.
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
    """A confirmation that comes late still counts: the agent did get the message."""
    for message in run.messages:
        if message.seq == seq and not message.delivered_at:
            message.delivered_at = at
            _move(message, MessageState.DELIVERED)
            run.speaking = None
            # It is a prompt like any other, unless the cancel came after it.
            if run.cancel and run.cancel.seq < seq:
                activity.lift_cancel(run)
            # Only a reply to this turn's end: an earlier one may be confirmed after its work is done.
            if 0 < run.idle_seq < seq:
                activity.resume(run)


def give_up(run: Run) -> None:
    """The run has ended. If it starts again, these were not meant for what it then does."""
    for message in run.messages:
        if message.state is MessageState.WAITING:
            _move(message, MessageState.UNCONFIRMED)


def _move(message: RunMessage, state: MessageState) -> None:
    message.state = state
    if state is not MessageState.WAITING:
        message.text = message.text[activity.WORDS]
