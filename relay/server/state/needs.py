"""A run's state, and what it waits for from a person. Lists, metrics and notifications all ask here."""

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
    """One of `NEEDS`, and since when."""
    if oldest := queries.oldest_pending(run):
        return "answer" if oldest.call.questions else "decision", oldest.at
    if run.idle_since and not run.dismissed and state_of(queries, run, lost_after) == "running":
        return "prompt", run.idle_since
    return None, None
