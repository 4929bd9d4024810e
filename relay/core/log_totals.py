"""Adds up a run's usage from its agent's log files.

The same work may appear in several files, and be reported by hooks as well. So each file is summed
separately, each thread takes the greatest sum of any file, and the result is only a lower bound for the run's
usage.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from relay.core.usage import NOTHING
from relay.dialects import facts
from relay.dialects.facts import Usage

THREADS_MAX = 200
# How many messages to remember. One message's rows are close together, but subagents' may come between.
RECENT_MAX = 32
NAME_CHARS_MAX = 200
# A forked session begins by copying its parent's rows, all within this time of its first row.
COPYING_SECONDS = 2

Value = TypeVar("Value")


class FileTotals(Struct, omit_defaults=True):
    """One log file's sums, and the context that its later rows rely on."""

    thread: str = ""
    model: str = ""
    forked: bool = False
    forked_at: float = 0
    # The latest messages, each with its usage and time, and the time of the newest one dropped from them.
    recent: dict[str, tuple[Usage, float]] = {}
    forgotten_at: float = 0
    # The latest running total that the thread reported.
    reading: Usage | None = None
    threads: dict[str, Usage] = {}

    def learn(self, context: facts.LogContext, at: float) -> None:
        self.model = context.model[:NAME_CHARS_MAX] or self.model
        # Ignore the context after a fork: it is the parent's, which the fork copied.
        if not self.forked:
            if context.thread and context.thread[:NAME_CHARS_MAX] != self.thread:
                self.thread, self.reading = context.thread[:NAME_CHARS_MAX], None
            self.forked, self.forked_at = context.forked, at

    def new_in_item(self, item: facts.Itemized, at: float) -> Usage:
        key = item.key[:NAME_CHARS_MAX]
        if not key:
            return item.usage
        if key not in self.recent and 0 < at <= self.forgotten_at:
            return NOTHING  # Compaction and resuming can write old rows again.
        before, _ = self.recent.get(key, (NOTHING, 0))
        now = greater(before, item.usage)
        if forgotten := _keep(self.recent, key, (now, at), RECENT_MAX):
            self.forgotten_at = max(self.forgotten_at, forgotten[1])
        return now.minus(before)

    def new_in_reading(self, reading: facts.Accrued, at: float) -> Usage:
        before, self.reading = self.reading, reading.total
        if self.forked and not reading.original and (before is None or at - self.forked_at < COPYING_SECONDS):
            return NOTHING
        if before is None or reading.total.tokens < before.tokens:
            # The running total began in another file, or was reset.
            return reading.latest or reading.total
        return excess(reading.total, before)


class LogTotals(Struct, omit_defaults=True):
    """One run's sums, over all of its log files."""

    itemized: Usage = NOTHING
    threads: dict[str, Usage] = {}
    # The totals that the agent states itself: their sum, and each session's lowest start and highest end.
    stated: Usage = NOTHING
    spans: dict[str, tuple[Usage, Usage]] = {}
    # Usage that a live log has added to the run, and that its hooks may still report again.
    ahead: Usage = NOTHING
    # The latest timestamp in the run's files.
    dated: str = ""

    @property
    def total(self) -> Usage:
        return greater(self.itemized, self.stated)

    def add(self, file: FileTotals, thread: str, usage: Usage) -> None:
        thread = thread[:NAME_CHARS_MAX]
        in_file = file.threads.get(thread, NOTHING)
        before = greater(in_file, self.threads.get(thread, NOTHING))
        in_file = in_file.plus(usage)
        now = greater(in_file, before)
        _keep(file.threads, thread, in_file, RECENT_MAX)
        _keep(self.threads, thread, now, THREADS_MAX)
        self.itemized = self.itemized.plus(now.minus(before))

    def state(self, stated: facts.Stated) -> None:
        session = stated.session[:NAME_CHARS_MAX]
        start, end = self.spans.get(session, (stated.before, stated.before))
        span = (_each(min, start, stated.before), greater(end, stated.total))
        _keep(self.spans, session, span, THREADS_MAX)
        self.stated = self.stated.plus(span[1].minus(span[0])).minus(end.minus(start))

    def not_yet_counted(self, reported: Usage) -> Usage:
        """Return the part of a hook's reported usage that the log has not already added."""
        new, self.ahead = excess(reported, self.ahead), excess(self.ahead, reported)
        return new


def greater(one: Usage, other: Usage) -> Usage:
    return _each(max, one, other)


def excess(usage: Usage, over: Usage) -> Usage:
    """Return `usage` minus `over`, with no count below zero."""
    return greater(usage, over).minus(over)


def _each(choose: Callable[[Any, Any], Any], one: Usage, other: Usage) -> Usage:
    pairs = zip(astuple(one), astuple(other), strict=True)
    counts: list[Any] = [None if a is b is None else choose(a or 0, b or 0) for a, b in pairs]
    return Usage(*counts)


def _keep(latest: dict[str, Value], key: str, value: Value, most: int) -> Value | None:
    """Insert as the newest entry. If that exceeds `most`, drop the oldest entry and return its value."""
    latest.pop(key, None)
    latest[key] = value
    return latest.pop(next(iter(latest))) if len(latest) > most else None
