"""`relay usage`: what runs cost."""

import csv
import re
import sys

import click
import msgspec
from rich.table import Column, Table

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_texts, json_option, label_option
from relay.cli.period import Period, period_options
from relay.cli.totals import Group, Totals, add_up
from relay.client.address import Address
from relay.text import one_line

GROUPINGS = ("day", "label", "run", "token")
# Matches where a spreadsheet would see a formula: at a cell's start, whichever separator it splits at.
_FORMULA = re.compile(r"""(^|[;,])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _check_groupings(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> list[str]:
    split = [name.strip() for several in check_texts(ctx, param, names) for name in several.split(",")]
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
@label_option("Only runs with this label. May be repeated.")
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
        *(f"{count:,}" for count in (totals.approvals, totals.allowed, totals.denied)),
        f"{totals.by_rule:,} ({totals.by_rule / totals.approvals:.0%})" if totals.by_rule else "0",
        f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
    ]
