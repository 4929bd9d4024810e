"""Requests that wait no longer, and calls that a grant let through: who decided, and what came of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from relay.display import outcomes
from relay.search import fold, has_all, texts_in
from relay.server.catalog import Catalog, Listed
from relay.server.dashboard import cards
from relay.server.dashboard.cards import Row
from relay.server.dashboard.results import Results
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView
from relay.wire import SEQ_MAX

PAGE = 100
# A search looks through so many pages, and then gives what it has with a cursor.
PAGES_MAX = 20
TALLY_PAGES_MAX = 100


def _allowed(view: ApprovalView) -> bool | None:
    """As the row's verdict has it, which is the relay's decision even where the harness did otherwise."""
    return view.decision.allow if view.decision else None if outcomes.unanswered(view) else view.allow


def _how(view: ApprovalView) -> str | None:
    return view.decision.how if view.decision else view.how


SHOWN: dict[str, Callable[[ApprovalView], bool]] = {
    "": lambda view: True,
    "allowed": lambda view: _allowed(view) is True,
    "denied": lambda view: _allowed(view) is False,
    "rule": lambda view: _how(view) == "rule",
    "grant": lambda view: _how(view) == "grant",
    "unanswered": lambda view: outcomes.unanswered(view) or _how(view) == "expired",
}


@dataclass
class History:
    queries: Queries
    catalog: Catalog
    results: Results

    async def page(self, show: str, run: str | None, terms: list[str], since: str, before: int) -> Row:
        """Newest first."""
        rows: list[Row] = []
        for _ in range(PAGES_MAX):
            listed, cursor = await self._closed(show, run, since, before)
            searched = await self.catalog.whole(listed) if terms else [view for view, _ in listed]
            for (view, call), whole in zip(listed, searched, strict=True):
                goal = one_line(found.goal) if (found := self.queries.run(view.run)) else ""
                if not terms or has_all(terms, _searched_text(whole, goal)):
                    result = await self.results.of(self.queries, view)
                    about = {"summary": cards.summary(view, call), "goal": goal, "result": result}
                    rows.append(cards.status(view) | about)
            if not cursor or len(rows) >= PAGE // 2:
                break
            before = int(cursor)
        return {"approvals": rows, "cursor": cursor}

    async def by_rule(self, since: str) -> Row:
        """How often each rule gave each verdict. With `more`, those of the newest requests only."""
        counts: Counter[tuple[str, str, bool]] = Counter()
        cursor: str | None = str(SEQ_MAX)
        for _ in range(TALLY_PAGES_MAX):
            if cursor:
                listed, cursor = await self._closed("rule", None, since, int(cursor))
                made = filter(None, (view.decision for view, _ in listed))
                counts.update((outcomes.of_decision(one).source, one.rule or "", one.allow) for one in made)
        rules = [
            {"source": source, "rule": rule, "allow": allow, "count": count}
            for (source, rule, allow), count in counts.most_common()
        ]
        return {"rules": rules, "more": bool(cursor)}

    async def _closed(
        self, show: str, run: str | None, since: str, before: int
    ) -> tuple[list[Listed], str | None]:
        _, listed, cursor = await self.catalog.list_approvals(None, run, True, before, PAGE)
        if any(view.at < since and not view.history for view, _ in listed):
            cursor = None
        wanted = SHOWN[show]
        return [
            (v, call) for v, call in listed if v.state != "pending" and v.at >= since and wanted(v)
        ], cursor


def _searched_text(view: ApprovalView, goal: str) -> str:
    said = (view.decision.note, view.decision.rule or "") if view.decision else ()
    labels = (f"{key}={value}" for key, value in view.labels.items())
    inputs = texts_in([view.input, view.edited_input, view.answers])
    return "\n".join(map(fold, [view.run, goal, view.tool, view.by or "", *said, *labels, *inputs]))
