"""Approvals as the page shows them, in short and in full."""

from typing import Any

import msgspec

from relay.dialects.base import describe_call
from relay.dialects.facts import PLAN, Asked
from relay.display import outcomes
from relay.display.arguments import Part, lay_out, likeness
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView

Row = dict[str, Any]


def status(view: ApprovalView) -> Row:
    """Return the fields that identify an approval or can change, without the call's content."""
    row: Row = msgspec.to_builtins(msgspec.structs.replace(view, input={}))
    del row["input"], row["reason"]
    return row | {"verdict": outcomes.verdict(view), "sequel": outcomes.sequel(view)}


def request_in_short(view: ApprovalView, call: Asked) -> Row:
    """Return the fields that never change. A large call has no `parts`, so the page fetches them."""
    whole = {"reason": "", "parts": None} if call.stored else _request_in_full(view)
    kind = _kind(view)
    return {
        # Only identical calls are grouped on one card. A question or a plan depends on its own run.
        "likeness": likeness(view, call.stored.digest if call.stored else "") if kind == "call" else None,
        "kind": kind,
        "summary": summary(view, call),
    } | whole


def _kind(view: ApprovalView) -> str:
    return "question" if view.questions is not None else "plan" if view.class_ == PLAN else "call"


def _request_in_full(view: ApprovalView) -> Row:
    kind, arguments = _kind(view), dict(view.input)
    parts: list[Part | Row] = []
    if kind == "plan" and isinstance(arguments.get("plan"), str):
        parts.append({"kind": "plan", "text": arguments.pop("plan")})
    if kind != "question":
        parts += lay_out(arguments)
    editing = [_field_to_edit(name, view.input.get(name, "")) for name in view.editable]
    return {"kind": kind, "reason": view.reason, "parts": parts, "editing": editing}


def _field_to_edit(name: str, value: object) -> Row:
    """Describe an editable field. A value that is not a string is edited as JSON."""
    if isinstance(value, str):
        return {"name": name, "text": value, "json": False}
    return {"name": name, "text": msgspec.json.format(msgspec.json.encode(value)).decode(), "json": True}


def summary(view: ApprovalView, call: Asked | None = None) -> str:
    return call.stored.summary if call and call.stored else one_line(describe_call(view.tool, view.input))


async def card(queries: Queries, view: ApprovalView) -> Row:
    return status(view) | {"summary": summary(view)} | await queries.off_loop(lambda: _request_in_full(view))
