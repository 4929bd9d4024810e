"""One session in the helper process: its connection, and what happens between its hooks."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from relay import wire
from relay.adapters.hooks.harness import HookCall, Options, relay_line
from relay.adapters.hooks.link import GAVE_WAY, LOOK_SECONDS, STOPPED, spooling
from relay.adapters.hooks.runner import Runner, Say, give_messages
from relay.adapters.hooks.session_state import SessionState
from relay.client import naming
from relay.client.address import Address
from relay.client.backlog import delivered
from relay.client.errors import OverQuota
from relay.client.masking import Mask
from relay.client.publisher import CLOSE_SECONDS, Publisher
from relay.client.requests import Answer
from relay.client.spool import Spool

# How long after a hook to keep reading the agent's files, which it writes a little later.
CATCH_UP_SECONDS = 5.0
# After the relay refuses a session, its hooks do their own work for this long, so the user sees the reason.
REFUSED_SECONDS = 30.0
WARNING_SECONDS = 60.0


class Session:
    def __init__(self, call: HookCall, options: Options, address: Address) -> None:
        run, connected = naming.as_run_id(call.session), bool(options.connection)
        self.agent_gone = False
        self._address = address
        self._mask = Mask(address.token, keys=connected)
        self._state = SessionState(Spool(), run)
        self._publisher = _Connection(
            run,
            url=address,
            harness=call.name,
            dialect=call.name,
            directory=call.directory,
            mask_keys=connected,
            takes_messages=True,
        )
        self._latest = call
        self._opened_at = self._heard_at = time.monotonic()
        self._quiet_until = 0.0
        self._attached = False
        self._idle = False
        self._ended = False
        # The hook that waits for a message. A newer one replaces it.
        self._waker: object = None

    @property
    def refused(self) -> bool:
        return self._publisher.error is not None

    def take_warning(self) -> str:
        """Return a warning for the user, if one is due.

        The agent shows the hook that carries it as failed.
        """
        if not (quota := self._publisher.over_quota) or time.monotonic() < self._quiet_until:
            return ""
        self._quiet_until = time.monotonic() + WARNING_SECONDS
        return spooling(quota)

    @property
    def is_over(self) -> bool:
        if self.refused:
            # Release the spool file, so that hooks can send it if the relay accepts their token after all.
            self._publisher.begin_closing(0)
            return time.monotonic() - self._opened_at > REFUSED_SECONDS
        return self._ended and time.monotonic() - self._heard_at > CATCH_UP_SECONDS

    def sends_to(self, address: Address) -> bool:
        own = self._address
        return (set(own.nodes), own.token, own.ca_file) == (
            set(address.nodes),
            address.token,
            address.ca_file,
        )

    def note_hook(self) -> None:
        self._heard_at = time.monotonic()
        self._publisher.hurry()

    def handle(
        self, call: HookCall, options: Options, began: float, waits: Callable[[], bool], say: Say, show: Say
    ) -> None:
        runner = Runner(call, options, self._mask, self._state, began)
        self._latest = call
        self._ended = call.ends_session or (self._ended and not (call.begins_session or call.is_prompt))
        if not (self._attached or self._ended):
            self._publisher.publish(relay_line("attached", stays=True, reads_messages=call.reads_messages))
        self._attached = not self._ended
        self._idle &= runner.idle is not False
        runner.run(
            _HelperLink(self._publisher, runner.reach_by, lambda: waits() and not self.agent_gone), say, show
        )
        self._idle = self._idle if runner.idle is None else runner.idle
        self._heard_at = time.monotonic()
        if call.ends_session:
            # Flush now: a container may be removed, with the helper in it, as soon as its agent exits.
            self._publisher.flush(runner.reach_by() - time.monotonic())

    def await_message(self, call: HookCall, waits: Callable[[], bool], wake: Callable[[str], bool]) -> None:
        self._waker = call
        while call.may_stay and self._waker is call and not (self._ended or self.agent_gone) and waits():
            if self._wake(wake):
                return
            time.sleep(LOOK_SECONDS)

    def look_after(self) -> None:
        """Publish what is new in the agent's files, and wake it for messages. Called a few times a second."""
        working = self._latest.follows_files and not self._idle
        if working or time.monotonic() - self._heard_at < CATCH_UP_SECONDS:
            self._catch_up()
        if type(self._latest).wake is not HookCall.wake and not self._ended:
            self._wake(self._latest.wake)

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        """Close the connection. If the session has not ended, its run will show as lost."""
        self._waker = None
        try:
            self._catch_up(exited=self.agent_gone and not self._ended)
        finally:
            if self._ended:
                self._state.remove()
            self._publisher.close(seconds)

    def _catch_up(self, *, exited: bool = False) -> None:
        # Another hook may replace `_latest` meanwhile, and only the call that was given the state may use it.
        call = self._latest
        with self._state.locked() as call.state:
            for line in [*call.catch_up(), *(call.agent_exited() if exited else ())]:
                self._publisher.publish(line)

    def _wake(self, wake: Callable[[str], bool]) -> bool:
        if not (self._idle and self._publisher.messages()):
            return False
        # Cleared even if waking fails, so that the messages wait for the next turn and are not retried.
        self._idle = False
        return give_messages(_HelperLink(self._publisher, time.monotonic, lambda: True), self._state, wake)


