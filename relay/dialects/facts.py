"""The few things that the core knows about a run, whichever harness reported them."""

from typing import Any

from msgspec import Struct, json

from relay.text import has_mask

# Counts come from publishers: the bound keeps every sum exact as a float and finite in JSON.
COUNT_MAX = 1 << 48
PATH_CHARS_MAX = 1024
# The class of a request to accept a plan, which only a person may do. The plan is `input["plan"]`.
PLAN = "plan"
_MCP_PREFIX = "mcp__"
_CLASSES = {"execute": "command", "edit": "write", "delete": "write", "move": "write", "fetch": "network"}


def mcp_tool(server: str, tool: str) -> str:
    return f"{_MCP_PREFIX}{server}__{tool}"


def class_of(name: str) -> str:
    """The class of call that an ACP kind, or an MCP tool's name, stands for. Empty for any other name."""
    return "mcp" if name.startswith(_MCP_PREFIX) else _CLASSES.get(name, "")


def directory_of(value: object) -> str:
    """For `Asked.directory`. Anything but an absolute path of a sensible length says nothing."""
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
    """The model's words, or with `continues`, more of them. No words at all mark the end of the last."""

    text: str
    continues: bool = False
    # Where the harness names each of the model's answers: words continue only those of the same answer.
    answer: str = ""


class Working(Struct):
    """The agent is at work, though no person may have asked it to be.

    A `subagent` that `starts`, or that works after the turn's end, keeps the run busy until `TaskStopped`.
    """

    subagent: str = ""
    starts: bool = False


class Erred(Struct):
    """The harness's words on an error. If the turn then fails with no further work, this is why."""

    text: str


class TurnEnded(Struct):
    """The agent waits for a prompt, once no subagent is `Working`."""

    failed: bool = False
    # The harness says that none is.
    no_subagents: bool = False


class Attached(Struct):
    """What an adapter says of itself. None leaves what it said before."""

    # It stays connected for as long as the agent lives, so a run without a connection is lost.
    stays: bool | None = None
    # A sentence for people, on when the agent reads a message.
    reads_messages: str | None = None


class Ended(Struct):
    """With `assumed`, the harness does not say how it went, and the last turn decides."""

    outcome: str | None
    failed: bool = False
    assumed: bool = False


class Stored(Struct, frozen=True, array_like=True):
    """Where a large call's `reason`, `input` and `scopes` are: in the record `seq`, and nowhere else."""

    seq: int
    # About what they take in memory.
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
    # What this agent cannot do with an answer, for the person who gives it.
    caveat: str = ""
    # The subagent that asks. Its requests outlive its parent's turn, and end with `TaskStopped` of this name.
    subagent: str = ""
    # The fields of `input` that the adapter can change before the call runs.
    editable: list[str] = []
    # For a question, how many `input["questions"]` holds.
    questions: int = 0
    # Set by the core, which then empties `reason`, `input` and `scopes`.
    stored: Stored | None = None
    # `relay redact` changed the call after it was made, so it can only be denied.
    redacted: bool = False

    @property
    def masked(self) -> bool:
        """Whether a secret was taken out. No rule or grant allows such a call, and it is like no other."""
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
    """Usage to add. `partial` says that the harness leaves some of the run's usage out."""

    usage: Usage
    model: str = ""
    partial: bool = False


class Counted(Struct):
    """All that `key`, such as one message or one subagent, has used so far. A repeat adds nothing."""

    key: str
    usage: Usage
    model: str = ""
    partial: bool = False
    # The count reaches back to the session's beginning, so it includes what an import of its log brought.
    from_start: bool = False


class Delivered(Struct):
    """The agent has been given the message that has this seq."""

    message: int


class Billed(Struct):
    """All that a task has cost so far. A lower figure than before means that the count started over."""

    task: str
    usd: float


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


class LogContext(Struct):
    """What the later rows of a log leave unsaid. An empty field leaves what was said before."""

    thread: str = ""
    model: str = ""
    # The session is a fork, and its log also tells of what its parent used.
    forked: bool = False
    partial: bool = False


class Itemized(Struct):
    """In a log, what the message `key` used. Its rows may repeat that."""

    key: str
    usage: Usage
    model: str = ""
    thread: str = ""


class Accrued(Struct):
    """In a log, all that the thread has used, and the part of it that its latest call took."""

    total: Usage
    latest: Usage | None = None
    # A fork never copies such a row from its parent.
    original: bool = False


class Stated(Struct):
    """In a log, the agent's own total for a session, which stood at `before` where that log takes it up."""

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
