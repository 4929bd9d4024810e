"""Stands between an editor and an agent. It passes each line on, and publishes the sessions.

The editor and the relay race to answer a permission request, and the agent hears only the winner.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from relay import wire
from relay.adapters.acp import messages
from relay.adapters.acp.messages import CANCELLED, Message, field_of, key
from relay.adapters.acp.sessions import Session, Sessions
from relay.client import naming
from relay.client.requests import Answer
from relay.dialects.acp import Option, Permission

PROTOCOL_VERSION = 1
_OPENING = ("session/new", "session/load", "session/resume", "session/fork")
_CLOSING = ("session/close", "session/delete")

Send = Callable[[bytes], None]

log = logging.getLogger("relay")


@dataclass
class _Asking:
    """A permission request that the editor has not answered yet."""

    session: Session
    request: Permission
    agent_id: Any
    editor_id: Any
    decision: Future[Answer]
    # The relay still has it open.
    remote: bool = True
    # The agent has its answer, so the editor's will be dropped.
    answered: bool = False


class Bridge:
    """`to_agent` and `to_editor` must not block: they are called under the lock that orders all answers."""

    def __init__(self, sessions: Sessions, to_agent: Send, to_editor: Send, attended: bool) -> None:
        self._sessions = sessions
        self._to_agent = to_agent
        self._to_editor = to_editor
        self._attended = attended
        self._lock = threading.RLock()
        self._mirroring = True
        # The editor's requests whose results matter, and the agent's, both by the id that the editor knows.
        self._requests: dict[bytes, Message] = {}
        self._asking: dict[bytes, _Asking] = {}
        self._aliases: dict[bytes, Any] = {}
        sessions.on_cancel = self._cancel_run

    def from_editor(self, line: bytes) -> None:
        message = messages.parse(line)
        with self._lock:
            if message.is_response and key(message.id) in self._aliases:
                line = messages.with_id(line, self._aliases.pop(key(message.id)))
            if message.is_response and (asking := self._asking.pop(key(message.id), None)):
                self._editor_answered(asking, message, line)
                return
            self._to_agent(line)
            if self._mirroring:
                self._mirror_editor(message, line)

    def from_agent(self, line: bytes) -> None:
        message = messages.parse(line)
        with self._lock:
            if message.is_request:
                self._agent_requested(message, line)
                return
            if message.method == "$/cancel_request":
                line = self._agent_withdrew(message.param("requestId"), line)
            elif message.is_response and (request := self._requests.pop(key(message.id), None)):
                self._mirror_result(request, message, line)
            elif message.method == "session/update":
                self._mirror_update(message, line)
            self._to_editor(line)

    def interrupt(self) -> None:
        """Cancel every turn."""
        with self._lock:
            for session in self._sessions.open.values():
                self._cancel_turn(session)

    def close(self, outcome: str | None) -> None:
        """End every run, and wait for the relay. Without `outcome` a run succeeded unless it was mid-turn."""
        with self._lock:
            self._mirroring = False
            publishers = {session.publisher for session in self._sessions.open.values()}
            for asking in self._asking.values():
                self._withdraw(asking, None, "the agent")
            for session in list(self._sessions.open.values()):
                self._sessions.close(session, outcome or _outcome_of(session))
        wait([publisher.begin_closing() for publisher in publishers])

    def _mirror_editor(self, message: Message, line: bytes) -> None:
        """Not the opening of a session: its MCP servers come with their secrets."""
        method, id = message.method, message.param("sessionId")
        if message.is_request and method in ("initialize", "session/prompt", *_OPENING, *_CLOSING):
            kept = {name: message.param(name) for name in ("sessionId", "cwd")}
            self._requests[key(message.id)] = Message(method=method, params=kept)
        if not isinstance(id, str):
            return
        if method == "session/prompt" and message.is_request:
            session = self._sessions.get(id)
            session.turns_open, session.ended = session.turns_open + 1, False
            session.publisher.publish(line)
        elif method == "session/cancel" and id in self._sessions.open:
            for asking in self._asking_in(self._sessions.open[id]):
                self._withdraw(asking, False, "the editor")
            self._sessions.open[id].publisher.publish(line)

    def _mirror_update(self, message: Message, line: bytes) -> None:
        id = message.param("sessionId")
        # Loading a session replays its history, which the journal has already.
        loading = any(
            r.method == "session/load" and r.param("sessionId") == id for r in self._requests.values()
        )
        session = self._sessions.open.get(id) if isinstance(id, str) else None
        if session and not loading and not session.ended:
            session.remember(message.param("update"))
            session.publisher.publish(line)

    def _mirror_result(self, request: Message, response: Message, line: bytes) -> None:
        id = field_of(response.result, "sessionId") or request.param("sessionId")
        if request.method == "initialize":
            if (version := field_of(response.result, "protocolVersion")) not in (None, PROTOCOL_VERSION):
                log.warning(
                    "relay: ACP version %.20r is not known: lines pass, but none is published", version
                )
                self._mirroring = False
        elif not isinstance(id, str):
            return
        elif request.method in _OPENING:
            if isinstance(directory := request.param("cwd"), str):
                self._sessions.directories[id] = directory
        elif session := self._sessions.open.get(id):
            if request.method == "session/prompt":
                self._turn_ended(session, response, line)
            elif response.error is None:
                for asking in self._asking_in(session):
                    self._withdraw(asking, None, "the editor")
                self._sessions.close(session, _outcome_of(session))

    def _turn_ended(self, session: Session, response: Message, line: bytes) -> None:
        session.turns_open -= 1
        if not session.turns_open:
            session.calls.clear()
            session.titles_asked.clear()
        session.count(field_of(response.result, "usage"))
        for asking in () if session.turns_open else self._asking_in(session):
            self._withdraw(asking, None, "the agent")
        session.publisher.publish(line)
        self._end_if_cancelled(session)

    def _agent_requested(self, message: Message, line: bytes) -> None:
        # An agent may use an id again while the editor still shows the dialog that the relay answered. The
        # editor's late answer must not be taken for this request's, so this one goes under another id.
        editor_id, shown = message.id, line
        if key(message.id) in self._asking:
            editor_id = naming.new_id("relay")
            self._aliases[key(editor_id)], shown = message.id, messages.with_id(line, editor_id)
        request = _permission_in(message) if self._mirroring else None
        if self._attended or not request:
            self._to_editor(shown)
        if not request:
            return
        session = self._sessions.get(request.session_id)
        session.ended = False
        request.tool_call = session.asked_for(request.tool_call)
        for earlier in self._asking_in(session):
            # The relay has one open request for each call, and an answer to the earlier must not close this.
            if earlier.request.tool_call.tool_call_id == request.tool_call.tool_call_id:
                self._leave_to_editor(earlier, "the agent")
        call = msgspec.structs.asdict(request.asked())
        details = {name: call[name] for name in ("id", "tool", "reason", "input", "task", "cut", "scopes")}
        details |= {"type": "relay.approval_details", "class": call["category"]}
        decision = session.publisher.ask(details, line)
        asking = self._asking[key(editor_id)] = _Asking(session, request, message.id, editor_id, decision)
        if session.cancelling:
            self._answer(asking, None, "the cancel")
        decision.add_done_callback(lambda _: self._relay_answered(asking))

    def _editor_answered(self, asking: _Asking, response: Message, line: bytes) -> None:
        if asking.answered:
            return
        self._to_agent(line)
        chosen = field_of(field_of(response.result, "outcome"), "optionId")
        kind = next((option.kind for option in asking.request.options if option.option_id == chosen), "")
        if asking.remote:
            asking.session.publisher.publish(line)
        self._withdraw(asking, kind.startswith("allow") if kind or chosen is None else None, "the editor")

    def _agent_withdrew(self, id: Any, notice: bytes) -> bytes:
        """The editor still answers, as the protocol asks. Returns the notice, with the id that it knows."""
        for asking in list(self._asking.values()):
            if key(asking.agent_id) == key(id) and not asking.answered:
                self._leave_to_editor(asking, "the agent")
        aliases = (alias for alias, agent_id in self._aliases.items() if key(agent_id) == key(id))
        return _cancel_request(msgspec.Raw(alias)) if (alias := next(aliases, None)) else notice

    def _relay_answered(self, asking: _Asking) -> None:
        with self._lock:
            if not asking.remote:
                return
            answer, request = asking.decision.result(), asking.request
            if answer.allowed:
                always = request.option("allow_always") if answer.scope == "run" else None
                if option := always or request.option("allow_once"):
                    self._answer(asking, option)
                    return
                # A one-time allow is never widened.
                asking.session.publisher.publish(_NO_SINGLE_ALLOW)
            elif answer.decided:
                self._answer(asking, request.option("reject_once"))
                return
            if self._attended:
                log.warning(
                    "relay: only the editor can answer this request: %s",
                    answer.note or _NO_SINGLE_ALLOW["text"],
                )
            else:
                self._answer(asking, request.option("reject_once"), "the adapter")

    def _answer(self, asking: _Asking, option: Option | None, by: str = "") -> None:
        """In the editor's place. No option means `cancelled`, on which some agents end the turn."""
        chosen = {"outcome": {"outcome": "selected", "optionId": option.option_id}} if option else CANCELLED
        self._to_agent(line := messages.write(id=asking.agent_id, result=chosen))
        asking.session.publisher.publish(line)
        asking.answered = True
        self._withdraw(asking, bool(option and option.kind.startswith("allow")), by)
        if self._attended:
            self._to_editor(_cancel_request(asking.editor_id))
        else:
            del self._asking[key(asking.editor_id)]

    def _leave_to_editor(self, asking: _Asking, by: str) -> None:
        self._withdraw(asking, None, by)
        if not self._attended:
            self._answer(asking, None)

    def _withdraw(self, asking: _Asking, allowed: bool | None, by: str) -> None:
        """Take a request out of the inbox. No decision counts after this."""
        if asking.remote:
            asking.remote = False
            asking.decision.cancel()
            call = asking.request.tool_call.tool_call_id
            asking.session.publisher.settle(call, allowed, by=by, task=asking.session.id)

    def _asking_in(self, session: Session) -> list[_Asking]:
        return [
            asking for asking in self._asking.values() if asking.session is session and not asking.answered
        ]

    def _cancel_run(self, run: str, cancel: wire.Cancelled) -> None:
        with self._lock:
            for session in self._sessions.of_run(run):
                session.cancelling = True
                self._cancel_turn(session)
                self._end_if_cancelled(session)

    def _cancel_turn(self, session: Session) -> None:
        notice = messages.write(method="session/cancel", params={"sessionId": session.id})
        if session.turns_open:
            self._to_agent(notice)
        for asking in self._asking_in(session):
            self._answer(asking, None)
        if session.turns_open:
            session.publisher.publish(notice)

    def _end_if_cancelled(self, session: Session) -> None:
        """Ending clears the cancel, so that a new prompt from the editor may take the run up again."""
        if session.cancelling and not session.turns_open:
            session.cancelling = False
            self._sessions.end(session, "cancelled")


_NO_SINGLE_ALLOW = {
    "type": "relay.note",
    "text": "the allow was not delivered: the agent offers no one-time allow",
}


def _permission_in(request: Message) -> Permission | None:
    if request.method == "session/request_permission":
        with suppress(msgspec.ValidationError):
            return msgspec.convert(request.params, Permission)
    return None


def _cancel_request(id: Any) -> bytes:
    return messages.write(method="$/cancel_request", params={"requestId": id})


def _outcome_of(session: Session) -> str:
    return "interrupted" if session.turns_open else "success"