class _Connection(Publisher):
    """A publisher that holds each message until it is confirmed or expires."""

    def __init__(self, run: str, **options: Any) -> None:
        super().__init__(run, **options)
        self._lock = threading.Lock()
        self._held: list[tuple[wire.Told, float]] = []
        # Over a quota, a hook leaves the call to the agent's own prompt, as it does when the relay is down.
        self._worker.fail_held_requests()

    @property
    def over_quota(self) -> OverQuota | None:
        return self._worker.over_quota

    @property
    def away(self) -> str | None:
        """Why the publisher is not connected, or None if it is."""
        return None if self._worker.connected else self._worker.absence

    def hurry(self) -> None:
        if self.away:
            self._worker.hurry()

    def messages(self) -> list[wire.Told]:
        with self._lock:
            while message := self.receive_message(0, confirm=False):
                seconds = math.inf if message.expires_in is None else message.expires_in
                self._held.append((message, time.monotonic() + seconds))
            self._held = [(message, end) for message, end in self._held if time.monotonic() < end]
            return [message for message, _ in self._held]

    def confirm(self, message: wire.Told) -> None:
        with self._lock:
            self._held = [held for held in self._held if held[0] is not message]
        self._prompt(delivered(message, resumes=True), message.seq)


class _HelperLink:
    """The session's connection, as one hook uses it."""

    def __init__(
        self, publisher: _Connection, reach_by: Callable[[], float], waits: Callable[[], bool]
    ) -> None:
        self._publisher = publisher
        self._reach_by = reach_by
        self._waits = waits
        self.messages, self.confirm = publisher.messages, publisher.confirm

    @property
    def cancel(self) -> wire.Cancelled | None:
        return self._publisher.cancelled

    def send(self, lines: list[bytes], *, is_prompt: bool = False) -> None:
        for line in lines[:-1] if is_prompt else lines:
            self._publisher.publish(line)
        if is_prompt and lines:
            self._publisher.publish_prompt(lines[-1])

    def ask(self, lines: list[bytes], deadline: float, gives_way: Callable[[], bool]) -> Answer | None:
        publisher, reach_by, reached = self._publisher, self._reach_by(), False
        future = publisher.ask(*lines)
        try:
            while not (publisher.cancelled or future.done()) and (now := time.monotonic()) < deadline:
                reached |= publisher.away is None
                if not self._waits():
                    return Answer(False, "failed", STOPPED)
                if gives_way():
                    return Answer(False, "failed", GAVE_WAY)
                if not reached and now > reach_by:
                    return Answer(False, "failed", publisher.away or "")
                wait([future], min(LOOK_SECONDS, deadline - now))
            return future.result() if future.done() else None
        finally:
            future.cancel()
