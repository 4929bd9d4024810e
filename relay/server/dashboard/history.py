"""The History page's data: past requests and granted calls, with who decided and the result."""

from collections.abc import Callable
from dataclasses import dataclass

from relay.core.listing import ApprovalQuery, Outcome
from relay.core.model import Run
from relay.dialects.facts import Asked
from relay.display import outcomes
from relay.search import fold, has_all, texts_in
from relay.server.catalog import Catalog, Listed
from relay.server.dashboard import cards
from relay.server.dashboard.cards import Row
from relay.server.dashboard.results import Results
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import ApprovalView

PAGE = 100
# The index only narrows a search down. After this many pages of candidates, return the matches so far.
PAGES_MAX = 20


def _allowed(view: ApprovalView) -> bool | None:
    """Whether the row shows as allowed. The relay's decision counts, even if the harness did otherwise."""
    return view.decision.allow if view.decision else None if outcomes.unanswered(view) else view.allow


def _how(view: ApprovalView) -> str | None:
    return view.decision.how if view.decision else view.how


_SHOWN: dict[Outcome | None, Callable[[ApprovalView], bool]] = {
    None: lambda view: True,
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

    async def page(self, query: ApprovalQuery, before: int) -> Row:
        """Return one page of matching approvals, newest first."""
        found: list[tuple[Listed, Run | None]] = []
        terms = query.terms
        for _ in range(PAGES_MAX):
            listed, cursor = await self._closed(query, before)
            searched = await self.catalog.whole(listed) if terms else [view for view, _ in listed]
            for one, whole in zip(listed, searched, strict=True):
                run = self.queries.run(whole.run)
                if not terms or has_all(terms, _searched_text(whole, _goal(run))):
                    found.append((one, run))
            if not cursor or len(found) >= PAGE // 2:
                break
            before = int(cursor)
        results = await self.results.of(self.queries, [view for (view, _), _ in found])
        rows = [self._row(view, call, run, results.get(view.approval)) for (view, call), run in found]
        return {"approvals": rows, "cursor": cursor}

    async def by_rule(self, since: str) -> Row:
        """How often each rule gave each verdict."""
        rules = [
            {
                "source": outcomes.source_of("rule", "", rule),
                "rule": rule or "",
                "allow": allow,
                "count": count,
            }
            for (rule, allow), count in (await self.queries.rule_tally(since)).most_common()
        ]
        return {"rules": rules}

    def _row(self, view: ApprovalView, call: Asked, run: Run | None, result: str | None) -> Row:
        at_work = run and not run.idle_since and self.catalog.state_of(run) in ("running", "waiting")
        if result == "running" and not at_work:
            result = None
        return cards.status(view) | {
            "summary": cards.summary(view, call),
            "goal": _goal(run),
            "result": result,
        }

    async def _closed(self, query: ApprovalQuery, before: int) -> tuple[list[Listed], str | None]:
        _, listed, cursor = await self.catalog.list_approvals(query, before, PAGE)
        since, wanted = query.since, _SHOWN[query.outcome]
        return [
            (v, call) for v, call in listed if v.state != "pending" and v.at >= since and wanted(v)
        ], cursor


def _goal(run: Run | None) -> str:
    return one_line(run.goal) if run else ""


def _searched_text(view: ApprovalView, goal: str) -> str:
    said = (view.decision.note, view.decision.rule or "") if view.decision else ()
    labels = (f"{key}={value}" for key, value in view.labels.items())
    inputs = texts_in([view.input, view.edited_input, view.answers])
    return "\n".join(map(fold, [view.run, goal, view.tool, view.by or "", *said, *labels, *inputs]))
