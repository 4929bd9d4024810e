"""Rules as callers see them: those in force, and new ones proposed from people's past decisions."""

import asyncio
import time
from collections.abc import AsyncIterator, Container, Iterable
from functools import cache
from itertools import count
from typing import Any, NamedTuple, TypeVar

import msgspec

from relay import wire
from relay.core.call_reading import command_of
from relay.core.listing import ApprovalQuery
from relay.core.matching import fits, token_warnings
from relay.core.model import Approval, Run
from relay.core.proposals import NAME_CHARS_MAX, Proposal, offer
from relay.core.rules import Rule, judge, parse_rule
from relay.core.suggestions import EXAMPLES_MAX, PROJECT, Suggester
from relay.dialects.base import describe_call
from relay.dialects.facts import Asked
from relay.display import outcomes
from relay.display.rules import calls_of, coverage_of, runs_of
from relay.server.catalog import Catalog
from relay.server.policy.rulebook import TURNED_OFF, Rulebook
from relay.server.state.queries import Queries
from relay.text import one_line
from relay.views import (
    ApprovalView,
    Coverage,
    Proposals,
    ProposalView,
    Reach,
    RuleList,
    RuleView,
    Suggestions,
)

# How many recent requests that no rule decided are read. Fewer for proposals, since a person is waiting.
PAST_FOR_PROPOSALS = 2000
PAST_FOR_SUGGESTIONS = 10_000
# The most that is read back from the journal for large calls.
PAST_BYTES_MAX = 64 << 20
PAGE = 200
# This work runs on the event loop, and yields to other tasks this often.
TURN_SECONDS = 0.005

Item = TypeVar("Item")


class Past(NamedTuple):
    view: ApprovalView
    call: Asked

    @property
    def words(self) -> str:
        return one_line(command_of(self.call) or describe_call(self.call.tool, self.call.input))


