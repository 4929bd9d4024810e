"""What `Publisher` and `AsyncPublisher` share: a run's stream, its requests and its cancellation."""

import asyncio
import atexit
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from relay import wire
from relay.client import naming
from relay.client.address import Address
from relay.client.backlog import Backlog, delivered, settled
from relay.client.errors import RelayError
from relay.client.events import as_line
from relay.client.mailbox import Mailbox
from relay.client.masking import Mask
from relay.client.reporting import Reporter
from relay.client.requests import Answer
from relay.client.sender import answer_to, lifts
from relay.client.spool import Spool
from relay.client.worker import AwaitedRequest, Prompt, Remainder, Worker
from relay.dialects.table import DIALECTS, unknown_dialect
from relay.threads import uncancellable

CLOSE_SECONDS = 5.0

log = logging.getLogger("relay")


class BasePublisher(Reporter):
    """The publisher methods that never block. Each may be called from any thread."""

    def __init__(
        self,
        run: str | None = None,
        *,
        url: str | Address | None = None,
        harness: str = "python",
        dialect: str | None = None,
        labels: Mapping[str, str] | None = None,
        directory: str | None = None,
        mask: Iterable[str | re.Pattern[str]] = (),
        mask_keys: bool = False,
        spool_dir: str | os.PathLike[str] | None = None,
        on_cancel: Callable[[wire.Cancelled], None] | None = None,
        takes_messages: bool = False,
    ) -> None:
        """Connect in the background. A bad setting raises `RelayError`; an unreachable relay does not."""
        if run is not None and not wire.ID.fullmatch(run):
            raise RelayError(f"a run's id is {wire.ID_RULE}: {run[:128]!r} is not")
        if dialect is not None and dialect not in DIALECTS:
            raise RelayError(unknown_dialect(dialect))
        self.run = run or naming.new_id(harness)
        address, spool = Address.parse(url), Spool(spool_dir)
        labels = naming.run_labels(harness, directory, labels)
        backlog = Backlog.new(spool, address, self.run, labels, dialect or "")
        self._on_cancel = on_cancel
        self._cancellation: Future[wire.Cancelled] = uncancellable()
        self._mailbox = Mailbox() if takes_messages else None
        self._started = False
        self._asking: dict[Future[Answer], str] = {}
        # Requests that never left this process, and so need no settlement.
        self._unsent: WeakSet[Future[Answer]] = WeakSet()
        self._worker = Worker(
            address,
            spool,
            backlog,
            Mask(address.token, mask, keys=mask_keys),
            self._cancelled,
            self._lift_cancel,
            self._mailbox,
        )
        atexit.register(self._close_at_exit)
        self._worker.finished.add_done_callback(lambda _: atexit.unregister(self._close_at_exit))

    @property
    def cancelled(self) -> wire.Cancelled | None:
        """Who asked this run to stop and why, or None if it is not cancelled."""
        cancellation = self._cancellation
        return cancellation.result() if cancellation.done() else None

    @property
    def error(self) -> RelayError | None:
        """The error that made the publisher give up, such as a refused token, or None."""
        return self._worker.error

    def publish(self, event: object) -> None:
        """Queue a dict, struct, dataclass, pydantic model or JSON text. Never blocks or raises."""
        self._worker.put(as_line(event))

    def publish_prompt(self, event: object) -> None:
        """Publish a harness's own event for a person's prompt. It lifts a person's earlier cancel."""
        self._prompt(as_line(event), wire.SEQ_MAX)

    def confirm_message(self, message: wire.Told) -> None:
        """Confirm that the agent has a message that was received with `confirm=False`."""
        self._prompt(delivered(message), message.seq)

    def start(self, goal: str = "") -> None:
        """Say what the run is for. Leaving the `with` block then ends it, unless `end` was called."""
        self._started = True
        self._worker.put_now(as_line({"type": "relay.run_started", "goal": goal}))

    def end(self, outcome: str | None = "success") -> None:
        self._started = False
        self._worker.put_now(as_line({"type": "relay.run_ended", "outcome": outcome}))

    def ask(self, *events: object) -> Future[Answer]:
        """Publish a harness's own request, after any events that belong with it.

        Cancel the future to stop waiting.
        """
        request = AwaitedRequest([as_line(event) for event in events])
        if refusal := self._worker.put_now(request):
            request.fail(refusal)
            self._unsent.add(request.future)
        return request.future

    def settle(self, id: str, allowed: bool | None, *, by: str = "", task: str = "") -> None:
        """Report how a request came out, for a harness whose own events do not say."""
        self._worker.put_now(
            settled(_replace_surrogates(id), allowed, _replace_surrogates(by), _replace_surrogates(task))
        )

    def _prompt(self, line: bytes, before: int) -> None:
        self._lift_cancel(before)
        self._worker.put_now(Prompt(line, before))

    def _lift_cancel(self, before: int) -> None:
        if (cancel := self.cancelled) and lifts(cancel, before):
            self._cancellation = uncancellable()

    def _take_message(self, confirm: bool) -> tuple[wire.Told | None, Future[None] | None]:
        """Return (message, None), or (None, a future to wait on), or (None, None) once closed."""
        if self._mailbox is None:
            raise RelayError("this publisher gets no messages: make it with takes_messages=True")
        arrival = self._mailbox.arrival
        if (message := self._mailbox.take()) and confirm:
            self.confirm_message(message)
        return message, None if message or self._mailbox.closed else arrival

    def _request(self, event: dict[str, Any]) -> Future[Answer]:
        if self.cancelled:
            refusal: Future[Answer] = Future()
            refusal.set_result(answer_to(self.cancelled))
            return refusal
        future = self.ask(event)
        if future not in self._unsent:
            self._asking[future] = event["id"]
        if cancel := self.cancelled:
            # The cancel arrived just now, perhaps before the worker had this request to deny.
            with suppress(InvalidStateError):
                future.set_result(answer_to(cancel))
        return future

    def _settle_request(self, future: Future[Answer], answer: Answer | None) -> None:
        id = self._asking.pop(future, None)
        # Do not settle an abandoned request: it is already closed, and a newer one may have reused its id.
        if id is not None and (answer is None or answer.how != "abandoned"):
            self.settle(id, bool(answer), by="" if answer is not None and answer.decided else "the agent")

    def _flushed(self) -> Future[bool]:
        if self._worker.put_now(flushed := Future[bool]()):
            flushed.set_result(self._worker.finished.done() and not self._worker.finished.result())
        return flushed

    def begin_closing(self, timeout: float = CLOSE_SECONDS) -> Future[Remainder]:
        """Start closing, and return a future for what `close` would return."""
        if self._worker.forked:
            (nothing := Future[Remainder]()).set_result(Remainder())
            return nothing
        for future in list(self._asking):
            self._settle_request(future, None)
        self._worker.close(timeout)
        return self._worker.finished

    def _close_at_exit(self) -> None:
        self.begin_closing(CLOSE_SECONDS).result()

    def _leave(self, error: BaseException | None) -> None:
        if self._started:
            failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
            self.end("cancelled" if self.cancelled else outcome_of(error) if failed else "success")

    def _cancelled(self, cancel: wire.Cancelled) -> None:
        if not self._cancellation.done():
            self._cancellation.set_result(cancel)
        try:
            if self._on_cancel:
                self._on_cancel(cancel)
        except Exception:
            log.exception("relay: on_cancel failed")


def outcome_of(error: BaseException | None) -> str:
    """Return the outcome for a run that stopped without reporting one."""
    return "interrupted" if isinstance(error, KeyboardInterrupt | asyncio.CancelledError) else "error"


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, as the journal does, so that the text matches what was stored."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
