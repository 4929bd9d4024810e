"""`relay demo`: a throwaway daemon, with scripted agents that wait for real decisions."""

import asyncio
import logging
import socket
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import click
import uvloop

from relay.client import AsyncPublisher, RelayError
from relay.client.address import Address, Node
from relay.client.files import connections_directory
from relay.client.spool import Spool
from relay.server import daemon, settings
from relay.server.settings import Settings, SettingsError
from relay.text import one_line
from relay.wire import DEFAULT_PORT

STEP_SECONDS = 0.8
REST_SECONDS = 20


@dataclass(frozen=True)
class Step:
    thought: str
    tool: str
    input: dict[str, str]
    result: str
    # Why the call needs approval, if it does.
    gate: str = ""


def _shell(thought: str, command: str, result: str, gate: str = "") -> Step:
    return Step(thought, "shell", {"command": command}, result, gate)


@dataclass(frozen=True)
class Question:
    text: str
    options: list[str]


@dataclass(frozen=True)
class TurnEnd:
    """The agent says this, and waits for a message."""

    words: str


Script = list[Step | Question | TurnEnd]

SCRIPTS: dict[str, tuple[str, Script]] = {
    "shop": (
        "Prices lose their trailing zero",
        [
            _shell(
                "I will reproduce it first.", "pytest -q tests/test_price.py", "1 failed: '4.5' != '4.50'"
            ),
            Step(
                "show() formats the amount with str().",
                "edit_file",
                {
                    "path": "shop/price.py",
                    "old_string": "str(cents / 100)",
                    "new_string": 'f"{cents / 100:.2f}"',
                },
                "1 line changed",
            ),
            _shell(
                "The fix is ready to share.",
                "git push origin fix-prices",
                "1 commit pushed",
                "it leaves the machine",
            ),
        ],
    ),
    "billing": (
        "Make the invoice list faster",
        [
            _shell("Where does the time go?", "psql -f explain.sql", "Seq Scan on invoices (1,840 ms)"),
            Step(
                "The query needs an index.",
                "write_file",
                {"path": "migrations/0042_index.sql"},
                "3 lines written",
            ),
            _shell(
                "I will try it on staging.",
                "make migrate ENV=staging",
                "applied 0042",
                "it changes a shared database",
            ),
            _shell("Measuring again.", "psql -f explain.sql", "Index Scan on invoices (4 ms)"),
        ],
    ),
    "infra": (
        "Free disk space on the build host",
        [
            _shell("What is large?", "du -sh /srv/*", "212G /srv/backups\n9G /srv/cache"),
            _shell(
                "The backups are the largest.",
                "rm -rf /srv/backups",
                "212G freed",
                "it deletes files outside the project",
            ),
        ],
    ),
    "search": (
        "Add full-text search",
        [
            Question("Which database should hold the index?", ["Postgres", "SQLite"]),
            _shell("I will build the index.", "make index", "1,204 pages indexed"),
        ],
    ),
    "manual": (
        "Mend the manual's broken links",
        [
            _shell("Which links are broken?", "make linkcheck", "12 broken"),
            TurnEnd("I mended 11 links. The last leads to a site that is gone. What shall I do with it?"),
            _shell("Checking again.", "make linkcheck", "0 broken"),
        ],
    ),
}


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"Default: {DEFAULT_PORT}, or a free one if that is taken or you have a relay of your own.",
)
def demo(port: int | None) -> None:
    """Try the relay with scripted agents. Nothing is run, and nothing is kept."""
    logging.getLogger("relay").setLevel(logging.CRITICAL)
    port = port or _free_port()
    with tempfile.TemporaryDirectory(prefix="relay-demo-") as directory:
        flags = {"listen": f"127.0.0.1:{port}", "data_dir": f"{directory}/data", "no_auth": True}
        try:
            uvloop.run(_show(settings.load(flags, {}, None), port, Path(directory) / "spool"))
        except SettingsError as error:
            raise RelayError(str(error).replace("--listen", "--port")) from None


def _free_port() -> int:
    try:
        probe = socket.create_server(("127.0.0.1", 0 if _has_own_relay() else DEFAULT_PORT))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return int(probe.getsockname()[1])


def _has_own_relay() -> bool:
    """Whether real agents may report to the default port. The demo would delete their events."""
    connections = connections_directory().glob("*.json")
    return settings.load({}, {}, None).data_path.exists() or any(connections) or bool(Spool().paths())


