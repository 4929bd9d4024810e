"""What one publishing token uses, and whether it has room for more."""

import logging
import time
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import Protocol

from relay.core.model import Run
from relay.core.quotas import LIMITS, Limit, fitting_lines
from relay.dialects.decoding import decode_lines
from relay.server.quotas.daily_bytes import DailyBytes
from relay.server.state.hub import RECORD_BYTES
from relay.server.state.queries import Queries

LOG_SECONDS = 60
# Clients tell a quota's refusal from a proxy's by `wire.OVER_QUOTA`, which `_explain` must include.
_WORDS: dict[Limit, str] = {
    "connections": "connections",
    "runs": "runs that have not ended",
    "requests": "requests that wait for a decision",
    "bytes_per_day": "bytes a day, until 00:00 UTC",
}

log = logging.getLogger(__name__)


class Held(Protocol):
    """A stream whose next lines are over a quota."""

    limit: Limit

    def retry(self, has_room: bool) -> None: ...


class Account:
    def __init__(
        self,
        token: str,
        limits: dict[Limit, int],
        queries: Queries,
        daily_bytes: DailyBytes,
        refusals: Counter[Limit],
    ) -> None:
        self.limits = limits
        # Streams that wait for room, longest-waiting first.
        self.held: dict[Held, None] = {}
        self._token = token
        self._queries = queries
        self._daily_bytes = daily_bytes
        self._refusals = refusals
        # How many connections each run and stream has. A stream has two while one replaces the other.
        self._connections: Counter[tuple[str, str]] = Counter()
        # The ids of all the token's runs that have not ended, and perhaps of some that have.
        self._run_ids: set[str] = set()
        self._quiet_until: dict[Limit, float] = {}

    @property
    def limits_lines(self) -> bool:
        return "requests" in self.limits or "bytes_per_day" in self.limits

    def arrive(self, run: str, stream: str) -> None:
        self._connections[run, stream] += 1

    def leave(self, run: str, stream: str) -> None:
        self._connections[run, stream] -= 1
        if not self._connections[run, stream]:
            del self._connections[run, stream]

    def note(self, run: Run) -> None:
        (self._run_ids.discard if run.ended else self._run_ids.add)(run.id)

    def used(self, limit: Limit) -> int:
        match limit:
            case "connections":
                return self._connections.total()
            case "runs":
                connected = {id for id, _ in self._connections}
                opening = [id for id in connected - self._run_ids if not self._queries.run(id)]
                return len(self._live_runs()) + len(opening)
            case "requests":
                return sum(map(self._queries.pending_count, self._live_runs()))
            case "bytes_per_day":
                return self._daily_bytes.of(self._token)

    def is_full(self, limit: Limit) -> bool:
        return limit in self.limits and self.used(limit) >= self.limits[limit]

    def reached(self) -> list[str]:
        return [self._explain(limit) for limit in LIMITS if self.is_full(limit)]

    def limit_on_opening(self, run_id: str, stream: str) -> Limit | None:
        """Return the quota that keeps this stream from connecting, if any.

        For a run that has begun, only `connections` applies: it must still learn of decisions and cancels.
        """
        if not self.limits:
            return None
        replaces = self._connections[run_id, stream] == 1
        if not replaces and self.is_full("connections"):
            return "connections"
        if not self._queries.loaded:
            return None
        if (run := self._queries.run(run_id)) and not run.ended:
            return None
        if not run and any(id == run_id for id, _ in self._connections):
            return None
        return "runs" if self.is_full("runs") else "bytes_per_day" if self.is_full("bytes_per_day") else None

    def fit(self, run_id: str, lines: list[bytes], dialect: str, history: bool) -> tuple[int, Limit]:
        """Return how many of a stream's next lines fit the quotas, and which quota holds up the rest."""
        if "bytes_per_day" in self.limits:
            if (room := self.limits["bytes_per_day"] - self.used("bytes_per_day")) <= 0:
                return 0, "bytes_per_day"
            # Accept the line that crosses the quota, or a line larger than the whole quota would wait
            # forever.
            sizes = list(accumulate(len(line) + RECORD_BYTES for line in lines))
            lines = lines[: bisect_left(sizes, room) + 1]
        if history or "requests" not in self.limits or not self._queries.loaded:
            return len(lines), "requests"
        events = decode_lines(list(lines), dialect)
        # Most lines ask for no approval, and then pending requests need not be counted.
        if fitting_lines(events, (), 0) == len(lines):
            return len(lines), "requests"
        run = self._queries.run(run_id)
        waiting = [approval.call for approval in self._queries.pending(run)] if run else []
        return fitting_lines(events, waiting, self.limits["requests"] - self.used("requests")), "requests"

    def refuse(self, limit: Limit) -> str:
        """Count and log a refusal, and return what the publisher is told."""
        self._refusals[limit] += 1
        if time.monotonic() >= self._quiet_until.get(limit, 0):
            self._quiet_until[limit] = time.monotonic() + LOG_SECONDS
            log.warning("%s", self._explain(limit))
        return self._explain(limit)

    def retry_held(self) -> None:
        full: dict[Limit, bool] = {}
        for held in list(self.held):
            # A full quota stays full for the rest of this loop, so it is not counted again.
            full[held.limit] = full.get(held.limit) or self.is_full(held.limit)
            held.retry(not full[held.limit])

    def _explain(self, limit: Limit) -> str:
        return f"the token {self._token} is at its quota of {self.limits[limit]:,} {_WORDS[limit]}"

    def _live_runs(self) -> list[Run]:
        # `note` hears of a run only after its commit. A newer run has a connection, so include those too.
        ids = self._run_ids | {id for id, _ in self._connections}
        runs = [run for run in map(self._queries.live_run, ids) if run and run.owner == self._token]
        self._run_ids = {run.id for run in runs}
        return runs
