"""Choosing among the rules that the relay proposes for a call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rich.text import Text

from relay.text import one_line
from relay.views import Proposals, ProposalView, Reach

# As in the page's views/always_allow.js.
DURATIONS = [(None, "with no time limit"), ("1h", "for 1 hour"), ("8h", "for 8 hours"), ("7d", "for 7 days")]


class NewRule(NamedTuple):
    keys: Mapping[str, Any]
    lasts: str | None


class RuleChoice:
    def __init__(self) -> None:
        # None until the relay has answered. Fetched only once, so the rules cannot change while being read.
        self.proposed: Proposals | None = None
        self._reach = self._duration = self._cursor = 0
        self._ticks: dict[int, bool] = {}

    def offer(self, proposed: Proposals, for_group: bool) -> None:
        """Show the relay's proposals. A group of calls spans runs, so it is not offered "this run"."""
        reaches = [reach for reach in proposed.reaches if not (for_group and reach.name == "run")]
        self._reach = next((index for index, reach in enumerate(reaches) if reach.name == "project"), 0)
        self.proposed = Proposals(reaches, proposed.why_not)

    @property
    def reach(self) -> Reach | None:
        return self.proposed.reaches[self._reach] if self.proposed and self.proposed.reaches else None

    def rules(self) -> list[NewRule]:
        lasts = DURATIONS[self._duration][0]
        return [NewRule(proposal.rule, lasts) for proposal, ticked in self._proposals() if ticked]

    def appearance(self) -> object:
        return self.proposed is None, self._reach, self._duration, self._cursor, dict(self._ticks)

    def keys(self) -> dict[str, str]:
        if not self.reach:
            return {}
        keys = {"c-t": "tick", "c-r": "runs", "c-l": "time"}
        return keys | ({"down": "next rule"} if self.reach.proposals[1:] else {})

    def press(self, key: str) -> None:
        assert self.proposed
        proposals = self._proposals()
        if key == "c-t":
            self._ticks[self._cursor] = not proposals[self._cursor][1]
        elif key == "c-r":
            self._reach = (self._reach + 1) % len(self.proposed.reaches)
        elif key == "c-l":
            self._duration = (self._duration + 1) % len(DURATIONS)
        else:
            self._cursor = (self._cursor + 1) % len(proposals)

    def body(self) -> Text:
        if not (self.proposed and self.reach):
            why_not = self.proposed.why_not if self.proposed else "Looking for rules…"
            return Text(f"\n{one_line(why_not, 400)}", "yellow")
        terms = f"{one_line(self.reach.text)}, {DURATIONS[self._duration][1]}"
        body = Text.assemble((f"\nAlways allow for {terms}:", "bold yellow"))
        for index, (proposal, ticked) in enumerate(self._proposals()):
            mark = f"{'>' if index == self._cursor else ' '} [{'x' if ticked else ' '}]"
            body.append(f"\n{mark} {one_line(proposal.covers, 2000)}", "bold")
            if proposal.risk:
                body.append(f"\n      Take care: {one_line(proposal.risk, 400)}.", "yellow")
            body.append(f"\n      {one_line(proposal.past.text)}", "red" if proposal.past.denied else "dim")
            for example in proposal.past.examples if index == self._cursor else ():
                body.append(f"\n      │ {one_line(example, 70)}", "dim")
        if why_not := self.proposed.why_not:
            body.append(f"\n{one_line(why_not, 400)}", "yellow")
        return body

    def _proposals(self) -> list[tuple[ProposalView, bool]]:
        """List each proposal and whether it is ticked. A proposal with a warning starts unticked."""
        return [
            (proposal, self._ticks.get(index, not (proposal.risk or proposal.past.denied)))
            for index, proposal in enumerate(self.reach.proposals if self.reach else ())
        ]
