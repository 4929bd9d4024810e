"""How much each publishing token may use, and how many of a stream's lines fit into that."""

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
    """Each token that it names has these limits to itself. Labels cannot select: agents choose their own."""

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
    """Each limit comes from the first quota that names the token and sets it."""
    return {
        limit: int(most)
        for quota in reversed(quotas)
        if fits(quota.token, token)
        for limit in LIMITS
        if (most := getattr(quota, limit)) is not None
    }


def fitting_lines(events: Sequence[Event | NotAnEvent], waiting: Iterable[facts.Asked], room: int) -> int:
    """How many of these lines can be taken together, so that at most `room` more requests wait after them.

    `waiting` are the run's own. A request fits if a later line closes it or one of those, since a stream
    would otherwise be stuck in front of the very line that makes room.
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
