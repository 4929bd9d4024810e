"""The patterns by which a rule, a budget, a price or a destination selects runs."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

# Patterns can be added at run time, so every cache of them has this bound.
PATTERNS_CACHED_MAX = 4096

Item = TypeVar("Item")
Pattern = Annotated[str, Meta(min_length=1)]
# An empty list could be read as "none" or as "any", so it is refused.
Patterns = Pattern | Annotated[list[Pattern], Meta(min_length=1)]
# Name patterns that limit a caller to the runs of some publishing tokens. None means no limit.
Owners = Sequence[str] | None


class Selector(Struct, kw_only=True, forbid_unknown_fields=True):
    """Selects runs. Every condition that is set must match, and a list matches if any pattern does."""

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
    """Return a setting that takes one value or several as a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def fits(patterns: str | Sequence[str] | None, text: str) -> bool:
    if isinstance(patterns, str):
        return _fits_stars(patterns, text) if "*" in patterns else patterns == text
    return patterns is None or any(fits(pattern, text) for pattern in patterns)


def check_tokens(patterns: str | list[str] | None, key: str = "token") -> None:
    """Refuse a token's secret in place of its name.

    A secret would match nothing, so a deny rule, a budget or a quota would silently not apply.
    """
    if any(re.match(r"relay_[a-z]+_[0-9a-f]{16}", name) for name in listed(patterns)):
        raise ValueError(f"{key} takes a token's name, as relay token list shows it, and not the secret")


def token_warnings(patterns: str | list[str] | None, publishers: Collection[str]) -> list[str]:
    """Warn of each pattern that fits no publishing token. A new relay has none yet, and is not warned."""
    return [
        f"no publish token fits {pattern!r} yet: relay token list shows their names"
        for pattern in listed(patterns)
        if publishers and not any(fits(pattern, name) for name in publishers)
    ]


def check_name(name: str) -> None:
    """Require a short name on one line, since names go into the journal and into metrics."""
    if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f]{1,64}", name):
        raise ValueError("name must be 1 to 64 characters on one line")


def _fits_stars(pattern: str, text: str) -> bool:
    """Match a pattern in which only `*` is special. Each piece takes its first fit: no backtracking."""
    first, *middle, last = pattern.split("*")
    place, end = len(first), len(text) - len(last)
    if place > end or not (text.startswith(first) and text.endswith(last)):
        return False
    for piece in middle:
        if (found := text.find(piece, place, end)) < 0:
            return False
        place = found + len(piece)
    return True
