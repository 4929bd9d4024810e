"""`relay watch` and `relay export`."""

import asyncio
import sys
from contextlib import suppress

import click

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, json_option
from relay.client import transport, watching
from relay.client.address import Address
from relay.views import RunView


@click.command()
@click.option("--run", metavar="ID", callback=check_run, help="Only this run.")
@click.option(
    "--after", metavar="SEQ", type=click.IntRange(0), help="Start after this record; 0 for all history."
)
@click.option("--type", "types", metavar="A,B", default="", help="Only events of these types.")
@json_option
@connects("view")
def watch(address: Address, run: str | None, after: int | None, types: str, as_json: bool) -> None:
    """Follow the records, from now on."""

    async def follow() -> None:
        items = watching.watch_lines(address, after, run, types.split(","), True, terminal.status)
        async for item, line in items:
            if isinstance(item, wire.Gap):
                terminal.status(terminal.spell_gap(item))
            elif as_json:
                terminal.write(line + b"\n")
            else:
                click.echo(terminal.record_line(item))

    with suppress(KeyboardInterrupt):
        asyncio.run(follow())


@click.command()
@click.argument("run", callback=check_run)
@connects("view")
def export(address: Address, run: str) -> None:
    """Print a run's events as the harness wrote them."""

    async def print_events() -> int:
        printed = 0
        async for item in watching.watch(address, after=0, run=run, kinds=["event"], follow=False):
            if isinstance(item, wire.EventRecord):
                sys.stdout.buffer.write(bytes(item.event) + b"\n")
                printed += 1
        sys.stdout.buffer.flush()
        return printed

    expected = transport.get(address, f"/v1/runs/{run}", {}, RunView).events
    if (printed := asyncio.run(print_events())) < expected:
        missing = f"{expected - printed:,} of its {expected:,} events"
        raise click.ClickException(
            f"run {run} is incomplete: {missing} were removed by retention, or damaged"
        )
