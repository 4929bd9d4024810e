"""Talks to a relay: publishes a run, asks for approval, watches and decides. See docs/reference/python.md.

Each name is imported when it is first used, so that a hook pays only for what it needs.
"""

# Importing `typing` just for this flag would take longer than everything else a hook does.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from relay.client.api import (
        add_rule,
        answer,
        approvals,
        cancel,
        decide,
        dismiss,
        edit,
        end,
        remove_rule,
        rules,
        runs,
        tell,
    )
    from relay.client.errors import Refused, RelayError, Unreachable
    from relay.client.publisher import AsyncPublisher, Publisher
    from relay.client.requests import Answer
    from relay.client.watching import watch
    from relay.client.worker import Remainder

__all__ = [
    "Answer",
    "AsyncPublisher",
    "Publisher",
    "Refused",
    "RelayError",
    "Remainder",
    "Unreachable",
    "add_rule",
    "answer",
    "approvals",
    "cancel",
    "decide",
    "dismiss",
    "edit",
    "end",
    "remove_rule",
    "rules",
    "runs",
    "tell",
    "watch",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        if name in __all__:
            for module in ("errors", "api", "watching", "publisher"):
                if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                    return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
