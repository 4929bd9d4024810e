"""The process that does the work of one agent's hooks, from the first of them until the agent exits.

It keeps a connection for each session. So a hook is quick, events stay in order, a message can wake an idle
session, and the relay sees when the agent is killed. Its standard input is the socket that hooks connect to.
"""

import marshal
import os
import select
import socket
import sys
import threading
import time
from contextlib import closing, suppress

import msgspec

from relay.adapters.hooks import command, handover
from relay.adapters.hooks.harness import HookCall, Options
from relay.adapters.hooks.helper_session import Session
from relay.adapters.hooks.link import LOOK_SECONDS, address_of

# Past either limit, a hook does its own work.
HOOKS_MAX = 256
SESSIONS_MAX = 64
# How often a waiting hook is told that the helper is alive.
SIGN_SECONDS = handover.SILENCE_SECONDS_MAX / 5
# Claude Code takes this exit status of a background hook as the signal to start a turn.
WAKE_STATUS = 2


class Hook:
    """A hook's process, which waits for its output."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.replied = False
        self._signed_at = time.monotonic()
        connection.settimeout(handover.SILENCE_SECONDS_MAX)

    def read(self) -> tuple[list[str], dict[str, str], bytes]:
        with self._connection.makefile("rb") as file:
            arguments, environ, data = marshal.load(file)
        return arguments, environ, data

    def waits(self) -> bool:
        """Whether the hook is still connected. Call this often: it also sends the hook's keepalive."""
        try:
            if time.monotonic() - self._signed_at > SIGN_SECONDS:
                self._signed_at = time.monotonic()
                self._connection.sendall(handover.STILL_HERE)
            return not select.select([self._connection], [], [], 0)[0]
        except OSError:
            return False

    def say(self, answer: object) -> bool:
        return self.reply(output=msgspec.json.encode(answer) + b"\n")

    def show(self, progress: object) -> bool:
        line = msgspec.json.encode(progress) + b"\n"
        self._connection.sendall(handover.PROGRESS + len(line).to_bytes(4) + line)
        return True

    def wake(self, text: str) -> bool:
        return self.reply(errors=text.encode(), status=WAKE_STATUS)

    def reply(self, output: bytes = b"", errors: bytes = b"", status: int = 0) -> bool:
        """Send the reply, unless one was sent already. Return whether the hook passed it on to the agent."""
        if self.replied:
            return False
        self.replied, reply = True, marshal.dumps((output, errors, status))
        try:
            self._connection.sendall(handover.REPLY + len(reply).to_bytes(4) + reply)
            return self._connection.recv(1) == handover.PASSED_ON
        except OSError:
            return False


class Helper:
    def __init__(self, listener: socket.socket, agent: int) -> None:
        self._listener = listener
        self._agent = agent
        self._lock = threading.Lock()
        self._sessions: dict[str, Session] = {}
        self._threads: list[threading.Thread] = []

    def run(self) -> None:
        path = self._listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()
        while _is_alive(self._agent):
            time.sleep(LOOK_SECONDS)
            for id, session in list(self._sessions.items()):
                # An adapter's failure must not cost the other sessions their connections.
                with suppress(Exception):
                    session.look_after()
                with self._lock:
                    if over := session.is_over and self._sessions.get(id) is session:
                        del self._sessions[id]
                if over:
                    session.close()
        with suppress(OSError):
            os.unlink(path)
        self._finish()

    def _finish(self) -> None:
        for session in list(self._sessions.values()):
            session.agent_gone = True
        for thread in list(self._threads):
            thread.join(handover.SILENCE_SECONDS_MAX)
        for session in list(self._sessions.values()):
            session.close()

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) >= HOOKS_MAX:
                connection.close()
                continue
            thread = threading.Thread(target=self._serve, args=(connection,), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self, connection: socket.socket) -> None:
        """Serve one hook.

        After any error it gets no reply, so it does the work itself and reports the cause.
        """
        with closing(connection), suppress(Exception):
            hook, began = Hook(connection), time.monotonic()
            arguments, environ, data = hook.read()
            call, options = command.read_call(arguments, environ, data)
            if session := self._session_of(call, options):
                if options.wake:
                    session.await_message(call, hook.waits, hook.wake)
                else:
                    session.handle(call, options, began, hook.waits, hook.say, hook.show)
                    if not hook.replied and (warning := session.take_warning()):
                        hook.reply(errors=f"relay: {warning}\n".encode(), status=call.failure_status)
                hook.reply()

    def _session_of(self, call: HookCall, options: Options) -> Session | None:
        address = address_of(options)
        with self._lock:
            session = self._sessions.get(call.session)
            if session and not session.sends_to(address):
                # `relay connect` has run again.
                self._sessions.pop(call.session).close(0)
                session = None
            if session is None and len(self._sessions) < SESSIONS_MAX:
                session = self._sessions[call.session] = Session(call, options, address)
            if session:
                session.note_hook()
        return None if session is None or session.refused else session


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    Helper(socket.socket(fileno=0), int(sys.argv[1])).run()
