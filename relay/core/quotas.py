"""The quotas of publishing tokens, and how many of a stream's lines fit within them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from relay.core.matching import Patterns, check_tokens, fits
from relay.dialects import facts
from relay.dialects.base import Event
from relay.dialects.decoding import NotAnEvent
from relay.units import Size

Limit = Literal["connections", "runs", "requests", "bytes_per_day"]
LIMITS: tuple[Limit, ...] = get_args(Limit)

Count = Annotated[int, Meta(ge=1, le=1 << 53)]


class Quota(Struct, kw_only=True, forbid_unknown_fields=True):
    """Limits that apply to each matching token separately.

    A quota cannot select by label, because agents choose their own labels.
    """

    token: Patterns | None = None
    connections: Count | None = None
    runs: Count | None = None
    requests: Count | None = None
    bytes_per_day: Size | None = None

    def __post_init__(self) -> None:
        check_tokens(self.token)
        if all(getattr(self, limit) is None for limit in LIMITS):
            raise ValueError(f"a quota needs a limit: set any of {', '.join(LIMITS)}")


def limits_of(quotas: Sequence[Quota], token: str) -> dict[Limit, int]:
    """Return a token's limits. Each comes from the first quota that matches the token and sets it."""
    return {
        limit: int(most)
        for quota in reversed(quotas)
        if fits(quota.token, token)
        for limit in LIMITS
        if (most := getattr(quota, limit)) is not None
    }


def fitting_lines(events: Sequence[Event | NotAnEvent], waiting: Iterable[facts.Asked], room: int) -> int:
    """Return how many of these lines can be taken while adding at most `room` waiting requests.

    `waiting` are the run's open requests. A request also fits if a later line closes it or another request.
    Otherwise a stream could be stuck just before the line that makes room.
    """
    tasks_by_id: dict[str, set[str]] = defaultdict(set)
    for call in waiting:
        tasks_by_id[call.id].add(call.task)
    open = sum(map(len, tasks_by_id.values()))
    most, count = open + max(room, 0), 0
    for number, event in enumerate(events, 1):
        for fact in event.facts() if isinstance(event, Event) else ():
            if isinstance(fact, facts.Asked | facts.Settled):
                before = tasks_by_id[fact.id]
                tasks = before if fact.task is None else {fact.task}
                tasks_by_id[fact.id] = before | tasks if isinstance(fact, facts.Asked) else before - tasks
                open += len(tasks_by_id[fact.id]) - len(before)
            elif isinstance(fact, facts.Ended):
                tasks_by_id.clear()
                open = 0
        if open <= most:
            count = number
    return count
