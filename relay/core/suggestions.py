"""Finds the few rules that would have saved people the most decisions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from relay.core.proposals import Proposal, propose
from relay.core.rules import Rule, judge, parse_rule
from relay.dialects.facts import Asked

SUGGESTIONS_MAX = 10
# A rule is not suggested for fewer requests than this.
REQUESTS_MIN = 3
# Only this many of the most common sets of needed rules are compared.
NEEDS_MAX = 200
EXAMPLES_MAX = 3
PROJECT = "project"

# Identifies a candidate: the token whose runs it is for, and its conditions as JSON.
Key = tuple[str, bytes]


class Candidate(Struct):
    owner: str
    proposal: Proposal
    # How many allowed requests need this rule, their projects, and a few of them as examples.
    requests: int = 0
    projects: set[str | None] = set()
    examples: list[str] = []

    @property
    def project(self) -> str | None:
        """The one project that all its requests came from, if there is one."""
        return next(iter(self.projects)) if len(self.projects) == 1 else None


class Suggester:
    """Call `allowed` for each request that people allowed, then `denied` for each denied, then `choose`."""

    def __init__(self) -> None:
        self._candidates: dict[Key, Candidate] = {}
        # A chain is allowed only if each part has a rule, so requests are counted by the set of rules they
        # need.
        self._needs: Counter[frozenset[Key]] = Counter()
        self._as_denials: dict[Key, Rule] | None = None

    def allowed(
        self, rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str], words: str
    ) -> None:
        proposals = propose(rules, call, owner, labels)
        if not proposals or any(proposal.risk for proposal in proposals):
            return
        needed = {(owner, msgspec.json.encode(proposal.conditions)): proposal for proposal in proposals}
        self._needs[frozenset(needed)] += 1
        for key, proposal in needed.items():
            candidate = self._candidates.setdefault(key, Candidate(owner, proposal))
            candidate.requests += 1
            candidate.projects.add(labels.get(PROJECT))
            if len(candidate.examples) < EXAMPLES_MAX and words not in candidate.examples:
                candidate.examples.append(words)

    def denied(self, call: Asked) -> None:
        """Drop every candidate that matches any part of the call, as loosely as a deny rule would."""
        by_name = {rule.name: key for key, rule in self._remaining.items()}
        while (ruling := judge(list(self._remaining.values()), call, "", {})).action == "deny":
            del self._remaining[by_name[str(ruling.rule)]]

    def choose(self) -> tuple[list[Candidate], int]:
        """Return the best candidates first, and how many requests they would have decided together."""
        possible = [
            (keys, count) for keys, count in self._needs.most_common() if keys <= self._remaining.keys()
        ]
        needs = dict(possible[:NEEDS_MAX])
        chosen: dict[Key, int] = {}

        def saved_with(more: frozenset[Key]) -> int:
            together = more.union(chosen)
            return sum(count for keys, count in needs.items() if keys <= together)

        while True:
            saved = saved_with(frozenset())
            steps = [keys.difference(chosen) for keys in needs]
            gains = {
                step: gain / len(step)
                for step in steps
                if 0 < len(step) <= SUGGESTIONS_MAX - len(chosen)
                and (gain := saved_with(step) - saved) >= REQUESTS_MIN
            }
            if not gains:
                break
            chosen |= dict.fromkeys(sorted(max(gains, key=gains.__getitem__)), 0)
        decided = [(keys, count) for keys, count in possible if keys <= chosen.keys()]
        for keys, count in decided:
            for key in keys:
                chosen[key] += count
        candidates = [msgspec.structs.replace(self._candidates[key], requests=n) for key, n in chosen.items()]
        return candidates, sum(count for _, count in decided)

    @property
    def _remaining(self) -> dict[Key, Rule]:
        if self._as_denials is None:
            self._as_denials = {
                key: _as_denial(str(number), candidate.proposal.conditions)
                for number, (key, candidate) in enumerate(self._candidates.items())
                if candidate.requests >= REQUESTS_MIN
            }
        return self._as_denials


def _as_denial(name: str, conditions: Mapping[str, Any]) -> Rule:
    matching = {key: value for key, value in conditions.items() if key not in ("exact", "chains")}
    return parse_rule(matching | {"name": name, "action": "deny"})
