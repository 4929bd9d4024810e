"""Reads past approvals and records from a relay, for the reports."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing
from functools import cache

import msgspec

from relay import wire
from relay.cli import terminal
from relay.cli.period import Period
from relay.client import api, transport, watching
from relay.client.address import Address
from relay.client.errors import Refused
from relay.core.call_reading import command_of
from relay.core.ledger import date_imported
from relay.dialects.base import describe_call
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked
from relay.search import TERMS_MAX, Search
from relay.units import to_instant, to_seconds
from relay.views import ApprovalPage, ApprovalView, RunPage, RunView

# Records are in the order of their times, except where a clock was set back or a cluster's clocks differ.
CLOCK_SLACK_SECONDS = 600
# Reading this many records costs about as much as one more step of the search.
SEEK_RECORDS_MIN = 2000
# A longer search would not fit in a URL, so the client does it instead.
GREP_BYTES_MAX = 2000

Line = tuple[wire.Record | wire.Gap, bytes]


def approvals_within(
    address: Address, period: Period, labels: Mapping[str, str], run: str | None = None, grants: bool = False
) -> Iterator[ApprovalView]:
    """Yield the period's approvals, newest first."""
    query = {"grants": str(int(grants))} | ({"run": run} if run else {})
    earliest = _earliest(period)
    for page in api.pages(address, "/v1/approvals", query, ApprovalPage):
        for approval in page.approvals:
            if approval.at < earliest and not approval.history:
                return
            if approval.at in period and labels.items() <= approval.labels.items():
                yield approval


def call_of(approval: ApprovalView) -> Asked:
    return Asked(
        approval.id,
        approval.tool,
        approval.reason,
        approval.input,
        approval.task,
        approval.class_,
        approval.cut,
        kind=approval.tool_kind,
        directory=approval.directory,
    )


def spell_call(approval: ApprovalView) -> str:
    command = command_of(call_of(approval))
    return describe_call(approval.tool, approval.input if command is None else {"command": command})


def waited_seconds(approval: ApprovalView) -> float:
    """Return the time from the request to its first answer or its end, or to now if it is pending."""
    until = approval.decision.at if approval.decision else approval.closed_at
    if until is None and approval.state != "pending":
        return 0.0
    return max(0.0, (to_seconds(until) if until else time.time()) - to_seconds(approval.at))


def find_run(address: Address, id: str) -> RunView | None:
    """Fetch a run. Return None if the relay does not have it, as after retention."""
    try:
        return transport.get(address, f"/v1/runs/{id}", {}, RunView)
    except Refused as refusal:
        if refusal.code != 404:
            raise
        return None


class Selection:
    """The records that a report covers: a period, labels, a run and a search."""

    def __init__(
        self, address: Address, period: Period, labels: dict[str, str], run: str | None, search: Search | None
    ) -> None:
        self.address = address
        self.period = period
        self.labels = labels
        self.run = run
        self.search = search
        self.find_run = cache(lambda id: find_run(address, id) if id else None)
        self.calendar = Calendar(lambda id: found.started_at if (found := self.find_run(id)) else None)
        self._warned: set[int] = set()
        self._after: int | None = None if period.since else 0
        # For each imported run, the seq up to which the calendar has seen all its records.
        self._dated: dict[str, int] = {}

    def has(self, record: wire.Record) -> bool:
        """Whether a record, already dated by `calendar`, is in the period and from a run with the labels."""
        if record.at not in self.period:
            return False
        found = self.find_run(record.run) if self.labels else None
        return self.labels.items() <= (found.labels if found else {}).items()

    def warn_of(self, gap: wire.Gap) -> None:
        if gap.last not in self._warned:
            self._warned.add(gap.last)
            terminal.status(terminal.spell_gap(gap))

    async def records(
        self, run: str | None, searched: bool = False, streamed: bool = False
    ) -> AsyncGenerator[Line, None]:
        """Stream records from just before the period up to the head, since imports arrive late.

        With `searched`, the relay leaves out records that cannot match. An older relay sends everything.
        """
        if self._after is None:
            self._after = await _seek(self.address, _earliest(self.period))
        grep = "\n".join(" ".join(text.split()) for text in self.search.texts) if self.search else ""
        fits = searched and len(grep.encode()) <= GREP_BYTES_MAX and grep.count("\n") < TERMS_MAX
        filters = {"grep": grep, "streamed": str(int(streamed))} if fits else {}
        return watching.watch_lines(self.address, self._after, run, filters=filters)

    async def look_back_for_date(self, record: wire.Record) -> None:
        """Show the calendar the records that a search skipped, if this import needs them for its date."""
        if not isinstance(record, wire.EventRecord | wire.RejectedRecord) or not record.history:
            return
        if isinstance(record, wire.EventRecord) and date_imported(event_of(record), record.at):
            return
        after, self._dated[record.run] = self._dated.get(record.run, 0), record.seq
        async with aclosing(_peek_records(self.address, after, {"run": record.run})) as records:
            async for earlier, _ in records:
                if earlier.seq >= record.seq:
                    break
                self.calendar.date(earlier)


class Calendar:
    """Dates imported records by their event's own time, or else by the time of the previous event."""

    def __init__(self, started_at: Callable[[str], str | None]) -> None:
        """`started_at` gives a run's start, for the events before its first dated one."""
        self._started_at = started_at
        self._imported_at: dict[str, str] = {}

    def date(self, record: wire.Record) -> wire.Record:
        if not (isinstance(record, wire.EventRecord | wire.RejectedRecord) and record.history):
            return record
        if isinstance(record, wire.EventRecord) and (own := date_imported(event_of(record), record.at)):
            self._imported_at[record.run] = own
        elif record.run not in self._imported_at:
            self._imported_at[record.run] = self._started_at(record.run) or record.at
        return msgspec.structs.replace(record, at=self._imported_at[record.run])


def _earliest(period: Period) -> str:
    return period.since and to_instant(max(to_seconds(period.since) - CLOCK_SLACK_SECONDS, 0))


async def _seek(address: Address, instant: str) -> int:
    """Binary-search for a seq up to which every record is older than `instant`."""
    low, high = 0, transport.get(address, "/v1/runs", {"limit": "1"}, RunPage).head
    while high - low > SEEK_RECORDS_MIN:
        middle = (low + high) // 2
        found = await record_after(address, middle)
        if found and found[0].at < instant:
            low = found[0].seq
        else:
            high = middle
    return low


async def record_after(address: Address, seq: int) -> tuple[wire.Record, bytes] | None:
    async with aclosing(_peek_records(address, seq, {})) as records:
        return await anext(records, None)


async def _peek_records(
    address: Address, after: int, filters: dict[str, str]
) -> AsyncGenerator[tuple[wire.Record, bytes], None]:
    """Yield the records past `after`, for a caller that will stop early."""
    socket = await transport.connect(address, "/v1/watch", filters | {"after": str(after), "follow": "0"})
    try:
        async for item, line in transport.receive_lines(socket):
            if isinstance(item, wire.Done):
                return
            if isinstance(item, wire.Record):
                yield item, line
    finally:
        # A closing handshake would wait behind the rest of the journal.
        socket.transport.abort()
