"""Enforces the quotas of publishing tokens. Lines over a quota are never rejected: they wait for room."""

import asyncio
from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from relay.core.matching import listed
from relay.core.quotas import LIMITS, Limit, limits_of
from relay.server.quotas.account import Account
from relay.server.quotas.daily_bytes import DailyBytes
from relay.server.settings import Settings
from relay.server.state.hub import Committed, Hub
from relay.server.state.queries import Queries

RETRY_SECONDS = 0.25
SAVE_SECONDS = 5


class Quotas(Collector):
    def __init__(self, hub: Hub, settings: Settings) -> None:
        self._hub = hub
        self._queries = Queries(hub)
        self._bytes = DailyBytes(settings.data_path)
        self._accounts: dict[str, Account] = {}
        self._refusals: Counter[Limit] = Counter()
        self.reload(settings)
        hub.on_published.append(self._bytes.count)
        hub.on_commit.append(self._note_runs)

    def reload(self, settings: Settings) -> None:
        self._quotas = listed(settings.quota)
        # The generation of state from which the accounts' runs were loaded.
        self._generation: int | None = None
        for token, account in self._accounts.items():
            account.limits = limits_of(self._quotas, token)

    def account(self, token: str) -> Account:
        self._find_runs()
        if token not in self._accounts:
            limits = limits_of(self._quotas, token)
            self._accounts[token] = Account(token, limits, self._queries, self._bytes, self._refusals)
        return self._accounts[token]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_retrying())
            group.create_task(self._keep_saving())

    async def save(self) -> None:
        if any(quota.bytes_per_day for quota in self._quotas):
            await self._bytes.save()

    def collect(self) -> Iterator[Metric]:
        self._find_runs()
        accounts = self._accounts.values() if self._queries.loaded else ()
        refusals = CounterMetricFamily(
            "relay_quota_refusals", "Times that a token found no room.", labels=("limit",)
        )
        used = GaugeMetricFamily(
            "relay_quota_used_ratio", "The most that any token uses of its quota.", labels=("limit",)
        )
        for limit in LIMITS:
            shares = (one.used(limit) / one.limits[limit] for one in accounts if limit in one.limits)
            refusals.add_metric((limit,), self._refusals[limit])
            used.add_metric((limit,), max(shares, default=0))
        held = sum(len(account.held) for account in self._accounts.values())
        yield from (refusals, used)
        yield GaugeMetricFamily("relay_quota_held_streams", "Streams whose lines wait for room.", held)

    async def _keep_retrying(self) -> None:
        while True:
            await self._hub.ready.wait()
            self._find_runs()
            for account in list(self._accounts.values()) if self._queries.loaded else ():
                account.retry_held()
            await asyncio.sleep(RETRY_SECONDS)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            await self.save()

    def _find_runs(self) -> None:
        """Load the accounts' runs once after each reload of settings or state. Commits update them later."""
        if self._quotas and self._queries.loaded and self._generation != self._hub.generation:
            self._generation = self._hub.generation
            for run in self._queries.live_runs():
                self.account(run.owner).note(run)

    def _note_runs(self, committed: Committed) -> None:
        for run in committed.effects.runs.values() if self._quotas else ():
            self.account(run.owner).note(run)
