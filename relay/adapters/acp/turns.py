"""Tracks a session's turns, and delivers messages and notes from the relay to the agent.

Text is added to a running turn if the agent supports steering. Otherwise it becomes the next prompt, and the
editor's own prompt is answered only after that one, so that the editor sees a single turn.
"""

import math
import time
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from relay import wire
from relay.adapters.acp import messages
from relay.adapters.acp.link import Link
from relay.adapters.acp.messages import Message, field_of, key
from relay.adapters.acp.sessions import Session, Words
from relay.adapters.acp.usage import usage_events
from relay.client import naming

# An agent may speak between turns, and never says when it is done. This much silence counts as done.
QUIET_SECONDS = 2.0


@dataclass
class _Turn:
    session: Session
    # The id of the editor's prompt that waits for this turn's end, if one does.
    editor_id: Any
    # Someone cancelled it, so the editor must not be kept waiting.
    stopping: bool = False
    # False once the turn is about to end, when text added to it would be lost.
    steerable: bool = True


class Turns:
    """Call each method under the link's lock."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # Both are keyed by the id of the request to the agent.
        self._open: dict[bytes, _Turn] = {}
        self._steering: dict[bytes, tuple[Session, list[Words]]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._open or self._steering)

    def editor_prompted(self, session: Session, id: Any, line: bytes) -> None:
        # A new prompt lifts an earlier cancel.
        session.cancelling = False
        self._begin(session, id, id)
        session.publisher.publish_prompt(line)

    def stopping(self, session: Session) -> None:
        """Mark the turn as cancelled, and drop waiting denial notes, which would start a new turn."""
        for turn in self._open.values():
            turn.stopping |= turn.session is session
        for words in [words for words in session.waiting if not words.message]:
            session.waiting.remove(words)

    def stop_steering(self, session: Session) -> None:
        for turn in self._open.values():
            turn.steerable &= turn.session is not session

    def add_message(self, session: Session, message: wire.Told) -> None:
        expires_at = time.monotonic() + (math.inf if message.expires_in is None else message.expires_in)
        self.say(session, Words(message.text, message, expires_at))

    def say(self, session: Session, words: Words) -> None:
        if session.cancelling or (session.ended and not words.message):
            return
        session.waiting.append(words)
        if steering := self.take_steering(session):
            self._link.to_agent(steering)
        self._prompt(session, UNSET)

    def take_steering(self, session: Session) -> bytes:
        """Return the line that adds the waiting text to the running turn, or b"" if it must wait.

        It also waits while a dialog is open, because Claude would then defer it to the end of the turn.
        """
        turns = [turn for turn in self._open.values() if turn.session is session]
        steerable = turns and all(turn.steerable and not turn.stopping for turn in turns)
        if not (self._link.agent.steers and steerable) or session.dialogs_open:
            return b""
        if not (due := _take_due(session)):
            return b""
        self._steering[key(id := naming.new_id("relay"))] = session, due
        # If the turn has just ended, the agent must reject the text, and not start a turn that we cannot see.
        meta = {"steering": {"idleBehavior": "promptRequired"}}
        return messages.write(
            id=id, method="_session/steering", params=_params(session, due) | {"_meta": meta}
        )

    def heard_between_turns(self, session: Session) -> None:
        """End the turn once the agent falls silent. Its output has made the relay show the run as working."""

        def look() -> None:
            left = session.active_at + QUIET_SECONDS - time.monotonic()
            session.awaits_quiet = left > 0 and not (session.turns_open or session.ended)
            if session.awaits_quiet:
                self._link.after(left, look)
            elif not (session.turns_open or session.ended):
                session.publisher.turn_ended()

        session.active_at = time.monotonic()
        if not session.awaits_quiet:
            look()

    def agent_responded(self, response: Message, line: bytes) -> Session | None:
        """Handle a response to a prompt or to steering, and return its session. Otherwise return None."""
        if steered := self._steering.pop(key(response.id), None):
            session, due = steered
            if field_of(response.result, "outcome") in ("injected", "startedNewTurn"):
                self._arrived(session, due)
            elif not (session.cancelling or session.ended):
                session.waiting.extendleft(reversed(due))
                self.stop_steering(session)
                self._prompt(session, UNSET)
            return session
        if turn := self._open.pop(key(response.id), None):
            self._ended(turn, response, line)
        return turn.session if turn else None

    def _ended(self, turn: _Turn, response: Message, line: bytes) -> None:
        session, failed = turn.session, response.error is not None
        session.turns_open, session.active_at = session.turns_open - 1, time.monotonic()
        reason = "error" if failed else str(field_of(response.result, "stopReason") or "end_turn")
        session.last_outcome = "success" if reason == "end_turn" else reason
        for event in usage_events(response.result, self._link.agent, session):
            session.publisher.publish(event)
        session.settings.just_resumed = False
        if not (turn.stopping or failed) and self._prompt(session, turn.editor_id):
            return
        session.publisher.publish(line)
        if failed:
            session.publisher.publish({"type": "relay.turn_ended", "failed": True})
        if turn.editor_id is not UNSET:
            own = key(turn.editor_id) == key(response.id)
            self._link.to_editor(line if own else messages.with_id(line, turn.editor_id))
        self._prompt(session, UNSET)

    def _prompt(self, session: Session, editor_id: Any) -> bool:
        """Start a turn with the waiting text, if the session is free. Return whether a turn started."""
        if session.turns_open or session.cancelling or not (due := _take_due(session)):
            return False
        self._begin(session, id := naming.new_id("relay"), editor_id)
        self._link.to_agent(messages.write(id=id, method="session/prompt", params=_params(session, due)))
        self._arrived(session, due)
        return True

    def _begin(self, session: Session, id: Any, editor_id: Any) -> None:
        session.turns_open, session.ended, session.active_at = session.turns_open + 1, False, time.monotonic()
        self._open[key(id)] = _Turn(session, editor_id)

    def _arrived(self, session: Session, due: list[Words]) -> None:
        for words in due:
            # The person at the editor should see what the agent is answering.
            update = {"sessionUpdate": "user_message_chunk", "content": _text(words.text)}
            line = messages.write(method="session/update", params={"sessionId": session.id, "update": update})
            self._link.to_editor(line)
            if words.message:
                session.publisher.confirm_message(words.message)
            else:
                session.publisher.publish(line)


def _take_due(session: Session) -> list[Words]:
    due = [words for words in session.waiting if time.monotonic() < words.expires_at]
    session.waiting.clear()
    return due


def _params(session: Session, due: list[Words]) -> dict[str, Any]:
    return {"sessionId": session.id, "prompt": [_text("\n\n".join(words.text for words in due))]}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
