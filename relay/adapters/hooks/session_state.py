"""What one session's hooks remember between calls, in a small file under the spool's directory."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import msgspec

from relay.client.spool import Spool

# Files unused for this long are removed. A session that was killed leaves its file behind.
UNUSED_SECONDS_MAX = 30 * 86400


class SessionState:
    """Nothing here is needed to decide a call, so a file that is lost or damaged starts empty."""

    def __init__(self, spool: Spool, run: str) -> None:
        self._spool_directory = spool.directory
        self._directory = os.path.join(spool.directory, "sessions")
        self._path = os.path.join(self._directory, f"{run}.json")
        # Whether the latest change reached the file.
        self.lasts = False

    @contextmanager
    def locked(self) -> Iterator[dict[str, Any]]:
        """Yield the state to read and change, locked against the session's other hooks."""
        state: dict[str, Any] = {}
        before, file, lasts = b"", None, False
        with ExitStack() as stack:
            with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
                file = stack.enter_context(self._open())
                fcntl.flock(file, fcntl.LOCK_EX)
                state = msgspec.json.decode(before := file.read(), type=dict)
            yield state
            with suppress(OSError):
                if file and (after := msgspec.json.encode(state)) != before:
                    file.truncate(os.pwrite(file.fileno(), after, 0))
                lasts = bool(file)
        self.lasts = lasts

    def remove(self) -> None:
        """Remove this session's file, and the old files of sessions that never ended."""
        with suppress(OSError):
            os.unlink(self._path)
        with suppress(OSError), os.scandir(self._directory) as entries:
            for entry in entries:
                if time.time() - entry.stat().st_mtime > UNUSED_SECONDS_MAX:
                    os.unlink(entry)

    def _open(self) -> BinaryIO:
        for directory in (self._spool_directory, self._directory):
            os.makedirs(directory, 0o700, exist_ok=True)
        return open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
