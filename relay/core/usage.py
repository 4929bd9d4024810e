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
    # The previous attempt's last reading, for as long as `current` could be a late one of that attempt.
    overtaken: Usage | None = None

    @property
    def total(self) -> Usage:
        return self.banked.plus(self.current)

    def begin(self, attempt: str) -> None:
        """A resumed attempt keeps its name, and its count runs on."""
        if attempt != self.attempt:
            self.attempt = attempt
            self.overtaken = self.current if self.current.tokens else None
            self.banked, self.current = self.total, NOTHING

    def read(self, reading: Usage) -> None:
        if reading.tokens < self.current.tokens:
            # The count started over, so `current` ended an attempt: the one already banked, or another.
            self.banked = self.total.minus(self.overtaken or NOTHING)
            self.overtaken = None
        elif self.current.tokens or (self.overtaken and reading.tokens < self.overtaken.tokens):
            self.overtaken = None
        self.current = reading

    def bill(self, usd: float) -> None:
        """Nothing is read from a zero, which a harness may also report for a call that failed."""
        if usd and usd < (self.current.usd or 0):
            self.banked = self.total
        if usd:
            self.current = Usage(usd=usd)

    def correct(self, total: Usage) -> None:
        """The harness's own total replaces the sum of the readings."""
        self.banked, self.overtaken = total.minus(self.current), None
