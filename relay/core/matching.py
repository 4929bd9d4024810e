"""How a rule, a budget, a price or a destination says which runs it is for."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

# Patterns also come at run time, so whatever remembers them has this bound.
PATTERNS_CACHED_MAX = 4096

Item = TypeVar("Item")
Pattern = Annotated[str, Meta(min_length=1)]
# An empty list could be read as "none" or as "any", so it is refused.
Patterns = Pattern | Annotated[list[Pattern], Meta(min_length=1)]
# Patterns for the publishing tokens to whose runs a caller is limited. None stands for all.
Owners = Sequence[str] | None


class Selector(Struct, kw_only=True, forbid_unknown_fields=True):
    """Every condition that is set must hold. A list holds if any of its patterns does."""

    token: Patterns | None = None
    labels: dict[str, Patterns] = {}

    def __post_init__(self) -> None:
        check_tokens(self.token)

    def selects(self, owner: str, labels: Mapping[str, str]) -> bool:
        if not fits(self.token, owner):
            return False
        return all(
            (key in labels and fits(patterns, labels[key]))
            # In version 0.1 every ACP agent had the label harness=acp, and settings may rely on it.
            or (key == "harness" and labels.get("protocol") == "acp" and fits(patterns, "acp"))
            for key, patterns in self.labels.items()
        )


def listed(value: Item | list[Item] | None) -> list[Item]:
    """A setting that takes one value or several."""
    return value if isinstance(value, list) else [] if value is None else [value]


def fits(patterns: str | Sequence[str] | None, text: str) -> bool:
    if isinstance(patterns, str):
        return _fits_stars(patterns, text) if "*" in patterns else patterns == text
    return patterns is None or any(fits(pattern, text) for pattern in patterns)


def check_tokens(patterns: str | list[str] | None, key: str = "token") -> None:
    """A secret would match nothing, and a deny rule, a budget or a quota would silently not hold."""
    if any(re.match(r"relay_[a-z]+_[0-9a-f]{16}", name) for name in listed(patterns)):
        raise ValueError(f"{key} takes a token's name, as relay token list shows it, and not the secret")


def check_name(name: str) -> None:
    """Names go into the journal and into metrics."""
    if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f]{1,64}", name):
        raise ValueError("name must be 1 to 64 characters on one line")


def _fits_stars(pattern: str, text: str) -> bool:
    """Only `*` is special. The first place that fits each piece is the best, so nothing is tried twice."""
    first, *middle, last = pattern.split("*")
    place, end = len(first), len(text) - len(last)
    if place > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for piece in middle:
        if (found := text.find(piece, place, end)) < 0:
            return False
        place = found + len(piece)
    return True
