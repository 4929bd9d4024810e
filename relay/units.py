"""Sizes, durations and instants, as people type them and as records hold them."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

_BYTES = {"": 1, "b": 1} | {
    name: base**power
    for power, letter in enumerate("kmgt", 1)
    for name, base in ((letter, 1024), (f"{letter}ib", 1024), (f"{letter}b", 1000))
}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


class Size(int):
    """A number of bytes."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        match = _QUANTITY.fullmatch(str(value).lower())
        if not match or match[2] not in _BYTES or (size := float(match[1]) * _BYTES[match[2]]) < 1:
            raise ValueError(f"{value!r} is not a size above zero, such as 64MiB or 2GB")
        return cls(size)


class Duration(float):
    """A number of seconds."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        match = _QUANTITY.fullmatch(str(value))
        if not match or match[2] not in _SECONDS or not float(match[1]):
            raise ValueError(f"{value!r} is not a duration above zero, such as 90s, 15m, 12h or 30d")
        return cls(float(match[1]) * _SECONDS[match[2]])


def parse_quantity(kind: type, value: object) -> object:
    """msgspec's `dec_hook` for `Size` and `Duration`."""
    if issubclass(kind, Size | Duration):
        return kind.parse(value)
    raise NotImplementedError(kind)


def parse_finite(kind: type, value: object) -> object:
    """Like `parse_quantity`, for user input, where a number may be too large to represent."""
    with suppress(OverflowError):
        if (quantity := parse_quantity(kind, value)) != float("inf"):
            return quantity
    raise ValueError("the number is too large")


def spell_duration(seconds: float) -> str:
    """Format a duration in its largest whole unit: 45s, 3m, 2h, 6d."""
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{max(0, int(seconds / _SECONDS[unit]))}{unit}"


def now() -> str:
    """Return the current time in the format of records, which sorts correctly as text."""
    second, microsecond = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{_spell_second(second)}.{microsecond:06d}Z"


@lru_cache(maxsize=1)
def _spell_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def to_instant(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def to_seconds(instant: str) -> float:
    """Unix time of an ISO 8601 instant. One without a zone is in UTC."""
    moment = datetime.fromisoformat(instant)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
