"""Commands that answer an agent's question, and give a run a message."""

import asyncio
import sys
import time
from contextlib import suppress

import click

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import number_argument, run_argument
from relay.client import api
from relay.client.address import Address
from relay.client.errors import RelayError, Unreachable
from relay.display import outcomes
from relay.display.questions import read_answer
from relay.text import one_line
from relay.units import Duration

# How long to wait for confirmation without --wait. An agent that is listening confirms within this time.
CONFIRM_SECONDS = 1.0
POLL_SECONDS = 0.2


@click.command()
@number_argument
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@connects("decide")
def answer(address: Address, number: int, texts: tuple[str, ...]) -> None:
    """Answer what approval NUMBER asks, with one TEXT for each question.

    A TEXT is an option, or words of your own. Where several options may be chosen, put commas between them.
    """
    asked = api.approval(address, number)
    if not asked.questions:
        raise RelayError(f"approval {number} is no question: use relay approve or relay deny")
    if len(texts) != len(asked.questions):
        raise click.UsageError(
            f"approval {number} takes one TEXT for each question: {len(asked.questions)}, not {len(texts)}. "
            "Put quotes around an answer of several words."
        )
    answers = [
        read_answer(question, _checked(text)) for question, text in zip(asked.questions, texts, strict=True)
    ]
    asyncio.run(api.answer(number, answers, at=asked.at, url=address))
    click.echo(f"answered {number}: {one_line('; '.join(map(', '.join, answers)))}")


@click.command()
@run_argument
@click.argument("text")
@click.option(
    "--wait", metavar="TIME", type=Duration.parse, help="Fail unless the agent has it within this time."
)
@connects("decide")
def tell(address: Address, run: str, text: str, wait: float | None) -> None:
    """Give a run a message, in mid-turn or when it is idle. A TEXT of - is read from standard input."""
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
    seq = asyncio.run(api.tell(run, _checked(text), url=address))
    click.echo(f"sent message {seq} to {run}")
    deadline = time.monotonic() + (wait or CONFIRM_SECONDS)
    state, words = "waiting", "the relay is out of reach, and passes it on when it is back"
    while True:
        # The message is durable by now. Failing here would make a script send it twice.
        with suppress(Unreachable):
            view = api.run(address, run)
            state = next((message.state for message in view.messages if message.seq == seq), "")
            words = one_line(outcomes.of_message(view, seq).text, 400)
        if state != "waiting" or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    if wait and state != "delivered":
        raise RelayError(words)
    terminal.status(words)


@click.command()
@run_argument
@connects("decide")
def dismiss(address: Address, run: str) -> None:
    """Take an idle run out of the inbox until it next speaks."""
    asyncio.run(api.dismiss(run, url=address))
    click.echo(f"dismissed {run}")


def _checked(text: str) -> str:
    if not text.strip():
        raise click.BadParameter("it is empty", param_hint="TEXT")
    if len(text) > wire.NOTE_CHARS_MAX:
        problem = f"it has {len(text):,} characters, and may have {wire.NOTE_CHARS_MAX:,}"
        raise click.BadParameter(problem, param_hint="TEXT")
    return text.encode(errors="replace").decode()
