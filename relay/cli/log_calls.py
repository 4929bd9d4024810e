"""`relay log --calls`: one row for each tool call, with who allowed it and how it ended."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import aclosing

import click

from relay import wire
from relay.cli import past, terminal
from relay.cli.period import local
from relay.display.calls import Call, Calls, step_of
from relay.search import Search, texts_in
from relay.text import one_line

# To keep the order, later calls wait behind a call with no result. Past this many, it is printed as it is.
HELD_MAX = 20_000
# If more runs than this have a match, one pass over all records is faster than reading each run.
RUNS_READ_SINGLY_MAX = 200

_STATES = {
    "finished": ("finished", "green"),
    "failed": ("failed", "red"),
    "started": ("no result", "yellow"),
    "asked": ("only asked", None),
    "denied": ("did not run", None),
}


async def print_calls(selection: past.Selection, only_ran: bool, as_json: bool) -> int:
    printed = 0
    async for call in _selected(selection):
        if not (only_ran and call.state in ("asked", "denied")):
            printed += 1
            found = selection.find_run(call.first.run)
            labels = found.labels if found else {}
            if as_json:
                terminal.write(wire.encode(_as_json(call, labels)))
            else:
                click.echo(_as_row(call, labels, selection.search))
    return printed


async def _selected(selection: past.Selection) -> AsyncIterator[Call]:
    runs = await _runs_with_a_match(selection) if selection.search and not selection.run else None
    if runs is None:
        async for call in _calls_of(selection, selection.run):
            yield call
    else:
        found = [call for run in runs async for call in _calls_of(selection, run)]
        for call in sorted(found, key=lambda call: call.first.seq):
            yield call


async def _runs_with_a_match(selection: past.Selection) -> set[str] | None:
    """Return the runs that have a matching call, or None if there are too many to read one by one."""
    runs: set[str] = set()
    async with aclosing(await selection.records(selection.run, searched=True)) as records:
        async for item, _ in records:
            if isinstance(item, wire.Gap):
                selection.warn_of(item)
            elif (step := step_of(item)) and _matches(selection.search, step.summary, step.arguments):
                runs.add(item.run)
                if len(runs) > RUNS_READ_SINGLY_MAX:
                    return None
    return runs


async def _calls_of(selection: past.Selection, run: str | None) -> AsyncIterator[Call]:
    calls, held = Calls(), deque[Call]()

    def wanted(call: Call) -> bool:
        is_call = bool(call.summary) and not call.question
        return (
            is_call and _matches(selection.search, call.summary, call.arguments) and selection.has(call.first)
        )

    async for item, _ in await selection.records(run):
        if isinstance(item, wire.Gap):
            selection.warn_of(item)
            continue
        record = selection.calendar.date(item)
        if (found := calls.add(record)) and found[1].first is record:
            held.append(found[1])
        while held and (held[0].result_seq or len(held) > HELD_MAX):
            if wanted(call := held.popleft()):
                yield call
    for call in filter(wanted, held):
        yield call


def _matches(search: Search | None, summary: str, arguments: dict[str, object]) -> bool:
    return search is None or bool(_excerpt(search, summary, arguments))


def _excerpt(search: Search, summary: str, arguments: dict[str, object]) -> str | None:
    return search.excerpt("\0".join([summary, *texts_in(arguments)]))


def _as_row(call: Call, labels: dict[str, str], search: Search | None) -> str:
    """Format a call. The relay's words come first, so that the agent's text cannot pose as them."""
    words, colour = _STATES[call.state]
    place = click.style(f"{call.first.seq:>7} {local(call.first.at)}", dim=True)
    where = " ".join(one_line(labels[key], 30) for key in ("harness", "project", "host") if key in labels)
    who = click.style(call.first.run, bold=True) + (f" ({where})" if where else "")
    outcome = click.style(words, fg=colour) + (f", {one_line(str(call.verdict))}" if call.verdict else "")
    hidden = search and not search.excerpt(call.summary) and _excerpt(search, "", call.arguments)
    return f"{place} {who} {outcome} │ {call.summary}" + (f" │ {hidden}" if hidden else "")


def _as_json(call: Call, labels: dict[str, str]) -> dict[str, object]:
    return {
        "seq": call.first.seq,
        "at": call.first.at,
        "run": call.first.run,
        "labels": labels,
        "call": call.summary,
        "input": call.arguments,
        "state": call.state,
        "approval": call.approval,
        "verdict": call.verdict and str(call.verdict),
        "result_seq": call.result_seq,
    }
