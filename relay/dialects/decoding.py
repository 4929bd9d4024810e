"""Decodes a stream's lines as its dialect, or says why a line is no event."""

import operator
from collections.abc import Callable, Iterable
from functools import cache, reduce
from itertools import accumulate
from typing import Any, final

import msgspec

from relay.dialects.base import Event, Other
from relay.dialects.dialect import Dialect, by_tag
from relay.dialects.rejections import explain_malformed, explain_misfit, explain_not_object
from relay.dialects.table import DIALECTS, GUESSED, OTHER, RELAY, unknown_dialect
from relay.wire import EventRecord, as_stored

NESTING_MAX = 200
TYPE_CHARS_MAX = 128

Decoder = Callable[[bytes], Event]


@final
class NotAnEvent(ValueError):
    """The message names the cause, and the field if there is one."""


# The fields by which events are told apart.
_MARKS = dict.fromkeys(("v", "ts", "jsonrpc", *(field for d in DIALECTS.values() for field in d.kinds)))
_decode_marks: Callable[[bytes], Any] = msgspec.json.Decoder(
    msgspec.defstruct("_Marks", [(field, Any, None) for field in _MARKS]), float_hook=float
).decode


@cache
def _decoder(*kinds: type[Event]) -> Decoder:
    # The hook lets a number such as 1e999 through, which is valid JSON.
    return msgspec.json.Decoder(reduce(operator.or_, kinds), float_hook=float).decode


class _Reading:
    """Decodes a stream that declares no dialect, by guessing each line's from its tag fields."""

    _unknown = Other

    def __init__(self, dialects: Iterable[Dialect] = GUESSED) -> None:
        dialects = (RELAY, *dialects)
        self._kinds = by_tag(kind for dialect in dialects for kind in dialect.events)
        self._untagged = next((dialect.untagged for dialect in dialects if dialect.untagged), None)

    def first_try(self) -> Decoder:
        """Return a fast decoder for the usual line. If it raises, `recognise` decides."""
        return _decoder(*self._kinds["type"].values())

    def recognise(self, line: bytes) -> Event:
        marks = _decode_marks(line)
        if not (kind := self._kind_of(marks)):
            return _other(marks, self._unknown)
        try:
            return _decoder(kind)(line)
        except msgspec.ValidationError as error:
            raise NotAnEvent(explain_misfit(str(kind.__struct_config__.tag), error)) from None

    def _kind_of(self, marks: Any) -> type[Event] | None:
        return self._tagged(marks, _tag_field(marks))

    def _tagged(self, marks: Any, field: str) -> type[Event] | None:
        tag = getattr(marks, field)
        if tag is None and field == "method" and marks.jsonrpc is not None:
            return self._untagged
        kind = self._kinds[field].get(tag) if isinstance(tag, str) else None
        return None if kind and marks.v is None and _needs_version(kind) else kind


