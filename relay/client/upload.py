"""Publishes a file exactly once, without remembering anything between tries.

A stream is named after a hash of its first line, and a counter. The relay's welcome says how many lines the
stream has, and their CRC. If the file begins with those lines, only the rest is sent. Otherwise the stream is
another file's, and the upload tries again with the counter raised.
"""

import asyncio
import hashlib
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import msgspec

from relay import wire
from relay.client import log_formats, naming, transport
from relay.client.address import Address
from relay.client.async_sender import AsyncSender
from relay.client.backlog import Backlog, note
from relay.client.errors import OverQuota, RelayError, Unreachable
from relay.client.masking import Mask
from relay.client.sender import IN_FLIGHT_BYTES_MAX, too_large
from relay.client.source import Line, Replaced, Source
from relay.client.spool import Header, Spool
from relay.dialects.decoding import NotAnEvent, decode_lines
from relay.dialects.table import OTHER

CONNECTIONS_MAX = 32
PATIENCE_SECONDS = 30
# If a pipe pauses this long before it has repeated all the lines that the relay has, it is taken to be a new
# producer.
PIPE_PAUSE_SECONDS = 2


@dataclass
class Options:
    address: Address
    run: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    history: bool = False
    follow: bool = False
    dialect: str = ""
    on_rejected: Callable[[int, str], None] = lambda line, reason: None
    on_message: Callable[[wire.Message], None] = lambda message: None
    on_status: Callable[[str], None] = lambda text: None


class _ReadAgain(Exception):
    """A stream on the relay does not match the file, so the file must be read from the start again."""


class _FileBacklog(Backlog):
    """A backlog that never spools and never starts over, since the file still has every line."""

    def __init__(self, options: Options, run: str, stream: str, check: Callable[[list[bytes]], None]) -> None:
        """`check` is given lines that the relay stored, but whose replies were lost in a disconnect."""
        self._check = check
        header = Header(relay=[], run=run, stream=stream, labels=options.labels, dialect=options.dialect)
        super().__init__(Spool(), header)
        self._history = options.history
        self.first_welcome: wire.Welcome | None = None

    @property
    def query(self) -> dict[str, str]:
        return super().query | {"history": str(int(self._history))}

    def resume(self, welcome: wire.Welcome) -> bool:
        unheard = list(islice(self.lines(), max(0, welcome.pos - self.acknowledged)))
        if (self.first_welcome and welcome.pos > self.end) or not super().resume(welcome):
            raise _ReadAgain
        self._check(unheard)
        self.first_welcome = self.first_welcome or welcome
        return True


