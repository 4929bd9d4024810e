"""Recent event rates, for the dashboard's chart."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from relay.core.commands import Publish

BUCKET_SECONDS = 2
BUCKETS = 60


class Activity:
    """Counts events by publishing token, so that a page's chart covers only the runs that it may see."""

    def __init__(self) -> None:
        self._by_owner: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def count(self, command: Publish, size: int) -> None:
        counts = self._by_owner[command.owner]
        counts[_current_bucket()] += len(command.lines)
        if len(counts) > BUCKETS + 1:
            del counts[min(counts)]

    def rates(self, sees: Callable[[str], bool]) -> list[float]:
        """Events a second in each of the last full buckets, oldest first."""
        current = _current_bucket()
        buckets = range(current - BUCKETS, current)
        for owner in [owner for owner, counts in self._by_owner.items() if max(counts) < buckets[0]]:
            del self._by_owner[owner]
        seen = [counts for owner, counts in self._by_owner.items() if sees(owner)]
        return [sum(counts.get(bucket, 0) for counts in seen) / BUCKET_SECONDS for bucket in buckets]


def _current_bucket() -> int:
    return int(time.monotonic() // BUCKET_SECONDS)
