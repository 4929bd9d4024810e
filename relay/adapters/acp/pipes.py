"""Reads and writes lines with blocking calls in threads, which work on any pipe, socket, file or terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue

from relay.client.descriptors import read_chunks, write_all

WAITING_BYTES_MAX = 1 << 20


def read_lines(descriptor: int) -> Iterator[bytes]:
    """Yield lines of any length, each with its newline."""
    begun: list[bytes] = []
    with suppress(OSError):
        for data in read_chunks(descriptor):
            *ends, rest = data.split(b"\n")
            for end in ends:
                yield b"".join([*begun, end, b"\n"])
                begun = []
            begun.append(rest)
    if last := b"".join(begun):
        yield last


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Outlet:
    """Writes lines in order, from a thread. `put` never blocks, so call `wait_for_room` to bound it."""

    def __init__(self, descriptor: int, on_end: Callable[[], None]) -> None:
        """`on_end` is called once: after `close`, or when the reader has gone."""
        self._descriptor = descriptor
        self._on_end = on_end
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._waiting_bytes = 0
        self._room = threading.Condition()
        self._ended = False
        self._thread = in_background(self._write)

    def put(self, line: bytes) -> None:
        with self._room:
            if not self._ended:
                self._waiting_bytes += len(line)
                self._lines.put(line)

    def wait_for_room(self) -> None:
        with self._room:
            self._room.wait_for(lambda: self._ended or self._waiting_bytes < WAITING_BYTES_MAX)

    def close(self) -> None:
        self._lines.put(None)

    def join(self) -> None:
        self._thread.join()

    def _write(self) -> None:
        with suppress(OSError):
            while (line := self._lines.get()) is not None:
                write_all(self._descriptor, line)
                with self._room:
                    self._waiting_bytes -= len(line)
                    self._room.notify_all()
        with self._room:
            self._ended = True
            self._room.notify_all()
        self._on_end()
