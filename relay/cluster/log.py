"""The shared command log: nodes append batches of commands, and all read them back in the same order."""

import asyncio
import uuid
from contextlib import suppress

import msgspec
import zstandard
from msgspec import Struct

from relay.cluster.link import Extent, Link, Outage
from relay.core.commands import Command, Publish
from relay.journal.disk import JournalError

# Raise this whenever an older node would apply a command differently. That node then stops instead.
VERSION = 2
ENVELOPE_BYTES = 4096
FETCHES_AT_ONCE = 16
HEARD_MAX = 64
APPLIED_MAX = 1024
# Each node announces its own messages, so announcements can arrive out of order. Wait this long for a missing
# one before fetching it.
OVERTAKEN_SECONDS = 0.02


class Trimmed(Outage):
    """The stream's retention has removed a message that is needed."""


class Origin(Struct, frozen=True):
    """Identifies a stream message. The random `id` reveals when a number was reused for another message."""

    number: int = 0
    id: str = ""

    def __str__(self) -> str:
        return f"{self.number}:{self.id}" if self.number else ""

    @classmethod
    def parse(cls, text: str) -> "Origin":
        number, _, id = text.partition(":")
        return cls(int(number or 0), id)


class Envelope(Struct, omit_defaults=True):
    """One stream message. `commands` is a batch, as msgpack compressed with zstd.

    A batch too large for one message is sent as several with `part`, and then one whose `parts` lists their
    numbers.
    """

    version: int
    id: str
    commands: bytes = b""
    part: bytes = b""
    parts: list[int] = []


_decode_envelope = msgspec.msgpack.Decoder(Envelope).decode
_decode_commands = msgspec.msgpack.Decoder(list[Command]).decode


def new_id() -> str:
    return uuid.uuid4().hex[:16]


def mismatch(cause: str) -> JournalError:
    return JournalError(
        f"this node's journal no longer matches JetStream: {cause}. It may hold acknowledged events that "
        "JetStream has lost, so keep the data directory, and see docs/howto/cluster.md"
    )


class Log:
    def __init__(self, link: Link, applied: Origin) -> None:
        self.applied = applied
        self.bytes_read = 0
        self._link = link
        self._compressor, self._decompressor = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()
        self._last = 0
        self._heard: dict[int, Envelope] = {}
        self._recent_ids = {applied.number: applied.id}
        self._overwritten: int | None = None
        self._changed = asyncio.Event()

    async def check(self, extent: Extent) -> None:
        """Raise if JetStream has lost a message that this node applied.

        JetStream acknowledges before it syncs, so a power loss can cause that.
        """
        number = self.applied.number
        if number > extent.last:
            raise mismatch(f"it has applied message {number}, and the stream ends at {extent.last}")
        if (
            number >= extent.first
            and (data := await self._link.fetch(number))
            and _open(data).id != self.applied.id
        ):
            raise mismatch(f"message {number} of the stream is not the one that it applied")

    async def listen(self) -> None:
        await self._link.listen("committed.*", lambda number, data: self._hear(int(number), _open(data)))

    def reaches(self, number: int) -> None:
        if number > self._last:
            self._last = number
            self._changed.set()

    async def append(self, id: str, commands: list[Command]) -> None:
        # Three servers copy, hash and store every byte, which costs far more than compressing it.
        data = self._compressor.compress(msgspec.msgpack.encode(commands))
        room = self._link.message_bytes_max - ENVELOPE_BYTES
        if len(data) <= room:
            await self._send(Envelope(VERSION, id, data))
            return
        pieces = (data[start : start + room] for start in range(0, len(data), room))
        parts = [await self._send(Envelope(VERSION, new_id(), part=piece)) for piece in pieces]
        await self._send(Envelope(VERSION, id, parts=parts))

    async def next(self) -> tuple[Origin, list[Command]]:
        """Wait for the message after `applied`, advance `applied` to it, and return its commands."""
        number = self.applied.number + 1
        while number not in self._heard:
            if self._overwritten is not None:
                raise mismatch(f"message {self._overwritten} of the stream was written again, as another")
            self._changed.clear()
            if number > self._last:
                await self._changed.wait()
                continue
            with suppress(TimeoutError):
                if self._last - number < FETCHES_AT_ONCE:
                    async with asyncio.timeout(OVERTAKEN_SECONDS):
                        while number not in self._heard:
                            await self._changed.wait()
                            self._changed.clear()
            wanted = [
                n
                for n in range(number, min(self._last + 1, number + FETCHES_AT_ONCE))
                if n not in self._heard
            ]
            if number in wanted:
                self._heard.update(zip(wanted, await self._fetch(wanted), strict=True))
        envelope = self._heard[number]
        data = envelope.commands or b"".join(part.part for part in await self._fetch(envelope.parts))
        del self._heard[number]
        self.applied = Origin(number, envelope.id)
        self.bytes_read += len(envelope.commands) + len(envelope.part)
        self._recent_ids[number] = envelope.id
        self._recent_ids.pop(number - APPLIED_MAX, None)
        batch = _decode_commands(self._decompressor.decompress(data)) if data else []
        for command in batch if envelope.version == 1 else ():
            if isinstance(command, Publish):
                command.reading = 1
        return self.applied, batch

    async def _send(self, envelope: Envelope) -> int:
        data = msgspec.msgpack.encode(envelope)
        number = await self._link.append(data)
        self._hear(number, envelope)
        await self._link.say(f"committed.{number}", data)
        return number

    def _hear(self, number: int, envelope: Envelope) -> None:
        """Cache an announced message. This only saves time: `next` fetches any that was missed."""
        if number <= self.applied.number:
            if self._recent_ids.get(number, envelope.id) != envelope.id:
                self._overwritten, self._heard = number, {}
        elif number - self.applied.number <= HEARD_MAX and self._overwritten is None:
            self._heard[number] = envelope
        self._last = max(self._last, number)
        self._changed.set()

    async def _fetch(self, numbers: list[int]) -> list[Envelope]:
        found = await asyncio.gather(*map(self._link.fetch, numbers), return_exceptions=True)
        for number, data in zip(numbers, found, strict=True):
            if not isinstance(data, bytes):
                raise data or Trimmed(f"behind: JetStream no longer has message {number}")
        return [_open(data) for data in found if isinstance(data, bytes)]


def _open(data: bytes) -> Envelope:
    try:
        envelope = _decode_envelope(data)
    except msgspec.DecodeError:
        raise JournalError(
            "the stream holds a message that no relay wrote: pass another --nats-stream"
        ) from None
    if envelope.version > VERSION:
        raise JournalError(f"the stream holds messages of version {envelope.version}: upgrade this relay")
    return envelope
