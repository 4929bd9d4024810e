"""Which run each ACP session is, and what is remembered about its calls and usage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from relay import wire
from relay.adapters.acp.messages import field_of
from relay.client import naming
from relay.client.address import Address
from relay.client.publisher import Publisher
from relay.dialects.acp import ToolCall

CALLS_MAX = 1000
# A shorter session id, such as "1", is likely to be another agent's too.
UNIQUE_CHARS_MIN = 16
_COUNTS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cachedReadTokens": "cache_read_tokens",
    "cachedWriteTokens": "cache_write_tokens",
}


@dataclass
class Session:
    id: str
    publisher: Publisher
    turns_open: int = 0
    # Someone cancelled the run, which ends once the agent has stopped.
    cancelling: bool = False
    ended: bool = False
    calls: dict[str, ToolCall] = field(default_factory=dict)
    titles_asked: dict[str, str | None] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)

    def remember(self, update: Any) -> None:
        """A permission request may name a call by its id alone."""
        if field_of(update, "sessionUpdate") in ("tool_call", "tool_call_update"):
            with suppress(msgspec.ValidationError):
                call = msgspec.convert(update, ToolCall)
                # An agent may use an id again, and the new call must not be described by the old.
                call = self.merged(call) if update["sessionUpdate"] == "tool_call_update" else call
                if update.get("status") in ("completed", "failed"):
                    self.calls.pop(call.tool_call_id, None)
                else:
                    self.calls[call.tool_call_id] = call
            if len(self.calls) > CALLS_MAX:
                del self.calls[next(iter(self.calls))]

    def merged(self, call: ToolCall) -> ToolCall:
        known = self.calls.get(call.tool_call_id)
        return known.updated(call) if known else call

    def asked_for(self, call: ToolCall) -> ToolCall:
        """A second request with the same id and another title is another call, whatever is remembered."""
        id = call.tool_call_id
        if id in self.calls and self.titles_asked.setdefault(id, call.title) != call.title:
            del self.calls[id], self.titles_asked[id]
        return self.merged(call)

    def count(self, usage: Any) -> None:
        """The schema calls these totals for the session. Where they fall, they were one turn's."""
        now = {ours: n for theirs, ours in _COUNTS.items() if type(n := field_of(usage, theirs)) is int}
        if now:
            before = {} if any(n < self.used.get(name, 0) for name, n in now.items()) else self.used
            self.publisher.publish(
                {"type": "relay.usage"} | {k: n - before.get(k, 0) for k, n in now.items()}
            )
            self.used = now


class Sessions:
    """Each session is a run of its own, unless one run was named for all."""

    def __init__(self, address: Address, run: str | None, labels: dict[str, str]) -> None:
        self.on_cancel: Callable[[str, wire.Cancelled], None] = lambda run, cancel: None
        self.open: dict[str, Session] = {}
        self.directories: dict[str, str] = {}
        self._address = address
        self._run = run
        self._labels = labels
        self._prefix = naming.new_id("acp")
        self._publishers: dict[str, Publisher] = {}

    def get(self, id: str) -> Session:
        if id not in self.open:
            run = self._run or naming.as_run_id(id if len(id) >= UNIQUE_CHARS_MIN else f"{self._prefix}-{id}")
            if run not in self._publishers:
                self._publishers[run] = Publisher(
                    run,
                    url=self._address,
                    harness="acp",
                    dialect="acp",
                    labels=self._labels,
                    directory=self.directories.get(id),
                    on_cancel=lambda cancel: self.on_cancel(run, cancel),
                )
            self.open[id] = Session(id, self._publishers[run])
        return self.open[id]

    def of_run(self, run: str) -> list[Session]:
        return [session for session in self.open.values() if session.publisher.run == run]

    def end(self, session: Session, outcome: str) -> None:
        """The run ends with the last of its sessions."""
        was_open, session.ended = not session.ended, True
        if was_open and all(other.ended for other in self.of_run(session.publisher.run)):
            session.publisher.end(outcome)

    def close(self, session: Session, outcome: str) -> None:
        """It does not wait for the relay."""
        self.end(session, outcome)
        del self.open[session.id]
        self.directories.pop(session.id, None)
        if not self.of_run(run := session.publisher.run):
            self._publishers.pop(run).begin_closing()
