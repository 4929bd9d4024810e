"""Filters, sorts and adds up the runs and approvals that are in memory.

`relay.journal.listing` and `relay.journal.approval_listing` do the same in SQL for those in the index.
"""

from dataclasses import dataclass, field
from typing import Literal

from relay.core.model import Approval, Run
from relay.core.prices import Cost
from relay.search import fold, has_all
from relay.views import RunTotals

Sort = Literal["started_at", "last_at", "tokens", "usd", "attention"]
Grouping = Literal["project", "harness", "model"]
# A run's sort value, then its number. Lists are in descending order.
RunKey = tuple[str | float, int]

Outcome = Literal["allowed", "denied", "rule", "grant", "unanswered"]

# The ranks for sorting by `attention`. An ended run has rank 0.
_RANKS = {"running": 1, "lost": 2, "prompt": 3, "answer": 4, "decision": 4}


@dataclass(frozen=True)
class RunQuery:
    state: str | None = None
    # What the run must be waiting for: `decision`, `answer`, `prompt` or `any`.
    needs: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    terms: list[str] = field(default_factory=list)
    failed: bool | None = None
    cancelled: bool | None = None
    idle: bool | None = None
    # The run must have had an event, or have ended, at or after this instant.
    since: str = ""
    sort: Sort = "started_at"

    @property
    def may_have_ended(self) -> bool:
        return self.state in (None, "ended") and not (self.needs or self.idle)

    def matches(self, run: Run, state: str, needs: str | None) -> bool:
        return (
            self.state in (None, state)
            and (self.needs is None or (needs is not None and self.needs in ("any", needs)))
            and self.failed in (None, run.failed)
            and self.cancelled in (None, was_cancelled(run))
            and self.idle in (None, run.idle_since is not None)
            and self.since <= active_at(run)
            and self.labels.items() <= run.labels.items()
            and (not self.terms or has_all(self.terms, searched_text(run)))
        )

    def key(self, run: Run, cost: Cost, standing: str = "ended") -> RunKey:
        """Return the run's sort key. `standing` is what the run waits for, or else its state."""
        value: str | float
        match self.sort:
            case "usd":
                value = -1 if cost.usd is None else cost.usd
            case "tokens":
                value = float(run.usage.tokens)
            case "attention":
                value = f"{_RANKS.get(standing, 0)}{run.started_at}"
            case _:
                value = getattr(run, self.sort)
        return value, run.number


@dataclass(frozen=True)
class ApprovalQuery:
    state: str | None = None
    run: str | None = None
    # Whether to include the calls that a grant let through, questions, and what rules decided.
    grants: bool = True
    questions: bool = True
    ruled: bool = True
    # These only let the index skip approvals that cannot match. The caller must still filter by them.
    outcome: Outcome | None = None
    terms: list[str] = field(default_factory=list)
    since: str = ""

    def matches(self, approval: Approval) -> bool:
        return (
            self.state in (None, approval.state)
            and self.run in (None, approval.run)
            and (self.grants or not approval.granted)
            and (self.questions or not approval.call.questions)
            and (self.ruled or not (approval.decision and approval.decision.how == "rule"))
        )


def was_cancelled(run: Run) -> bool:
    return run.cancel is not None or run.outcome == "cancelled"


def active_at(run: Run) -> str:
    return max(run.last_at, run.ended_at or "")


def searched_text(run: Run) -> str:
    """Return the run's searchable fields, one to a line, so that no phrase matches across two."""
    labels = (f"{key}={value}" for key, value in run.labels.items())
    texts = (run.id, *labels, run.goal, *run.prompts, run.outcome, run.error, run.model, run.doing)
    return "\n".join(map(fold, filter(None, texts)))


def group_of(run: Run, by: Grouping, model: str = "") -> str:
    return {
        "project": run.labels.get("project", ""),
        "harness": run.labels.get("harness") or run.dialect.removesuffix("-log") or "relay",
        "model": model,
    }[by]


def totals_of(run: Run, cost: Cost) -> RunTotals:
    usage = run.usage
    return RunTotals(
        runs=1,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        usd=cost.usd or 0,
        estimated_runs=int(cost.estimated),
        partial_runs=int(run.usage_partial or cost.partial),
        unpriced_runs=int(cost.usd is None and usage.tokens > 0),
    )
