"""What the dialects of logs share."""

from typing import Any

import msgspec
from msgspec import field

from relay.dialects.base import Entry, Event, Other
from relay.units import to_instant

# Agents write null for a count that they do not have.
Count = int | None


class Row(Event, tag_field="type", kw_only=True):
    """One line of a log. Unless a subclass says otherwise, it is bookkeeping."""

    logged = True
    # ISO 8601 text, or milliseconds since 1970.
    at: Any = field(default=None, name="timestamp")

    def timestamp(self) -> str | None:
        if isinstance(self.at, int):
            return instant_of_milliseconds(self.at)
        return self.at if isinstance(self.at, str) else None

    def entry(self) -> Entry:
        return bookkeeping()


class UnreadRow(Other):
    """A row of a type or shape that the relay does not know. Each version of an agent adds some."""

    logged = True
    quiet = True

    def entry(self) -> Entry:
        return bookkeeping()

    def rests(self) -> bool:
        return True


def bookkeeping(detail: str = "") -> Entry:
    return Entry("note", detail, minor=True)


def instant_of_milliseconds(milliseconds: int) -> str | None:
    return to_instant(milliseconds / 1000) if 0 < milliseconds < 1 << 46 else None


def text_of(content: object) -> str:
    """Return the text of model content, which is a string or a list of blocks. Anything else becomes JSON."""
    if isinstance(content, list):
        texts = (block.get("text") for block in content if isinstance(block, dict))
        return "\n".join(text for text in texts if isinstance(text, str))
    if content is None or isinstance(content, str):
        return content or ""
    return msgspec.json.encode(content).decode()
