"""A publisher's background thread. The agent only queues lines, and this thread does all the slow work."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from relay import wire
from relay.client import spool_recovery, transport
from relay.client.address import Address
from relay.client.async_sender import GOODBYE_SECONDS_MAX, AsyncSender
from relay.client.backlog import Backlog, note, stand_in
from relay.client.errors import OverQuota, RelayError, Unreachable
from relay.client.mailbox import Mailbox
from relay.client.masking import Mask
from relay.client.requests import Answer, Request
from relay.client.spool import Spool
from relay.dialects import facts
from relay.dialects.decoding import NotAnEvent, decode_lines
from relay.text import one_line
from relay.threads import in_thread

MEMORY_BYTES_MAX = 64 << 20
# The share of memory for events and requests. The rest is reserved for settlements and the run's end.
EVENTS_SHARE = 7 / 8
# Python's memory overhead for each line.
LINE_BYTES = 48
SPILL_BYTES = 8 << 20
# Lines that wait this long for their acknowledgement go to the spool, connected or not.
STALL_SECONDS = 0.5
# Waking this thread would cost the agent over 100 µs, so the thread polls instead, and slows down when idle.
TICK_SECONDS = 0.005
IDLE_TICK_SECONDS = 0.05
IDLE_TICKS = 20
REJECTIONS_LOGGED_MAX = 10
QUOTA_LOG_SECONDS = 60

log = logging.getLogger("relay")


@dataclass(frozen=True)
class Remainder:
    """How many events had not reached the relay at closing: `spooled` to disk, or `lost` for lack of room."""

    spooled: int = 0
    lost: int = 0

    def __bool__(self) -> bool:
        return bool(self.spooled or self.lost)


class AwaitedRequest(Request):
    """A request that another thread waits for. That thread withdraws it by cancelling `future`."""

    def __init__(self, lines: list[bytes]) -> None:
        super().__init__(lines)
        self.future: Future[Answer] = Future()

    @property
    def waiting(self) -> bool:
        return not self.future.done()

    def answer(self, answer: Answer) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(answer)


@dataclass(frozen=True)
class Prompt:
    """A prompt's line, which lifts a person's cancel whose seq is below `before`."""

    line: bytes
    before: int


Item = bytes | Prompt | Request | Future[bool]


class Worker:
    def __init__(
        self,
        address: Address,
        spool: Spool,
        backlog: Backlog,
        mask: Mask,
        on_cancel: Callable[[wire.Cancelled], None],
        on_prompt: Callable[[int], None],
        mailbox: Mailbox | None,
    ) -> None:
        self.error: RelayError | None = None
        # Why the latest try to connect failed.
        self.absence = f"cannot reach a relay at {address} (no answer in time)"
        # Set from a refusal for a quota until the relay takes lines again.
        self.over_quota: OverQuota | None = None
        self.finished: Future[Remainder] = Future()
        self.finished.set_running_or_notify_cancel()
        self._address = address
        self._spool = spool
        self._backlog = backlog
        self._mask = mask
        self._sender = AsyncSender(address, backlog, self._observe)
        self._sender.takes_messages = mailbox is not None
        self._mailbox = mailbox or Mailbox()
        self._on_cancel = on_cancel
        self._on_prompt = on_prompt
        # Shared with the agent's threads. Re-entrant, because a signal handler may publish.
        self._lock = threading.RLock()
        self._intake: list[Item] = []
        self._intake_bytes = 0
        # The size of the items that have left the intake, but are not yet in the backlog.
        self._moving_bytes = 0
        self._dropped = 0
        self._closed = False
        self._process = os.getpid()
        self._warned = False
        # Only the worker thread uses the fields below.
        self._lost = 0
        self._rejections = 0
        self._away = False
        self._quiet_until: dict[str, float] = {}
        self._waits = transport.backoff()
        self._idle_ticks = 0
        self._ticker: asyncio.TimerHandle | None = None
        self._stall_timer: asyncio.TimerHandle | None = None
        self._flushes: list[tuple[int, Future[bool]]] = []
        self._leftovers: asyncio.Future[None] | None = None
        self._hurry = asyncio.Event()
        self._loop = asyncio.SelectorEventLoop()
        self._closing: asyncio.Future[float] = self._loop.create_future()
        threading.Thread(target=self._work, name="relay publisher", daemon=True).start()

    @property
    def forked(self) -> bool:
        """Whether this is a forked child, which must not publish.

        A child has no worker thread, its copy of the lock may be held for ever, and the stream is its
        parent's.
        """
        return os.getpid() != self._process

    @property
    def connected(self) -> bool:
        return self._sender.welcomed

    def fail_held_requests(self) -> None:
        """From now on, fail a request that a quota holds back, instead of waiting."""
        self._sender.waits_for_room = False

    def hurry(self) -> None:
        """Cut short the wait before the next try to connect."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._hurry.set)

    @property
    def refusal(self) -> str:
        """The reason to give when the publisher no longer takes events."""
        return "a forked child needs its own publisher" if self.forked else "the publisher is closed"

    def put(self, line: bytes) -> None:
        if self.forked or self._closed:
            if not self._warned:
                self._warned = True
                log.warning("relay: events of run %s are dropped: %s", self._backlog.run, self.refusal)
            return
        with self._lock:
            if not self._has_room(len(line)):
                if len(line) <= wire.FRAME_BYTES_MAX:
                    self._dropped += 1
                    return
                line = stand_in(line)
            self._intake.append(line)
            self._intake_bytes += len(line) + LINE_BYTES

    def put_now(self, item: Item) -> str | None:
        """Queue an item that somebody waits on, and wake the worker. Returns the reason if it is refused.

        A future completes once everything before it is durable. A plain line may use the reserved memory.
        """
        if self.forked:
            return self.refusal
        with self._lock:
            if self._closed:
                return self.refusal
            line = item.line if isinstance(item, Prompt) else item
            size = line.size if isinstance(line, Request) else len(line) if isinstance(line, bytes) else 0
            if size and not self._has_room(size, spare=isinstance(item, bytes)):
                self._dropped += 1
                return "the publisher has no room for it: see RELAY_SPOOL_SIZE"
            self._intake.append(item)
            self._intake_bytes += size + LINE_BYTES
            self._loop.call_soon_threadsafe(self._tick)
            return None

    def _has_room(self, size: int, spare: bool = False) -> bool:
        backlog = self._backlog
        held = self._intake_bytes + self._moving_bytes + backlog.memory_bytes + LINE_BYTES * backlog.in_memory
        return held + self._sender.requests.waiting_bytes + size <= MEMORY_BYTES_MAX * (
            1 if spare else EVENTS_SHARE
        )

    def close(self, seconds: float) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._closing.set_result, seconds)

    def _work(self) -> None:
        try:
            self._loop.run_until_complete(self._run_until_closed())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()
            self._backlog.close()
            self._finish()

    async def _run_until_closed(self) -> None:
        talking = asyncio.create_task(self._stay_connected())
        self._tick()
        seconds = await self._closing
        self._mailbox.close()
        self._intake.append(drained := Future[bool]())
        self._tick()
        self._sender.requests.answer_all(Answer(False, "failed", "the publisher was closed"))
        self._hurry.set()
        self._waits = transport.backoff()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if await asyncio.wrap_future(drained) and self._leftovers:
                    await self._leftovers
        self._answer_flushes(give_up=True)
        if self._leftovers:
            self._leftovers.cancel()
        # A library's cleanup can swallow a cancellation, so repeat it until the task ends.
        while talking.cancel():
            await asyncio.wait([talking], timeout=GOODBYE_SECONDS_MAX)

    def _finish(self) -> None:
        backlog = self._backlog
        left = Remainder(backlog.on_disk, len(backlog) - backlog.on_disk + self._lost + self._dropped)
        if left.spooled:
            place = f"of run {backlog.run} wait in {self._spool.directory}"
            log.warning("relay: %d events %s: relay flush sends them", left.spooled, place)
        if left.lost:
            cause = backlog.trouble or "it was full"
            log.error(
                "relay: %d events of run %s are lost: the spool did not take them (%s)",
                left.lost,
                backlog.run,
                cause,
            )
        self.finished.set_result(left)

    def _tick(self) -> None:
        if self._ticker:
            self._ticker.cancel()
        with self._lock:
            self._moving_bytes = self._intake_bytes
            intake, self._intake, self._intake_bytes = self._intake, [], 0
        self._idle_ticks = 0 if intake else self._idle_ticks + 1
        pause = TICK_SECONDS if self._idle_ticks < IDLE_TICKS else IDLE_TICK_SECONDS
        self._ticker = self._loop.call_later(pause, self._tick)
        for are_lines, items in groupby(intake, lambda item: isinstance(item, bytes)):
            if are_lines:
                self._sender.add(list(filter(None, map(self._mask.clean, items))))  # type: ignore[arg-type]
                continue
            for item in items:
                if isinstance(item, Request):
                    self._ask(item)
                elif isinstance(item, Prompt):
                    self._sender.add_prompt(
                        self._mask.clean(item.line) or note("a blank prompt"), item.before
                    )
                    self._on_prompt(item.before)
                elif isinstance(item, Future):
                    self._flushes = [flush for flush in self._flushes if not flush[1].done()]
                    self._flushes.append((self._sender.delivered + len(self._backlog), item))
        self._moving_bytes = 0
        self._report_dropped()
        self._answer_flushes(give_up=self.error is not None)
        if (self._away or self._backlog.memory_bytes > SPILL_BYTES) and not self._backlog.trouble:
            self._backlog.spill()
        self._watch_for_stall()

    def _ask(self, request: Request) -> None:
        request.lines = [self._mask.clean(line) for line in request.lines]
        self._sender.add(list(filter(None, request.lines)), request)
        if isinstance(request, AwaitedRequest):
            request.future.add_done_callback(lambda _: self._forget_soon(request))
        if flaw := str(self.error or "") or _why_unanswerable(request, self._backlog.dialect):
            request.fail(flaw)

    def _forget_soon(self, request: Request) -> None:
        """Free the memory of a finished or withdrawn request. Safe to call from any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._sender.requests.forget, request)

    def _observe(self, message: wire.Message) -> None:
        match message:
            case wire.Ack() | wire.Welcome():
                if self.over_quota and (isinstance(message, wire.Ack) or not len(self._backlog)):
                    self.over_quota = None
                self._progressed()
            case wire.Held() if self._sender.held:
                self._note_quota(self._sender.held)
                self._backlog.spill()
            case wire.Told():
                self._mailbox.put(message)
            case wire.Cancelled():
                # Drain the intake first, since a prompt waiting there lifts the cancel.
                self._tick()
                if self._sender.cancel:
                    self._on_cancel(message)
                # Drain it again, so that the sender also denies the requests that were just queued.
                self._tick()
            case wire.Rejected(pos, reason):
                self._rejections += 1
                if self._rejections <= REJECTIONS_LOGGED_MAX:
                    run = self._backlog.run
                    log.warning("relay: event %d of run %s was not accepted: %s", pos, run, one_line(reason))

    def _note_quota(self, error: OverQuota) -> None:
        """Note a quota refusal, but log it only once a minute: a token near its quota gets many."""
        self.over_quota = error
        if self._loop.time() >= self._quiet_until.get(str(error), 0):
            self._quiet_until = {str(error): self._loop.time() + QUOTA_LOG_SECONDS}
            log.warning("relay: %s; events are kept, and approvals wait", error)

    def _report_dropped(self) -> None:
        """Once there is room again, add a note to the run that events were dropped."""
        if self._dropped and self._has_room(MEMORY_BYTES_MAX // 2):
            with self._lock:
                dropped, self._dropped = self._dropped, 0
            self._lost += dropped
            self._sender.add([note(f"{dropped:,} events were dropped: the publisher had no room for them")])

    def _watch_for_stall(self) -> None:
        def check(due: int) -> None:
            self._stall_timer = None
            if self._sender.delivered < due:
                self._backlog.spill()
            self._watch_for_stall()

        if self._backlog.memory_bytes and not self._stall_timer:
            due = self._sender.delivered + len(self._backlog)
            self._stall_timer = self._loop.call_later(STALL_SECONDS, check, due)

    def _progressed(self) -> None:
        if self._away:
            log.warning("relay: connected again")
        self._away = False
        # Reset the backoff only after progress, since a relay may welcome and then fail every commit.
        if self._sender.delivered or not len(self._backlog):
            self._waits = transport.backoff()
        if self._leftovers is None:
            self._leftovers = self._send_leftovers(None)
        self._report_dropped()
        self._answer_flushes()

    def _answer_flushes(self, give_up: bool = False) -> None:
        while self._flushes and (give_up or self._flushes[0][0] <= self._sender.delivered):
            due, future = self._flushes.pop(0)
            with suppress(InvalidStateError):
                future.set_result(due <= self._sender.delivered)

    async def _stay_connected(self) -> None:
        while True:
            try:
                # Send what an earlier process of this run spooled first, or its end would come after this
                # process's start.
                if self._leftovers is None:
                    await self._send_leftovers(self._backlog.run)
                await self._sender.talk()
            except Unreachable as error:
                if isinstance(error, OverQuota):
                    self._note_quota(error)
                elif not self._away:
                    log.warning("relay: %s; events are kept, and approvals wait", error)
                self._away, self.absence = True, str(error)
                self._mailbox.clear()
                self._backlog.spill()
                with suppress(TimeoutError):
                    async with asyncio.timeout(next(self._waits)):
                        await self._hurry.wait()
                self._hurry.clear()
            except Exception as error:
                return self._give_up(error if isinstance(error, RelayError) else RelayError(repr(error)))

    def _give_up(self, error: RelayError) -> None:
        log.error("relay: %s; run %s goes to the spool, and nothing is approved", error, self._backlog.run)
        self.error, self._away = error, True
        self._mailbox.close()
        self._backlog.spill()
        self._sender.requests.answer_all(Answer(False, "failed", str(error)))
        self._answer_flushes(give_up=True)

    def _send_leftovers(self, run: str | None) -> asyncio.Future[None]:
        """Send the spool files of one run, or of all. Only for one run is `Unreachable` raised."""

        def send() -> None:
            try:
                spool_recovery.send_all(Spool(self._spool.directory), self._address, run)
            except Exception as error:
                # Other errors must not stop this run. The files stay, and `relay flush` reports why.
                if run and isinstance(error, Unreachable):
                    raise

        return in_thread(send, instead=lambda: None)


def _why_unanswerable(request: Request, dialect: str) -> str | None:
    """Return why this request could never get a decision, or None.

    The relay cannot report a valid event that asks for nothing, so that must be checked here.
    """
    if not (request.lines and all(request.lines)):
        return "the request is blank"
    event = decode_lines(request.lines[-1:], dialect)[0]
    if isinstance(event, NotAnEvent):
        return str(event)
    return None if any(isinstance(fact, facts.Asked) for fact in event.facts()) else "the event is no request"
