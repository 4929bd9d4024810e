"""What applying commands leaves for the daemon to do, once their records are durable."""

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
    """The yield of consecutive commands, which are committed together."""

    records: list[bytes] = []
    outgoing: list[Outgoing] = []
    # What changed. These are the live objects, which later commands may change again.
    runs: dict[str, Run] = {}
    approvals: dict[int, Approval] = {}
    # Requests that began to wait. Imported ones never do.
    asked: list[Approval] = []
    # Requests that waited already, and that a new allow for their run may cover.
    to_judge_again: list[Approval] = []
    rules_changed: bool = False
    # The large calls that were set aside, whole, by their records' seq.
    calls: dict[int, Asked] = {}
    # For metrics: each line's struct, decisions by (how, allow) and their waits, and usage before and after.
    kinds: list[type] = []
    decisions: Counter[tuple[str, bool]] = field(default_factory=Counter)
    waits: list[float] = []
    usages: list[tuple[Run, Consumption, Consumption]] = []
