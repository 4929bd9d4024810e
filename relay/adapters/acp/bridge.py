"""The proxy between an editor and an agent. It forwards each line, and publishes the sessions."""

import logging
import time
from concurrent.futures import wait

from relay import wire
from relay.adapters.acp import agents, messages
from relay.adapters.acp.link import Link
from relay.adapters.acp.messages import Message, field_of, key
from relay.adapters.acp.requests import Requests
from relay.adapters.acp.sessions import Session, Sessions
from relay.adapters.acp.settings import Settings
from relay.adapters.acp.turns import Turns

PROTOCOL_VERSION = 1
_RESUMING = ("session/load", "session/resume", "session/fork")
_OPENING = ("session/new", *_RESUMING)
_SETTING = ("session/set_mode", "session/set_model", "session/set_config_option")
_CLOSING = ("session/close", "session/delete")

log = logging.getLogger("relay")


class Bridge:
    def __init__(self, sessions: Sessions, link: Link) -> None:
        self._sessions = sessions
        self._link = link
        self._turns = Turns(link)
        self._requests = Requests(link, sessions, self._turns)
        self._mirroring = True
        self._takes_messages = True
        # The editor's requests whose results matter, other than prompts.
        self._awaited: dict[bytes, Message] = {}
        sessions.on_cancel, sessions.on_message = self._cancel_run, self._pass_message

    @property
    def busy(self) -> bool:
        return self._turns.busy

    def from_editor(self, line: bytes) -> None:
        message = messages.parse(line)
        with self._link.lock:
            if message.is_response:
                self._requests.editor_responded(message, line)
                return
            self._link.to_agent(line)
            if self._mirroring:
                self._mirror_editor(message, line)

    def from_agent(self, line: bytes) -> None:
        message = messages.parse(line)
        with self._link.lock:
            if message.is_request:
                self._requests.agent_requested(message, line, self._mirroring)
                return
            if message.is_response and (session := self._turns.agent_responded(message, line)):
                self._after_turn(session)
                return
            if message.method == "$/cancel_request":
                line = self._requests.agent_withdrew(message.param("requestId"), line)
            elif message.is_response and (request := self._awaited.pop(key(message.id), None)):
                self._mirror_result(request, message)
            elif message.method == "session/update":
                self._mirror_update(message, line)
            self._link.to_editor(line)

    def interrupt(self) -> None:
        """Cancel every turn, and start no other."""
        with self._link.lock:
            self._takes_messages = False
            for session in self._sessions.open.values():
                session.waiting.clear()
                self._cancel_turn(session)

    def finish_if_idle(self, seconds: float) -> bool:
        """Stop taking messages once every run has ended or been idle that long. Return whether done."""
        with self._link.lock:
            since = time.monotonic() - seconds
            idle = all(
                session.ended or session.active_at <= since for session in self._sessions.open.values()
            )
            self._takes_messages &= self._turns.busy or not idle
            return not (self._takes_messages or self._turns.busy)

    def close(self, outcome: str | None) -> None:
        """End every run, and wait for the relay.

        Without `outcome`, each run's last turn gives its outcome.
        """
        with self._link.lock:
            self._mirroring = self._takes_messages = False
            publishers = {session.publisher for session in self._sessions.open.values()}
            for session in list(self._sessions.open.values()):
                self._requests.withdraw_all(session, None, "the agent")
                self._sessions.close(session, outcome or session.outcome)
        wait([publisher.begin_closing() for publisher in publishers])

    def _mirror_editor(self, message: Message, line: bytes) -> None:
        """Publish the editor's prompts and cancels. Never `session/new`, which holds MCP servers' secrets."""
        method, id = message.method, message.param("sessionId")
        if message.is_request and method in ("initialize", *_OPENING, *_SETTING, *_CLOSING):
            kept = {name: message.param(name) for name in ("sessionId", "cwd", "modeId", "modelId")}
            self._awaited[key(message.id)] = Message(method=method, params=kept)
        if not isinstance(id, str):
            return
        if method == "session/prompt" and message.is_request:
            session = self._sessions.get(id, self._link.agent)
            self._turns.editor_prompted(session, message.id, line)
            session.warn(session.settings.warning(self._link.agent))
        elif method == "session/cancel" and (cancelled := self._sessions.open.get(id)):
            self._turns.stopping(cancelled)
            self._requests.withdraw_all(cancelled, False, "the editor")
            if not cancelled.ended:
                cancelled.publisher.publish(line)

    def _mirror_update(self, message: Message, line: bytes) -> None:
        id, update = message.param("sessionId"), message.param("update")
        if not isinstance(id, str):
            return
        kind = field_of(update, "sessionUpdate")
        if kind in ("current_mode_update", "config_option_update") and id in self._sessions.settings:
            self._read_settings(id, update)
        # Loading a session replays its history, which the journal has already.
        loading = any(
            r.method == "session/load" and r.param("sessionId") == id for r in self._awaited.values()
        )
        if not (session := self._sessions.open.get(id)) or loading or session.ended:
            return
        session.publisher.publish(line)
        if call := session.calls.remember(update):
            self._requests.call_updated(session, call)
            session.warn(self._link.agent.subagent_warning if call.delegates else "")
        if not session.turns_open and kind in ("agent_message_chunk", "tool_call"):
            self._turns.heard_between_turns(session)

    def _mirror_result(self, request: Message, response: Message) -> None:
        id = field_of(response.result, "sessionId") or request.param("sessionId")
        if request.method == "initialize":
            self._link.agent = agents.recognise(response.result)
            if (version := field_of(response.result, "protocolVersion")) not in (None, PROTOCOL_VERSION):
                log.warning(
                    "relay: ACP version %.20r is not known: lines pass, but none is published", version
                )
                self._mirroring = False
        elif not isinstance(id, str) or response.error is not None:
            return
        elif request.method not in _CLOSING:
            settings = self._sessions.settings.setdefault(id, Settings())
            if isinstance(directory := request.param("cwd"), str):
                settings.directory = directory
            settings.just_resumed |= request.method in _RESUMING
            self._read_settings(id, request.params, response.result)
        elif session := self._sessions.open.get(id):
            self._requests.withdraw_all(session, None, "the editor")
            self._sessions.close(session, session.outcome)
        else:
            self._sessions.settings.pop(id, None)

    def _read_settings(self, id: str, *said: object) -> None:
        for fields in said:
            self._sessions.settings[id].read(fields)
        if (session := self._sessions.open.get(id)) and not session.ended:
            session.warn(session.settings.warning(self._link.agent))

    def _after_turn(self, session: Session) -> None:
        # After a turn that ended well, a subagent in the background may still wait for its answer.
        if not session.turns_open and session.last_outcome != "success":
            self._requests.withdraw_all(session, None, "the agent")
        self._end_if_cancelled(session)

    def _pass_message(self, run: str, message: wire.Told) -> None:
        with self._link.lock:
            if self._takes_messages and (sessions := [s for s in self._sessions.of_run(run) if not s.ended]):
                self._turns.add_message(max(sessions, key=lambda session: session.active_at), message)

    def _cancel_run(self, run: str, cancel: wire.Cancelled) -> None:
        with self._link.lock:
            for session in self._sessions.of_run(run):
                session.cancelling = True
                session.waiting.clear()
                self._cancel_turn(session)
                self._end_if_cancelled(session)

    def _cancel_turn(self, session: Session) -> None:
        notice = messages.write(method="session/cancel", params={"sessionId": session.id})
        self._turns.stopping(session)
        if session.turns_open:
            self._link.to_agent(notice)
        self._requests.cancel_all(session)
        if session.turns_open:
            session.publisher.publish(notice)

    def _end_if_cancelled(self, session: Session) -> None:
        """End a cancelled run once its turn has stopped. A new prompt from the editor may resume it."""
        if session.cancelling and not session.turns_open:
            session.cancelling, session.last_outcome = False, "cancelled"
            self._sessions.end(session, "cancelled")
