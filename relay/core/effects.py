"""The side effects of commands, which the daemon carries out once their records are durable."""

from collections import Counter

from msgspec import Struct, field

from relay.core.model import Approval, Run
from relay.core.usage import Consumption
from relay.dialects.facts import Asked
from relay.wire import Message


class Outgoing(Struct):
    """A message for one stream of a run, or for all of them."""

    run: str
    stream: str | None
    message: Message


class Effects(Struct):
    """The records and side effects of consecutive commands that are committed together."""

    records: list[bytes] = []
    outgoing: list[Outgoing] = []
    # What changed. These are the live objects, which later commands may change again.
    runs: dict[str, Run] = {}
    approvals: dict[int, Approval] = {}
    # New pending requests. Imported requests are never pending.
    asked: list[Approval] = []
    # Earlier pending requests, which a new allow with scope `run` may now cover.
    to_judge_again: list[Approval] = []
    rules_changed: bool = False
    # The full content of the calls that were set aside, by their record's seq.
    calls: dict[int, Asked] = {}
    # For metrics: each line's event type, decisions by (how, allow), their waits, and usage before and after.
    kinds: list[type] = []
    decisions: Counter[tuple[str, bool]] = field(default_factory=Counter)
    waits: list[float] = []
    usages: list[tuple[Run, Consumption, Consumption]] = []
