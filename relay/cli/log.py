"""`relay log`: what happened, record by record or call by call."""

import asyncio

import click

from relay.cli import log_calls, log_records, past, terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, check_texts, label_option
from relay.cli.period import Period, period_options
from relay.client.address import Address
from relay.search import Search


@click.command()
@period_options
@label_option("Only runs with this label. May be repeated.")
@click.option(
    "--grep",
    "texts",
    metavar="TEXT",
    multiple=True,
    callback=check_texts,
    help="Only what holds this text, in any case. Repeat it to find any of several.",
)
@click.option("--run", metavar="ID", callback=check_run, help="Only this run.")
@click.option("--calls", is_flag=True, help="One row for each tool call. --grep looks at its input alone.")
@click.option("--ran", is_flag=True, help="Like --calls, without those that were denied or never answered.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines: a record or a call on each.")
@connects("view")
def log(
    address: Address,
    period: Period,
    labels: dict[str, str],
    texts: list[str],
    run: str | None,
    calls: bool,
    ran: bool,
    as_json: bool,
) -> None:
    """Print past records or calls, oldest first, and exit. A request shows who decided it.

    \b
    relay log --since "yesterday 18:00" --ran --grep "git push"
    relay log --grep "connection refused"
    """
    selection = past.Selection(address, period, labels, run, Search(texts) if texts else None)
    if run and not selection.find_run(run):
        raise click.ClickException(f"there is no run {run}: relay runs lists them")
    if calls or ran:
        if not asyncio.run(log_calls.print_calls(selection, ran, as_json)):
            terminal.status("no calls match")
    elif not asyncio.run(log_records.print_records(selection, as_json)):
        terminal.status("no records match")