class RuleCatalog:
    """Lists and proposes rules. A caller limited to some runs has `own_name`, and sees only its own rules."""

    def __init__(self, queries: Queries, catalog: Catalog, rulebook: Rulebook, own_name: str | None) -> None:
        self._queries = queries
        self._catalog = catalog
        self._rulebook = rulebook
        self._own_name = own_name

    async def in_force(self) -> RuleList:
        """List the journal's rules, newest first, and then those of the settings file."""

        def look() -> list[RuleView]:
            publishers = self._rulebook.publishers()
            views = [
                self._view(
                    added.rule,
                    "journal",
                    publishers,
                    added.owners,
                    seq=added.seq,
                    at=added.at,
                    by=added.by,
                    expires_at=added.expires_at,
                )
                for added, _ in reversed(self._rulebook.of_journal())
                if self._own_name in (None, added.by)
            ]
            of_file = self._rulebook.of_file if self._own_name is None else ()
            return views + [self._view(_keys_of(rule), "file", publishers) for rule in of_file]

        return RuleList(await self._queries.durably(look), not self._rulebook.file_only)

    async def proposals(self, approval: Approval) -> Proposals:
        """Propose the narrowest rules that allow this request, with the past requests that each covers."""
        if self._rulebook.file_only:
            return Proposals([], f"{TURNED_OFF.capitalize()}.")
        (call,) = await self._queries.whole_calls([approval.call])
        if not (run := self._queries.run(approval.run)):
            return Proposals([], "Its run is forgotten.")
        rules = self._rulebook.for_runs(run.owner, run)
        found = offer(rules, call, run.owner, run.labels, run.id)
        if not (proposals := found.proposals):
            return Proposals([], found.shortfall or "Rules cover this call already.")
        reaches = [self._reach(name, text, keys, proposals) for name, text, keys in _reaches_of(run)]
        widest = [parse_rule(view.rule) for view in reaches[-1].proposals]
        async for past in self._past(PAST_FOR_PROPOSALS):
            view = past.view
            if view.approval == approval.number or view.owner != run.owner:
                continue
            used = judge([*rules, *widest], past.call, view.owner, view.labels, view.run).rules
            within = {
                "run": view.run == run.id,
                "project": view.labels.get(PROJECT) == run.labels.get(PROJECT),
            }
            for reach in reaches:
                for proposal, rule in zip(reach.proposals, widest, strict=True):
                    if rule.name in used and within.get(reach.name, True):
                        _count(proposal.past, past)
        return Proposals(reaches, found.shortfall)

    async def suggestions(self) -> Suggestions:
        suggester, denied, requests = Suggester(), list[Asked](), 0
        rules_for = cache(self._rulebook.for_runs)
        async for past in self._past(PAST_FOR_SUGGESTIONS):
            view, said = past.view, outcomes.person_allowed(past.view)
            requests += said is not None
            if said:
                suggester.allowed(rules_for(view.owner), past.call, view.owner, view.labels, past.words)
            elif said is False:
                denied.append(past.call)
        async for call in _in_turns(denied):
            suggester.denied(call)
        chosen, saved = suggester.choose()
        taken, views = self._taken_names(), []
        for candidate in chosen:
            keys = _for_project(candidate.owner, candidate.project) or {"token": candidate.owner}
            past_requests = Coverage(candidate.requests, examples=candidate.examples)
            views.append(_as_view(candidate.proposal, keys, taken, past_requests))
        return Suggestions(views, requests, saved)

    def _view(
        self,
        rule: dict[str, Any],
        source: str,
        publishers: set[str],
        owners: list[str] | None = None,
        **origin: Any,
    ) -> RuleView:
        entry = self._queries.rule_entry(rule["name"])
        # A limited caller must not learn which tokens other teams have.
        visible = [name for name in publishers if fits(owners, name)]
        return RuleView(
            name=entry.name,
            action=rule["action"],
            source=source,
            uses=entry.uses,
            used_at=entry.used_at,
            rule=rule,
            calls=calls_of(rule),
            runs=runs_of(rule, owners),
            runs_of=owners,
            warnings=token_warnings(rule.get("token"), visible),
            **origin,
        )

    def _reach(self, name: str, text: str, keys: dict[str, Any], proposals: list[Proposal]) -> Reach:
        taken = self._taken_names()
        return Reach(name, text, [_as_view(proposal, keys, taken, Coverage()) for proposal in proposals])

    def _taken_names(self) -> set[str]:
        return {*self._queries.journal_rules(), *(rule.name for rule in self._rulebook.of_file)}

    async def _past(self, most: int) -> AsyncIterator[Past]:
        """Yield the latest calls that no rule decided, newest first."""
        before, read_bytes = wire.SEQ_MAX, 0
        for _ in range(most // PAGE):
            _, listed, cursor = await self._catalog.list_approvals(
                ApprovalQuery(grants=False, questions=False, ruled=False), before, PAGE
            )
            calls = await self._queries.whole_calls([call for _, call in listed])
            async for (view, _), call in _in_turns(zip(listed, calls, strict=True)):
                yield Past(view, call)
            read_bytes += sum(call.stored_bytes for _, call in listed)
            if not cursor or read_bytes > PAST_BYTES_MAX:
                return
            before = int(cursor)


def _reaches_of(run: Run) -> list[tuple[str, str, dict[str, Any]]]:
    """List the sets of runs that a new rule could apply to, narrowest first.

    An agent chooses its own labels, so a project's rule names the token too.
    """
    reaches: list[tuple[str, str, dict[str, Any]]] = []
    if not run.ended:
        reaches.append(("run", "this run", {"run": run.id, "token": run.owner}))
    if keys := _for_project(run.owner, project := run.labels.get(PROJECT)):
        reaches.append(("project", f"the project {one_line(project or '', 40)}", keys))
    return [*reaches, ("token", f"all runs of the token {run.owner}", {"token": run.owner})]


def _for_project(owner: str, project: str | None) -> dict[str, Any] | None:
    # A label in a rule is a pattern, so a name with a star would match other projects too.
    return {"token": owner, "labels": {PROJECT: project}} if project and "*" not in project else None


def _as_view(proposal: Proposal, keys: dict[str, Any], taken: set[str], past: Coverage) -> ProposalView:
    """Build a proposal's view under a free name, and add that name to `taken`."""
    taken.add(name := _free_name(proposal.name, taken))
    past.text = coverage_of(past)
    rule = {"name": name, "action": "allow", **keys, **proposal.conditions}
    return ProposalView(rule=rule, covers=proposal.covers, runs=runs_of(rule), risk=proposal.risk, past=past)


def _free_name(wanted: str, taken: Container[str]) -> str:
    endings = (f" ({number})" if number > 1 else "" for number in count(1))
    names = (wanted[: NAME_CHARS_MAX - len(ending)] + ending for ending in endings)
    return next(name for name in names if name not in taken)


def _count(coverage: Coverage, past: Past) -> None:
    denied = outcomes.person_allowed(past.view) is False
    coverage.requests += 1
    coverage.denied += denied
    coverage.waiting += past.view.state == "pending"
    examples = [past.words, *coverage.examples] if denied else [*coverage.examples, past.words]
    coverage.examples = list(dict.fromkeys(examples))[:EXAMPLES_MAX]
    coverage.text = coverage_of(coverage)


def _keys_of(rule: Rule) -> dict[str, Any]:
    """Return the keys that the rule sets, with their values."""
    return {key: value for key, value in msgspec.to_builtins(rule, enc_hook=float).items() if value}


async def _in_turns(items: Iterable[Item]) -> AsyncIterator[Item]:
    began = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - began > TURN_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
