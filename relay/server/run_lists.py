"""Lists of runs, with their totals and their spending: what is in memory, joined with what the index has."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from msgspec.structs import astuple

from relay.core.listing import Grouping, RunKey, RunQuery, group_of, totals_of
from relay.core.model import Run
from relay.core.prices import Cost
from relay.core.spending import HOUR, shares_of
from relay.server.catalog import Catalog, fitting, weigh_labels
from relay.server.policy import Policy
from relay.server.state.queries import Queries
from relay.views import RunPage, RunTotals, RunView

LABELS_MAX = 300


class Spent(NamedTuple):
    hour: str
    group: str
    tokens: float
    usd: float


class _Match(NamedTuple):
    key: RunKey
    run: Run
    cost: Cost


class RunLists:
    def __init__(self, queries: Queries, catalog: Catalog, policy: Policy) -> None:
        self._queries = queries
        self._catalog = catalog
        self._policy = policy

    async def page(self, query: RunQuery, before: RunKey | None, limit: int, with_totals: bool) -> RunPage:
        def look() -> tuple[int, dict[RunKey, RunView], list[RunTotals]]:
            matches = list(self._held(query))
            rest = sorted(match for match in matches if before is None or match.key < before)
            views = {match.key: self._catalog.view_run(match.run) for match in rest[-limit - 1 :]}
            counted = [totals_of(match.run, match.cost) for match in matches] if with_totals else []
            return self._queries.applied, views, counted

        (head, views, counted), ended = await self._queries.with_ended_runs(look, query, self._policy.prices)
        if with_totals:
            counted.append(await ended.totals())
        for run in await ended.page(before, limit + 1):
            views[query.key(run, self._policy.cost(run))] = self._catalog.view_run(run)
        keys = sorted(views, reverse=True)
        count = fitting(weigh_labels(views[key].labels) for key in keys[:limit])
        cursor = "{}_{}".format(*keys[count - 1]) if len(keys) > count else None
        page = RunPage(head, [views[key] for key in keys[:count]], cursor)
        if with_totals:
            page.totals = RunTotals(*map(sum, zip(*map(astuple, counted), strict=True)))
            page.totals.usd = round(page.totals.usd, 9)
        return page

    async def spending(self, query: RunQuery, by: Grouping) -> list[Spent]:
        """Return spending by hour and group, oldest first, from the hour that contains `query.since`."""
        since, prices = query.since[HOUR], self._policy.prices

        def look() -> list[tuple[str, str, float, float]]:
            return [
                (share.hour, group_of(run, by, share.model), share.tokens, share.usd)
                for _, run, cost in self._held(query)
                for share in shares_of(run, cost, prices)
                if share.hour >= since
            ]

        held, ended = await self._queries.with_ended_runs(look, query, prices)
        sums: dict[tuple[str, str], tuple[float, float]] = defaultdict(lambda: (0, 0))
        for hour, group, tokens, usd in chain(held, await ended.spending(by, since)):
            sums[hour, group] = (sums[hour, group][0] + tokens, sums[hour, group][1] + usd)
        return [Spent(*place, round(tokens), round(usd, 9)) for place, (tokens, usd) in sorted(sums.items())]

    async def labels(self, query: RunQuery) -> list[str]:
        """List labels as `key=value`. If there are too many, keys with fewer values are preferred."""
        held, ended = await self._queries.with_ended_runs(
            lambda: [pair for match in self._held(query) for pair in match.run.labels.items()],
            query,
            self._policy.prices,
        )
        values: dict[str, set[str]] = defaultdict(set)
        for key, value in chain(held, await ended.labels()):
            values[key].add(f"{key}={value}")
        return sorted([*chain.from_iterable(map(sorted, sorted(values.values(), key=len)))][:LABELS_MAX])

    async def counts(self, query: RunQuery) -> dict[str, int]:
        """Count live runs by state, with idle runs apart from running ones, and those that need a person."""

        def look() -> dict[str, int]:
            counts = dict.fromkeys(("needs", "waiting", "running", "idle", "lost"), 0)
            for run in self._queries.live_runs():
                state, needs = self._catalog.state_of(run), self._catalog.needs(run)[0]
                if query.matches(run, state, needs):
                    counts["idle" if state == "running" and run.idle_since else state] += 1
                    counts["needs"] += needs is not None
            return counts

        return await self._queries.durably(look)

    def _held(self, query: RunQuery) -> Iterator[_Match]:
        for run in self._queries.held_runs():
            state, needs = self._catalog.state_of(run), self._catalog.needs(run)[0]
            if query.matches(run, state, needs):
                cost = self._policy.cost(run)
                yield _Match(query.key(run, cost, needs or state), run, cost)
