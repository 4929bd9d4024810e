"""Finds the texts to erase in other text, even when they are JSON-escaped or percent-encoded."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from relay.text import REDACTED

# A shorter text is likely to be an everyday word, and erasing cannot be undone.
SECRET_CHARS_MIN = 6
# The start of a secret is erased too, if it has this many characters before an ellipsis, or before a cut.
ELIDED_CHARS_MIN = 8
CUT_CHARS_MIN = 4

# Each level of JSON within a string doubles the backslashes.
_BACKSLASHES = r"\\{1,32}"
_SHORT_ESCAPES = {'"': '"', "/": "/", "\t": "t", "\b": "b", "\f": "f"}
_ELLIPSIS = rf"…|\.\.\.|{_BACKSLASHES}u2026"
# The end of a cut text, perhaps in mid-escape. Zeros are a part of a file that never reached the disk.
_END = rf"(?:{_BACKSLASHES}(?:u\w{{0,3}})?)?(?:{_ELLIPSIS}|\0|\Z)"


class Place(NamedTuple):
    start: int
    end: int
    # The number of the secret that was found here.
    secret: int


class Secrets:
    def __init__(self, by_number: Mapping[int, str]) -> None:
        self.numbers = list(by_number)
        self.chars_max = max(map(len, by_number.values()))
        self._forms = [
            _Form(number, form)
            for number, text in by_number.items()
            for form in {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
        ]
        self._clues = {b"\\u00", *(form.clue.encode() for form in self._forms)}

    def may_be_in(self, data: bytes) -> bool:
        """A quick test that rules out most data."""
        return any(map(data.__contains__, self._clues))

    def find(self, text: str, cut: bool = False) -> list[Place]:
        """Return where the secrets occur. With `cut`, the text may end in the middle of one."""
        escaped = "\\u00" in text
        return [
            Place(*found.span(), form.number)
            for form in self._forms
            if cut or escaped or form.clue in text
            for found in (form.cut if cut else form.whole).finditer(text)
        ]


def erase(text: str, places: Iterable[Place]) -> str:
    """Replace each place with the redaction mark. Overlapping places get a single mark."""
    pieces, done = list[str](), 0
    for start, end, _ in sorted(places):
        if start >= done:
            pieces += (text[done:start], REDACTED)
        done = max(done, end)
    return "".join(pieces) + text[done:]


def why_not_secret(text: str) -> str | None:
    if len(text) < SECRET_CHARS_MIN:
        return f"has fewer than {SECRET_CHARS_MIN} characters, and would erase ordinary words too"
    return f"is a part of {REDACTED}, which is what replaces a text" if text in REDACTED else None


class _Form:
    def __init__(self, number: int, text: str) -> None:
        self.number = number
        # A substring that every match contains, unless it uses `\u` escapes.
        self.clue = max(re.split(r"[^A-Za-z0-9_.-]", text[:ELIDED_CHARS_MIN]), key=len)
        characters = [_spellings(one[0]) for one in re.findall(r"\\+|.", text, re.DOTALL)]
        self.whole = _pattern(characters, ELIDED_CHARS_MIN, _ELLIPSIS)
        self.cut = _pattern(characters, CUT_CHARS_MIN, _END)


def _pattern(characters: list[str], least: int, stop: str) -> re.Pattern[str]:
    """Match all the characters, or at least `least` of them if `stop` comes next."""
    needed = "".join(f"(?:{one})" for one in characters[:least])
    return re.compile(needed + "".join(f"(?:{one}|(?={stop}))" for one in characters[least:]))


def _spellings(character: str) -> str:
    if character == "\\":
        return r"(?:\\(?:u005[cC])?|%5[cC]){1,64}"
    units = character.encode("utf-16-be").hex(" ", 2).split()
    spellings = [re.escape(character), "".join(f"{_BACKSLASHES}u(?i:{unit})" for unit in units)]
    if character in _SHORT_ESCAPES:
        spellings.append(_BACKSLASHES + _SHORT_ESCAPES[character])
    if not re.fullmatch(r"[A-Za-z0-9_.-]", character):
        spellings.append("(?i:" + "".join(f"%{byte:02x}" for byte in character.encode()) + ")")
    return "|".join(spellings)
