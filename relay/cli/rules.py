"""`relay rules`: the rules of a running relay."""

import asyncio
import shlex
import time
from collections.abc import Callable, Iterable
from typing import Any

import click
from rich.table import Column, Table

from relay import wire
from relay.cli import policy, terminal
from relay.cli.connecting import Command, connects, whoami
from relay.cli.options import check_run, check_text, json_option, split_label
from relay.client import api, transport
from relay.client.address import Address
from relay.core.matching import listed
from relay.core.rules import parse_rule
from relay.core.suggestions import REQUESTS_MIN
from relay.display.rules import describe
from relay.text import one_line, visible
from relay.units import Duration, spell_duration, to_seconds
from relay.views import RuleView, Suggestions


@click.group()
def rules() -> None:
    """List, add and remove rules, find new ones, and try a file's on past approvals."""


rules.add_command(policy.try_rules)


@rules.command("list")
@json_option
@connects("view")
def list_rules(address: Address, as_json: bool) -> None:
    """List the rules in force, with who made each, its uses and its expiry."""
    found = api.rules(address)
    if as_json:
        terminal.write(wire.encode(found))
    elif found:
        terminal.console().print(_tabulate(found))
        _warn_of_tokens(found)
    else:
        terminal.status("no rules: relay rules suggest finds some")


def _tabulate(found: list[RuleView]) -> Table:
    texts = (Column(name, overflow="fold") for name in ("NAME", "ACTION", "CALLS", "RUNS", "BY"))
    table = Table(*texts, Column("USES", justify="right"), "EXPIRES", box=None, pad_edge=False)
    for rule in found:
        expires = "with its run" if "run" in rule.rule else "never"
        if rule.expires_at:
            expires = f"in {spell_duration(to_seconds(rule.expires_at) - time.time())}"
        words = (rule.name, rule.action, rule.calls, rule.runs, rule.by or "the file")
        table.add_row(*(one_line(text, 2000) for text in words), f"{rule.uses:,}", expires)
    return table


def _check_all(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [check_text(ctx, param, text) for text in texts]


def _patterns(name: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, metavar=metavar, multiple=True, callback=_check_all, help=help)


@rules.command()
@click.argument("name", callback=check_text)
@click.option("--action", type=click.Choice(["allow", "deny", "ask"]), required=True)
@_patterns("--command", "WORDS", "Commands that begin with these words.")
@click.option("--exact", is_flag=True, help="The command may have no further words.")
@click.option("--chains", is_flag=True, help="Also as a part of a list or pipeline.")
@_patterns("--tool", "NAME", "Calls of this tool.")
@_patterns("--class", "CLASS", "write, command, network or mcp.")
@_patterns("--path", "PATTERN", "Calls that touch such paths.")
@_patterns("--host", "NAME", "Calls that fetch from this host.")
@_patterns("--token", "NAME", "Only the runs of this publishing token.")
@_patterns("--label", "KEY=VALUE", "Only runs with this label.")
@click.option("--run", metavar="ID", callback=check_run, help="Only this run, until it ends.")
@click.option("--timeout", metavar="DURATION", help="For ask: the rule's own deadline.")
@click.option("--note", default="", callback=check_text, help="For the agent, with each decision.")
@click.option("--for", "lasts", metavar="DURATION", help="Such as 8h or 30d. Default: until it is removed.")
@connects("decide")
def add(address: Address, lasts: str | None, label: list[str], **keys: Any) -> None:
    """Add a rule to the journal. It applies at once, also to requests that already wait.

    The options are the keys of a [[rule]] table. Those that take a pattern may be repeated.

    \b
    relay rules add tests --action allow --token ci --command pytest --chains --for 8h
    """
    keys["labels"] = {}
    for key, value in map(split_label, label):
        keys["labels"].setdefault(key, []).append(value)
    rule = {key: value for key, value in keys.items() if value or key == "name"}
    owners = whoami(address).runs_of
    asyncio.run(api.add_rule(rule, lasts=lasts, url=address))
    ends = f", and ends in {spell_duration(Duration.parse(lasts))}" if lasts else ""
    click.echo(one_line(f"added {rule['name']}: {describe(rule, owners)}{ends}", 2000))
    for warning in parse_rule(rule).warnings():
        terminal.status(f"warning: {warning}")
    if "token" in rule:
        _warn_of_tokens(view for view in api.rules(address) if view.name == rule["name"])


def _warn_of_tokens(found: Iterable[RuleView]) -> None:
    for rule in found:
        for warning in rule.warnings:
            terminal.status(one_line(f"warning: rule {rule.name}: {warning}", 500))


@rules.command()
@click.argument("name", callback=check_text)
@connects("decide")
def remove(address: Address, name: str) -> None:
    """Remove a rule that was added to the journal."""
    asyncio.run(api.remove_rule(name, url=address))
    click.echo(f"removed {one_line(name)}")


@rules.command()
@json_option
@connects("view")
def suggest(address: Address, as_json: bool) -> None:
    """Find the rules that would have saved the most decisions. Nothing is changed."""
    found = transport.get(address, "/v1/rules/suggestions", {}, Suggestions)
    if as_json:
        terminal.write(wire.encode(found.suggestions))
        return
    if not found.suggestions:
        needed = f"a safe call must have been allowed {REQUESTS_MIN} times, and never denied"
        terminal.status(f"nothing to suggest from {found.requests:,} decisions by people: {needed}")
        return
    for suggestion in found.suggestions:
        click.secho(one_line(f"# {suggestion.past.requests:,} allowed: {suggestion.covers}", 400), dim=True)
        click.echo(visible(shlex.join(_as_command(suggestion.rule))) + "\n")
    terminal.status(f"together these would have saved {found.saved:,} of {found.requests:,} decisions")


def _as_command(rule: dict[str, Any]) -> list[str]:
    options = []
    for key, value in rule.items():
        if key == "labels":
            options += [word for pair in value.items() for word in ("--label", "=".join(pair))]
        elif value is True:
            options.append(f"--{key}")
        elif value and key != "name":
            options += [word for one in listed(value) for word in (f"--{key}", one)]
    name = rule["name"]
    return ["relay", "rules", "add", *([*options, "--", name] if name.startswith("-") else [name, *options])]
