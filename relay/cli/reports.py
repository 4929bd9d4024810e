"""`relay log` and `relay usage`: what happened, and what it cost."""

import asyncio
import csv
import re
import sys
from functools import cache

import click
import msgspec
from msgspec import Struct
from rich.table import Column, Table

from relay import wire
from relay.cli import joining, past, terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, check_text, json_option, label_option
from relay.cli.period import Period, period_options
from relay.cli.totals import Group, Totals, add_up
from relay.client.address import Address
from relay.display.outcomes import in_short
from relay.search import Search
from relay.text import one_line
from relay.units import spell_duration
from relay.views import ApprovalView

_CLOCK = "%Y-%m-%d %H:%M:%S"
GROUPINGS = ("day", "label", "run", "token")
# Where a spreadsheet would begin a formula: at a cell's start, whichever separator it splits at.
_FORMULA = re.compile(r"""(^|[;,])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")

_only_labelled = label_option("Only runs with this label. May be repeated.")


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


def _check_texts(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    if not all(map(str.strip, texts)):
        raise click.BadParameter("it is empty")
    return [check_text(ctx, param, text) for text in texts]


@click.command()
@period_options
@_only_labelled
@click.option(
    "--grep",
    "texts",
    metavar="TEXT",
    multiple=True,
    callback=_check_texts,
    help="Only records that hold this text, in any case. Repeat it to find any of several.",
)
@click.option("--run", metavar="ID", callback=check_run, help="Only this run.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines: a record on each.")
@connects("view")
def log(
    address: Address, period: Period, labels: dict[str, str], texts: list[str], run: str | None, as_json: bool
) -> None:
    """Print past records, oldest first, and exit. A request shows who decided it.

    \b
    relay log --since "yesterday 18:00" --grep "git push"
    """
    if run and not past.find_run(address, run):
        raise click.ClickException(f"there is no run {run}: relay runs lists them")
    search = Search(texts) if texts else None
    outcomes = {
        approval.approval: Outcome.of(approval)
        for approval in past.approvals_within(address, period, labels, run=run, grants=True)
    }

    @cache
    def is_labelled(id: str) -> bool:
        found = past.find_run(address, id) if id else None
        return found is not None and labels.items() <= found.labels.items()

    def started_at(id: str) -> str | None:
        found = past.find_run(address, id)
        return found.started_at if found else None

    async def print_records() -> int:
        calendar, printed, gap = past.Calendar(started_at), 0, None
        async for row in joining.rows(await past.records_since(address, period, run), join=not as_json):
            item, line, text = row.item, row.line, "".join(row.pieces)
            if isinstance(item, wire.Gap):
                gap = item
                continue
            # A gap matters only if it may reach into the period.
            if gap and item.at >= period.since:
                terminal.status(terminal.spell_gap(gap))
            record, outcome, excerpt, gap = calendar.date(item), outcomes.get(item.seq), None, None
            if record.at not in period:
                continue
            if search and not (
                excerpt := search.excerpt(outcome.call if outcome else text) or search.excerpt_of(line)
            ):
                continue
            if labels and not is_labelled(record.run):
                continue
            printed += 1
            if as_json:
                added = b',"verdict":%b' % msgspec.json.encode(outcome) if outcome else b""
                sys.stdout.buffer.write(line[:-1] + added + b"}\n")
            elif text.strip():
                click.echo(terminal.text_lines(record, text, _CLOCK))
            else:
                click.echo(_log_line(record, outcome, search, excerpt))
        sys.stdout.flush()
        return printed

    if not asyncio.run(print_records()):
        terminal.status("no records match")


def _log_line(
    record: wire.Record, outcome: Outcome | None, search: Search | None, excerpt: str | None
) -> str:
    line = terminal.record_line(record, _CLOCK)
    # The outcome has a line of its own, so that the agent's text cannot pose as it.
    details = []
    if search and not search.excerpt(line):
        details.append(click.style(f"│ {excerpt}", dim=True))
    if outcome:
        colour = {True: "green", False: "red", None: "yellow"}[outcome.allow]
        details.append(click.style(f"└ {one_line(outcome.text)}", fg=colour))
    return "\n        ".join([line, *details])


def _check_groupings(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> list[str]:
    split = [name.strip() for several in _check_texts(ctx, param, names) for name in several.split(",")]
    for name in split:
        if name not in GROUPINGS and not re.fullmatch(r"label\..+", name):
            raise click.BadParameter(
                f"{name!r} is none of {', '.join(GROUPINGS)} or label.KEY, such as label.team"
            )
    return list(dict.fromkeys(split))


@click.command()
@click.option(
    "--by",
    metavar="GROUP",
    multiple=True,
    default=["day"],
    callback=_check_groupings,
    help="day (the default), label.KEY, label (all of them), run or token. May be repeated.",
)
@period_options
@_only_labelled
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@connects("view")
def usage(
    address: Address, by: list[str], period: Period, labels: dict[str, str], as_json: bool, as_csv: bool
) -> None:
    """Total tokens, cost, approvals and waiting time."""
    if as_json and as_csv:
        raise click.UsageError("pass --json or --csv, not both")
    groups, everything = add_up(address, by, period, labels)
    if as_json:
        rows = [dict(zip(by, group, strict=True)) | msgspec.structs.asdict(t) for group, t in groups.items()]
        terminal.write(wire.encode(rows))
    elif as_csv:
        _write_csv(by, groups)
    elif not groups:
        terminal.status("no runs")
    else:
        terminal.console().print(_tabulate(by, groups, everything))
        if count := everything.unmetered_runs:
            terminal.status(f"runs that report no usage, so that no budget applies: {count:,}")
        terminal.explain_figures(everything.unpriced_runs, everything.partial_runs)


def _write_csv(by: list[str], groups: dict[Group, Totals]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*map(_as_cell, by), *Totals.__struct_fields__])
    for group, totals in groups.items():
        writer.writerow([*map(_as_cell, group), *msgspec.structs.astuple(totals)])


def _as_cell(text: str) -> str:
    return _FORMULA.sub(r"\1'", one_line(text, sys.maxsize - 1))


def _tabulate(by: list[str], groups: dict[Group, Totals], everything: Totals) -> Table:
    figures = ("RUNS", "TOKENS IN", "OUT", "USD", "ASKED", "ALLOWED", "DENIED", "BY RULE", "WAITED")
    table = Table(
        *(Column(one_line(name.removeprefix("label.")).upper(), overflow="fold") for name in by),
        *(Column(name, justify="right", no_wrap=True) for name in figures),
        box=None,
        pad_edge=False,
    )
    for group, totals in groups.items():
        table.add_row(*(one_line(value) or "-" for value in group), *_figures(totals))
    if len(groups) > 1:
        table.add_row("total", *[""] * (len(by) - 1), *_figures(everything), style="bold")
    return table


def _figures(totals: Totals) -> list[str]:
    minutes, seconds = divmod(round(totals.waiting_seconds), 60)
    return [
        *(f"{count:,}" for count in (totals.runs, totals.input_tokens, totals.output_tokens)),
        "-" if totals.usd is None else f"{'~' * bool(totals.estimated_runs)}{totals.usd:,.2f}",
        *(f"{count:,}" for count in (totals.approvals, totals.allowed, totals.denied, totals.by_rule)),
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
    ]
