"""One call of any harness's hook: publishes its input, and waits for a decision if it asks for one.

Every call is a process of its own, so this imports as little as it can.
"""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from relay.adapters.hooks.harness import HookCall, Options, Verdict
from relay.client import naming, saved, spool_recovery
from relay.client.address import Address
from relay.client.backlog import Backlog, settled
from relay.client.errors import Refused, RelayError, Unreachable
from relay.client.masking import Mask
from relay.client.requests import Answer, Request
from relay.client.spool import Spool
from relay.client.sync_sender import SyncSender

PATIENCE_SECONDS = 0.6
# Headless, giving up denies a call, so a relay that is merely slow gets longer.
HEADLESS_PATIENCE_SECONDS = 3.0
# Kept back from the hook's timeout, for starting the interpreter and for the last word.
MARGIN_SECONDS = (1.0, 5.0)
RETRY_SECONDS = 0.5


class _Stopped(Exception):
    """The harness has ended the hook."""


class Runner:
    def __init__(self, call: HookCall, data: bytes, options: Options, began: float) -> None:
        self._call = call
        self._options = options
        self._address = saved.load(options.connection) if options.connection else Address.parse(options.url)
        self._mask = Mask(self._address.token)
        self._line = self._mask.clean(data)
        self._spool = Spool()
        self._fails_closed = call.is_request() and options.headless
        usual = HEADLESS_PATIENCE_SECONDS if self._fails_closed else PATIENCE_SECONDS
        self._patience = options.patience or usual
        margin = min(max(options.timeout / 10, MARGIN_SECONDS[0]), MARGIN_SECONDS[1], options.timeout / 2)
        self._deadline = began + options.timeout - margin
        self._refusal: Refused | None = None

    def run(self, say: Callable[[object], None]) -> None:
        """Raises only before it has answered through `say`."""
        reach_by = min(time.monotonic() + self._patience, self._deadline)
        with (
            closing(self._inherit(reach_by)) as backlog,
            closing(SyncSender(self._address, backlog)) as sender,
        ):
            if self._call.is_request():
                self._ask(sender, reach_by, say)
            else:
                self._report(sender, reach_by)
        if lost := len(backlog) - backlog.on_disk:
            print(
                f"relay: {lost} events are lost: the spool did not take them ({backlog.trouble})",
                file=sys.stderr,
            )
        if self._refusal and not self._fails_closed:
            raise self._refusal

    def _inherit(self, deadline: float) -> Backlog:
        """Go on with what earlier calls of this session could not send, so that its events stay in order."""
        name, run = self._call.name, naming.as_run_id(self._call.session)
        labels = naming.run_labels(name, self._call.directory)
        newest = None
        for backlog in spool_recovery.claim_each(self._spool, self._address, run):
            if newest is not None:
                with suppress(RelayError):
                    spool_recovery.send(newest, self._address, deadline)
                newest.close()
            newest = backlog
        return Backlog.new(self._spool, self._address, run, labels, name) if newest is None else newest

    def _report(self, sender: SyncSender, deadline: float) -> None:
        try:
            try:
                sender.connect(deadline)
            finally:
                sender.add([self._line])
            sender.send_all(deadline)
            if self._call.begins_session:
                spool_recovery.send_all(self._spool, self._address, deadline=deadline)
        except Unreachable:
            pass
        except Refused as refusal:
            self._refusal = refusal

    def _ask(self, sender: SyncSender, reach_by: float, say: Callable[[object], None]) -> None:
        asking = self._call.asking(self._mask.clean)
        answer = self._await_answer(sender, Request([self._line, *asking.lines]), reach_by)
        if verdict := self._verdict_for(answer):
            say(self._call.answer(verdict))
        # An abandoned request is closed already, and its id may by now be that of a newer one.
        if answer.how != "abandoned":
            by = "" if answer.decided or answer.how == "cancelled" else "the hook"
            allowed = verdict.allow if verdict else None
            sender.add([self._mask.clean(settled(asking.id, allowed, by, asking.task))])
        if sender.welcomed:
            seconds = min(self._patience, max(self._deadline - time.monotonic(), PATIENCE_SECONDS))
            with suppress(RelayError):
                sender.send_all(time.monotonic() + seconds)

    def _await_answer(self, sender: SyncSender, request: Request, reach_by: float) -> Answer:
        try:
            try:
                sender.connect(reach_by)
            finally:
                sender.add(request.lines, request)
            _on_stop(_raise_stopped)
            threading.Thread(target=_stop_when_nobody_reads, daemon=True).start()
            self._wait(sender, request)
        except _Stopped:
            request.fail("the hook was stopped")
        except RelayError as error:
            self._refusal = error if isinstance(error, Refused) else None
            request.fail(str(error))
        finally:
            _on_stop(signal.SIG_IGN)
        if sender.cancel:
            return Answer(False, "cancelled", sender.cancel.reason, sender.cancel.by)
        if request.outcome is None:
            return Answer(False, "timeout", "nobody decided before the hook's timeout")
        return request.outcome

    def _wait(self, sender: SyncSender, request: Request) -> None:
        """Once the relay has been reached, a restart of it is waited out."""
        while request.waiting and not sender.cancel and (left := self._deadline - time.monotonic()) > 0:
            try:
                if sender.welcomed:
                    sender.step(self._deadline)
                else:
                    sender.connect(time.monotonic() + min(left, HEADLESS_PATIENCE_SECONDS))
            except Unreachable:
                # Jittered, without importing random.
                pause = RETRY_SECONDS * (0.5 + os.urandom(1)[0] / 255)
                time.sleep(max(0, min(pause, self._deadline - time.monotonic())))

    def _verdict_for(self, answer: Answer) -> Verdict | None:
        """None leaves the call to the harness's own prompt."""
        if answer.how == "cancelled":
            return Verdict(False, _with_note(f"The run was cancelled by {answer.by}", answer.note), stop=True)
        if answer.decided:
            words = "" if answer else _with_note(f"Denied by {answer.by}", answer.note)
            return Verdict(answer.allowed, words, remember=answer.scope == "run")
        return Verdict(False, f"Not approved: {answer.note}") if self._options.headless else None


def _with_note(words: str, note: str) -> str:
    return f"{words}: {note}" if note else words


def _on_stop(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handler)


def _raise_stopped(number: int, frame: object) -> None:
    # Once: a second signal must not break into the last word.
    _on_stop(lambda number, frame: None)
    raise _Stopped


def _stop_when_nobody_reads() -> None:
    """A harness that is killed sends no signal, and its request would wait out the timeout."""
    output = select.poll()
    # Linux reports these unasked, but macOS watches nothing for an empty mask.
    output.register(sys.stdout.fileno(), select.POLLERR | select.POLLHUP)
    if output.poll()[0][1] & (select.POLLERR | select.POLLHUP):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
