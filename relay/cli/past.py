"""Reads past approvals and records from a relay, for the reports."""

import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

import msgspec

from relay import wire
from relay.cli.period import Period
from relay.client import api, transport, watching
from relay.client.address import Address
from relay.client.errors import Refused
from relay.core.call_reading import command_of
from relay.core.ledger import date_imported
from relay.dialects.base import describe_call
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked
from relay.units import to_instant, to_seconds
from relay.views import ApprovalPage, ApprovalView, RunPage, RunView

# Records are in the order of their times, except where a clock was set back or a cluster's clocks differ.
CLOCK_SLACK_SECONDS = 600
# Reading this many records costs about as much as one more step of the search.
SEEK_RECORDS_MIN = 2000


def approvals_within(
    address: Address, period: Period, labels: Mapping[str, str], run: str | None = None, grants: bool = False
) -> Iterator[ApprovalView]:
    """Newest first."""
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
    )


def spell_call(approval: ApprovalView) -> str:
    command = command_of(call_of(approval))
    return describe_call(approval.tool, approval.input if command is None else {"command": command})


def waited_seconds(approval: ApprovalView) -> float:
    """From the request to its first answer or its end, or until now."""
    until = approval.decision.at if approval.decision else approval.closed_at
    if until is None and approval.state != "pending":
        return 0.0
    return max(0.0, (to_seconds(until) if until else time.time()) - to_seconds(approval.at))


def find_run(address: Address, id: str) -> RunView | None:
    """None for a run that retention has forgotten."""
    try:
        return transport.get(address, f"/v1/runs/{id}", {}, RunView)
    except Refused as refusal:
        if refusal.code != 404:
            raise
        return None


async def records_since(
    address: Address, period: Period, run: str | None
) -> AsyncIterator[tuple[wire.Record | wire.Gap, bytes]]:
    """Up to the head, from a little before the period. An import may come any time after its events."""
    after = await _seek(address, _earliest(period)) if period.since else 0
    return watching.watch_lines(address, after, run)


class Calendar:
    """Dates records: an imported one by its event's own time, or else by that of the event before."""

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
    """A seq up to which every record is older than `instant`, found by halving."""
    low, high = 0, transport.get(address, "/v1/runs", {"limit": "1"}, RunPage).head
    while high - low > SEEK_RECORDS_MIN:
        middle = (low + high) // 2
        found = await _record_after(address, middle)
        if found and found.at < instant:
            low = found.seq
        else:
            high = middle
    return low


async def _record_after(address: Address, seq: int) -> wire.Record | None:
    socket = await transport.connect(address, "/v1/watch", {"after": str(seq), "follow": "0"})
    try:
        async for item in transport.receive(socket):
            if isinstance(item, wire.Record | wire.Done):
                return item if isinstance(item, wire.Record) else None
    finally:
        # A polite close would wait behind the rest of the journal.
        socket.transport.abort()
    return None
