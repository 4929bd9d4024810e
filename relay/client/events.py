"""Turns what a program hands to its publisher into lines."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from relay.client import naming
from relay.client.backlog import note

# One question's text, or several, each with `text`, `options` and `multiple`.
Questions = str | Sequence[Mapping[str, Any]]


def _as_json(value: object) -> object:
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if dump else str(value)


_encode = msgspec.json.Encoder(enc_hook=_as_json).encode


def as_line(event: object) -> bytes:
    """Encode an event as JSON. Text and bytes count as JSON already. A failure becomes a note."""
    try:
        if isinstance(event, bytes):
            return event
        if isinstance(event, str):
            return event.encode(errors="backslashreplace")
        try:
            return _encode(event)
        except UnicodeEncodeError:
            # Text that was cut short can end in half a surrogate pair, which `json` escapes.
            return json.dumps(event, default=_as_json).encode()
    except Exception as error:
        return note(f"an event was left out: it cannot be written as JSON ({type(error).__name__})")


def request_event(
    tool: str,
    input: Mapping[str, Any] | None,
    reason: str,
    scopes: Mapping[str, str] | None,
    id: str | None,
    editable: Iterable[str],
) -> dict[str, Any]:
    event: dict[str, Any] = {
        "type": "relay.approval_requested",
        "id": id or naming.new_id("call"),
        "tool": tool,
    }
    event |= {"input": dict(input or {}), "reason": reason, "scopes": dict(scopes or {})}
    return event | ({"editable": fields} if (fields := _listed(editable)) else {})


def question_event(
    question: Questions, options: Iterable[str], multiple: bool, id: str | None
) -> dict[str, Any]:
    if isinstance(question, str):
        question = [{"text": question, "options": _listed(options), "multiple": multiple}]
    return {"type": "relay.question_asked", "id": id or naming.new_id("question"), "questions": question}


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
