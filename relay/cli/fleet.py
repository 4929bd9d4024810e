"""Commands that list runs and approvals, and decide."""

import asyncio
from itertools import islice

import click
from rich.table import Column, Table
from rich.text import Text

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, check_text, json_option, label_option
from relay.client import api
from relay.client.address import Address
from relay.text import one_line
from relay.views import RunView

RUNS_SHOWN = 50
BUDGET_REMARKS = {"exceeded": "over budget", "unmetered": "unmetered"}

_number = click.argument("number", type=click.IntRange(1, wire.SEQ_MAX))
_run = click.argument("run", callback=check_run)
_note = click.option("--note", default="", callback=check_text, help="For the agent, and for the record.")


@click.command()
@click.option("--state", type=click.Choice(["running", "waiting", "lost", "ended"]))
@label_option("Only runs with this label. May be repeated.")
@click.option("--limit", type=click.IntRange(1), help=f"Default: {RUNS_SHOWN}, or all with --json.")
@json_option
@connects("view")
def runs(
    address: Address, state: str | None, labels: dict[str, str], limit: int | None, as_json: bool
) -> None:
    """List runs, newest first."""
    found = api.runs(address, state=state, labels=labels)
    if as_json:
        terminal.write(wire.encode(list(islice(found, limit))))
        return
    shown = list(islice(found, limit or RUNS_SHOWN))
    if not shown:
        terminal.status("no runs")
        return
    terminal.console().print(_tabulate(shown))
    if next(found, None):
        terminal.status("there are more: pass a higher --limit")


def _tabulate(runs: list[RunView]) -> Table:
    figures = [Column(name, justify="right", no_wrap=True) for name in ("EVENTS", "TOKENS", "USD", "SILENT")]
    # A run's id is what other commands take, so it is never cut.
    id = Column("RUN", no_wrap=True, min_width=max(len(run.run) for run in runs))
    table = Table(id, Column("STATE", no_wrap=True), *figures, "DOING", box=None, pad_edge=False)
    for run in runs:
        state = Text(run.state, terminal.STATE_STYLES.get(run.state, "red" if run.failed else "dim"))
        if run.budget and (remark := BUDGET_REMARKS.get(run.budget["state"])):
            state.append(f", {remark}", "red")
        ending = one_line(run.outcome or "", 30)
        table.add_row(
            *(run.run, state, f"{run.events:,}", f"{run.input_tokens + run.output_tokens:,}"),
            "-" if run.usd is None else f"{'~' * run.usd_estimated}{run.usd:.2f}",
            terminal.ago(run.last_at),
            Text(ending or run.doing, no_wrap=True, overflow="ellipsis"),
        )
    return table


@click.command()
@click.option(
    "--state",
    type=click.Choice(["pending", "decided", "settled", "abandoned", "all"]),
    default="pending",
    show_default=True,
)
@click.option("--run", metavar="ID", callback=check_run, help="Only this run's.")
@click.option("--limit", type=click.IntRange(1), help="Only the newest so many.")
@json_option
@connects("view")
def approvals(address: Address, state: str, run: str | None, limit: int | None, as_json: bool) -> None:
    """List approvals in full, oldest first."""
    found = list(islice(api.approvals(address, state=None if state == "all" else state, run=run), limit))
    found.reverse()
    if as_json:
        terminal.write(wire.encode(found))
    elif not found:
        terminal.status("no approvals" if state == "all" else f"no {state} approvals")
    else:
        console = terminal.console()
        for approval in found:
            console.print(terminal.approval_card(approval), end="\n\n", soft_wrap=True)


@click.command()
@_number
@click.option(
    "--scope",
    type=click.Choice(["once", "task", "run"]),
    default="once",
    show_default=True,
    help="Also allow such calls for the rest of the task or run, where the harness can.",
)
@_note
@connects("decide")
def approve(address: Address, number: int, scope: wire.Scope, note: str) -> None:
    """Allow the call that approval NUMBER asks for."""
    asyncio.run(api.decide(number, True, scope=scope, note=note, url=address))
    click.echo(f"allowed {number}")


@click.command()
@_number
@_note
@connects("decide")
def deny(address: Address, number: int, note: str) -> None:
    """Deny the call that approval NUMBER asks for."""
    asyncio.run(api.decide(number, False, note=note, url=address))
    click.echo(f"denied {number}")


@click.command()
@_run
@click.option("--reason", default="", callback=check_text, help="For the agent, and for the record.")
@connects("decide")
def cancel(address: Address, run: str, reason: str) -> None:
    """Ask a run to stop, and deny what it waits for."""
    asyncio.run(api.cancel(run, reason, url=address))
    click.echo(f"asked {run} to stop")


@click.command()
@_run
@connects("decide")
def end(address: Address, run: str) -> None:
    """Close a run whose process is gone."""
    asyncio.run(api.end(run, url=address))
    click.echo(f"ended {run}")
