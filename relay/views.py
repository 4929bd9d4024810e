"""Runs and approvals as the HTTP routes show them, for the daemon and its clients."""

from typing import Any, Literal

from msgspec import Struct, field

# For callers' type hints. `RunView.state` is a plain str, so that a future state breaks no client.
RunState = Literal["running", "waiting", "ended", "lost"]


class MessageView(Struct, kw_only=True):
    """A message to a run. `state` is `waiting`, `delivered` or `unconfirmed`.

    `text` may be cut short. The message's record has all of it.
    """

    seq: int
    at: str
    by: str
    text: str
    state: str
    expires_at: str
    delivered_at: str | None


class RunView(Struct, kw_only=True):
    run: str
    labels: dict[str, str]
    state: str
    connected: bool
    outcome: str | None
    failed: bool
    events: int
    rejected: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    usd: float | None
    owner: str
    dialect: str
    goal: str
    doing: str
    pending: int
    cancelled: bool
    started_at: str
    last_at: str
    ended_at: str | None
    # How the run stands against its budget, where it has one.
    budget: dict[str, Any] | None = None
    # Whether `usd` comes from the daemon's prices, and not from the harness.
    usd_estimated: bool = False
    model: str = ""
    # The harness reports only a part of its usage, so the totals are lower bounds.
    usage_partial: bool = False
    # What the run waits for: `decision`, `answer` or `prompt`.
    needs: str | None = None
    needs_since: str | None = None
    # The run's turn has ended, whether or not a person has dismissed it.
    idle: bool = False
    last_said: str = ""
    # Why the run or its latest turn failed, if the harness says.
    error: str = ""
    takes: list[str] = []
    # The adapter's description of when its agent reads a message.
    reads_messages: str = ""
    # The waiting messages and the latest closed ones, oldest first.
    messages: list[MessageView] = []


class DecisionView(Struct, kw_only=True):
    seq: int
    at: str
    allow: bool
    scope: str
    by: str
    how: str
    note: str
    rule: str | None
    # `decision`, `answer` or `edit`.
    kind: str = "decision"


class SettlementView(Struct, kw_only=True):
    """How the harness says that a request came out. `by` is its own claim, and is not verified."""

    allowed: bool | None
    by: str
    granted: bool


class ApprovalView(Struct, kw_only=True):
    approval: int
    run: str
    id: str
    tool: str
    state: str
    allow: bool | None
    by: str | None
    how: str | None
    at: str
    stream: str
    pos: int
    dialect: str
    task: str
    class_: str = field(name="class")
    reason: str
    input: dict[str, Any]
    cut: bool
    scopes: dict[str, str]
    labels: dict[str, str]
    # Whether the stream that asked is connected to this daemon.
    connected: bool
    deadline: str | None
    decision: DecisionView | None
    settlement: SettlementView | None
    closed_at: str | None
    # The name of the token that the run belongs to.
    owner: str = ""
    # Whether the request was imported.
    history: bool = False
    caveat: str = ""
    # For a pending request, a sentence on why no rule decided it. May be empty.
    why: str = ""
    subagent: str = ""
    # A second name for the tool, which only deny and ask rules match.
    tool_kind: str = ""
    # Where the agent works, if its harness says.
    directory: str = ""
    editable: list[str] = []
    # `masked`: a secret was taken out of the call. `redacted`: `relay redact` did that, so it can only be
    # denied.
    masked: bool = False
    redacted: bool = False
    edited_input: dict[str, Any] | None = None
    # Each question has `text`, `options` and `multiple`, and has its own list in `answers`.
    questions: list[dict[str, Any]] | None = None
    answers: list[list[str]] | None = None


class RunTotals(Struct):
    runs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    # How many runs have an estimated cost, have only lower bounds, and have tokens that `usd` leaves out.
    estimated_runs: int = 0
    partial_runs: int = 0
    unpriced_runs: int = 0


class RuleView(Struct, kw_only=True):
    """A rule in force. `source` is `file` or `journal`. A rule from the file has no `seq`, `at` or `by`."""

    name: str
    action: str
    source: str
    seq: int | None = None
    at: str | None = None
    by: str | None = None
    expires_at: str | None = None
    uses: int
    used_at: str | None
    # The keys of the rule's `[[rule]]` table, then descriptions of the calls and the runs that it matches.
    rule: dict[str, Any]
    calls: str
    runs: str
    # If the token that added the rule was limited to some tokens' runs, the rule has that same limit.
    runs_of: list[str] | None = None
    # A sentence for each pattern in the rule's `token` that fits no publishing token.
    warnings: list[str] = []


class RuleList(Struct):
    rules: list[RuleView]
    # False where the operator has turned the journal's rules off.
    may_add: bool


class Coverage(Struct):
    """The past requests that were left to people, and that a rule would have allowed."""

    requests: int = 0
    # How many of those requests were denied or edited, and how many are still waiting.
    denied: int = 0
    waiting: int = 0
    # A few of the calls, the denied ones first.
    examples: list[str] = []
    # The figures as a sentence.
    text: str = ""


class ProposalView(Struct, kw_only=True):
    """A proposed rule, which `add_rule` accepts unchanged. `risk` is a warning, or empty."""

    rule: dict[str, Any]
    covers: str
    runs: str
    risk: str = ""
    past: Coverage


class Reach(Struct):
    """The rules that would allow a request within one reach: `run`, `project` or `token`."""

    name: str
    text: str
    proposals: list[ProposalView]


class Proposals(Struct):
    """`why_not` says why no rule can be made, or why those in `reaches` cover only a part of the call."""

    reaches: list[Reach]
    why_not: str = ""


class Suggestions(Struct):
    """Of the `requests` that were looked at, all the suggestions together would have decided `saved`."""

    suggestions: list[ProposalView]
    requests: int
    saved: int


class RunPage(Struct, omit_defaults=True):
    head: int
    runs: list[RunView]
    cursor: str | None
    totals: RunTotals | None = None


class ApprovalPage(Struct):
    head: int
    approvals: list[ApprovalView]
    cursor: str | None


class PublisherView(Struct):
    """Describes a publishing token, with the relay's time and the dialects that the relay reads."""

    name: str
    expires_at: str | None
    now: str
    dialects: list[str]
    # A sentence for each quota that the token has used up.
    quotas_reached: list[str] = []
