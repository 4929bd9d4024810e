"""The editor and the relay can both answer the agent's requests. Only the first answer reaches the agent."""

import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from relay.adapters.acp import messages
from relay.adapters.acp.dialogs import Dialog
from relay.adapters.acp.forms import FormDialog
from relay.adapters.acp.link import Link
from relay.adapters.acp.messages import Message, key
from relay.adapters.acp.permissions import PermissionDialog
from relay.adapters.acp.sessions import Session, Sessions, Words
from relay.adapters.acp.turns import Turns
from relay.client import naming
from relay.client.requests import Answer
from relay.dialects.acp import Permission, ToolCall

# How long to wait for a call's input, which some agents send just after the request.
INPUT_PATIENCE_SECONDS = 0.5
_NO_SINGLE_ALLOW = "the allow was not delivered: the agent offers no one-time allow"

log = logging.getLogger("relay")


@dataclass
class _Asking:
    """A request that the editor has not answered yet."""

    session: Session
    dialog: Dialog
    agent_id: Any
    editor_id: Any
    # The relay's decision. None until the request is published.
    decision: Future[Answer] | None = None
    # Whether the relay may still decide it.
    remote: bool = True
    # Whether the agent has its answer. If so, the editor's is dropped.
    answered: bool = False


class Requests:
    """Call each method under the link's lock."""

    def __init__(self, link: Link, sessions: Sessions, turns: Turns) -> None:
        self._link = link
        self._sessions = sessions
        self._turns = turns
        # Both are keyed by the id that the editor sees.
        self._asking: dict[bytes, _Asking] = {}
        self._aliases: dict[bytes, Any] = {}

    def agent_requested(self, message: Message, line: bytes, mirroring: bool) -> None:
        # An agent may reuse an id while the editor still shows a dialog that the relay answered. Give the new
        # request another id, so that the editor's late answer to the old one is not applied to it.
        editor_id, shown = message.id, line
        if key(message.id) in self._asking:
            editor_id = naming.new_id("relay")
            self._aliases[key(editor_id)], shown = message.id, messages.with_id(line, editor_id)
        dialog = self._dialog_in(message, line) if mirroring else None
        if self._link.attended or not dialog:
            self._link.to_editor(shown)
        if not dialog:
            return
        session = self._sessions.get(message.param("sessionId"), self._link.agent)
        session.ended = False
        # The relay keeps one open request per call. Withdraw earlier ones, so their answers cannot close
        # this.
        for earlier in self._open_in(session, dialog.id):
            self._leave_to_editor(earlier)
        asking = self._asking[key(editor_id)] = _Asking(session, dialog, message.id, editor_id)
        session.dialogs_open += 1
        if session.cancelling:
            self._ask_relay(asking)
            self._answer(asking, dialog.cancelled, "the cancel")
        elif dialog.lacks_input:
            self._link.after(INPUT_PATIENCE_SECONDS, lambda: self._ask_if_unasked(asking))
        else:
            self._ask_relay(asking)

    def editor_responded(self, response: Message, line: bytes) -> None:
        if key(response.id) in self._aliases:
            line = messages.with_id(line, self._aliases.pop(key(response.id)))
        asking = self._asking.pop(key(response.id), None)
        if not asking:
            self._link.to_agent(line)
        elif not asking.answered:
            self._send(asking, response.result, line)
        if asking and asking.remote:
            self._withdraw(asking, asking.dialog.allows(response.result), "the editor", line)

    def agent_withdrew(self, id: Any, notice: bytes) -> bytes:
        """Withdraw a request from the relay, and return the notice with the id that the editor sees.

        The editor still answers the request, as the protocol requires.
        """
        for asking in list(self._asking.values()):
            if key(asking.agent_id) == key(id) and not asking.answered:
                self._leave_to_editor(asking)
        aliases = (alias for alias, agent_id in self._aliases.items() if key(agent_id) == key(id))
        return _cancel_request(msgspec.Raw(alias)) if (alias := next(aliases, None)) else notice

    def call_updated(self, session: Session, call: ToolCall) -> None:
        for asking in self._open_in(session, call.tool_call_id):
            if call.finished:
                self._leave_to_editor(asking)
            elif asking.remote and asking.dialog.learn(call):
                # Ask again, so that a decision on the incomplete call does not apply to the full one.
                self._ask_relay(asking)

    def withdraw_all(self, session: Session, allowed: bool | None, by: str) -> None:
        for asking in self._open_in(session):
            self._withdraw(asking, allowed, by)

    def cancel_all(self, session: Session) -> None:
        for asking in self._open_in(session):
            self._answer(asking, asking.dialog.cancelled)

    def _dialog_in(self, message: Message, line: bytes) -> Dialog | None:
        if message.method == "elicitation/create":
            return FormDialog.of(message.params, self._link.agent)
        if message.method == "session/request_permission":
            with suppress(msgspec.ValidationError):
                request = msgspec.convert(message.params, Permission)
                session = self._sessions.get(request.session_id, self._link.agent)
                return PermissionDialog(request, line, session, self._link.agent)
        return None

    def _ask_if_unasked(self, asking: _Asking) -> None:
        if asking.remote and asking.decision is None:
            self._ask_relay(asking)

    def _ask_relay(self, asking: _Asking) -> None:
        earlier, asking.decision = asking.decision, asking.session.publisher.ask(*asking.dialog.events())
        if earlier:
            earlier.cancel()
        asking.decision.add_done_callback(lambda decision: self._relay_answered(asking, decision))

    def _relay_answered(self, asking: _Asking, decision: Future[Answer]) -> None:
        with self._link.lock:
            if not asking.remote or decision is not asking.decision:
                return
            answer = decision.result()
            if answer.decided and (reply := asking.dialog.reply(answer)):
                if reply.words:
                    self._turns.say(asking.session, Words(reply.words))
                self._answer(asking, reply.result)
                return
            if answer.decided:
                asking.session.publisher.publish({"type": "relay.note", "text": _NO_SINGLE_ALLOW})
            why = _NO_SINGLE_ALLOW if answer.decided else answer.note
            if self._link.attended:
                log.warning("relay: only the editor can answer this request: %s", why)
            elif refusal := asking.dialog.reply(Answer(False, "failed")):
                log.warning("relay: a request was refused: %s", why)
                asking.session.undecided = True
                self._answer(asking, refusal.result, "the adapter")

    def _answer(self, asking: _Asking, result: dict[str, Any], by: str = "") -> None:
        """Answer the agent on the editor's behalf, and close the editor's dialog."""
        if asking.answered:
            return
        self._send(asking, result, line := messages.write(id=asking.agent_id, result=result))
        self._withdraw(asking, asking.dialog.allows(result), by, line)
        if self._link.attended:
            self._link.to_editor(_cancel_request(asking.editor_id))
        else:
            del self._asking[key(asking.editor_id)]

    def _send(self, asking: _Asking, result: Any, line: bytes) -> None:
        asking.answered = True
        asking.session.dialogs_open -= 1
        if asking.dialog.refusal_ends_turn and not asking.dialog.allows(result):
            self._turns.stop_steering(asking.session)
        # One write, so that the agent has any note by the time it acts on the answer.
        self._link.to_agent(self._turns.take_steering(asking.session) + line)

    def _leave_to_editor(self, asking: _Asking) -> None:
        self._withdraw(asking, None, "the agent")
        if not self._link.attended:
            self._answer(asking, asking.dialog.cancelled)

    def _withdraw(self, asking: _Asking, allowed: bool | None, by: str, response: bytes = b"") -> None:
        """Take a request out of the inbox. Later decisions are ignored."""
        if not asking.remote:
            return
        asking.remote, publisher = False, asking.session.publisher
        # A request that still waited for its input is published now, so that the history has it.
        (publisher.ask(*asking.dialog.events()) if asking.decision is None else asking.decision).cancel()
        if response:
            publisher.publish(response)
        publisher.settle(asking.dialog.id, allowed, by=by, task=asking.session.id)

    def _open_in(self, session: Session, id: str | None = None) -> list[_Asking]:
        return [
            asking
            for asking in self._asking.values()
            if asking.session is session and not asking.answered and id in (None, asking.dialog.id)
        ]


def _cancel_request(id: Any) -> bytes:
    return messages.write(method="$/cancel_request", params={"requestId": id})
