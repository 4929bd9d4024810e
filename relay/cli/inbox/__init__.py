"""`relay inbox`: everything that waits for a person, a card at a time, in a terminal."""

import asyncio
import sys

import click

from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.inbox.screen import Screen
from relay.cli.inbox.waiting import Waiting
from relay.cli.options import check_run, label_option
from relay.client import transport
from relay.client.address import Address
from relay.text import visible


@click.command()
@click.option("--run", metavar="ID", callback=check_run, help="Only this run's.")
@label_option("Only those of runs with this label. May be repeated.")
@connects("decide")
def inbox(address: Address, run: str | None, labels: dict[str, str]) -> None:
    """Answer calls, plans, questions and idle runs as they come."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError(
            "relay inbox needs a terminal: use ssh -t, or in a script relay approvals, approve and deny"
        )
    waiting = Waiting(address, run, labels)
    try:
        asyncio.run(_serve(address, waiting))
    finally:
        for line in waiting.news.values():
            terminal.console().print(line, soft_wrap=True)
        for card in waiting.cards:
            if card.draft.strip():
                click.echo(f"your draft for {card.name}: {visible(card.draft)}")


async def _serve(address: Address, waiting: Waiting) -> None:
    # Fail now on a token that may not decide, and not at the first answer.
    await (await transport.connect(address, "/v1/control")).close()
    await Screen(waiting).run()
