"""Adds and removes the rules that are kept in the journal, and counts the uses of all rules."""

from relay import wire
from relay.core.entities import Entities
from relay.core.model import RuleEntry, Run


def has_expired(added: wire.RuleRecord, now: str) -> bool:
    return added.expires_at is not None and added.expires_at <= now


def add(entities: Entities, record: wire.RuleRecord) -> None:
    entities.touch_rule(RuleEntry(record.name, added=record), record.seq)


def remove(entities: Entities, name: str, seq: int) -> None:
    entities.touch_rule(RuleEntry(name), seq)


def end_with(entities: Entities, run: Run, seq: int) -> None:
    for name in [name for name, added in entities.journal_rules.items() if added.run_seq == run.number]:
        remove(entities, name, seq)


def count_uses(entities: Entities, decision: wire.DecisionRecord) -> None:
    for name in decision.rules or filter(None, [decision.rule]):
        entry = entities.rule(name) or RuleEntry(name)
        entry.uses, entry.used_at = entry.uses + 1, decision.at
        entities.touch_rule(entry, decision.seq)
