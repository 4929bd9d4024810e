"""The rules that are in force: those of the settings file, and those that people added to the journal."""

import logging
from collections.abc import Iterator, Sequence

from relay import units
from relay.core import commands
from relay.core.journal_rules import has_expired
from relay.core.matching import fits
from relay.core.model import Repeat, Run
from relay.core.rules import Rule, parse_rule
from relay.server.auth.keyring import Keyring
from relay.server.auth.tokens import RESERVED_NAMES, publishers
from relay.server.state.hub import Hub
from relay.server.state.queries import Queries
from relay.wire import RuleRecord

TURNED_OFF = "this relay takes rules from its settings file only"

log = logging.getLogger(__name__)


class Rulebook:
    def __init__(self, hub: Hub, keyring: Keyring | None) -> None:
        self._hub = hub
        self._queries = Queries(hub)
        self._keyring = keyring
        # Keyed by seq and time, since the seqs of a failed commit are used again.
        self._parsed: dict[tuple[int, str], Rule | None] = {}
        self.of_file: Sequence[Rule] = ()
        self.file_only = False

    @property
    def is_empty(self) -> bool:
        return not self.of_file and (self.file_only or not self._queries.journal_rules())

    def publishers(self) -> set[str]:
        """Return the names that a rule's `token` can fit."""
        return publishers(self._keyring.entries if self._keyring else None)

    def of_journal(self) -> list[tuple[RuleRecord, Rule]]:
        """Return the journal's rules that are in force, oldest first."""
        records = () if self.file_only else self._queries.journal_rules().values()
        now = self._now() if records else ""
        return [
            (added, rule)
            for added in records
            if not self._why_over(added, now) and (rule := self._parse(added))
        ]

    def for_runs(self, owner: str, run: Run | None = None) -> list[Rule]:
        """Return the rules that may apply to a token's runs. Of single-run rules, only `run`'s count."""
        own_id = run.id if run and not run.resumed else None
        return [rule for rule in self.of_file if rule.run in (None, own_id)] + [
            rule
            for added, rule in self.of_journal()
            if added.run_seq in (0, run and run.number) and fits(added.owners, owner)
        ]

    def repeat(self, run: Run, fingerprint: str) -> Repeat | None:
        """Return a person's allow of this exact call for the rest of the run, if their token still works."""
        repeat = run.repeats.get(fingerprint)
        return repeat if repeat and self._token_holds(repeat.by, repeat.at, self._now()) else None

    def removals(self) -> Iterator[commands.RemoveRule]:
        """Yield a removal for each rule that has stopped applying, to record that and to free its slot."""
        records = list(self._queries.journal_rules().values())
        now = self._now() if records else ""
        for added in records:
            # In a cluster, a rule may reach this node before the token that added it does.
            unheard_of = self._hub.order.shared and self._keyring and not self._keyring.knows(added.by)
            if (reason := self._why_over(added, now)) and (has_expired(added, now) or not unheard_of):
                yield commands.RemoveRule(units.now(), added.name, "relay", "expired", reason, seq=added.seq)

    def _why_over(self, added: RuleRecord, now: str) -> str | None:
        if has_expired(added, now):
            return "its time is up"
        if added.rule.get("action") == "allow" and not self._token_holds(added.by, added.at, now):
            return f"the token {added.by}, which added it, is revoked or has expired"
        return None if self._parse(added) else "it can no longer be read, as after relay redact"

    def _token_holds(self, name: str, since: str, now: str) -> bool:
        return not self._keyring or name in RESERVED_NAMES or self._keyring.still_holds(name, since, now)

    def _now(self) -> str:
        """Return the time, and refresh the tokens, so that one that was just revoked allows nothing."""
        if self._keyring:
            self._keyring.refresh()
        return units.to_instant(self._hub.clock.now())

    def _parse(self, added: RuleRecord) -> Rule | None:
        if (key := (added.seq, added.at)) not in self._parsed:
            if len(self._parsed) >= 2 * commands.RULES_MAX:
                self._parsed.clear()
            try:
                self._parsed[key] = parse_rule(added.rule)
            except ValueError as error:
                self._parsed[key] = None
                log.error("the journal's rule %s cannot be read, and does not apply: %s", added.name, error)
        return self._parsed[key]
