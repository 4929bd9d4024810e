"""Reads the lines of a file or a pipe. It can follow them as they grow, and read again from the start."""

import asyncio
import os
import stat
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from relay import wire
from relay.client.descriptors import read_chunks

READ_BYTES = 256 << 10
OPENING_BYTES_MAX = 4 << 20
POLL_SECONDS = 0.02

Line = tuple[int, bytes]


class Replaced(Exception):
    """The followed path now holds another file."""


class Source:
    def __init__(self, name: str, follow: bool) -> None:
        self.name = "standard input" if name == "-" else name
        self.stem = "stdin" if name == "-" else Path(name).stem
        self._path = None if name == "-" else Path(name)
        self._file: BinaryIO = open(self._path or os.dup(0), "rb", buffering=0)  # noqa: SIM115
        self._growing = follow
        self.is_pipe = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self._failure: OSError | None = None
        self._first_bytes = b""
        self.offset = 0
        # Set this to stop following after the last complete line.
        self.stopped = False
        # The last line, if it has no newline and is not a complete JSON object.
        self.unfinished: Line | None = None
        if self.is_pipe:
            # Copy a pipe to a temporary file, since a reconnection may need its lines again.
            pipe, self._file, self._growing = self._file, tempfile.TemporaryFile(), True  # noqa: SIM115
            threading.Thread(target=self._copy, args=(pipe,), daemon=True).start()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()

    def opening_lines(self) -> Iterator[bytes]:
        """Yield the lines within the first `OPENING_BYTES_MAX` bytes, without waiting for more."""
        rest = b""
        for offset in range(0, min(self.size, OPENING_BYTES_MAX), READ_BYTES):
            whole, _, rest = (rest + os.pread(self._file.fileno(), READ_BYTES, offset)).rpartition(b"\n")
            yield from wire.split_lines(whole)
        if last := _whole_object(bytearray(rest)):
            yield last

    async def read(self) -> AsyncIterator[list[Line]]:
        """Yield batches of numbered lines from the start. An empty batch means no more have come yet."""
        self.offset, number, rest, checked = 0, 0, bytearray(), 0
        while True:
            growing, stopped = self._growing, self.stopped
            if self._failure:
                raise self._failure
            if growing and not self.is_pipe and self._was_rewritten():
                self._first_bytes = b""
                raise Replaced
            data = os.pread(self._file.fileno(), READ_BYTES, self.offset)
            self._first_bytes = self._first_bytes or data[:4096]
            self.offset += len(data)
            rest += data
            if b"\n" in data:
                *lines, tail = bytes(rest).split(b"\n")
                rest, checked = bytearray(tail), 0
                yield [(n, one) for n, line in enumerate(lines, number + 1) for one in wire.split_lines(line)]
                number += len(lines)
            elif not data and len(rest) != checked and (whole := _whole_object(rest)):
                # A complete object need not wait for its newline, since only white space can follow it.
                rest, checked = bytearray(), 0
                yield [(number + 1, whole)]
            elif not data and growing:
                checked = len(rest)
                self._reopen_if_moved()
                if stopped:
                    return
                yield []
                await asyncio.sleep(POLL_SECONDS)
            elif not data:
                self.unfinished = next(((number + 1, line) for line in wire.split_lines(bytes(rest))), None)
                return

    def _was_rewritten(self) -> bool:
        start = os.pread(self._file.fileno(), len(self._first_bytes), 0)
        return self.size < self.offset or start != self._first_bytes

    def _reopen_if_moved(self) -> None:
        """If the path now names another file, as after rotation, switch once the old one is read."""
        if self._path and not self.is_pipe:
            with suppress(FileNotFoundError):
                moved = not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
                if moved and self.size == self.offset:
                    old, self._file, self._first_bytes = self._file, self._path.open("rb", buffering=0), b""
                    old.close()
                    raise Replaced

    def _copy(self, pipe: BinaryIO) -> None:
        try:
            with pipe:
                for data in read_chunks(pipe.fileno()):
                    self._file.write(data)
                    self._file.flush()
        except ValueError:
            pass  # The source was closed first.
        except OSError as error:
            self._failure = error
        self._growing = False


def _whole_object(text: bytearray) -> bytes | None:
    for line in wire.split_lines(bytes(text)):
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(wire.as_stored(line), type=dict[str, msgspec.Raw])
            return line
    return None
