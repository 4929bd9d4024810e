"""Approvals as the page shows them: one card in full, and the history of decisions."""

from collections.abc import Callable
from typing import Any

import msgspec

from relay.dialects.base import describe_call
from relay.dialects.facts import Asked
from relay.display import outcomes
from relay.display.arguments import lay_out, likeness
from relay.server.catalog import Catalog
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView

HISTORY_PAGE = 100
# A search looks through so many pages, and then gives what it has with a cursor.
HISTORY_PAGES_MAX = 20

Row = dict[str, Any]

SHOWN: dict[str, Callable[[ApprovalView], bool]] = {
    "": lambda view: True,
    "allowed": lambda view: view.allow is True,
    "denied": lambda view: view.allow is False,
    "rule": lambda view: view.how == "rule",
    "grant": lambda view: view.how == "grant",
    "unanswered": lambda view: view.how in (None, "expired"),
}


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
        "summary": _summary(view, call),
    } | whole


def _request_in_full(view: ApprovalView) -> Row:
    return {"reason": view.reason, "parts": lay_out(view.input)}


def _summary(view: ApprovalView, call: Asked | None = None) -> str:
    return call.stored.summary if call and call.stored else one_line(describe_call(view.tool, view.input))


async def card(queries: Queries, view: ApprovalView) -> Row:
    return status(view) | {"summary": _summary(view)} | await queries.off_loop(lambda: _request_in_full(view))


async def history(catalog: Catalog, show: str, run: str | None, search: str, before: int) -> Row:
    """Requests that wait no longer, and calls that a grant let through, newest first."""
    shown, words = SHOWN[show], search.lower().split()
    rows: list[Row] = []
    for _ in range(HISTORY_PAGES_MAX):
        _, listed, cursor = await catalog.list_approvals(None, run, True, before, HISTORY_PAGE)
        listed = [(view, call) for view, call in listed if view.state != "pending" and shown(view)]
        searched = await catalog.whole(listed) if words else [view for view, _ in listed]
        rows += [
            status(view) | {"summary": _summary(view, call)}
            for (view, call), whole in zip(listed, searched, strict=True)
            if _mentions(whole, words)
        ]
        if not cursor or len(rows) >= HISTORY_PAGE // 2:
            break
        before = int(cursor)
    return {"approvals": rows, "cursor": cursor}


def _mentions(view: ApprovalView, words: list[str]) -> bool:
    if not words:
        return True
    said = (view.decision.note, view.decision.rule or "") if view.decision else ()
    labels = (f"{key}={value}" for key, value in view.labels.items())
    text = " ".join(
        [view.run, view.tool, view.by or "", *said, *labels, *map(str, view.input.values())]
    ).lower()
    return all(word in text for word in words)
