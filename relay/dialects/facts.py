"""The few things that the core knows about a run, whichever harness reported them."""

from typing import Any

from msgspec import Struct

# Counts come from publishers: the bound keeps every sum exact as a float and finite in JSON.
COUNT_MAX = 1 << 48


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = None

    @classmethod
    def of(cls, input: int, output: int, read: int = 0, write: int = 0, usd: float | None = None) -> "Usage":
        """Usage as a publisher reported it, brought within bounds."""
        if not (input | output | read | write) >> 48 and usd is None:
            return cls(input, output, read, write)
        input, output, read, write = (min(max(n, 0), COUNT_MAX) for n in (input, output, read, write))
        return cls(input, output, read, write, usd and min(max(usd, 0.0), COUNT_MAX))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: "Usage", sign: int = 1) -> "Usage":
        return Usage(
            self.input_tokens + sign * other.input_tokens,
            self.output_tokens + sign * other.output_tokens,
            self.cache_read_tokens + sign * other.cache_read_tokens,
            self.cache_write_tokens + sign * other.cache_write_tokens,
            self.usd if other.usd is None else round((self.usd or 0) + sign * other.usd, 9),
        )

    def minus(self, other: "Usage") -> "Usage":
        return self.plus(other, -1)


class Started(Struct):
    """The harness began work on `goal`."""

    goal: str = ""


class Ended(Struct):
    outcome: str | None
    failed: bool = False


class Stored(Struct, frozen=True, array_like=True):
    """Where a large call's `reason`, `input` and `scopes` are: in the record `seq`, and nowhere else."""

    seq: int
    # About what they take in memory.
    bytes: int
    digest: str
    summary: str


class Asked(Struct, omit_defaults=True):
    """A call waits for a person. `task` and `id` together name it within its run."""

    id: str
    tool: str
    reason: str = ""
    input: dict[str, Any] = {}
    task: str = ""
    category: str = ""
    # The harness shortened `input`, so it may hide something.
    cut: bool = False
    # The scopes beyond `once` that the harness honours, each with what it would cover.
    scopes: dict[str, str] = {}
    # Set by the core, which then empties those three.
    stored: Stored | None = None

    @property
    def stored_seq(self) -> int:
        return self.stored.seq if self.stored else 0

    @property
    def stored_bytes(self) -> int:
        return self.stored.bytes if self.stored else 0


class Detailed(Struct):
    """The whole of a call that this stream is about to ask for in short."""

    call: Asked


class Settled(Struct):
    """The harness says how a request came out. With no `task`, any task's request may be meant."""

    id: str
    allowed: bool | None
    task: str | None = None
    by: str = ""
    # Nobody was asked: an earlier, wider approval let the call through.
    granted: bool = False


class Called(Struct):
    tool: str
    input: dict[str, Any]


class Spent(Struct):
    """Usage to add."""

    usage: Usage


class Metered(Struct):
    """All that a task's current attempt has used so far."""

    task: str
    usage: Usage


class Attempted(Struct):
    """A task began, or resumed, the attempt of this name."""

    task: str
    attempt: str


class TaskStopped(Struct):
    """A task stopped. Unless it is parked, nobody waits for its requests any more."""

    task: str
    total: Usage | None = None
    parked: bool = False
    resumable: bool = False


Fact = Started | Ended | Asked | Detailed | Settled | Called | Spent | Metered | Attempted | TaskStopped
