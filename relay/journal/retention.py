"""Chooses which whole segments retention removes."""

from collections.abc import Callable
from itertools import pairwise, takewhile

from msgspec import Struct

from relay.journal.format import FORMAT
from relay.journal.journal import Journal
from relay.journal.segments import Segment, read_header
from relay.units import to_seconds

# The size of an empty index and its WAL. It is not counted, or a small size limit would keep nothing.
FIXED_BYTES = 256 << 10


class Limits(Struct, frozen=True):
    size: int | None
    age: float | None
    now: float
    # Converts an instant to seconds. The daemon's `Clock.when` also corrects instants from the future.
    when: Callable[[str], float] = to_seconds


def first_to_keep(journal: Journal, limits: Limits, other_bytes: int, horizon: int) -> int:
    """Return the seq at which the journal should begin. The newest segment always stays.

    `other_bytes` is the size of the rest of the data directory. It is taken to be spread evenly over the
    records from `horizon` on.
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
    """Return how much of `other_bytes` counts towards the size limit.

    Format 1 counted only segments. While any of its segments remain, the rest is phased in as new segments
    close, so that an upgrade deletes nothing.
    """

    def is_new(segment: Segment) -> bool:
        return (header := read_header(journal.directory, segment)) is None or header.format == FORMAT

    counted, closed = max(0, other_bytes - FIXED_BYTES), list(sizes)[:-1]
    if counted and closed and not is_new(closed[0]):
        return min(counted, sum(sizes[segment] for segment in takewhile(is_new, reversed(closed))))
    return counted


def _is_old(journal: Journal, segment: Segment, limits: Limits) -> bool:
    """Whether the segment was closed longer ago than the age limit.

    It was closed when the next segment began. If that date is in the future, a later segment's is used.
    """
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