class _Stream:
    """The lines that go to one run, during one pass over the file."""

    def __init__(self, upload: "Upload", run: str, id: str) -> None:
        self.run = run
        self.pos = 0
        self.mismatched = False
        self._upload = upload
        self._backlog = _FileBacklog(upload.options, run, id, lambda lines: self._check(self._numbers, lines))
        self._sender = AsyncSender(upload.options.address, self._backlog, self._observe)
        # CRCs of the lines that the relay may already have: as sent today, and as version 0.1 sent them.
        self._crc32 = self._old_crc32 = 0
        self._talking: asyncio.Task[None] | None = None
        # The line number in the file of each line in the backlog.
        self._numbers: deque[int] = deque()
        self._progress = asyncio.Event()
        self._needs_room = False

    @property
    def behind(self) -> bool:
        return self.pos < self._backlog.end

    async def open(self, make_room: Callable[[], Awaitable[None]]) -> None:
        self._talking = asyncio.create_task(self._stay_connected())
        while not self._sender.welcomed:
            self._needs_room = False
            await self._wait_until(lambda: self._sender.welcomed or self._needs_room)
            if not self._sender.welcomed:
                await make_room()

    async def send(self, lines: list[Line]) -> None:
        known = max(0, self._backlog.end - self.pos)
        if old := lines[:known]:
            self._compare(old)
        if (new := lines[known:]) and not self.mismatched:
            self.pos += len(new)
            self._numbers += (number for number, _ in new)
            self._sender.add([self._upload.mask.clean(line) for _, line in new])
            self._upload.sent += len(new)
            await asyncio.sleep(0)
            await self.drain(IN_FLIGHT_BYTES_MAX)

    async def drain(self, leaving_bytes: int = 0) -> None:
        await self._wait_until(lambda: self._backlog.memory_bytes <= leaving_bytes)

    def check(self) -> None:
        if self._talking and self._talking.done():
            self._talking.result()

    async def close(self) -> None:
        talking, self._talking = self._talking, None
        if talking:
            talking.cancel()
            with suppress(asyncio.CancelledError, RelayError, _ReadAgain):
                await talking

    def _compare(self, lines: list[Line]) -> None:
        """Skip lines that the relay should already have, and check by CRC that they are the same."""
        stored, limit = [self._upload.mask.clean(line) for _, line in lines], self._sender.line_bytes_max
        self._check((number for number, _ in lines), stored)
        self.pos += len(lines)
        self._crc32 = wire.stream_crc32(stored, self._crc32)
        old = [_as_sent_by_old_client(line, limit) for _, line in lines]
        self._old_crc32 = wire.stream_crc32(old, self._old_crc32)
        assert self._backlog.first_welcome is not None
        matches = self._backlog.first_welcome.crc32 in (self._crc32, self._old_crc32)
        self.mismatched = not (self.behind or matches)

    def _check(self, numbers: Iterable[int], lines: list[bytes]) -> None:
        """Report the lines that the relay rejected on an earlier connection, by decoding them here.

        This changes `lines` in place to their stored form.
        """
        events, limit = decode_lines(lines, self._backlog.dialect), self._sender.line_bytes_max
        for number, line, event in zip(numbers, lines, events, strict=False):
            if len(line) > limit or isinstance(event, NotAnEvent):
                self._upload.reject(number, too_large(line, limit) if len(line) > limit else str(event))

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        self.check()
        while not condition():
            self._progress.clear()
            await self._progress.wait()
            self.check()

    async def _stay_connected(self) -> None:
        try:
            while True:
                try:
                    await self._sender.talk()
                except OverQuota as error:
                    # Closing another connection frees a connection. For an import it frees a run too, since
                    # the run ends with its last connection.
                    self._needs_room = error.counts == "connections" or self._upload.options.history
                    self._progress.set()
                    await self._upload.wait_for_room(error)
                except Unreachable as error:
                    await self._upload.wait_out(error)
        finally:
            self._progress.set()

    def _observe(self, message: wire.Message) -> None:
        if isinstance(message, wire.Welcome | wire.Ack):
            # Only progress counts as connected: a relay that welcomes but stores nothing is still down.
            if len(self._numbers) > len(self._backlog) or not self._numbers:
                self._upload.connected()
            while len(self._numbers) > len(self._backlog):
                self._numbers.popleft()
            self._progress.set()
        elif isinstance(message, wire.Held):
            self._upload.say_once(self._sender.held)
        elif not isinstance(message, wire.Rejected):
            self._upload.hear(self, message)
        elif message.pos > self._backlog.acknowledged:
            self._upload.reject(self._numbers[message.pos - self._backlog.acknowledged - 1], message.reason)


def _as_sent_by_old_client(line: bytes, limit: int) -> bytes:
    """Return the line as version 0.1 sent it: unmasked, or as a note that named the size limit."""
    if len(line) <= limit:
        return wire.as_stored(line)
    return note(f"a line was left out: {len(line):,} bytes is more than the relay's limit of {limit:,}")


class _Session(msgspec.Struct):
    session_id: str = ""


_decode_session = msgspec.json.Decoder(_Session).decode


