"""Decides by rule, denies what has waited too long, and acts on runs that pass their budgets."""

import math
import time
from collections.abc import Hashable, Iterable

from relay import units
from relay.core import commands, repeats
from relay.core.budgets import Accounts
from relay.core.commands import Command
from relay.core.machine import CANCEL_REACH_SECONDS
from relay.core.model import Approval, ApprovalState, Repeat, Run
from relay.core.rules import Ruling, judge
from relay.dialects.facts import Asked
from relay.server.policy.rulebook import Rulebook
from relay.server.state.hub import Committed, Hub
from relay.server.state.leader_loop import lately, refused
from relay.server.state.queries import Queries
from relay.wire import Error, How, Message

BY = "relay"
# After a start or a reload, pending requests are judged in slices, so that publishers are not held up.
JUDGED_AT_ONCE_MAX = 500
# Time per tick for reading large calls back, which must not delay the deadlines of other requests.
JUDGING_SECONDS_MAX = 1.0


class Enforcer:
    def __init__(self, hub: Hub, rulebook: Rulebook) -> None:
        self._hub = hub
        self._rulebook = rulebook
        self._queries = Queries(hub)
        self._in_flight: set[Hashable] = set()
        self.configure(None, Accounts())

    def configure(self, timeout: float | None, accounts: Accounts) -> None:
        self._timeout, self._accounts = timeout, accounts
        # Rulings of requests that wait for a person. Keyed by number and time, since the numbers of a failed
        # commit are used again.
        self._waiting: dict[tuple[int, str], Ruling] = {}
        # Whether some pending request may not have been judged yet.
        self._behind = True
        # The runs to check against their budgets at the next tick. None stands for all.
        self._changed: set[str] | None = None

    @property
    def decides(self) -> bool:
        return bool(self._timeout) or not self._rulebook.is_empty

    def deadline(self, approval: Approval) -> float | None:
        """Return when the request expires. None if it never does, or if its large call is not judged yet."""
        known = self._waiting.get((approval.number, approval.at))
        if (
            approval.state is not ApprovalState.PENDING
            or not self.decides
            or (not known and self._must_read(approval))
        ):
            return None
        expires_at = self._expiry(approval, known or self.judge(approval, approval.call))
        return None if expires_at == math.inf else expires_at

    def why(self, approval: Approval) -> str:
        """Explain why a person is asked. It may be empty: without rules, or before a large call is judged."""
        if approval.state is not ApprovalState.PENDING or approval.call.questions:
            return ""
        if (run := self._queries.run(approval.run)) and (held := self._why_held(run)):
            return held
        if self._rulebook.is_empty:
            return ""
        known = self._waiting.get((approval.number, approval.at))
        return known.why if known else "" if approval.call.stored else self.judge(approval, approval.call).why

    def asked(self, approval: Approval, call: Asked | None) -> None:
        ours = self._hub.leading and (self.decides or (approval.fingerprint and self._repeat_of(approval)))
        if ours and call and approval.state is ApprovalState.PENDING:
            self._act(approval, self.judge(approval, call))

    def committed(self, committed: Committed) -> None:
        if committed.effects.rules_changed:
            self._waiting, self._behind = {}, True
        for approval in committed.effects.to_judge_again:
            self._waiting.pop((approval.number, approval.at), None)
            self._behind = True

    def changed(self, runs: Iterable[str]) -> None:
        if self._changed is not None and self._hub.leading:
            self._changed.update(runs)
        else:
            self._changed = None

    async def tick(self, taking_over: bool) -> None:
        if self._accounts.budgets:
            changed, self._changed = self._changed, set()
            if taking_over or changed is None:
                # Check ended runs too: usage often arrives with a run's end, just before a stop or a reload.
                ended = await self._queries.runs_ended_since(lately(self._hub))
                changed = {run.id for run in ended if self._accounts.excesses(run)}
                if not self._hub.leading:
                    self._changed = None
                    return
                changed |= {run.id for run in self._queries.live_runs()}
            for run in filter(None, map(self._queries.run, changed)):
                self._enforce_budget(run)
        for removal in self._rulebook.removals():
            self._submit(("rule", removal.seq), removal)
        if self.decides or self._behind or taking_over:
            await self._judge_pending()

    async def _judge_pending(self) -> None:
        known, self._waiting = self._waiting, {}
        unjudged: list[Approval] = []
        for approval in self._queries.open_approvals(ApprovalState.PENDING):
            if ruling := known.get((approval.number, approval.at)):
                self._act(approval, ruling)
            elif approval.number not in self._in_flight:
                unjudged.append(approval)
        self._behind = bool(unjudged)
        generation, until = self._hub.generation, time.monotonic() + JUDGING_SECONDS_MAX
        for approval in unjudged[:JUDGED_AT_ONCE_MAX]:
            call = approval.call
            if self._must_read(approval):
                if time.monotonic() > until:
                    continue
                await self._hub.durable()
                (call,) = await self._queries.whole_calls([call])
            if not self._hub.leading or generation != self._hub.generation:
                return
            if approval.state is ApprovalState.PENDING:
                self._act(approval, self.judge(approval, call))

    def _must_read(self, approval: Approval) -> bool:
        return bool(approval.call.stored) and not self._rulebook.is_empty

    def _act(self, approval: Approval, ruling: Ruling) -> None:
        # Check the deadline first, so a request that expired while the daemon was down is not allowed late.
        if self._hub.clock.now() >= self._expiry(approval, ruling):
            note = f"nobody decided within {_spell_exactly(ruling.timeout or self._timeout or 0)}"
            self._decide(approval, "expired", Ruling("deny", ruling.rule if ruling.timeout else None, note))
        elif ruling.action == "ask":
            self._waiting[approval.number, approval.at] = ruling
        else:
            self._decide(approval, "rule", ruling)

    def judge(self, approval: Approval, call: Asked) -> Ruling:
        run = self._queries.run(approval.run)
        if not run or call.questions:
            return Ruling()
        ruling = judge(self._rulebook.for_runs(run.owner, run), call, run.owner, run.labels, run.id)
        if ruling.action == "ask" and not ruling.rule and (repeat := self._repeat_of(approval)):
            note = f"{repeat.by} allowed this call for the run, in approval {repeat.approval}"
            ruling = Ruling("allow", repeats.RULE_NAME, note)
        return Ruling() if ruling.action == "allow" and self._why_held(run) else ruling

    def _why_held(self, run: Run) -> str:
        """Explain why only a person may allow this run's calls, or return "" if rules may too."""
        if excesses := self._accounts.excesses(run):
            return f"The run is over budget, so only a person can allow this: it {excesses[0].text}."
        return "The run was cancelled, so only a person can allow this." if run.cancel else ""

    def _repeat_of(self, approval: Approval) -> Repeat | None:
        run = self._queries.run(approval.run)
        return self._rulebook.repeat(run, approval.fingerprint) if run else None

    def _expiry(self, approval: Approval, ruling: Ruling) -> float:
        timeout = ruling.timeout or self._timeout
        return self._hub.clock.when(approval.at) + timeout if timeout else math.inf

    def _decide(self, approval: Approval, how: How, ruling: Ruling) -> None:
        number, allow, added = approval.number, ruling.action == "allow", self._queries.journal_rules()
        decision = commands.Decide(
            units.now(), number, allow, BY, how=how, note=ruling.note, rule=ruling.rule, asked_at=approval.at
        )
        decision.rules = {name: added[name].seq if name in added else 0 for name in ruling.rules}
        self._submit(number, decision)

    def _enforce_budget(self, run: Run) -> None:
        if run.history:
            return
        excesses = self._accounts.excesses(run)
        for excess in excesses:
            if excess.key not in run.marks:
                self._submit(
                    (run.id, excess.key), commands.Mark(units.now(), run.id, excess.key, excess.text)
                )
        if (fatal := next((excess for excess in excesses if excess.cancel), None)) and _needs_cancel(run):
            self._submit(run.id, commands.Cancel(units.now(), run.id, BY, fatal.text, "rule"))

    def _submit(self, key: Hashable, command: Command) -> None:
        def answered(replies: list[Message]) -> None:
            self._in_flight.discard(key)
            self._behind |= any(isinstance(reply, Error) for reply in replies)
            if refused(replies):
                self._changed = None

        if key not in self._in_flight and self._hub.leading:
            self._in_flight.add(key)
            self._hub.submit(command, answered)


def _needs_cancel(run: Run) -> bool:
    """Whether to cancel a run that is over budget.

    A cancel does not apply to a stream that begins much later, so a run that keeps going gets another.
    """
    if run.ended or run.cancel is None:
        return not run.ended
    if run.prompted:
        # A prompt lifts a person's cancel but not a budget's, so only a person's needs replacing.
        return run.cancel.how == "person"
    return units.to_seconds(run.last_at) - units.to_seconds(run.cancel.at) > CANCEL_REACH_SECONDS


def _spell_exactly(seconds: float) -> str:
    spelled = units.spell_duration(seconds)
    return spelled if seconds >= 1 and units.Duration.parse(spelled) == seconds else f"{seconds:.10g}s"
