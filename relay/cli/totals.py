"""Adds up what runs used and how their approvals went, in groups."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import msgspec
from msgspec import Struct

from relay import wire
from relay.cli import past
from relay.cli.period import Period, local
from relay.client import api, watching
from relay.client.address import Address
from relay.client.log_formats import HARNESSES
from relay.core.entities import Entities, NoArchive
from relay.core.ledger import Ledger
from relay.core.usage import NOTHING
from relay.dialects.facts import Usage
from relay.views import ApprovalView, RunView

DAY = "%Y-%m-%d"
TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

Group = tuple[str, ...]


class Totals(Struct):
    runs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None
    # Runs that report no usage, and those that report tokens with no price. `usd` lacks both.
    unmetered_runs: int = 0
    unpriced_runs: int = 0
    approvals: int = 0
    allowed: int = 0
    denied: int = 0
    by_rule: int = 0
    expired: int = 0
    waiting_seconds: float = 0.0
    # Runs whose cost is an estimate, and those whose figures are lower bounds.
    estimated_runs: int = 0
    partial_runs: int = 0

    def add_run(self, run: RunView, usage: Usage) -> None:
        self.runs += 1
        self.estimated_runs += run.usd_estimated
        self.partial_runs += run.usage_partial
        for name in TOKEN_COUNTS:
            setattr(self, name, getattr(self, name) + getattr(usage, name))
        if usage.usd is not None:
            self.usd = round((self.usd or 0) + usage.usd, 9)
        if run.usd is None:
            metered = bool(run.input_tokens or run.output_tokens)
            self.unpriced_runs += metered
            self.unmetered_runs += not metered

    def add_approval(self, approval: ApprovalView) -> None:
        self.approvals += 1
        self.allowed += approval.allow is True
        self.denied += approval.allow is False
        self.by_rule += approval.how == "rule"
        self.expired += approval.how == "expired"
        self.waiting_seconds = round(self.waiting_seconds + past.waited_seconds(approval), 3)


def add_up(
    address: Address, by: Sequence[str], period: Period, labels: Mapping[str, str]
) -> tuple[dict[Group, Totals], Totals]:
    """Return each group's totals, sorted, and the grand total, in which each run counts once."""
    groups: dict[Group, Totals] = defaultdict(Totals)
    everything = Totals()
    for run in api.runs(address, labels=labels):
        if run.last_at < period.since or run.started_at >= period.until:
            continue
        shares: dict[Group, Usage] = {}
        whole = NOTHING
        for day, usage in _usage_by_day(address, run, period, "day" in by).items():
            group = _group(by, run, day)
            shares[group], whole = shares.get(group, NOTHING).plus(usage), whole.plus(usage)
        for group, usage in shares.items():
            groups[group].add_run(run, usage)
        if shares:
            everything.add_run(run, whole)
    for approval in past.approvals_within(address, period, labels):
        groups[_group(by, approval, local(approval.at, DAY))].add_approval(approval)
        everything.add_approval(approval)
    return dict(sorted(groups.items())), everything


def _group(by: Sequence[str], of: RunView | ApprovalView, day: str) -> Group:
    every_label = " ".join(f"{key}={value}" for key, value in sorted(of.labels.items()))
    values = {"day": day, "run": of.run, "token": of.owner, "label": every_label}
    return tuple(values.get(name, of.labels.get(name.removeprefix("label."), "")) for name in by)


def _usage_by_day(address: Address, run: RunView, period: Period, daily: bool) -> dict[str, Usage]:
    """Return a run's usage within the period, by day.

    Its events are read only if it crosses the period's edge, or midnight when `daily` is set.
    """
    total = rest = msgspec.convert(run, Usage, from_attributes=True)
    first_day = local(run.started_at, DAY)
    whole = run.started_at in period and run.last_at in period
    if whole and not (daily and first_day != local(run.last_at, DAY)):
        return {first_day: total}
    days: dict[str, Usage] = {}
    replayed = asyncio.run(_replay(address, run, period))
    # A log may state its cost only when the session closes, days after the work. Spread it by tokens.
    late = run.dialect in HARNESSES and any(usage.tokens and not usage.usd for usage in replayed.values())
    for day, usage in replayed.items():
        if (run.usd_estimated or late) and total.usd is not None and total.tokens:
            usage = msgspec.structs.replace(usage, usd=total.usd * usage.tokens / total.tokens)
        rest = rest.minus(usage)
        if day:
            days[day] = usage
    # Usage in records that retention removed goes on the first day, so that the days add up to the run.
    if run.started_at in period and (rest.tokens or not days):
        days[first_day] = days.get(first_day, NOTHING).plus(rest)
    return days


async def _replay(address: Address, run: RunView, period: Period) -> dict[str | None, Usage]:
    """Return usage by day, with None for outside the period. A `Ledger` handles running totals."""
    ledger, calendar = Ledger(Entities(NoArchive()), 0), past.Calendar(lambda _: run.started_at)
    days: dict[str | None, Usage] = {}
    events, so_far = 0, NOTHING
    day_of = cache(lambda minute: local(f"{minute}Z", DAY))
    async for record in watching.watch(address, after=0, run=run.run, kinds=["event"], follow=False):
        # Skip events that arrived after the run was listed, since its total does not include them.
        if isinstance(record, wire.Record) and (events := events + 1) <= run.events:
            ledger.enter(record)
            at = calendar.date(record).at
            day = day_of(at[:16]) if at in period else None
            ledger.take_effects()
            before, so_far = so_far, ledger.entities.runs[run.run].usage
            days[day] = days.get(day, NOTHING).plus(so_far.minus(before))
    return days