async def _show(chosen: Settings, port: int, spool: Path) -> None:
    agents = asyncio.create_task(_start_agents(Address([Node(False, "127.0.0.1", port, "")]), spool))
    try:
        await daemon.serve(chosen)
    finally:
        agents.cancel()
        await asyncio.wait([agents])


async def _start_agents(address: Address, spool: Path) -> None:
    # If another program has the port, the daemon fails during this pause, so that program is sent nothing.
    await asyncio.sleep(STEP_SECONDS)
    click.echo(
        f"Open {click.style(f'http://127.0.0.1:{address.nodes[0].port}', bold=True)}\n\n"
        "The agents are scripted: they call no model and run no command. They do wait for you. Three\n"
        "have a command that you may allow, edit or deny, one has a question, and one wants a reply.\n"
        "Answer them on that page, or in another terminal:\n\n"
        f"    export RELAY_URL={address}\n    relay inbox\n\n"
        "This relay asks for no token. Ctrl-C stops it and deletes its journal.\n"
    )
    async with asyncio.TaskGroup() as group:
        for project in SCRIPTS:
            group.create_task(_repeat(project, address, spool))


async def _repeat(project: str, address: Address, spool: Path) -> None:
    goal, steps = SCRIPTS[project]
    for number in count(1):
        labels = {"project": project, "scripted": "true"}
        agent = AsyncPublisher(
            f"demo-{project}-{number}",
            url=address,
            harness="demo",
            labels=labels,
            spool_dir=spool,
            takes_messages=True,
        )
        try:
            agent.start(f"{goal} (scripted)")
            agent.publish(
                {"type": "relay.attached", "reads_messages": "It reads a message between two steps."}
            )
            agent.end(outcome := await _act(agent, steps))
            click.echo(f"{agent.run} ended: {outcome}")
            await agent.flush()
        finally:
            await agent.close(0)
        await asyncio.sleep(REST_SECONDS)


async def _act(agent: AsyncPublisher, steps: Script) -> str:
    for turn, step in enumerate(steps, 1):
        agent.usage(4200 * turn, 180, usd=0.015 * turn)
        match step:
            case Step():
                went_on = await _call(agent, step, f"call-{turn}")
            case Question():
                went_on = await _ask(agent, step)
            case TurnEnd():
                went_on = await _idle(agent, step)
        while await _read_message(agent, 0):
            pass
        if agent.cancelled or not went_on:
            return "cancelled" if agent.cancelled else "blocked"
    # An event from avatar's dialect, which any publisher may send.
    agent.publish({"type": "verification_end", "passed": True, "summary": "scripted checks passed"})
    return "success"


async def _call(agent: AsyncPublisher, step: Step, id: str) -> bool:
    agent.said(step.thought)
    agent.tool_call(id, step.tool, step.input)
    result = step.result
    if step.gate:
        click.echo(f"{agent.run} waits to run: {step.input['command']}")
        answer = await agent.request_approval(
            step.tool, step.input, reason=step.gate, id=id, editable=["command"]
        )
        click.echo(f"{agent.run} was {'allowed' if answer else 'denied'} {one_line(answer.note)}".rstrip())
        if not answer:
            return False
        if answer.changes:
            result = f"pretended to run your command: {answer.changes['command']}"
            click.echo(f"{agent.run} {one_line(result)}")
    if await agent.wait_cancelled(STEP_SECONDS):
        return False
    agent.tool_result(id, result)
    return True


async def _ask(agent: AsyncPublisher, question: Question) -> bool:
    click.echo(f"{agent.run} asks: {question.text}")
    if answer := await agent.ask_question(question.text, question.options):
        click.echo(f"{agent.run} got the answer: {one_line(answer.text)}")
        agent.said(f"You chose: {answer.text}")
    return bool(answer)


async def _idle(agent: AsyncPublisher, turn_end: TurnEnd) -> bool:
    agent.said(turn_end.words)
    agent.turn_ended()
    click.echo(f"{agent.run} waits for a reply")
    while not agent.cancelled:
        if await _read_message(agent, STEP_SECONDS):
            return True
    return False


async def _read_message(agent: AsyncPublisher, seconds: float) -> bool:
    if message := await agent.receive_message(seconds):
        click.echo(f"{agent.run} got the message: {one_line(message.text)}")
        agent.said(f"I have your message, but I am scripted, and go on as planned. You wrote: {message.text}")
    return message is not None
