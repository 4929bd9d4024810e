"""Approvals as the page shows them, in short and in full."""

from typing import Any

import msgspec

from relay.dialects.base import describe_call
from relay.dialects.facts import Asked
from relay.display import outcomes
from relay.display.arguments import lay_out, likeness
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView

Row = dict[str, Any]


def status(view: ApprovalView) -> Row:
    """All that can change about an approval, with what names it."""
    row: Row = msgspec.to_builtins(msgspec.structs.replace(view, input={}))
    del row["input"], row["reason"]
    return row | {"verdict": outcomes.verdict(view), "sequel": outcomes.sequel(view)}


def request_in_short(view: ApprovalView, call: Asked) -> Row:
    """What was asked, which never changes. A call that is set aside has no `parts`: the page fetches them."""
    whole = {"reason": "", "parts": None} if call.stored else _request_in_full(view)
    return {
        "likeness": likeness(view, call.stored.digest if call.stored else ""),
        "summary": summary(view, call),
    } | whole


def _request_in_full(view: ApprovalView) -> Row:
    return {"reason": view.reason, "parts": lay_out(view.input)}


def summary(view: ApprovalView, call: Asked | None = None) -> str:
    return call.stored.summary if call and call.stored else one_line(describe_call(view.tool, view.input))


async def card(queries: Queries, view: ApprovalView) -> Row:
    return status(view) | {"summary": summary(view)} | await queries.off_loop(lambda: _request_in_full(view))
