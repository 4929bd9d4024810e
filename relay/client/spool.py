"""The spool, where lines wait on disk while the relay is unreachable. Each stream has one file.

A file is a header line followed by the stream's lines. Its owner holds a lock on it, so a file that can be
locked was left by a process that is gone.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from relay import wire
from relay.client.errors import RelayError
from relay.units import Size

# Version 2 added `dialect`. An older client would send the lines without it, and they would be misread.
VERSION = 2
BYTES_MAX = 256 << 20
BLOCK_BYTES = 256 << 10
# The header is padded, so that it can be rewritten in place.
HEADER_SLACK_BYTES = 256
MEASURE_SECONDS = 1.0
EMPTY_SECONDS_MAX = 60

_open_descriptors: set[int] = set()


def _close_after_fork() -> None:
    """Close the spool files in a forked child, whose share of the locks would keep them from being sent."""
    while _open_descriptors:
        with suppress(OSError):
            os.close(_open_descriptors.pop())


os.register_at_fork(after_in_child=_close_after_fork)


class Header(msgspec.Struct, kw_only=True):
    spool: int = VERSION
    # The nodes that the lines were meant for. The token is never stored.
    relay: list[str]
    run: str
    stream: str
    labels: dict[str, str]
    # How many of the stream's lines precede this file's, and the possible digests of the last of them.
    pos: int = 0
    last: list[str] = []
    # How many bytes after the header to skip, because those lines are no longer part of the stream.
    skip: int = 0
    dialect: str = ""


class _Version(msgspec.Struct):
    spool: int


class SpoolFile:
    def __init__(self, path: str, descriptor: int, header_bytes: int, size: int) -> None:
        self.path = path
        # This size and all offsets leave out the header.
        self.size = size
        self._descriptor = descriptor
        self._header_bytes = header_bytes
        _open_descriptors.add(descriptor)

    def append(self, data: bytes) -> None:
        """Append all of `data`, or none of it after an error."""
        end = self._header_bytes + self.size
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self._descriptor, memoryview(data)[written:], end + written)
        except OSError:
            os.ftruncate(self._descriptor, end)
            raise
        self.size += len(data)

    def read(self, offset: int) -> Iterator[bytes]:
        """Yield the complete lines from `offset` on."""
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(self._header_bytes + offset)
            yield from (line[:-1] for line in file if line.endswith(b"\n"))

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, self._header_bytes + size)
        self.size = size

    def write_header(self, header: Header) -> None:
        line = msgspec.json.encode(header).ljust(self._header_bytes - 1) + b"\n"
        if os.pwrite(self._descriptor, line, 0) < len(line):
            raise OSError(0, "the disk is full")

    def release(self) -> None:
        with suppress(OSError):
            os.fsync(self._descriptor)
        self._close()

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        self._close()

    def _close(self) -> None:
        _open_descriptors.discard(self._descriptor)
        os.close(self._descriptor)


class Spool:
    """The directory RELAY_SPOOL_DIR, which a user's publishers share, limited to RELAY_SPOOL_SIZE."""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        chosen = directory or os.environ.get("RELAY_SPOOL_DIR") or os.path.join(state, "relay-spool")
        self.directory = os.path.abspath(os.path.expanduser(chosen))
        try:
            self.bytes_max = Size.parse(os.environ.get("RELAY_SPOOL_SIZE") or BYTES_MAX)
        except ValueError as error:
            raise RelayError(f"RELAY_SPOOL_SIZE: {error}") from None
        self._used = 0
        self._measured_at = -MEASURE_SECONDS

    def paths(self, run: str | None = None) -> list[str]:
        """List the spool files, or only one run's, oldest first."""
        try:
            names = sorted(os.listdir(self.directory))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [
            os.path.join(self.directory, name)
            for name in names
            if name.endswith(".spool") and (run is None or f"+{run}+" in name)
        ]

    def room(self) -> int:
        if time.monotonic() - self._measured_at >= MEASURE_SECONDS:
            self._used, self._measured_at = 0, time.monotonic()
            for path in self.paths():
                with suppress(OSError):
                    self._used += os.stat(path).st_size
        return self.bytes_max - self._used

    def count(self, size: int) -> None:
        """Note a change in size, so that `room` stays accurate between scans of the directory."""
        self._used += size

    def create(self, header: Header) -> SpoolFile:
        os.makedirs(self.directory, mode=0o700, exist_ok=True)
        path = os.path.join(self.directory, f"{time.time_ns():020d}+{header.run}+{header.stream}.spool")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        file = SpoolFile(path, descriptor, len(wire.encode(header)) + HEADER_SLACK_BYTES, 0)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            file.write_header(header)
        except OSError:
            file.remove()
            raise
        return file

    def claim(self, path: str) -> tuple[SpoolFile, Header] | None:
        """Lock and take over a file. None if a live process holds it, or has just sent it."""
        try:
            descriptor = os.open(path, os.O_RDWR)
        except FileNotFoundError:
            return None
        claimed = None
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                claimed = _read_header(path, descriptor)
        finally:
            if not claimed:
                os.close(descriptor)
        return claimed


def _read_header(path: str, descriptor: int) -> tuple[SpoolFile, Header] | None:
    status = os.fstat(descriptor)
    if not status.st_nlink:
        return None
    if not status.st_size:
        # An empty file's creator is about to lock it, or died before writing the header.
        if time.time() - status.st_mtime > EMPTY_SECONDS_MAX:
            os.unlink(path)
        return None
    with open(descriptor, "rb", closefd=False) as file:
        line = file.readline(BLOCK_BYTES)
    try:
        if msgspec.json.decode(line, type=_Version).spool > VERSION:
            raise RelayError("a newer relay wrote it: upgrade this one")
        header = msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise RelayError(
            "its first line is damaged: publish the others with relay send, then delete it"
        ) from None
    return SpoolFile(path, descriptor, len(line), status.st_size - len(line)), header
