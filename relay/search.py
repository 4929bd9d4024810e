"""Searches records for text, ignoring case, spacing and JSON escapes."""

import json
import re
from collections.abc import Iterable, Iterator

from relay.text import one_line

CONTEXT_CHARS = 40
TERMS_MAX = 32
# Fields that the daemon adds to every record. They are not searched, as they would match by accident.
_ENVELOPE = frozenset({"at", "kind", "stream", "dialect"})
# A phone's keyboard makes curly quotes.
_TERM = re.compile(r'(?<!\S)["“„]([^"“”]*)(?:["“”]|$)|(\S+)')
# JSON may write even a letter or a digit as an escape.
_ESCAPED_ASCII = re.compile(rb"\\u00(?:3\d|[46][1-9a-f]|[57][\da])")


def fold(text: str) -> str:
    """Normalise text for comparison: lower case, with single spaces."""
    return " ".join(text.lower().split())


def terms_of(typed: str) -> list[str]:
    """Split a search into terms: words in any order, and phrases in quotes. All must match."""
    terms = (fold(phrase or word) for phrase, word in _TERM.findall(typed))
    return list(dict.fromkeys(filter(None, terms)))[:TERMS_MAX]


def has_all(terms: Iterable[str], folded: str) -> bool:
    return all(term in folded for term in terms)


class Search:
    """Looks in records for any of several texts, or with `every` for all of them."""

    def __init__(self, texts: Iterable[str], every: bool = False) -> None:
        self.texts = list(texts)
        self._enough = all if every else any
        self._patterns = [re.compile(r"\s+".join(map(re.escape, text.split())), re.I) for text in self.texts]
        # A quick test: JSON leaves a text's runs of letters and digits unchanged. Longest first.
        self._clues = [
            sorted(re.findall(rb"[a-z0-9]+", text.encode().lower()), key=len, reverse=True) or [b'"']
            for text in self.texts
        ]
        longest = [clues[0] for clues in self._clues]
        self._leads = [max(longest, key=len)] if every else longest

    def excerpt(self, text: str) -> str | None:
        """Return the first match with some context, or None if the text does not match."""
        matches = [pattern.search(text) for pattern in self._patterns]
        if not self._enough(matches):
            return None
        found = next(filter(None, matches))
        start = max(0, found.start() - CONTEXT_CHARS)
        shown = one_line(text[start : found.end() + CONTEXT_CHARS].replace("\0", " "))
        return f"{'…' * (start > 0)}{shown}{'…' * (found.end() + CONTEXT_CHARS < len(text))}"

    def excerpt_of(self, line: bytes) -> str | None:
        """Return an excerpt if the record matches. Most records are ruled out without being decoded."""
        lowered = line.lower()
        has_clues = self._enough(all(clue in lowered for clue in clues) for clues in self._clues)
        if not (has_clues or _ESCAPED_ASCII.search(lowered)):
            return None
        # Numbers are not searched, and may be too long to convert.
        fields = json.loads(line, parse_int=len, parse_float=len)
        said = {name: value for name, value in fields.items() if name not in _ENVELOPE}
        # Search the event first, since it makes the best excerpt. NULs keep a phrase from matching across
        # fields.
        return self.excerpt("\0".join(texts_in([said.pop("event", None), said])))

    def lines(self, data: bytes, also: bytes = b"") -> list[bytes]:
        """Return the records in `data` that match or that contain the bytes `also`, in order."""
        lowered = data.lower()
        needles = [*self._leads, *[b"\\u00"] * bool(_ESCAPED_ASCII.search(lowered))]
        likely = {span for needle in needles for span in _lines_with(lowered, needle)}
        certain = set(_lines_with(data, also)) if also else set()
        return [
            data[start:end]
            for start, end in sorted(likely | certain)
            if (start, end) in certain or self.excerpt_of(data[start:end])
        ]


def _lines_with(data: bytes, needle: bytes) -> Iterator[tuple[int, int]]:
    """Yield the range of each line that contains the needle, last first. `data` must end in a newline."""
    start = len(data)
    # From the end, since `rfind` skips through long data faster than `find`.
    while (found := data.rfind(needle, 0, start)) >= 0:
        start = data.rfind(b"\n", 0, found) + 1
        yield start, data.index(b"\n", found)


def texts_in(value: object) -> Iterator[str]:
    """Yield every string in a value. A list of strings is joined, since it may be a command's words."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield " ".join(value)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
