"""A run's state, and what it needs from a person. Shared by lists, metrics and notifications."""

from relay.core.model import Run
from relay.server.state.queries import Queries

NEEDS = ("decision", "answer", "prompt")


def state_of(queries: Queries, run: Run, lost_after: float) -> str:
    if run.ended:
        return "ended"
    if run.can_be_lost and queries.absent_seconds(run) >= lost_after:
        return "lost"
    return "waiting" if queries.pending_count(run) else "running"


def needs_of(queries: Queries, run: Run, lost_after: float) -> tuple[str | None, str | None]:
    """Return which of `NEEDS` the run has and since when, or two Nones."""
    if oldest := queries.oldest_pending(run):
        return "answer" if oldest.call.questions else "decision", oldest.at
    if run.idle_since and not run.dismissed and state_of(queries, run, lost_after) == "running":
        return "prompt", run.idle_since
    return None, None
