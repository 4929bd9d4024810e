"""Commands that list runs and approvals, and decide."""

import asyncio
import sys
from itertools import islice
from typing import Any

import click
from rich.table import Column, Table
from rich.text import Text

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, check_text, json_option, label_option, number_argument, run_argument
from relay.cli.period import since_option
from relay.client import api, transport
from relay.client.address import Address
from relay.client.errors import RelayError
from relay.display.arguments import lay_out_edit
from relay.text import one_line
from relay.views import RunPage, RunView

RUNS_SHOWN = 50
BUDGET_REMARKS = {"exceeded": "over budget", "unmetered": "unmetered"}

_note = click.option("--note", default="", callback=check_text, help="For the agent, and for the record.")


@click.command()
@click.option("--state", type=click.Choice(["running", "waiting", "lost", "ended"]))
@click.option(
    "--needs",
    type=click.Choice(["any", "decision", "answer", "prompt"]),
    is_flag=False,
    flag_value="any",
    help="Only runs that wait for a person, and what each waits for.",
)
@click.option("--failed", is_flag=True, default=None, help="Only runs that failed.")
@click.option("--cancelled", is_flag=True, default=None, help="Only runs that were cancelled.")
@label_option("Only runs with this label. May be repeated.")
@click.option(
    "--search", metavar="WORDS", default="", callback=check_text, help="In ids, labels, prompts and outcomes."
)
@since_option
@click.option("--sort", type=click.Choice(["usd", "tokens", "last_at", "attention"]), help="Greatest first.")
@click.option("--totals", is_flag=True, help="Print only what all the matching runs add up to.")
@click.option("--limit", type=click.IntRange(1), help=f"Default: {RUNS_SHOWN}, or all with --json.")
@json_option
@connects("view")
def runs(address: Address, totals: bool, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List runs, newest first.

    \b
    relay runs --failed --since yesterday
    relay runs --search "fix invoices" --sort usd
    """
    if totals:
        _print_totals(address, api.run_filters(**filters), as_json)
        return
    found = api.runs(address, **filters)
    if as_json:
        terminal.write(wire.encode(list(islice(found, limit))))
        return
    shown = list(islice(found, limit or RUNS_SHOWN))
    if not shown:
        terminal.status("no run needs a person" if filters["needs"] == "any" else "no runs")
        return
    terminal.console().print(_tabulate_needs(shown) if filters["needs"] else _tabulate(shown))
    if next(found, None):
        terminal.status("there are more: pass a higher --limit")


def _id_column(runs: list[RunView]) -> Column:
    """Build a column that is never cut, since other commands need a run's whole id."""
    return Column("RUN", no_wrap=True, min_width=max(len(run.run) for run in runs))


def _tabulate_needs(runs: list[RunView]) -> Table:
    facts = [Column(name, no_wrap=True) for name in ("NEEDS", "FOR", "PROJECT")]
    table = Table(_id_column(runs), *facts, "LAST", box=None, pad_edge=False)
    for run in runs:
        last = (run.error or one_line(run.last_said)) if run.needs == "prompt" else run.doing
        table.add_row(
            *(run.run, run.needs, terminal.ago(run.needs_since or run.last_at)),
            one_line(run.labels.get("project", "-"), 20),
            Text(last, no_wrap=True, overflow="ellipsis"),
        )
    return table


def _print_totals(address: Address, filters: dict[str, str], as_json: bool) -> None:
    totals = transport.get(address, "/v1/runs", filters | {"totals": "1", "limit": "1"}, RunPage).totals
    if totals is None:
        raise click.ClickException("this relay is too old to add up runs: use relay usage")
    if as_json:
        terminal.write(wire.encode(totals))
        return
    click.echo(
        f"runs: {totals.runs:,}, tokens in: {totals.input_tokens:,}, out: {totals.output_tokens:,}, "
        f"USD: {'~' * bool(totals.estimated_runs)}{totals.usd:,.2f}"
    )
    terminal.explain_figures(totals.unpriced_runs, totals.partial_runs)


def _tabulate(runs: list[RunView]) -> Table:
    figures = [Column(name, justify="right", no_wrap=True) for name in ("EVENTS", "TOKENS", "USD", "SILENT")]
    table = Table(
        _id_column(runs), Column("STATE", no_wrap=True), *figures, "DOING", box=None, pad_edge=False
    )
    for run in runs:
        state = Text(run.state, terminal.STATE_STYLES.get(run.state, "red" if run.failed else "dim"))
        if run.idle and run.state == "running":
            state.append(", idle", "yellow")
        if run.budget and (remark := BUDGET_REMARKS.get(run.budget["state"])):
            state.append(f", {remark}", "red")
        ending = run.error or one_line(run.outcome or "", 30)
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
@click.option("--questions", is_flag=True, help="Include questions in --json, as the plain list does.")
@json_option
@connects("view")
def approvals(
    address: Address, state: str, run: str | None, limit: int | None, questions: bool, as_json: bool
) -> None:
    """List approvals in full, oldest first."""
    # --json leaves questions out by default: a script that allows all it lists would fail on a question.
    listed = api.approvals(
        address, state=None if state == "all" else state, run=run, questions=questions or not as_json
    )
    found = list(islice(listed, limit))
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
@number_argument
@click.option(
    "--scope",
    type=click.Choice(["once", "task", "run"]),
    default="once",
    show_default=True,
    help="Also allow such calls for the rest of the task or run, where the request offers that.",
)
@click.option("--command", metavar="TEXT", help="Allow this command in place of the one that was asked for.")
@click.option("--yes", is_flag=True, help="With --command: do not ask after showing the change.")
@_note
@connects("decide")
def approve(
    address: Address, number: int, scope: wire.Scope, command: str | None, yes: bool, note: str
) -> None:
    """Allow the call that approval NUMBER asks for."""
    if command is None:
        offered = scope == "once" or scope in api.approval(address, number).scopes
        asyncio.run(api.decide(number, True, scope=scope, note=note, url=address))
        click.echo(f"allowed {number}")
        if not offered:
            terminal.status(f"warning: it does not offer the scope {scope}, so the agent may ask again")
    elif scope != "once":
        raise click.UsageError("an edited call is allowed once: leave out --scope")
    elif not command.strip():
        raise click.BadParameter("it is empty", param_hint="--command")
    else:
        _edit(address, number, {"command": command.encode(errors="replace").decode()}, note, yes)


def _edit(address: Address, number: int, changes: dict[str, str], note: str, yes: bool) -> None:
    asked = api.approval(address, number)
    if "command" not in asked.editable:
        raise RelayError(f"approval {number} has no command that can be edited: deny it with a --note")
    if changes.items() <= asked.input.items():
        # The history must not say that a call was edited when it runs as it was asked.
        asyncio.run(api.decide(number, True, note=note, at=asked.at, url=address))
        click.echo(f"allowed {number}, unchanged")
        return
    diff = terminal.quoted(lay_out_edit(asked.input, changes), terminal.columns())
    terminal.console().print(terminal.approval_heading(asked).append(diff), soft_wrap=True)
    if sys.stdin.isatty() and not yes and asked.state == "pending":
        click.confirm("Allow the edited call?", abort=True, err=True)
    asyncio.run(api.edit(number, changes, note=note, at=asked.at, url=address))
    click.echo(f"edited and allowed {number}")


@click.command()
@number_argument
@_note
@connects("decide")
def deny(address: Address, number: int, note: str) -> None:
    """Deny the call that approval NUMBER asks for, or decline its question."""
    asyncio.run(api.decide(number, False, note=note, url=address))
    click.echo(f"denied {number}")


@click.command()
@run_argument
@click.option("--reason", default="", callback=check_text, help="For the agent, and for the record.")
@connects("decide")
def cancel(address: Address, run: str, reason: str) -> None:
    """Ask a run to stop, and deny what it waits for."""
    asyncio.run(api.cancel(run, reason, url=address))
    click.echo(f"asked {run} to stop")


@click.command()
@run_argument
@connects("decide")
def end(address: Address, run: str) -> None:
    """Close a run whose process is gone."""
    asyncio.run(api.end(run, url=address))
    click.echo(f"ended {run}")
