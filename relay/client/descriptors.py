"""Reads and writes that wait, even on a pipe that another program, such as Node, made non-blocking."""

import os

# Every hook imports this, and `collections` and `typing` would each add a tenth to its time.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

READ_BYTES = 256 << 10


def read_chunks(descriptor: int) -> "Iterator[bytes]":
    while True:
        try:
            data = os.read(descriptor, READ_BYTES)
        except BlockingIOError:
            _wait_for([descriptor], [])
            continue
        if not data:
            return
        yield data


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            _wait_for([], [descriptor])


def _wait_for(readable: list[int], writable: list[int]) -> None:
    import select

    select.select(readable, writable, [])
