"""`/metrics`. The hot path adds to plain integers, which are read at scrape time.

Every label's values come from a table in the code, so no publisher can add a series.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import get_args

from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from websockets.http11 import Response

from relay import __version__, units
from relay.core.model import ApprovalState, Run
from relay.core.usage import NOTHING, Consumption
from relay.dialects.decoding import NotAnEvent
from relay.dialects.table import DIALECTS, EVENTS
from relay.server.auth.access import REASONS, Access
from relay.server.net.acceptor import Acceptor
from relay.server.net.connection import respond
from relay.server.policy import Policy
from relay.server.state.hub import Committed, Hub
from relay.server.state.needs import NEEDS, needs_of
from relay.server.state.queries import DiskUsage, Queries
from relay.server.viewers import Viewers
from relay.wire import Role

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
WAIT_BUCKETS = (0.1, 1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 14400, 86400)
LAG_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
LAG_PROBE_SECONDS = 0.25
DISK_SECONDS_MAX = 2
UNPRICED_RUNS_MAX = 1000
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
EVENT_LABELS: dict[type, tuple[str, str]] = {
    kind: (kind.dialect, str(kind.__struct_config__.tag)) for kind in EVENTS
}
EVENT_LABELS |= {dialect.unread: (name, "other") for name, dialect in DIALECTS.items() if dialect.unread}

Gauge, Total = GaugeMetricFamily, CounterMetricFamily


def while_not_ready() -> Response:
    """Serve the few metrics that exist while the journal cannot be opened."""
    registry = CollectorRegistry()
    registry.register(_Basics(ready=False))
    return respond(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE)


class _Basics(Collector):
    def __init__(self, ready: bool) -> None:
        self._ready = ready

    def collect(self) -> Iterator[Metric]:
        yield Gauge("relay_ready", "1 while records can be made durable.", self._ready)
        yield _labelled(Gauge, "relay_build_info", "The running version.", "version", {__version__: 1})
        yield from ProcessCollector(registry=None).collect()


class Metrics(Collector):
    def __init__(
        self,
        hub: Hub,
        acceptor: Acceptor,
        access: Access,
        viewers: Viewers,
        policy: Policy,
        lost_after: float,
    ) -> None:
        self._hub = hub
        self._queries = Queries(hub)
        self._acceptor = acceptor
        self._access = access
        self._viewers = viewers
        self._policy = policy
        self._lost_after = lost_after
        self._events: Counter[type] = Counter()
        self._decisions: Counter[tuple[str, bool]] = Counter()
        self._written_bytes = 0
        self._spent = NOTHING
        # Usage that is not yet in `_spent`: for each run, its totals before and after.
        self._unpriced: dict[int, tuple[Run, Consumption, Consumption]] = {}
        self._spent_shown = dict.fromkeys((*(f"{kind}_tokens" for kind in TOKEN_KINDS), "usd"), 0.0)
        self._disk: list[Metric] = []
        self.reload_failed = False
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._commit_seconds = self._histogram(
            "relay_journal_commit_seconds", "Time to write and sync one commit.", COMMIT_BUCKETS
        )
        self._wait_seconds = self._histogram(
            "relay_approval_wait_seconds", "Time from a request to its decision.", WAIT_BUCKETS
        )
        self._lag_seconds = self._histogram(
            "relay_event_loop_lag_seconds", "How late the event loop ran a timer.", LAG_BUCKETS
        )
        hub.on_commit.append(self._count)

    async def run(self) -> None:
        while True:
            due = time.monotonic() + LAG_PROBE_SECONDS
            await asyncio.sleep(LAG_PROBE_SECONDS)
            self._lag_seconds.observe(max(0, time.monotonic() - due))

    async def scrape(self) -> Response:
        # A disk that fails or hangs must not fail the scrape, so keep the last figures.
        with suppress(OSError):
            async with asyncio.timeout(DISK_SECONDS_MAX):
                self._disk = _disk_metrics(await self._queries.disk_usage())
        return respond(HTTPStatus.OK, generate_latest(self.registry), CONTENT_TYPE)

    def collect(self) -> Iterator[Metric]:
        hub = self._hub
        yield from _Basics(hub.trouble is None).collect()
        yield Gauge("relay_reload_failed", "1 if the last reload was refused.", self.reload_failed)
        yield from self._ingest()
        yield from self._disk
        yield from self._connections()
        yield from self._tokens()
        yield from self._spending()
        if self._queries.loaded:
            yield from self._approvals()
            yield self._needs()
        yield from self._policy.collect()

    def _histogram(self, name: str, help: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(name, help, buckets=buckets, registry=self.registry)

    def _count(self, committed: Committed) -> None:
        effects = committed.effects
        self._commit_seconds.observe(committed.seconds)
        self._written_bytes += len(committed.chunk.data)
        self._events.update(effects.kinds)
        if effects.decisions:
            self._decisions.update(effects.decisions)
        for seconds in effects.waits:
            self._wait_seconds.observe(max(0, seconds))
        for run, before, after in effects.usages:
            earlier = self._unpriced.get(run.number)
            self._unpriced[run.number] = (run, earlier[1] if earlier else before, after)
        if len(self._unpriced) > UNPRICED_RUNS_MAX:
            self._price()

    def _price(self) -> None:
        """Add the new usage to `_spent`. This is usually left to a scrape, to keep it out of commits."""
        for run, before, after in self._unpriced.values():
            old, new = (
                replace(used.usage, usd=self._policy.cost(run, used).usd or 0) for used in (before, after)
            )
            self._spent = self._spent.plus(new.minus(old))
        self._unpriced = {}

    def _ingest(self) -> Iterator[Metric]:
        hub = self._hub
        by_labels: Counter[tuple[str, str]] = Counter()
        for kind, labels in EVENT_LABELS.items():
            by_labels[labels] += self._events[kind]
        events = Total("relay_events", "Events made durable.", labels=("dialect", "type"))
        for labels, count in by_labels.items():
            events.add_metric(labels, count)
        yield events
        yield Total("relay_rejected", "Lines that were no event.", self._events[NotAnEvent])
        yield Total("relay_journal_written_bytes", "Bytes of records made durable.", self._written_bytes)
        yield Gauge("relay_journal_head_seq", "The newest durable record.", hub.head)
        yield Total("relay_journal_damage", "Damaged places that reads met.", self._queries.damage_found)

    def _connections(self) -> Iterator[Metric]:
        hub, acceptor, viewers = self._hub, self._acceptor, self._viewers.everyone
        yield Gauge("relay_publishers", "Connected publishers.", len(hub.presence.everyone()))
        yield Gauge("relay_viewers", "Connected viewers.", len(viewers))
        lag = hub.head - min((viewer.cursor for viewer in viewers), default=hub.head)
        yield Gauge("relay_viewer_lag_records", "How far the slowest viewer is behind.", lag)
        yield Gauge("relay_connections", "Open connections of every kind.", len(acceptor.accepted))
        yield Gauge("relay_connections_limit", "The most WebSockets at once.", acceptor.websockets_max)
        yield Total("relay_connections_refused", "Connections that found no room.", acceptor.turned_away)

    def _tokens(self) -> Iterator[Metric]:
        access, now = self._access, units.now()
        refusals = {reason: access.refusals[reason] for reason in REASONS}
        yield _labelled(Total, "relay_auth_refusals", "Requests that got 401 or 403.", "reason", refusals)
        active = [e for e in (access.keyring.entries if access.keyring else ()) if e.state(now) == "active"]
        counts = {role: sum(entry.role == role for entry in active) for role in get_args(Role)}
        yield _labelled(Gauge, "relay_auth_tokens", "Tokens that work.", "role", counts)
        # Entries are oldest first, so only the newest secret of a rotated token counts.
        expiries = filter(None, {entry.name: entry.expires_at for entry in active}.values())
        left = min((units.to_seconds(at) - time.time() for at in expiries), default=math.inf)
        yield Gauge("relay_auth_next_expiry_seconds", "Time until a token expires with no successor.", left)

    def _spending(self) -> Iterator[Metric]:
        self._price()
        # A harness may correct its total downwards, and Prometheus would take any fall for a restart.
        shown = self._spent_shown
        for name in shown:
            shown[name] = max(shown[name], getattr(self._spent, name) or 0)
        used = {kind: shown[f"{kind}_tokens"] for kind in TOKEN_KINDS}
        yield _labelled(Total, "relay_model_tokens", "Model tokens that runs reported.", "kind", used)
        yield Total(
            "relay_model_cost_usd", "Cost of runs in US dollars, reported or estimated.", shown["usd"]
        )

    def _approvals(self) -> Iterator[Metric]:
        def oldest(instants: list[str]) -> float:
            return max(0, self._hub.clock.age(min(instants))) if instants else 0

        decisions = Total("relay_decisions", "Decisions made durable.", labels=("how", "allow"))
        for how in ("person", "rule", "expired"):
            for allow in (True, False):
                decisions.add_metric((how, str(allow).lower()), self._decisions[how, allow])
        yield decisions
        by_rule = (self._decisions["rule", True] + self._decisions["rule", False]) / max(
            1, self._decisions.total()
        )
        yield Gauge("relay_decisions_by_rule_ratio", "The share of those that rules made.", by_rule)
        approvals = self._queries.open_approvals()
        asked = [a.at for a in approvals if a.state is ApprovalState.PENDING]
        decided = [a.decision.at for a in approvals if a.state is ApprovalState.DECIDED and a.decision]
        yield Gauge("relay_approvals_pending", "Calls and questions that wait for a person.", len(asked))
        yield Gauge("relay_approval_oldest_pending_seconds", "The longest such wait.", oldest(asked))
        yield Gauge("relay_decisions_undelivered", "Decisions that no harness has confirmed.", len(decided))
        yield Gauge("relay_decision_oldest_undelivered_seconds", "The oldest one's age.", oldest(decided))

    def _needs(self) -> Metric:
        queries = self._queries
        found = Counter(needs_of(queries, run, self._lost_after)[0] for run in queries.live_runs())
        counts = {need: found[need] for need in NEEDS}
        return _labelled(Gauge, "relay_runs_needing", "Runs that wait for a person.", "needs", counts)


def _disk_metrics(usage: DiskUsage) -> list[Metric]:
    return [
        Gauge("relay_journal_size_bytes", "The segments' size on disk.", usage.journal_bytes),
        Gauge("relay_journal_segments", "Segment files.", usage.segments),
        Gauge("relay_disk_free_bytes", "Free space on the journal's file system.", usage.free_bytes),
        Gauge("relay_disk_size_bytes", "The size of that file system.", usage.total_bytes),
    ]


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    help: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(name, help, labels=(label,))
    for key, value in values.items():
        family.add_metric((key,), value)
    return family
