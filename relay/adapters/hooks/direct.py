"""A hook that has no helper: it connects for this one call, and imports as little as it can."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from relay import wire
from relay.adapters.hooks.harness import HookCall, Options
from relay.adapters.hooks.link import GAVE_WAY, LOOK_SECONDS, STOPPED, address_of, spooling
from relay.adapters.hooks.runner import HEADLESS_PATIENCE_SECONDS, Runner, Say
from relay.adapters.hooks.session_state import SessionState
from relay.client import naming, spool_recovery
from relay.client.address import Address
from relay.client.backlog import Backlog, delivered
from relay.client.errors import OverQuota, Refused, RelayError, Unreachable
from relay.client.masking import Mask
from relay.client.requests import Answer, Request
from relay.client.spool import Spool
from relay.client.sync_sender import SyncSender

RETRY_SECONDS = 0.5


def run(call: HookCall, options: Options, began: float, say: Say, show: Say) -> None:
    address, spool = address_of(options), Spool()
    mask = Mask(address.token, keys=bool(options.connection))
    state = SessionState(spool, naming.as_run_id(call.session))
    runner = Runner(call, options, mask, state, began)
    with closing(DirectLink(call, address, spool, mask, runner)) as link:
        runner.run(link, say, show)
    if call.ends_session:
        state.remove()
    if link.refusal and not runner.fails_closed:
        raise link.refusal
    if link.over_quota:
        # A harness shows a hook's error only if the hook fails, and then ignores its answer. So fail only if
        # there was no answer.
        if not runner.answered:
            raise RelayError(spooling(link.over_quota))
        print(f"relay: {spooling(link.over_quota)}", file=sys.stderr)


class _Stopped(Exception):
    """The harness has ended the hook."""


class DirectLink:
    def __init__(self, call: HookCall, address: Address, spool: Spool, mask: Mask, runner: Runner) -> None:
        self.refusal: Refused | None = None
        self.over_quota: OverQuota | None = None
        self._call = call
        self._address = address
        self._spool = spool
        self._mask = mask
        self._runner = runner
        self._tried = False
        self._messages: list[wire.Told] = []
        self._sender = SyncSender(address, self._inherit(), self._observe)
        # A request may hold its connection for long, so it must not be the one that messages are sent to.
        self._sender.takes_messages = not (call.subagent or runner.asking)

    @property
    def cancel(self) -> wire.Cancelled | None:
        return self._sender.cancel

    def send(self, lines: list[bytes], *, is_prompt: bool = False) -> None:
        if not (lines := self._cleaned(lines)):
            return
        deadline = self._runner.reach_by()
        with suppress(RelayError):
            self._connect_once(deadline)
        self._sender.add(lines[:-1] if is_prompt else lines)
        if is_prompt:
            self._sender.add_prompt(lines[-1])
        self._flush(deadline)

    def ask(self, lines: list[bytes], deadline: float, gives_way: Callable[[], bool]) -> Answer | None:
        request, sender = Request(self._cleaned(lines)), self._sender
        try:
            try:
                self._connect_once(self._runner.reach_by())
            finally:
                sender.add(request.lines, request)
            _on_stop(_raise_stopped)
            threading.Thread(target=_watch_the_agent, args=(request, gives_way), daemon=True).start()
            self._wait(request, deadline)
        except _Stopped:
            request.fail(STOPPED)
        except RelayError as error:
            self._note(error)
            request.fail(str(error))
        finally:
            _on_stop(signal.SIG_IGN)
        return request.outcome

    def messages(self) -> list[wire.Told]:
        return list(self._messages)

    def confirm(self, message: wire.Told) -> None:
        self._messages.remove(message)
        self._sender.add_prompt(delivered(message, resumes=True), message.seq)
        self._flush(self._runner.reach_by())

    def close(self) -> None:
        backlog = self._sender.backlog
        with closing(backlog), closing(self._sender):
            if self._call.begins_session and self._sender.welcomed:
                with suppress(Unreachable):
                    spool_recovery.send_all(self._spool, self._address, deadline=self._runner.reach_by())
        if lost := len(backlog) - backlog.on_disk:
            cause = f"the spool did not take them ({backlog.trouble})"
            print(f"relay: {lost} events are lost: {cause}", file=sys.stderr)

    def _inherit(self) -> Backlog:
        """Take over what this session's earlier hooks could not send, so that its events stay in order."""
        name, run = self._call.name, naming.as_run_id(self._call.session)
        labels, deadline = naming.run_labels(name, self._call.directory), self._runner.reach_by()
        newest = None
        for backlog in spool_recovery.claim_each(self._spool, self._address, run):
            if newest is not None:
                with suppress(RelayError):
                    spool_recovery.send(newest, self._address, deadline)
                newest.close()
            newest = backlog
        return Backlog.new(self._spool, self._address, run, labels, name) if newest is None else newest

    def _cleaned(self, lines: list[bytes]) -> list[bytes]:
        return list(filter(None, map(self._mask.clean, lines)))

    def _observe(self, message: wire.Message) -> None:
        if isinstance(message, wire.Told):
            self._messages.append(message)
        elif isinstance(message, wire.Welcome):
            self._messages.clear()

    def _connect_once(self, deadline: float) -> None:
        if not self._tried:
            self._tried = True
            try:
                self._sender.connect(deadline)
            except RelayError as error:
                self._note(error)
                raise

    def _flush(self, deadline: float) -> None:
        try:
            if self._sender.welcomed:
                self._sender.send_all(deadline)
        except RelayError as error:
            self._note(error)

    def _note(self, error: RelayError) -> None:
        if isinstance(error, Refused):
            self.refusal = error
        elif isinstance(error, OverQuota):
            self.over_quota = error

    def _wait(self, request: Request, deadline: float) -> None:
        sender = self._sender
        while request.waiting and not sender.cancel and (left := deadline - time.monotonic()) > 0:
            try:
                if sender.welcomed:
                    sender.step(deadline)
                else:
                    sender.connect(time.monotonic() + min(left, HEADLESS_PATIENCE_SECONDS))
            except Unreachable as error:
                # Give up on a quota only if the request is still unsent. Otherwise keep waiting for its
                # decision.
                if isinstance(error, OverQuota) and len(sender.backlog):
                    raise
                # Jittered, without importing random.
                pause = RETRY_SECONDS * (0.5 + os.urandom(1)[0] / 255)
                time.sleep(max(0, min(pause, deadline - time.monotonic())))


def _on_stop(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handler)


def _raise_stopped(number: int, frame: object) -> None:
    # Only once: a second signal must not interrupt the line that closes the request.
    _on_stop(lambda number, frame: None)
    raise _Stopped


def _watch_the_agent(request: Request, gives_way: Callable[[], bool]) -> None:
    """Stop the hook if the request gives way, or if the harness is killed, which closes the hook's output."""
    output = select.poll()
    # Linux always reports these two, but macOS reports nothing for an empty mask.
    output.register(sys.stdout.fileno(), select.POLLERR | select.POLLHUP)
    while not output.poll(LOOK_SECONDS * 1000):
        if gives_way():
            request.fail(GAVE_WAY)
            break
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
