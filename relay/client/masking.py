"""Masks secrets in a line before it is written to the spool or sent to the relay."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from relay import wire
from relay.client.errors import RelayError
from relay.client.keys import CLUES, mask_keys, mask_keys_in_lines
from relay.text import MASK, keep_apart

# No real token is this short, and masking a stand-in such as "x" would garble every event.
TOKEN_CHARS_MIN = 8

_decode = msgspec.json.Decoder(float_hook=float).decode


class Mask:
    """Masks the token, the patterns in RELAY_MASK and `patterns`, and with `keys`, well-known key formats.

    Patterns are matched against a line's decoded strings, so JSON escapes cannot hide a secret and a greedy
    pattern cannot break the JSON. A line with no match keeps its bytes.
    """

    def __init__(
        self, token: str | None, patterns: Iterable[str | re.Pattern[str]] = (), *, keys: bool = False
    ) -> None:
        configured = filter(None, map(str.strip, os.environ.get("RELAY_MASK", "").splitlines()))
        given = [patterns] if isinstance(patterns, str) else patterns
        self._patterns = [
            _compile(pattern, f"RELAY_MASK line {n}") for n, pattern in enumerate(configured, 1)
        ]
        self._patterns += [_compile(pattern, f"mask pattern {n}") for n, pattern in enumerate(given, 1)]
        # A quick test: a line is decoded only if it contains one of these. The empty clue matches every line.
        self._clues = {b""} if self._patterns else set()
        if token and len(token) >= TOKEN_CHARS_MIN:
            forms = [token, quote(token, safe=""), *_in_base64(token.encode())]
            self._patterns.insert(0, re.compile("|".join(map(re.escape, forms))))
            self._clues = self._clues or {max(re.split(rb"[^\w-]", f.encode()), key=len) for f in forms}
        self._keys = keys
        if keys:
            # JSON may spell any letter of a clue as an escape.
            self._clues |= {b"\\u00", *map(str.encode, CLUES)}

    def clean(self, line: bytes) -> bytes:
        """Return the line masked and trimmed as the relay would trim it. Empty if it is blank."""
        # JSON has raw line breaks only between tokens, so spaces can safely replace them.
        line = b"".join(wire.split_lines(line.replace(b"\n", b" ")))
        if not any(map(line.__contains__, self._clues)):
            return line
        stored = wire.as_stored(line)
        try:
            value = _decode(stored)
            masked = self._walk(value)
            return line if masked == value else msgspec.json.encode(masked)
        except (msgspec.DecodeError, RecursionError):
            # Mask invalid JSON as plain text, since the relay stores the lines that it rejects.
            text = stored.decode()
            return line if (masked := self._walk(text)) == text else masked.encode()

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            value = mask_keys(value) if self._keys else value
            for pattern in self._patterns:
                value = pattern.sub(_replace, value)
        elif isinstance(value, dict):
            return keep_apart((self._walk(key), self._walk(item)) for key, item in value.items())
        elif isinstance(value, list):
            if self._keys and all(isinstance(item, str) for item in value):
                value = mask_keys_in_lines(value)
            return [self._walk(item) for item in value]
        return value


def _in_base64(secret: bytes) -> Iterator[str]:
    """Yield the secret's base64 at each of the three alignments, as in `bytes` or a Basic credential.

    Characters at the ends that also depend on the neighbouring bytes are left out.
    """
    for shift in range(3):
        first, end = (shift * 4 + 2) // 3, (shift + len(secret)) * 4 // 3
        yield base64.b64encode(bytes(shift) + secret)[first:end].decode()


def _replace(match: re.Match[str]) -> str:
    return MASK if match[0] else ""


def _compile(pattern: str | re.Pattern[str], place: str) -> re.Pattern[str]:
    if isinstance(getattr(pattern, "pattern", pattern), bytes):
        raise RelayError(f"{place} is bytes: give it as text")
    try:
        return re.compile(pattern)
    except re.error as error:
        # Do not quote the pattern in the error: it may be the secret itself.
        raise RelayError(f"{place} is not a regular expression: {error.msg}") from None
