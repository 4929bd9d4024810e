"""Chooses which whole segments to give up."""

from collections.abc import Callable
from itertools import pairwise, takewhile

from msgspec import Struct

from relay.journal.format import FORMAT
from relay.journal.journal import Journal
from relay.journal.segments import Segment, read_header
from relay.units import to_seconds

# What an empty index and its log take. It is not counted, or a small limit would keep nothing.
FIXED_BYTES = 256 << 10


class Limits(Struct, frozen=True):
    size: int | None
    age: float | None
    now: float
    # The time that an instant stands for, which is never in the future.
    when: Callable[[str], float] = to_seconds


def first_to_keep(journal: Journal, limits: Limits, other_bytes: int, horizon: int) -> int:
    """The seq at which the journal should begin. The newest segment always stays.

    `other_bytes` are the rest of the data directory, which holds what the records from `horizon` on did.
    """
    sizes = journal.sizes()
    counted = _counted(journal, sizes, other_bytes) if limits.size else 0
    per_record = counted / max(journal.tip.head + 1 - horizon, 1)
    first, segment_bytes = 1, sum(sizes.values())
    for segment, following in pairwise(sizes):
        records = journal.tip.head + 1 - max(segment.first, horizon)
        total = segment_bytes + per_record * records
        if (limits.size is None or total <= limits.size) and not _is_old(journal, segment, limits):
            break
        first, segment_bytes = following.first, segment_bytes - sizes[segment]
    return first


def _counted(journal: Journal, sizes: dict[Segment, int], other_bytes: int) -> int:
    """Under format 1 only segments counted. The rest comes in by degrees, so an upgrade deletes nothing."""

    def is_new(segment: Segment) -> bool:
        return (header := read_header(journal.directory, segment)) is None or header.format == FORMAT

    counted, closed = max(0, other_bytes - FIXED_BYTES), list(sizes)[:-1]
    if counted and closed and not is_new(closed[0]):
        return min(counted, sum(sizes[segment] for segment in takewhile(is_new, reversed(closed))))
    return counted


def _is_old(journal: Journal, segment: Segment, limits: Limits) -> bool:
    """A segment was closed when the next one was started, unless the clock was wrong just then."""
    if limits.age is None:
        return False
    started = (
        read_header(journal.directory, other) for other in journal.segments if other.first >= segment.first
    )
    own, closed = next(started, None), limits.now
    for header in started:
        if header is None:
            break
        closed = min(closed, limits.when(header.created))
        if to_seconds(header.created) <= limits.now:
            break
    if own and to_seconds(own.created) <= limits.now:
        closed = max(closed, to_seconds(own.created))
    return closed <= limits.now - limits.age
