"""Turns cumulative readings into what a task has spent, across attempts, restarts and late reports."""

from msgspec import Struct

from relay.dialects.facts import Usage

NOTHING = Usage()


class Consumption(Struct, frozen=True):
    """All of a run's usage that its cost depends on, at one moment."""

    usage: Usage
    models: dict[str, Usage]
    model: str
    # The part of `usage` that the agent's own totals in its logs cover.
    stated: Usage


class Meter(Struct):
    """One task's usage: `banked` from earlier attempts, and the `current` attempt's last reading."""

    attempt: str | None = None
    banked: Usage = NOTHING
    current: Usage = NOTHING
    # The previous attempt's last reading, kept while `current` could still be a late report from that
    # attempt.
    overtaken: Usage | None = None

    @property
    def total(self) -> Usage:
        return self.banked.plus(self.current)

    def begin(self, attempt: str) -> None:
        """Start counting a new attempt. A resumed attempt has the same name, and keeps its count."""
        if attempt != self.attempt:
            self.attempt = attempt
            self.overtaken = self.current if self.current.tokens else None
            self.banked, self.current = self.total, NOTHING

    def read(self, reading: Usage) -> None:
        if reading.tokens < self.current.tokens:
            # The count was reset, so `current` was an attempt's final reading. If that attempt is already
            # banked, this replaces its earlier reading.
            self.banked = self.total.minus(self.overtaken or NOTHING)
            self.overtaken = None
        elif self.current.tokens or (self.overtaken and reading.tokens < self.overtaken.tokens):
            self.overtaken = None
        self.current = reading

    def bill(self, usd: float) -> None:
        """Take in the task's total cost. Zero is ignored, since a harness may report it for a failed call."""
        if usd and usd < (self.current.usd or 0):
            self.banked = self.total
        if usd:
            self.current = Usage(usd=usd)

    def correct(self, total: Usage) -> None:
        """The harness's own total replaces the sum of the readings."""
        self.banked, self.overtaken = total.minus(self.current), None
