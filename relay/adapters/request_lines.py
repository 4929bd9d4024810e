"""How every adapter puts a request into the relay's own dialect."""

from typing import Any

import msgspec

from relay.dialects.facts import Asked


def request_for(call: Asked) -> dict[str, Any]:
    """The event that asks for a call."""
    return _event("relay.approval_requested", call)


def details_of(call: Asked) -> dict[str, Any]:
    """Build the event that precedes a harness's own request, and replaces its content."""
    return _event("relay.approval_details", call)


def _event(type: str, call: Asked) -> dict[str, Any]:
    fields = msgspec.to_builtins(call)
    return {"type": type} | {"class" if name == "category" else name: fields[name] for name in fields}