class _Declared(_Reading):
    """Decodes a stream that declares a dialect. A line of neither that nor the relay's own is `other`."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__([dialect])
        self._dialect = dialect
        self._unknown = dialect.unread or Other

    def first_try(self) -> Decoder:
        fields = list(self._dialect.kinds)
        if fields == ["type"]:
            return super().first_try()
        decoders = {field: _decoder(*kinds.values()) for field, kinds in self._kinds.items()}
        # Guess the decoder from the bytes, which is far cheaper than trying each. A wrong guess is harmless.
        hints = [(b'"relay.', decoders["type"])]
        hints += [(f'"{field}"'.encode(), decoders[field]) for field in fields]
        untagged = _decoder(self._untagged) if self._untagged else None

        def decode_line(line: bytes) -> Event:
            for hint, decoder in hints:
                if line.rfind(hint) >= 0:  # Faster than `in`.
                    return decoder(line)
            return untagged(line) if untagged and line.startswith(b'{"jsonrpc"') else self.recognise(line)

        return decode_line

    def recognise(self, line: bytes) -> Event:
        try:
            return super().recognise(line)
        except NotAnEvent:
            if self._dialect.unread:
                return _other(_decode_marks(line), self._unknown)
            raise

    def _kind_of(self, marks: Any) -> type[Event] | None:
        return next(filter(None, (self._tagged(marks, field) for field in self._kinds)), None)


def _tag_field(marks: Any) -> str:
    for field in ("type", "hook_event_name"):
        if isinstance(getattr(marks, field), str):
            return field
    return "event" if marks.jsonrpc is None else "method"


@cache
def _needs_version(kind: type[Event]) -> bool:
    """Whether the type needs a `v` field.

    That keeps a common name such as `usage` from matching by chance.
    """
    return any(field.name == "v" and field.required for field in msgspec.structs.fields(kind))


def _other(marks: Any, kind: type[Other]) -> Other:
    name = getattr(marks, _tag_field(marks))
    return kind(
        name=name[:TYPE_CHARS_MAX] if isinstance(name, str) else "",
        ts=marks.ts if isinstance(marks.ts, str) else None,
    )


# Built at import, so that a duplicate tag fails at once. The empty name is for undeclared streams.
_READINGS = {"": _Reading()} | {name: _Declared(dialect) for name, dialect in DIALECTS.items()}
_first_try = cache(lambda dialect: _READINGS[dialect].first_try())


def decode(line: bytes | str, dialect: str | None = None) -> Event:
    """The event that a line holds. Raises `NotAnEvent` for a line that the daemon would reject."""
    if dialect is not None and dialect not in DIALECTS:
        raise ValueError(unknown_dialect(dialect))
    event = decode_lines([line.encode() if isinstance(line, str) else line], dialect or "")[0]
    if isinstance(event, NotAnEvent):
        raise event
    return event


def decode_lines(
    lines: list[bytes], dialect: str = "", nesting_max: int = NESTING_MAX
) -> list[Event | NotAnEvent]:
    """Decode each line. Lines are also normalised to their stored form, in place."""
    events: list[Event | NotAnEvent] = []
    decode_line, shallow_bytes = _first_try(dialect), 2 * nesting_max
    for line in lines:
        event: Event | NotAnEvent
        try:
            # msgspec does not check the UTF-8 of fields that it skips.
            if not line.isascii():
                line.decode()
            event = decode_line(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            stored = lines[len(events)] = as_stored(line)
            event = _decode_slowly(line, stored, _READINGS[dialect], nesting_max)
        if len(line) > shallow_bytes and type(event) is not NotAnEvent and nests_deeper(line, nesting_max):
            event = _too_deep(nesting_max)
        events.append(event)
    return events


def event_of(record: EventRecord) -> Event:
    """Decode a stored event by the dialect in its record, so that one stored as `other` stays so."""
    line = bytes(record.event)
    event = decode_lines([line], record.dialect if record.dialect in DIALECTS else OTHER.name, len(line))[0]
    if isinstance(event, Event) and event.dialect == record.dialect:
        return event
    return Other(name=record.type)


def _decode_slowly(line: bytes, stored: bytes, reading: _Reading, nesting_max: int) -> Event | NotAnEvent:
    if cause := explain_not_object(line):
        return NotAnEvent(cause)
    try:
        return reading.recognise(stored)
    except NotAnEvent as error:
        return NotAnEvent(*error.args)
    except RecursionError:
        return _too_deep(nesting_max)
    except msgspec.DecodeError as error:
        return NotAnEvent(explain_malformed(stored, error))


def _too_deep(nesting_max: int) -> NotAnEvent:
    return NotAnEvent(f"nested deeper than {nesting_max} levels")


_DEPTH_STEP = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def nests_deeper(valid_json: bytes, limit: int) -> bool:
    # A quick bound from the number of opening brackets. `replace` is faster than `count` here.
    if len(valid_json) - len(valid_json.replace(b"{", b"").replace(b"[", b"")) <= limit:
        return False
    outside_strings = b"".join(valid_json.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    steps = memoryview(outside_strings.translate(_DEPTH_STEP, _NOT_BRACKETS)).cast("b")
    return max(accumulate(steps)) > limit
