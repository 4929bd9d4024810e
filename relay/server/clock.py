"""The clock by which things expire. It does not follow a jump of the system's clock at once."""

import logging
import time

from relay import units

# A smaller difference is taken for drift, or for skew between nodes.
JUMP_SECONDS_MIN = 5.0
# A jump forward is accepted once it has lasted this long.
SETTLE_SECONDS = 600.0
NOTICED_MAX = 10_000
# In the year 9999, the last that a timestamp can hold.
LAST_SECOND = 253_402_214_400

log = logging.getLogger(__name__)


class Clock:
    """Follows a jump forward only after a delay, and a jump back at once, since that expires nothing."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._offset = time.time() - self.started
        self._ahead_since: float | None = None
        # For each instant that was in the future, cut to its second: when it was first seen.
        self._noticed: dict[str, float] = {}

    def now(self) -> float:
        wall, steady = time.time(), time.monotonic()
        if (jump := wall - steady - self._offset) >= JUMP_SECONDS_MIN:
            if self._ahead_since is None:
                self._ahead_since = steady
                by = units.spell_duration(jump)
                log.warning("the clock jumped %s ahead: nothing expires unless that lasts", by)
            if steady - self._ahead_since < SETTLE_SECONDS:
                return steady + self._offset
        if abs(jump) >= JUMP_SECONDS_MIN:
            self._noticed = {}
        self._offset, self._ahead_since = wall - steady, None
        return wall

    def when(self, instant: str) -> float:
        """Convert an instant to this clock's time. A future instant counts from when it was first seen."""
        now, seconds = self.now(), units.to_seconds(instant)
        if (second := instant[:19]) in self._noticed or seconds >= now + JUMP_SECONDS_MIN:
            if len(self._noticed) >= NOTICED_MAX:
                self._noticed = dict(list(self._noticed.items())[NOTICED_MAX // 2 :])
            return self._noticed.setdefault(second, now)
        return seconds

    def age(self, instant: str) -> float:
        return self.now() - self.when(instant)

    def as_instant(self, seconds: float) -> str:
        """Convert a time on this clock to the instant that the system's clock will show then."""
        self.now()
        ahead = 0 if self._ahead_since is None else round(time.time() - time.monotonic() - self._offset)
        return units.to_instant(min(seconds + ahead, LAST_SECOND))
