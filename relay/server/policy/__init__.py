"""What the daemon decides and reports by itself: deadlines, rules, budgets and notifications."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from relay.core import budgets
from relay.core.matching import listed
from relay.core.model import Approval, Run
from relay.core.prices import Cost, Price
from relay.core.usage import Consumption
from relay.dialects.facts import Asked
from relay.server.auth.keyring import Keyring
from relay.server.notify.notifier import Notifier
from relay.server.policy.enforcer import Enforcer
from relay.server.policy.rulebook import Rulebook
from relay.server.settings import Settings
from relay.server.state.hub import Committed, Hub
from relay.server.state.leader_loop import while_leading
from relay.server.state.queries import Queries

Observer = TypeVar("Observer")

log = logging.getLogger(__name__)


class Policy:
    """Runs the enforcer and the notifiers. Budgets and destinations cost nothing unless they are set."""

    def __init__(self, hub: Hub, settings: Settings, keyring: Keyring | None = None) -> None:
        self._hub = hub
        self._queries = Queries(hub)
        self.rulebook = Rulebook(hub, keyring)
        self._enforcer = Enforcer(hub, self.rulebook)
        hub.on_asked.append(self._enforcer.asked)
        hub.on_commit.append(self._enforcer.committed)
        self._notifiers: dict[str, Notifier] = {}
        self._reloaded = asyncio.Event()
        self.reload(settings)

    def reload(self, settings: Settings) -> None:
        for warning in settings.warnings(self.rulebook.publishers()):
            log.warning("%s", warning)
        self._accounts = accounts = budgets.Accounts(listed(settings.budget), listed(settings.price))
        self.rulebook.of_file, self.rulebook.file_only = listed(settings.rule), settings.file_rules_only
        self._enforcer.configure(settings.approval_timeout, accounts)
        before, self._notifiers = self._notifiers, {}
        for destination in listed(settings.notify):
            notifier = before.get(destination.name) or Notifier(self._hub, settings.lost_seconds)
            notifier.configure(destination, accounts, settings.public_address)
            self._notifiers[destination.name] = notifier
        self._minding_ends = [notifier for notifier in self._notifiers.values() if notifier.minds_ends]
        _observe(self._hub.on_commit, self._note_spending, bool(accounts.budgets))
        _observe(self._hub.on_commit, self._note_ends, bool(self._minding_ends))
        self._reloaded.set()

    async def run(self) -> None:
        tasks: dict[Enforcer | Notifier, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while await self._reloaded.wait():
                self._reloaded.clear()
                wanted: list[Enforcer | Notifier] = [self._enforcer, *self._notifiers.values()]
                for part in tasks.keys() - wanted:
                    tasks.pop(part).cancel()
                for part in wanted - tasks.keys():
                    tasks[part] = group.create_task(while_leading(self._hub, part.tick))

    def deadline(self, approval: Approval) -> str | None:
        seconds = self._enforcer.deadline(approval)
        return None if seconds is None else self._hub.clock.as_instant(seconds)

    def why(self, approval: Approval) -> str:
        return self._enforcer.why(approval)

    def denies(self, approval: Approval, call: Asked) -> str | None:
        """Return the name of the rule that would deny `call` if the approval had asked for it."""
        ruling = self._enforcer.judge(approval, call)
        return ruling.rule if ruling.action == "deny" else None

    @property
    def prices(self) -> Sequence[Price]:
        return self._accounts.prices

    def cost(self, run: Run, used: Consumption | None = None) -> Cost:
        return self._accounts.cost(run, used)

    def budget(self, run: Run) -> dict[str, Any] | None:
        spending = self._accounts.spending(run)
        return spending.view() if spending else None

    def collect(self) -> list[Metric]:
        notifications = CounterMetricFamily(
            "relay_notifications", "Tries to send a notification.", labels=("destination", "outcome")
        )
        for name, notifier in self._notifiers.items():
            notifications.add_metric((name, "sent"), notifier.sent)
            notifications.add_metric((name, "failed"), notifier.failures)
        runs = GaugeMetricFamily(
            "relay_budget_runs", "Runs with a budget that have not ended.", labels=("state",)
        )
        if self._accounts.budgets and self._queries.loaded:
            live = self._queries.live_runs()
            states = Counter(spending.state for spending in map(self._accounts.spending, live) if spending)
            for state in get_args(budgets.State):
                runs.add_metric((state,), states[state])
        rules = GaugeMetricFamily("relay_rules", "Rules in force.", labels=("source",))
        if self._queries.loaded:
            rules.add_metric(("file",), len(self.rulebook.of_file))
            rules.add_metric(("journal",), len(self.rulebook.of_journal()))
        return [notifications, runs, rules]

    def _note_spending(self, committed: Committed) -> None:
        self._enforcer.changed(committed.effects.runs)

    def _note_ends(self, committed: Committed) -> None:
        for run in committed.effects.runs.values():
            if run.ended:
                for notifier in self._minding_ends:
                    notifier.note_end(run)


def _observe(observers: list[Observer], observer: Observer, wanted: bool) -> None:
    observers[:] = [other for other in observers if other != observer] + [observer] * wanted
