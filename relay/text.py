"""Makes text from agents safe to show, so that nothing in it is hidden from the reader."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

SUMMARY_CHARS_MAX = 200
# What a client puts in place of a secret.
MASK = "[masked]"
# What `relay redact` puts in place of one.
REDACTED = "[redacted]"

_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs"})
# Characters that Unicode does not class as hidden, but that are drawn as nothing, such as fillers.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"[^ -~\n\t]")


def visible(text: str) -> str:
    """Spell out control, invisible and bidirectional characters. Newlines and tabs stay."""
    return _UNUSUAL.sub(_spell_if_hidden, text)


def one_line(text: str, limit: int = SUMMARY_CHARS_MAX) -> str:
    """Fit text on one visible line of at most `limit` characters, marking a cut with an ellipsis."""
    line = visible(re.sub(r"[ \t\r\n]+", " ", text[: limit + 1]).strip(" "))
    return line if len(line) <= limit and len(text) <= limit else line[: limit - 1] + "…"


def has_mask(json: bytes) -> bool:
    """Whether a secret was masked or redacted in this JSON, so that its full text is unknown."""
    return MASK.encode() in json or REDACTED.encode() in json


def keep_apart(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict, numbering any keys that masking made equal, so that no value is lost."""
    kept: dict[str, Any] = {}
    for name, value in fields:
        while name in kept:
            name += f" {len(kept) + 1}"
        kept[name] = value
    return kept


def _spell_if_hidden(match: re.Match[str]) -> str:
    character = match[0]
    if unicodedata.category(character) in _HIDDEN_CATEGORIES or _BLANK.match(character):
        return f"<U+{ord(character):04X}>"
    return character
