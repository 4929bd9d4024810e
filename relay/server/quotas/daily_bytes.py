"""How many bytes each token has published today, in UTC. A small file keeps the counts across a restart."""

import asyncio
import logging
from pathlib import Path

import msgspec

from relay import units
from relay.core.commands import Publish
from relay.journal import disk

FILE_NAME = "quotas.json"
DAY = slice(len("2026-12-25"))

log = logging.getLogger(__name__)


class _Counts(msgspec.Struct):
    day: str = ""
    bytes: dict[str, int] = {}


class DailyBytes:
    def __init__(self, data_dir: Path) -> None:
        self._directory = disk.Directory(data_dir)
        self._counts = _Counts()
        self._saved = b""
        self._saving: asyncio.Task[None] | None = None
        try:
            self._saved = (data_dir / FILE_NAME).read_bytes()
            self._counts = msgspec.json.decode(self._saved, type=_Counts)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("today's bytes count from 0, since %s cannot be read: %s", FILE_NAME, error)

    def of(self, token: str) -> int:
        return self._counts.bytes.get(token, 0) if self._counts.day == units.now()[DAY] else 0

    def count(self, command: Publish, size: int) -> None:
        if command.at[DAY] != self._counts.day:
            # A node of a cluster that is catching up also applies the commands of earlier days.
            if command.at[DAY] != units.now()[DAY]:
                return
            self._counts = _Counts(command.at[DAY])
        counts = self._counts.bytes
        counts[command.owner] = counts.get(command.owner, 0) + size

    async def save(self) -> None:
        # A save whose caller was cancelled goes on in its thread, and the next must not overtake it.
        if self._saving:
            await asyncio.shield(self._saving)
        if (data := msgspec.json.encode(self._counts)) != self._saved:
            self._saved = data
            self._saving = asyncio.create_task(asyncio.to_thread(self._write, data))
            await asyncio.shield(self._saving)

    def _write(self, data: bytes) -> None:
        try:
            self._directory.put(FILE_NAME, [data])
        except OSError as error:
            log.warning("today's bytes would not outlast a restart: cannot write %s: %s", FILE_NAME, error)
