"""Runs an agent without an editor, from one prompt."""

import math
import os
import sys
import time
from collections.abc import Sequence
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from relay import __version__
from relay.adapters import children
from relay.adapters.acp import messages
from relay.adapters.acp.bridge import PROTOCOL_VERSION, Bridge
from relay.adapters.acp.link import Link
from relay.adapters.acp.messages import Message, field_of
from relay.adapters.acp.pipes import Outlet, in_background
from relay.adapters.acp.running import EXIT_SECONDS_MAX, AgentProcess
from relay.adapters.acp.sessions import Sessions
from relay.client.errors import RelayError
from relay.dialects.acp import text_of
from relay.text import one_line, visible

# How often to check whether the agent has been idle for long enough.
LOOK_SECONDS = 0.1


class Headless:
    """A minimal editor. It offers no files and no terminal, and prints what the agent says."""

    def __init__(self, command: Sequence[str], sessions: Sessions) -> None:
        self._agent = AgentProcess(command)
        self._ids = count(1)
        self._bridge = Bridge(sessions, Link(self._agent.input.put, self._from_bridge, attended=False))
        self._sessions = sessions
        self._screen = Outlet(sys.stdout.fileno(), lambda: None)
        # A response, a signal's number, or None once the agent has exited.
        self._inbox: SimpleQueue[Message | int | None] = SimpleQueue()
        # The number of the signal that cut the work short.
        self._interrupted = 0
        self._gives_up_at = math.inf
        self._last_words = "\n"
        self._message_id: Any = None

    def run(self, prompt: str, mode: str | None = None, stay_seconds: float = 0.0) -> int:
        """Run the prompt, and return an exit status: 0 only if the agent finished its last turn normally."""
        children.on_stop_signal(self._inbox.put)
        in_background(self._listen)
        outcome = "error"
        try:
            session = self._open_session(mode)
            self._call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": prompt}])
            while not self._bridge.finish_if_idle(stay_seconds):
                self._next_response("its turn ended", LOOK_SECONDS)
            outcome = self._sessions.open[session].outcome
        except RelayError:
            if not self._interrupted:
                raise
        finally:
            self._end_line()
            self._screen.close()
            self._agent.stop()
            self._bridge.close("interrupted" if self._interrupted else outcome)
            self._screen.join()
        if self._interrupted:
            return 128 + self._interrupted
        if outcome != "success":
            print(f"relay: the turn ended with {one_line(outcome)}", file=sys.stderr)
        return int(outcome != "success")

    def _open_session(self, mode: str | None) -> str:
        hello = self._call(
            "initialize",
            protocolVersion=PROTOCOL_VERSION,
            clientCapabilities={"elicitation": {"form": {}}},
            clientInfo={"name": "relay", "version": __version__},
        )
        if (version := field_of(hello, "protocolVersion")) != PROTOCOL_VERSION:
            raise RelayError(
                f"the agent speaks ACP version {one_line(str(version))}, and relay only version 1"
            )
        session = field_of(self._call("session/new", cwd=os.getcwd(), mcpServers=[]), "sessionId")
        if not isinstance(session, str):
            raise RelayError("the agent's new session has no id: is the command an ACP agent?")
        if mode is not None:
            self._set_mode(session, mode)
        return session

    def _set_mode(self, session: str, mode: str) -> None:
        settings = self._sessions.settings[session]
        if (id := settings.modes.get(mode, mode)) not in settings.modes.values():
            offered = (
                f"choose {one_line(' or '.join(settings.modes))}" if settings.modes else "it offers none"
            )
            raise RelayError(f"the agent has no mode {one_line(mode)}: {offered}")
        if settings.mode_option:
            self._call(
                "session/set_config_option", sessionId=session, configId=settings.mode_option, value=id
            )
        else:
            self._call("session/set_mode", sessionId=session, modeId=id)

    def _call(self, method: str, **params: Any) -> Any:
        self._bridge.from_editor(messages.write(id=(id := next(self._ids)), method=method, params=params))
        while not ((heard := self._next_response(f"it answered {method}")) and heard.id == id):
            pass
        if heard.error is not None or (self._interrupted and method != "session/prompt"):
            raise _explain(method, heard.error)
        return heard.result

    def _next_response(self, awaited: str, seconds: float | None = None) -> Message | None:
        try:
            heard = self._inbox.get(timeout=seconds or (LOOK_SECONDS if self._interrupted else None))
        except Empty:
            if time.monotonic() > self._gives_up_at:
                raise RelayError("the agent did not stop") from None
            return None
        if heard is None:
            status = children.exit_status(self._agent.process.returncode)
            raise RelayError(f"the agent exited with status {status} before {awaited}")
        if isinstance(heard, Message):
            return heard
        # A signal while the agent only waits for messages is a normal exit, and not an interruption.
        if seconds is None or not self._bridge.finish_if_idle(0):
            self._interrupted, self._gives_up_at = heard, time.monotonic() + EXIT_SECONDS_MAX
        self._bridge.interrupt()
        return None

    def _end_line(self) -> None:
        self._screen.put(b"" if self._last_words.endswith("\n") else b"\n")
        self._last_words = "\n"

    def _listen(self) -> None:
        def pass_line(line: bytes) -> None:
            self._screen.wait_for_room()
            was_busy = self._bridge.busy
            self._bridge.from_agent(line)
            if was_busy and not self._bridge.busy:
                self._end_line()

        self._agent.pass_output(pass_line)
        self._inbox.put(None)

    def _from_bridge(self, line: bytes) -> None:
        message = messages.parse(line)
        if message.is_response:
            self._inbox.put(message)
        elif message.is_request:
            error = {"code": messages.METHOD_NOT_FOUND, "message": "this client does not offer that"}
            self._agent.input.put(messages.write(id=message.id, error=error))
        elif field_of(update := message.param("update"), "sessionUpdate") == "agent_message_chunk":
            if update.get("messageId") != self._message_id:
                self._message_id = update.get("messageId")
                self._end_line()
            words = text_of(update.get("content"))
            self._last_words = words or self._last_words
            self._screen.put((visible(words) if sys.stdout.isatty() else words).encode())
        elif field_of(update, "sessionUpdate") in ("user_message_chunk", "tool_call"):
            self._end_line()


def _explain(method: str, error: Any) -> RelayError:
    said = one_line(str(field_of(error, "message")), 400)
    remedy = (
        ": log in with the agent's own command first"
        if field_of(error, "code") == messages.LOGIN_NEEDED
        else ""
    )
    return RelayError(f"the agent refused {method} ({said}){remedy}")
