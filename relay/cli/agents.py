"""`relay connect`, `relay disconnect` and `relay doctor`."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import click

from relay.adapters.setup import relay_check
from relay.adapters.setup.agent import Agent, Finding
from relay.adapters.setup.table import AGENTS
from relay.cli.connecting import ask_for_token
from relay.client import saved
from relay.client.address import Address
from relay.client.errors import Refused, RelayError, Unreachable
from relay.text import one_line

LINE_CHARS_MAX = 2000
_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}
# A hook that was set up by hand may have a token in the URL in its command.
_SECRET = re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)")

_harness = click.argument("harness", type=click.Choice(list(AGENTS)))


@click.command()
@_harness
@click.option("--url", metavar="URL", help="The relay. Default: RELAY_URL, or the one connected before.")
@click.option("--timeout", metavar="TIME", help="How long a hook waits for a decision. Default: 600s.")
@click.option("--headless", is_flag=True, help="For a machine where nobody is at the agent's terminal.")
@click.option("--tools", metavar="PATTERN", help="With --headless, ask only for tools whose name matches.")
def connect(harness: str, url: str | None, timeout: str | None, headless: bool, tools: str | None) -> None:
    """Make an agent report to the relay, and take decisions from it.

    This adds to the agent's own settings, and keeps the URL and token in a private file. It is safe to run
    again, and then keeps the options that were given before.
    """
    agent = AGENTS[harness]()
    address = _choose_address(agent, url)
    findings = [*_admit(address, harness), *relay_check.check_privacy(address)]
    flags = {"--timeout": timeout, "--headless": "" if headless else None, "--tools": tools}
    changes = agent.connect(address, {flag: value for flag, value in flags.items() if value is not None})
    click.echo(f"{agent.title} is connected to {address}{':' if changes else ', and nothing had to change.'}")
    for change in changes:
        _say(change)
    findings += [*_check_installed(agent), *_gather(agent.check_settings)]
    click.echo("\nWhat is left to do:")
    for step in [*agent.steps_left(), "Check it all with relay doctor."]:
        _say(step)
    if worth_saying := [finding for finding in findings if finding.level != "ok"]:
        click.echo("\nAs things stand:")
        _show(worth_saying)


@click.command()
@_harness
def disconnect(harness: str) -> None:
    """Undo relay connect. The token itself works until it is revoked."""
    agent = AGENTS[harness]()
    changes = agent.disconnect()
    done = "is disconnected. Restart any that is running." if changes else "was not connected."
    click.echo(f"{agent.title} {done}")
    for change in changes:
        _say(change)


@click.command()
def doctor() -> None:
    """Check each connected agent, and its relay, token and clock. Exits with 1 if any does not work."""
    agents = [make() for make in AGENTS.values()]
    sections = {agent.title: _examine(agent) for agent in agents if agent.is_connected()}
    if os.environ.get("RELAY_URL") and not sections:
        sections["RELAY_URL"] = _gather(lambda: relay_check.check_relay(Address.parse(), "relay"))
    sections["The spool"] = _gather(relay_check.check_spool)
    for title, findings in sections.items():
        click.secho(title, bold=True)
        _show(findings)
    for agent in agents:
        if agent.title not in sections and agent.is_installed():
            click.echo(f"{agent.title} is installed and not connected: relay connect {agent.name}")
    problems = sum(finding.level == "problem" for findings in sections.values() for finding in findings)
    if problems:
        click.echo(f"\n{problems} problem{'s' * (problems != 1)}.")
    elif any(agent.title in sections for agent in agents):
        click.echo("\nAll that is connected works.")
    else:
        click.echo("\nNo agent is connected.")
    sys.exit(bool(problems))


def _choose_address(agent: Agent, url: str | None) -> Address:
    given = Address.parse(url)
    with suppress(RelayError):
        earlier = saved.load(agent.connection)
        if not (url or os.environ.get("RELAY_URL")):
            return replace(earlier, ca_file=given.ca_file or earlier.ca_file)
        # Reuse the saved token only for nodes that it was saved for.
        if set(given.nodes) <= set(earlier.nodes):
            return Address(given.nodes, given.token or earlier.token, given.ca_file or earlier.ca_file)
    return given


def _admit(address: Address, harness: str) -> list[Finding]:
    """Check the token with the relay. A refusal raises, and an unreachable relay is only a finding.

    If a token is needed and there is a terminal, this asks for one and stores it in `address`.
    """
    try:
        asked_at = time.time()
        return list(relay_check.check_answer(relay_check.identify(address), harness, asked_at))
    except Unreachable as error:
        return [Finding("problem", relay_check.explain(error, harness))]
    except Refused as refusal:
        if refusal.code != 401 or address.token or not sys.stdin.isatty():
            raise RelayError(relay_check.explain(refusal, harness)) from None
    address.token = ask_for_token(f"Publishing token for {address}")
    return _admit(address, harness)


def _examine(agent: Agent) -> list[Finding]:
    return _gather(
        lambda: relay_check.check_relay(agent.address(), agent.name),
        partial(_check_installed, agent),
        agent.check,
        agent.check_settings,
    )


def _check_installed(agent: Agent) -> Iterator[Finding]:
    if not agent.is_installed():
        yield Finding("note", f"{agent.program} is not on PATH, which is fine if an editor brings its own")


def _gather(*checks: Callable[[], Iterator[Finding]]) -> list[Finding]:
    """Run the checks, and return their findings without duplicates. A failed check counts as a problem."""
    findings: list[Finding] = []
    for check in checks:
        try:
            findings.extend(check())
        except RelayError as error:
            findings.append(Finding("problem", str(error)))
    return list(dict.fromkeys(findings))


def _show(findings: list[Finding]) -> None:
    for finding in findings:
        _say(finding.text, click.style(f"{finding.level:<9}", fg=_COLOURS[finding.level]))


def _say(text: str, prefix: str = "") -> None:
    click.echo("  " + prefix + one_line(_SECRET.sub(r"\1…", text), LINE_CHARS_MAX))
