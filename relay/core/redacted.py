"""What the core does with records from which `relay redact` has erased text."""

import re

from msgspec.structs import replace

from relay import wire
from relay.dialects.facts import Asked, Detailed, Fact, Settled
from relay.text import REDACTED


def original_of(stored: bytes, known: tuple[Fact, ...] = ()) -> wire.Original:
    """Return what must be remembered about a line and its facts before the line is redacted."""
    ids = [call.id for fact in known if (call := _call_in(fact))]
    return wire.Original(
        wire.counted_bytes(stored), wire.stream_crc32([stored], 0), wire.line_digest(stored), ids
    )


def facts_as_before(known: tuple[Fact, ...], original: wire.Original) -> tuple[Fact, ...]:
    """Restore the facts' original call ids, since some dialects derive an id from the call's input."""
    ids, restored = iter(original.ids), []
    for fact in known:
        if call := _call_in(fact):
            call = replace(call, id=next(ids, call.id))
            call = as_redacted(call) if original.call and isinstance(call, Asked) else call
            fact = replace(fact, call=call) if isinstance(fact, Detailed) else call
        restored.append(fact)
    return tuple(restored)


def as_redacted(call: Asked) -> Asked:
    return replace(call, redacted=True, editable=[])


def without_erased(labels: dict[str, str], stored: dict[str, str]) -> dict[str, str]:
    """Drop labels that match a redacted one, since a publisher sends its labels on every connect."""
    erased = [label for label in stored.items() if REDACTED in "".join(label)]
    return {
        key: value
        for key, value in labels.items()
        if not any(_could_be(old_key, key) and _could_be(old, value) for old_key, old in erased)
    }


def _could_be(erased: str, text: str) -> bool:
    first, *others = map(re.escape, erased.split(REDACTED))
    # Each piece takes its first match, with no backtracking, which keeps the time linear.
    middle = "".join(f"(?>.*?{piece})" for piece in others[:-1])
    return bool(re.fullmatch(f"{first}{middle}.*{others[-1]}" if others else first, text, re.DOTALL))


def _call_in(fact: Fact) -> Asked | Settled | None:
    if isinstance(fact, Detailed):
        return fact.call
    return fact if isinstance(fact, Asked | Settled) else None
