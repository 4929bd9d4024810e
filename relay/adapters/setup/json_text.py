"""Changes a JSON document in place, so that its comments, order and layout stay as a person wrote them."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# The keys and indexes that lead to a value.
Place = Sequence[str | int]

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[]}}])")
_GAP = re.compile(r"[\s,:]*")
_decoder = json.JSONDecoder()


class _Item(NamedTuple):
    """A member of an object, or an element of an array. A member's `start` is that of its key."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonText:
    def __init__(self, text: str, *, comments: bool = False, trailing_commas: bool = False) -> None:
        """Raises `json.JSONDecodeError`. A blank text is an empty object."""
        self._ignored = [_COMMENT] * comments + [_TRAILING_COMMA] * trailing_commas
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._read(text if text.strip() else "{}" + self._newline)
        indented = re.search(r'^([ \t]+)"', self._bare, re.MULTILINE)
        self._indent = indented[1] if indented else "  "

    def _read(self, text: str) -> None:
        # Comments are blanked and not removed, so that offsets are the same in both texts.
        bare = text
        for pattern in self._ignored:
            bare = pattern.sub(
                lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], bare
            )
        self.value: Any = json.loads(bare)
        self.text, self._bare = text, bare

    def add(self, place: Place, value: object, key: str | None = None) -> None:
        """Append to the array at `place`, or with `key`, to the object there."""
        container = self._find(place)
        items, close = self._items(container), container.end - 1
        # After any comment that follows the last item, so that it stays with that item.
        end = len(self.text[:close].rstrip())
        outer = self._margin(container.start)
        margin = (
            self._margin(items[-1].start) if items and self._starts_line(items[-1]) else outer + self._indent
        )
        name = "" if key is None else f"{json.dumps(key)}: "
        added = self._newline + margin + name + self._spell(value, margin)
        if not items and "\n" not in self.text[end:close]:
            added += self._newline + outer
        comma = items[-1].end if items else end
        self._read(self.text[:comma] + "," * bool(items) + self.text[comma:end] + added + self.text[end:])

    def replace(self, place: Place, value: object) -> None:
        item = self._find(place)
        spelled = self._spell(value, self._margin(item.start))
        self._read(self.text[: item.value_start] + spelled + self.text[item.end :])

    def remove(self, place: Place) -> None:
        """Remove the value at `place`, undoing exactly what `add` does."""
        container, item = self._find(place[:-1]), self._find(place)
        items, text = self._items(container), self.text
        start = len(text[: item.start].rstrip())
        if item != items[-1]:
            comma = self._bare.index(",", item.end)
            before, after = text[:start], text[item.end : comma] + text[comma + 1 :]
        elif len(items) > 1:
            comma = self._bare.index(",", items[-2].end)
            before, after = text[:comma] + text[comma + 1 : start], text[item.end :]
        else:
            before, after = text[:start], text[item.end :]
            if start == container.value_start + 1 and not text[item.end : container.end - 1].strip():
                after = text[container.end - 1 :]
        # If a line comment comes just before, keep what follows off its line.
        if self._bare[start - 1] == " " and not after.startswith(("\r", "\n")):
            before += self._newline
        self._read(before + after)

    def _find(self, place: Place) -> _Item:
        start = len(self._bare) - len(self._bare.lstrip())
        item = _Item("", start, start, len(self._bare.rstrip()))
        for step in place:
            # Of two members with the same key, the last counts, as it does for the agents.
            item = {inner.key: inner for inner in self._items(item)}[step]
        return item

    def _items(self, container: _Item) -> list[_Item]:
        items: list[_Item] = []
        at = self._past_gap(container.value_start + 1)
        while at < container.end - 1:
            key, value_start = len(items), at
            if self._bare[container.value_start] == "{":
                key, key_end = _decoder.raw_decode(self._bare, at)
                value_start = self._past_gap(key_end)
            items.append(_Item(key, at, value_start, _decoder.raw_decode(self._bare, value_start)[1]))
            at = self._past_gap(items[-1].end)
        return items

    def _past_gap(self, at: int) -> int:
        gap = _GAP.match(self._bare, at)
        return gap.end() if gap else at

    def _line_before(self, at: int) -> str:
        return self.text[self.text.rfind("\n", 0, at) + 1 : at]

    def _starts_line(self, item: _Item) -> bool:
        return not self._line_before(item.start).strip()

    def _margin(self, at: int) -> str:
        line = self._line_before(at)
        return line.removesuffix(line.lstrip())

    def _spell(self, value: object, margin: str) -> str:
        return json.dumps(value, indent=self._indent, ensure_ascii=False).replace(
            "\n", self._newline + margin
        )
