"""What a destination is sent."""

import sys

from msgspec import Struct

from relay.text import one_line


class Notice(Struct, kw_only=True):
    """One event to report, as a webhook receives it. `id` stays the same if it is sent again."""

    id: str
    event: str
    at: str
    run: str
    labels: dict[str, str]
    url: str
    detail: str
    approval: int | None = None
    tool: str | None = None
    reminder: int = 0
    goal: str = ""
    question: bool = False


class Notification(Struct):
    title: str
    text: str
    url: str
    notices: list[Notice]


class Room(Struct, frozen=True):
    """A service's length limits. If it has no titles, `title_chars` is 0 and the title precedes the text."""

    text_chars: int
    title_chars: int

    def fit_title(self, title: str) -> str:
        return one_line(title, self.title_chars or self.text_chars // 3)

    def beside(self, title: str) -> int:
        return self.text_chars - (0 if self.title_chars else len(title) + len("\r\n"))


ANY_ROOM = Room(sys.maxsize // 2, sys.maxsize // 2)
