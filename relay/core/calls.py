"""Keeps large calls out of memory and the index: state holds only a reference to their record."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from relay.core.repeats import fingerprint
from relay.dialects import facts
from relay.dialects.base import describe_call
from relay.dialects.facts import Asked, Fact, Stored
from relay.text import has_mask, one_line

HELD_BYTES_MAX = 4096
# Added to a call's size for each value, since small objects take many times their JSON size in memory.
VALUE_BYTES = 100
VALUES_MAX = 250_000
# The size given to a call with more than `VALUES_MAX` values. It exceeds every limit.
TOO_MANY_VALUES_BYTES = 1 << 40
UNREADABLE = "The relay can no longer read this request: its record is damaged or gone."


def set_aside(call: Asked, seq: int) -> Asked:
    """Return a small call unchanged, and a large one as a reference to the record `seq`."""
    if call.stored or _size(call, content := _content(call)) <= HELD_BYTES_MAX:
        return call
    return replace(call, reason="", input={}, scopes={}, stored=refer_to(call, seq, content))


def refer_to(call: Asked, seq: int, content: bytes = b"") -> Stored:
    content, summary = content or _content(call), one_line(describe_call(call.tool, call.input))
    return Stored(seq, _size(call, content), _digest(content), summary, has_mask(content), fingerprint(call))


def restore(call: Asked, found: Asked | None) -> Asked | None:
    """Return the call with its content restored from `found`, or None if the digest does not match."""
    if found is None or call.stored is None or _digest(_content(found)) != call.stored.digest:
        return None
    return replace(call, reason=found.reason, input=found.input, scopes=found.scopes, stored=None)


def unreadable(call: Asked) -> Asked:
    """Mark a call whose content is lost. It counts as cut, so no rule allows it and a person is warned."""
    return replace(call, reason=UNREADABLE, cut=True, stored=None)


def call_among(known: tuple[Fact, ...]) -> Asked | None:
    for fact in known:
        match fact:
            case Asked():
                return fact
            case facts.Detailed():
                return fact.call
            case facts.Called():
                return Asked("", fact.tool, input=fact.input)
    return None


def _content(call: Asked) -> bytes:
    return msgspec.json.encode((call.reason, call.input, call.scopes))


def _size(call: Asked, content: bytes) -> int:
    if (values := _count_values(call.input)) > VALUES_MAX:
        return TOO_MANY_VALUES_BYTES
    return len(content) + VALUE_BYTES * (values + len(call.scopes))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _count_values(arguments: dict[str, Any]) -> int:
    count = 0
    containers: list[Any] = [arguments]
    while containers and (count := count + len(container := containers.pop())) <= VALUES_MAX:
        values = container.values() if isinstance(container, dict) else container
        containers += [value for value in values if isinstance(value, (dict, list))]
    return count
