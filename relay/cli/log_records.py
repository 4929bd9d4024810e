"""`relay log`: past records, each request with how it came out."""

import heapq
import sys
from collections.abc import AsyncIterator

import click
import msgspec
from msgspec import Struct

from relay import wire
from relay.cli import joining, past, terminal
from relay.dialects.decoding import event_of
from relay.dialects.relay import ApprovalDetails
from relay.display.calls import step_of
from relay.display.outcomes import in_short
from relay.search import Search
from relay.text import one_line
from relay.units import spell_duration
from relay.views import ApprovalView

_CLOCK = "%Y-%m-%d %H:%M:%S"


class Outcome(Struct):
    """How the approval that a record raised came out."""

    state: str
    allow: bool | None
    by: str | None
    how: str | None
    rule: str | None
    waited_seconds: float
    call: str
    text: str

    @classmethod
    def of(cls, approval: ApprovalView) -> "Outcome":
        made, waited, text = (
            approval.decision,
            past.waited_seconds(approval),
            in_short(approval),
        )
        if waited >= 1:
            text += f" {'for' if approval.state == 'pending' else 'after'} {spell_duration(waited)}"
        if made and made.note and approval.how == "person":
            text += f": {made.note}"
        rule, call = made.rule if made else None, past.spell_call(approval)
        return cls(
            approval.state, approval.allow, approval.by, approval.how, rule, round(waited, 3), call, text
        )


async def print_records(selection: past.Selection, as_json: bool) -> int:
    search, outcomes = selection.search, dict[int, Outcome]()
    records: AsyncIterator[past.Line] = await selection.records(selection.run, bool(search), not as_json)
    if search:
        records = _with_requests(selection, search, records, outcomes)
    else:
        outcomes |= _outcomes(selection, selection.run)
    printed, gap = 0, None
    async for row in joining.rows(records, join=not as_json):
        item, line, text = row.item, row.line, "".join(row.pieces)
        if isinstance(item, wire.Gap):
            gap = item
            continue
        # A gap matters only if it may reach into the period.
        if gap and item.at >= selection.period.since:
            selection.warn_of(gap)
        outcome, excerpt, gap = outcomes.get(item.seq), None, None
        if search:
            if not (excerpt := search.excerpt(outcome.call if outcome else text) or search.excerpt_of(line)):
                continue
            await selection.look_back_for_date(item)
        if not selection.has(record := selection.calendar.date(item)):
            continue
        printed += 1
        if as_json:
            added = b',"verdict":%b' % msgspec.json.encode(outcome) if outcome else b""
            sys.stdout.buffer.write(line[:-1] + added + b"}\n")
        elif text.strip():
            click.echo(terminal.text_lines(record, text, _CLOCK))
        else:
            click.echo(_log_line(record, outcome, search, excerpt))
        if search:
            sys.stdout.flush()
    sys.stdout.flush()
    if gap:
        selection.warn_of(gap)
    return printed


def _outcomes(selection: past.Selection, run: str | None) -> dict[int, Outcome]:
    found = past.approvals_within(selection.address, selection.period, selection.labels, run, grants=True)
    return {approval.approval: Outcome.of(approval) for approval in found}


async def _with_requests(
    selection: past.Selection, search: Search, matches: AsyncIterator[past.Line], outcomes: dict[int, Outcome]
) -> AsyncIterator[past.Line]:
    """Pass the matches on, adding requests whose call matches, and fill `outcomes` for their runs.

    The relay's search misses a grant, or a request whose details came earlier, because those records do not
    contain their call's text.
    """
    runs: set[str] = set()
    missed: list[int] = []

    async def missed_up_to(before: int) -> AsyncIterator[past.Line]:
        while missed and missed[0] <= before:
            seq = heapq.heappop(missed)
            if seq < before and (found := await past.record_after(selection.address, seq - 1)):
                yield found

    async for item, line in matches:
        if isinstance(item, wire.Record):
            if item.run not in runs and _is_about_a_call(item):
                runs.add(item.run)
                outcomes |= (its := _outcomes(selection, item.run))
                for number in (number for number, outcome in its.items() if search.excerpt(outcome.call)):
                    heapq.heappush(missed, number)
            async for earlier in missed_up_to(item.seq):
                yield earlier
        yield item, line
    async for later in missed_up_to(wire.SEQ_MAX):
        yield later


def _is_about_a_call(record: wire.Record) -> bool:
    if not isinstance(record, wire.EventRecord):
        return False
    event = event_of(record)
    return isinstance(event, ApprovalDetails) or bool(
        (step := step_of(record, event)) and step.kind != "result"
    )


def _log_line(
    record: wire.Record, outcome: Outcome | None, search: Search | None, excerpt: str | None
) -> str:
    line = terminal.record_line(record, _CLOCK)
    # The outcome has its own line, so that the agent's text cannot pose as an outcome.
    details = []
    if search and not search.excerpt(line):
        details.append(click.style(f"│ {excerpt}", dim=True))
    if outcome:
        colour = {True: "green", False: "red", None: "yellow"}[outcome.allow]
        details.append(click.style(f"└ {one_line(outcome.text)}", fg=colour))
    return "\n        ".join([line, *details])
