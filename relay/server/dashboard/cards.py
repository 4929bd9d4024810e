"""Approvals as the page shows them: one card in full, and the history of decisions."""

from collections.abc import Callable
from typing import Any

import msgspec

from relay.dialects.base import describe_call
from relay.display import outcomes
from relay.display.arguments import lay_out, likeness
from relay.server.catalog import Catalog
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView

# A larger request is left out of the feed, and fetched by a page that shows it.
INLINE_BYTES_MAX = 8 << 10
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


def request_in_short(view: ApprovalView) -> Row:
    """What was asked, which never changes. `parts` is null where the page must fetch them."""
    small = len(view.reason) + len(msgspec.json.encode(view.input)) <= INLINE_BYTES_MAX
    whole = _request_in_full(view) if small else {"reason": "", "parts": None}
    return {"likeness": likeness(view), "summary": _summary(view)} | whole


def _request_in_full(view: ApprovalView) -> Row:
    return {"reason": view.reason, "parts": lay_out(view.input)}


def _summary(view: ApprovalView) -> str:
    return one_line(describe_call(view.tool, view.input))


async def card(queries: Queries, view: ApprovalView) -> Row:
    return status(view) | {"summary": _summary(view)} | await queries.off_loop(lambda: _request_in_full(view))


async def history(catalog: Catalog, show: str, run: str | None, search: str, before: int) -> Row:
    """Requests that wait no longer, and calls that a grant let through, newest first."""
    shown, words = SHOWN[show], search.lower().split()
    rows: list[Row] = []
    for _ in range(HISTORY_PAGES_MAX):
        page = await catalog.approvals(None, run, True, before, HISTORY_PAGE)
        rows += [
            status(view) | {"summary": _summary(view)}
            for view in page.approvals
            if view.state != "pending" and shown(view) and _mentions(view, words)
        ]
        if not page.cursor or len(rows) >= HISTORY_PAGE // 2:
            break
        before = int(page.cursor)
    return {"approvals": rows, "cursor": page.cursor}


def _mentions(view: ApprovalView, words: list[str]) -> bool:
    if not words:
        return True
    said = (view.decision.note, view.decision.rule or "") if view.decision else ()
    labels = (f"{key}={value}" for key, value in view.labels.items())
    text = " ".join(
        [view.run, view.tool, view.by or "", *said, *labels, *map(str, view.input.values())]
    ).lower()
    return all(word in text for word in words)