# When a subagent began, and a function that sends its file.
Subagent = tuple[str, Callable[[], Awaitable[object]]]


class Upload:
    def __init__(self, source: Source, options: Options, subagents: Iterable[Subagent] = ()) -> None:
        self.source = source
        # `_given` keeps the caller's options. `options` is adjusted to the file's format.
        self._given = self.options = options
        self.log: log_formats.Log | None = None
        self._subagents = deque(subagents)
        self.mask = Mask(options.address.token)
        self.sent = 0
        self.rejected: set[int] = set()
        self.streams: dict[str, _Stream] = {}
        # The streams that have a connection, least recently used first.
        self._open: dict[str, _Stream] = {}
        self._tries: Counter[str] = Counter()
        self._default_run = ""
        self._held: list[tuple[_Stream, wire.Message]] = []
        self._heard: set[bytes] = set()
        self._connected_at: float | None = None
        self._away_since: float | None = None
        self._said = ""
        self._waits = transport.backoff()

    async def run(self) -> None:
        while True:
            try:
                return await self._read_through()
            except _ReadAgain:
                self._tries.update(run for run, stream in self.streams.items() if stream.mismatched)
            except Replaced:
                self._tries.clear()
                self.rejected.clear()

    def connected(self) -> None:
        if self._away_since:
            self.options.on_status("connected again")
        self._connected_at, self._away_since, self._waits = time.monotonic(), None, transport.backoff()

    def reject(self, number: int, reason: str) -> None:
        if number not in self.rejected:
            self.rejected.add(number)
            self.options.on_rejected(number, reason)

    def hear(self, stream: _Stream, message: wire.Message) -> None:
        self._held.append((stream, message))
        self._pass_on()

    def _pass_on(self) -> None:
        """Pass each message on once, but only after its stream is known to match this file."""
        held, self._held = self._held, []
        for stream, message in held:
            if stream.behind:
                self._held.append((stream, message))
            elif not stream.mismatched and (key := wire.encode(message)) not in self._heard:
                self._heard.add(key)
                self.options.on_message(message)

    def say_once(self, quota: OverQuota | None) -> None:
        if str(quota) != self._said:
            self._said = str(quota)
            self.options.on_status(f"{quota}; waiting for room")

    async def wait_for_room(self, quota: OverQuota) -> None:
        self._connected_at, self._away_since = time.monotonic(), None
        self.say_once(quota)
        await asyncio.sleep(next(self._waits))

    async def wait_out(self, error: Unreachable) -> None:
        if self._away_since is None:
            self._away_since = time.monotonic()
            if self.options.follow or self._connected_at:
                self.options.on_status(f"{error}; trying again")
        patience = PATIENCE_SECONDS if self._connected_at else 0
        if not self.options.follow and time.monotonic() - self._away_since >= patience:
            raise error
        await asyncio.sleep(next(self._waits))

    async def _read_through(self) -> None:
        self.streams, self._default_run, self._held = {}, "", []
        last_line_at = time.monotonic()
        try:
            try:
                async for lines in self.source.read():
                    if lines and not self.streams:
                        self._recognise()
                    await self._route(await self._up_to_last_subagent(lines))
                    if lines:
                        last_line_at = time.monotonic()
                    elif not self.source.is_pipe or time.monotonic() - last_line_at > PIPE_PAUSE_SECONDS:
                        self._check_matches()
            except Replaced:
                await self._drain()
                raise
            await self._route(self._last_line())
            await self._drain()
            self._check_matches()
            while self._subagents:
                await self._subagents.popleft()[1]()
        finally:
            for stream in self._open.values():
                await stream.close()
            self._open = {}

    def _recognise(self) -> None:
        given, source = self._given, self.source
        self.options, self.log = given, log_formats.recognise(source.opening_lines(), given.dialect)
        if log := self.log:
            labels = {"harness": log.harness}
            if log.directory and not log.subagent:
                labels["project"] = naming.run_labels(log.harness, log.directory)["project"]
            # Nothing in a log waits for a decision, so a log is an import unless it is still being written.
            history = given.history or not (given.follow or source.is_pipe)
            self.options = replace(given, dialect=log.dialect, labels=labels | given.labels, history=history)
        elif not given.dialect and log_formats.is_foreign(list(source.opening_lines())):
            self.options = replace(given, dialect=OTHER.name)

    async def _up_to_last_subagent(self, lines: list[Line]) -> list[Line]:
        """Send lines and subagents' files in time order, so that each file follows the call that began it.

        Returns the lines after the last subagent, which are still to be sent.
        """
        start = 0
        for index, (_, line) in enumerate(lines if self._subagents else ()):
            while self._subagents and log_formats.marks_of(line).at > self._subagents[0][0]:
                await self._route(lines[start:index])
                await self._drain()
                await self._subagents.popleft()[1]()
                start = index
        return lines[start:]

    def _last_line(self) -> list[Line]:
        if not (line := self.source.unfinished):
            return []
        # If half a line were sent, the stream would no longer match the file once that is finished.
        if line[1].startswith(b"{"):
            cause = decode_lines([line[1]])[0]
            self.reject(line[0], f"{cause}. It has no newline, so it may be half written, and was not sent")
            return []
        return [line]

    async def _drain(self) -> None:
        for stream in self._open.values():
            await stream.drain()

    def _check_matches(self) -> None:
        """At the end of the input, treat a stream that has more lines on the relay as another file's."""
        # Except for an interrupted pipe, which is merely incomplete. A new stream would duplicate its lines.
        cut_short = self.source.is_pipe and self.source.stopped
        for stream in self.streams.values():
            stream.mismatched |= stream.behind and not cut_short
        if any(stream.mismatched for stream in self.streams.values()):
            raise _ReadAgain

    async def _route(self, lines: list[Line]) -> None:
        by_run: dict[str, list[Line]] = {}
        for line in lines:
            by_run.setdefault(self.options.run or self._run_of(line[1]), []).append(line)
        for run, its_lines in by_run.items():
            if run not in self.streams:
                name = f"{'log' if self.log else 'file'}-{_short_hash(its_lines[0][1])}-{self._tries[run]}"
                self.streams[run] = _Stream(self, run, name)
            stream = self.streams[run]
            if not stream.mismatched:
                await self._use(stream)
                await stream.send(its_lines)
            if stream.mismatched and (self.options.run or self.source.is_pipe):
                raise _ReadAgain
        for stream in self._open.values():
            stream.check()
        self._pass_on()

    async def _use(self, stream: _Stream) -> None:
        was_open = self._open.pop(stream.run, None)
        self._open[stream.run] = stream
        if len(self._open) > CONNECTIONS_MAX:
            await self._close_least_used()
        if not was_open:
            await stream.open(self._close_least_used)

    async def _close_least_used(self) -> None:
        if len(self._open) > 1:
            idle = next(iter(self._open.values()))
            await idle.drain()
            await self._open.pop(idle.run).close()

    def _run_of(self, line: bytes) -> str:
        if log := self.log:
            # Most formats name the session only where it begins, and a file may hold several.
            log.session = log_formats.marks_of(line).session or log.session or self.source.stem
            return naming.as_run_id(log.session)
        self._default_run = self._default_run or _as_id(self.source.stem, line)
        try:
            session = _decode_session(wire.as_stored(line)).session_id
        except (msgspec.DecodeError, RecursionError):
            session = ""
        if session and not wire.ID.fullmatch(session):
            return _as_id(session, session.encode())
        return session or self._default_run


def _as_id(name: str, unique: bytes) -> str:
    return f"{naming.id_prefix(name)}-{_short_hash(unique)}"


def _short_hash(line: bytes) -> str:
    return hashlib.sha256(wire.as_stored(line)).hexdigest()[:12]
