"""The few things that the core knows about a run, whichever harness reported them."""

from typing import Any

from msgspec import Struct, json

from relay.text import has_mask

# Counts come from publishers, so bound them to keep every sum exact as a float and finite in JSON.
COUNT_MAX = 1 << 48
PATH_CHARS_MAX = 1024
# The class of a request to accept a plan, which only a person may do. The plan is `input["plan"]`.
PLAN = "plan"
_MCP_PREFIX = "mcp__"
_CLASSES = {"execute": "command", "edit": "write", "delete": "write", "move": "write", "fetch": "network"}


def mcp_tool(server: str, tool: str) -> str:
    return f"{_MCP_PREFIX}{server}__{tool}"


def class_of(name: str) -> str:
    """Return the class of call for an ACP kind or an MCP tool's name, and "" for any other name."""
    return "mcp" if name.startswith(_MCP_PREFIX) else _CLASSES.get(name, "")


def directory_of(value: object) -> str:
    """Return the value if it is an absolute path of a sensible length, and otherwise ""."""
    return value if isinstance(value, str) and value.startswith("/") and len(value) <= PATH_CHARS_MAX else ""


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


class Prompted(Struct):
    """A person gave the agent something to do. The first prompt is the run's goal."""

    text: str


class Said(Struct):
    """Text from the model. With `continues`, it extends the last text. An empty text ends the last one."""

    text: str
    continues: bool = False
    # The id of the model's answer, if the harness has one. Text continues only within the same answer.
    answer: str = ""


class Working(Struct):
    """The agent is working, possibly without a prompt from a person.

    A `subagent` that `starts`, or that works after the turn's end, keeps the run busy until `TaskStopped`.
    """

    subagent: str = ""
    starts: bool = False


class Erred(Struct):
    """An error's text. It becomes the run's error if the turn then fails with no further work."""

    text: str


class TurnEnded(Struct):
    """The turn is over. The run waits for a prompt as soon as no subagent is working."""

    failed: bool = False
    # The harness says that no subagent is working.
    no_subagents: bool = False


class Attached(Struct):
    """What an adapter says about itself. A field that is None keeps its earlier value."""

    # The adapter stays connected while the agent lives, so a run without a connection is lost.
    stays: bool | None = None
    # A sentence for people that says when the agent reads a message.
    reads_messages: str | None = None


class Ended(Struct):
    """The run ended. With `assumed`, the harness gave no outcome, so the last turn decides it."""

    outcome: str | None
    failed: bool = False
    assumed: bool = False


class Stored(Struct, frozen=True, array_like=True):
    """A reference to a large call's `reason`, `input` and `scopes`, which only the record `seq` holds."""

    seq: int
    # Their approximate size in memory.
    bytes: int
    digest: str
    summary: str
    masked: bool = False
    fingerprint: str = ""


class Asked(Struct, omit_defaults=True, gc=False):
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
    # A second name for the tool, which only deny and ask rules match.
    kind: str = ""
    # Where the agent works, if the harness says. Rules start relative paths from there.
    directory: str = ""
    # A warning for the person who decides, about how this agent treats an answer.
    caveat: str = ""
    # The subagent that asks. Its requests outlive its parent's turn, and end with its own `TaskStopped`.
    subagent: str = ""
    # The fields of `input` that the adapter can change before the call runs.
    editable: list[str] = []
    # For a question: the length of `input["questions"]`. It is 0 for a call.
    questions: int = 0
    # Set by the core, which then empties `reason`, `input` and `scopes`.
    stored: Stored | None = None
    # `relay redact` changed the call after it was made, so it can only be denied.
    redacted: bool = False

    @property
    def masked(self) -> bool:
        """Whether a secret was masked or redacted. Such a call matches no allow rule, grant or other call."""
        if self.redacted or (self.stored and self.stored.masked):
            return True
        return has_mask(json.encode((self.tool, self.reason, self.input, self.scopes)))

    @property
    def stored_seq(self) -> int:
        return self.stored.seq if self.stored else 0

    @property
    def stored_bytes(self) -> int:
        return self.stored.bytes if self.stored else 0


class Detailed(Struct):
    """The full content of a call whose shortened request follows on this stream."""

    call: Asked


class Settled(Struct):
    """The harness reports how a request ended. With no `task`, the request may be in any task."""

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
    """Usage to add. `partial` says that the harness leaves some of the run's usage out."""

    usage: Usage
    model: str = ""
    partial: bool = False


class Counted(Struct):
    """A running total for `key`, such as one message or one subagent. A repeat adds nothing."""

    key: str
    usage: Usage
    model: str = ""
    partial: bool = False
    # The total covers the session from its start, so it includes any usage imported from its log.
    from_start: bool = False


class Delivered(Struct):
    """The agent has been given the message that has this seq."""

    message: int


class Billed(Struct):
    """A task's cost so far. A figure lower than the last means that the count restarted."""

    task: str
    usd: float


class Metered(Struct):
    """The usage so far of a task's current attempt."""

    task: str
    usage: Usage


class Attempted(Struct):
    """A task began, or resumed, the attempt of this name."""

    task: str
    attempt: str


class TaskStopped(Struct):
    """A task stopped. Its open requests are closed, unless it is `parked` to wait for a decision."""

    task: str
    total: Usage | None = None
    parked: bool = False
    resumable: bool = False


class LogContext(Struct):
    """Context for the later rows of a log, which do not repeat it. An empty field keeps its value."""

    thread: str = ""
    model: str = ""
    # The session is a fork, so its log also contains its parent's usage.
    forked: bool = False
    partial: bool = False


class Itemized(Struct):
    """From a log: the usage of the message `key`, which several rows may repeat."""

    key: str
    usage: Usage
    model: str = ""
    thread: str = ""


class Accrued(Struct):
    """From a log: the thread's total usage, and the part of it from the latest model call."""

    total: Usage
    latest: Usage | None = None
    # This kind of row is never copied into a fork's log, so the usage is this thread's own.
    original: bool = False


class Stated(Struct):
    """From a log: the agent's own total for a session. `before` is the part that predates this log."""

    session: str
    total: Usage
    before: Usage
    model: str = ""


Logged = LogContext | Itemized | Accrued | Stated
Activity = Prompted | Said | Working | Erred | TurnEnded | Attached
Fact = (
    (Started | Ended | Activity | Delivered)
    | (Asked | Detailed | Settled | Called)
    | (Spent | Counted | Billed | Metered | Attempted | TaskStopped | Logged)
)
