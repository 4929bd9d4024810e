"""A fast path around websockets for the most common frame: a whole, unfragmented message."""

import struct
from collections.abc import Callable

from relay.library_internals import unmasker

# First bytes: the final bit with the text or binary opcode, and no extension's bits.
_WHOLE_MESSAGE = (0x81, 0x82)
_MASKED = 0x80
# A second byte that says that the length is in the next two.
_MASKED_16_BITS = _MASKED | 126
apply_mask = unmasker()
_unpack_header = struct.Struct("!BBH").unpack_from


def text_frame(data: bytes | memoryview) -> bytes:
    """A frame that is made once and may be written to any number of connections."""
    size = len(data)
    if size < 126:
        return b"\x81%c" % size + data
    return (b"\x81\x7e" + size.to_bytes(2) if size < 1 << 16 else b"\x81\x7f" + size.to_bytes(8)) + data


class Splitter:
    """Unmasks whole messages that lie within one read. Every other frame goes to `parse`, in order.

    `parse` returns whether the next frame may take the fast path: not in mid-message, nor after an error.
    """

    def __init__(self, parse: Callable[[bytes, list[bytes]], bool], message_bytes_max: int) -> None:
        self._parse = parse
        self._message_bytes_max = message_bytes_max
        self._shortcut = True
        # If the last read ended in mid-frame: the partial header, or the number of bytes still to come.
        self._header = b""
        self._owed = 0

    @property
    def in_mid_frame(self) -> bool:
        return self._owed > 0

    def split(self, data: bytes) -> list[bytes]:
        messages: list[bytes] = []
        start = 0
        if self._header:
            data, self._header = self._header + data, b""
        elif self._owed:
            start = min(self._owed, len(data))
            self._owed -= start
            self._shortcut = self._parse(data[:start], messages)
        while (start := self._unmask(data, start, messages) if self._shortcut else start) < len(data):
            if (end := _frame_end(data, start)) is None:
                self._header = data[start:]
                break
            self._owed = max(0, end - len(data))
            self._shortcut = self._parse(data[start:end], messages)
            start = end
        return messages

    def _unmask(self, data: bytes, start: int, messages: list[bytes]) -> int:
        """Append the consecutive whole messages under 64 KiB from `start`, and return where they end."""
        size, length_max = len(data), self._message_bytes_max
        while start + 4 <= size:
            first, second, length = _unpack_header(data, start)
            if second == _MASKED_16_BITS:
                payload = start + 8
            elif _MASKED <= second < _MASKED_16_BITS:
                payload, length = start + 6, second - _MASKED
            else:
                break
            if first not in _WHOLE_MESSAGE or length > length_max or payload + length > size:
                break
            start = payload + length
            messages.append(apply_mask(data[payload:start], data[payload - 4 : payload]))
        return start


def _frame_end(data: bytes, start: int) -> int | None:
    """Return where the frame ends, which may be beyond the data, or None if its length is cut off."""
    second = data[start + 1] if start + 1 < len(data) else 0
    length = second & 0x7F
    mask = start + (2 if length < 126 else 4 if length == 126 else 10)
    if mask > len(data):
        return None
    if length >= 126:
        length = int.from_bytes(data[start + 2 : mask])
    return mask + length + (4 if second & _MASKED else 0)
