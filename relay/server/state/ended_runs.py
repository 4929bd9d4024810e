"""Answers one query from the index, for runs that have ended and left memory. Get it from `Queries`."""

from itertools import chain
from typing import TypeVar

from relay.core.listing import Grouping, RunKey, RunQuery
from relay.core.model import Run
from relay.journal import listing
from relay.server.state.hub import Hub
from relay.views import RunTotals

Row = TypeVar("Row")


class EndedRuns:
    def __init__(self, hub: Hub, query: RunQuery, reach: listing.Reach) -> None:
        self._hub = hub
        self._query = query
        self._reach = reach

    async def narrow(self) -> None:
        """If few runs match, find their numbers once, so that later statements need not scan every run."""
        numbers = await self._select(listing.some_matches(self._query, self._reach), int)
        if len(numbers) <= listing.FEW:
            self._reach = self._reach._replace(matches=numbers)

    async def page(self, before: RunKey | None, limit: int) -> list[Run]:
        return await self._select(listing.page(self._query, self._reach, before, limit), Run)

    async def totals(self) -> RunTotals:
        rows = await self._select(
            listing.totals(self._query, self._reach), tuple[int, int, int, float, int, int, int]
        )
        return RunTotals(*rows[0]) if rows else RunTotals()

    async def spending(self, by: Grouping, since_hour: str) -> list[tuple[str, str, float, float]]:
        statement = listing.spending(self._query, self._reach, by, since_hour)
        return await self._select(statement, tuple[str, str, float, float])

    async def labels(self) -> set[tuple[str, str]]:
        sets = await self._select(listing.label_sets(self._query, self._reach), list[tuple[str, str]])
        return set(chain.from_iterable(sets))

    async def _select(self, statement: listing.Statement, shape: type[Row]) -> list[Row]:
        if not self._query.may_have_ended:
            return []
        store = self._hub.store
        rows = await store.offload("read", lambda: store.index.select(statement, shape))
        if not self._hub.loaded.is_set():
            await self._hub.reloaded()
        return rows
