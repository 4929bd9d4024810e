"""Compares a run's usage with its budgets. Every budget that selects the run applies."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from relay.core.matching import Selector
from relay.core.model import Run
from relay.core.prices import Cost, Price, cost_of
from relay.core.usage import Consumption
from relay.dialects.facts import COUNT_MAX

MARK_PREFIX = "budget:"

State = Literal["within", "exceeded", "unmetered"]


class Budget(Selector, kw_only=True):
    tokens: Annotated[int, Meta(gt=0, le=COUNT_MAX)] | None = None
    usd: Annotated[float, Meta(gt=0, le=COUNT_MAX)] | None = None
    action: Literal["notify", "cancel"] = "notify"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokens is None and self.usd is None:
            raise ValueError("a budget needs a limit: set tokens, usd or both")


class Excess(Struct, frozen=True):
    """A limit that was exceeded. `key` includes the limit, so exceeding a raised limit is reported again."""

    key: str
    text: str
    cancel: bool


class Spending(Struct, frozen=True):
    budgets: list[Budget]
    tokens: int
    usd: float | None

    def excesses(self) -> list[Excess]:
        found = []
        for budget in self.budgets:
            cancel = budget.action == "cancel"
            if budget.tokens and self.tokens > budget.tokens:
                text = f"used {self.tokens:,} tokens, past its budget of {budget.tokens:,}"
                found.append(Excess(f"{MARK_PREFIX}tokens:{budget.tokens}", text, cancel))
            if budget.usd and self.usd and self.usd > budget.usd:
                text = f"spent {_spell_usd(self.usd)}, past its budget of {_spell_usd(budget.usd)}"
                found.append(Excess(f"{MARK_PREFIX}usd:{budget.usd}", text, cancel))
        return found

    @property
    def state(self) -> State:
        if self.excesses():
            return "exceeded"
        blind = any((b.tokens and not self.tokens) or (b.usd and self.usd is None) for b in self.budgets)
        return "unmetered" if blind else "within"

    def view(self) -> dict[str, Any]:
        return {
            "tokens": min((budget.tokens for budget in self.budgets if budget.tokens), default=None),
            "usd": min((budget.usd for budget in self.budgets if budget.usd), default=None),
            "spent_tokens": self.tokens,
            "spent_usd": self.usd,
            "state": self.state,
        }


class Accounts(Struct, frozen=True):
    budgets: Sequence[Budget] = ()
    prices: Sequence[Price] = ()

    def cost(self, run: Run, used: Consumption | None = None) -> Cost:
        return cost_of(run, used or run.consumption(), self.prices)

    def spending(self, run: Run) -> Spending | None:
        """Return the run's spending against its budgets. None if it has none, or is only an import."""
        if run.history and not run.live:
            return None
        budgets = [budget for budget in self.budgets if budget.selects(run.owner, run.labels)]
        return Spending(budgets, run.usage.tokens, self.cost(run).usd) if budgets else None

    def excesses(self, run: Run) -> list[Excess]:
        spending = self.spending(run)
        return spending.excesses() if spending else []


def _spell_usd(usd: float) -> str:
    return f"${usd:,.2f}" if round(usd, 2) == round(usd, 4) else f"${usd:,.4f}"
