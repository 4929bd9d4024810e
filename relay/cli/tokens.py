"""`relay token`, for the operator, and `relay login` and `relay logout`, for people."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from relay import units, wire
from relay.cli import connecting, logins, terminal
from relay.cli.journal import data_dir_option
from relay.cli.options import json_option
from relay.client.address import Address
from relay.client.errors import Refused
from relay.core.matching import fits
from relay.hosts import is_loopback
from relay.journal import disk
from relay.server.auth.tokens import LOCAL_NAME, Entry, TokenError, TokenFile, publishers, view_only
from relay.text import one_line
from relay.wire import Role

OVERLAP_DEFAULT = "1h"


def _duration(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if param.name == "overlap" and re.fullmatch(r"0+[a-z]*", text):
        return 0
    try:
        return units.Duration.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _on_token_file(command: Callable[..., None]) -> Callable[..., None]:
    """Add --data-dir. The command gets a `file`, and under sudo runs as the directory's owner."""

    @data_dir_option
    @wraps(command)
    def with_file(data_dir: Path, **arguments: Any) -> None:
        try:
            if not (data_dir / "journal").exists():
                terminal.status(f"no daemon has run in {data_dir} yet: if yours has, pass its --data-dir")
            if data_dir.exists():
                disk.act_as_owner(data_dir)
            command(file=TokenFile(data_dir), **arguments)
        except PermissionError:
            raise click.ClickException(f"{data_dir} is another user's: run this with sudo") from None
        except TokenError as error:
            raise click.ClickException(str(error)) from None

    return with_file


@click.group()
def token() -> None:
    """Create, list, rotate and revoke tokens. The daemon may be running."""


class _TakingPatterns(click.Command):
    """Reads `--runs-of a b` as `--runs-of a --runs-of b`, since a click option takes one value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled, option = list[str](), ""
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option == "--runs-of" and spelled[-1] != option:
                spelled.append(option)
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@token.command(cls=_TakingPatterns)
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["publish", "view", "decide"]),
    required=True,
    help="publish is for agents, view reads runs, and decide also approves.",
)
@click.option("--expires", metavar="DURATION", callback=_duration, help="Such as 12h or 90d. Default: never.")
@click.option(
    "--runs-of",
    metavar="PATTERN...",
    multiple=True,
    help="Limit it to the runs of the publish tokens so named. * stands for any text. Default: all runs.",
)
@_on_token_file
def create(file: TokenFile, name: str, role: Role, expires: float | None, runs_of: tuple[str, ...]) -> None:
    """Print a new token, which cannot be shown again. NAME goes into the journal with all that it does."""
    patterns = [part.strip() for given in runs_of for part in given.split(",")]
    click.echo(file.create(name, role, expires, patterns or None))
    if patterns:
        terminal.status(f"{name} may {_right(role, patterns)}")
        owners = publishers(file.entries()) | {LOCAL_NAME}
        for pattern in patterns:
            if not any(fits(pattern, owner) for owner in owners):
                terminal.status(f"warning: no publish token fits {pattern} yet")


def _right(role: str, runs_of: list[str] | None) -> str:
    return role if runs_of is None else f"{role}, for the runs of {' or '.join(runs_of)} only"


@token.command()
@click.argument("name")
@click.option(
    "--overlap",
    metavar="DURATION",
    default=OVERLAP_DEFAULT,
    show_default=True,
    callback=_duration,
    help="How long the old token goes on working. 0 ends it now.",
)
@click.option("--expires", metavar="DURATION", callback=_duration, help="Default: the old token's lifetime.")
@_on_token_file
def rotate(file: TokenFile, name: str, overlap: float, expires: float | None) -> None:
    """Print a new token with the same name, role and --runs-of."""
    click.echo(file.rotate(name, overlap, expires))
    ending = f"works for {units.spell_duration(overlap)} more at most" if overlap else "no longer works"
    terminal.status(f"the old token {ending}")


@token.command()
@click.argument("name")
@_on_token_file
def revoke(file: TokenFile, name: str) -> None:
    """End every token of this name, and close its connections."""
    file.revoke(name)
    click.echo(f"revoked {name}")


@token.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that are revoked or have expired.")
@json_option
@_on_token_file
def list_tokens(file: TokenFile, everything: bool, as_json: bool) -> None:
    """List the tokens that work, without their secrets."""
    now = units.now()
    entries = [entry for entry in file.entries() if everything or entry.state(now) == "active"]
    if as_json:
        fields = ("name", "role", "runs_of", "created_at", "expires_at", "revoked_at")
        listed = [{name: getattr(e, name) for name in fields} | {"state": e.state(now)} for e in entries]
        terminal.write(wire.encode(listed))
    elif not entries:
        terminal.status("no tokens: relay token create NAME --role ROLE makes one")
    else:
        rows = [("NAME", "ROLE", "STATE", "CREATED", "EXPIRES"), *(_row(entry, now) for entry in entries)]
        limits = ["RUNS OF" if any(entry.runs_of for entry in entries) else "", *map(_limit, entries)]
        width, last_width = (max(len(row[column]) for row in rows) for column in (0, -1))
        for (name, role, state, created, expires), limit in zip(rows, limits, strict=True):
            line = f"{name:<{width}}  {role:<7}  {state:<7}  {created:<10}  {expires:<{last_width}}  {limit}"
            click.echo(line.rstrip())


def _limit(entry: Entry) -> str:
    return " ".join(map(one_line, entry.runs_of or ()))


def _row(entry: Entry, now: str) -> tuple[str, str, str, str, str]:
    state, expires = entry.state(now), "never"
    if state != "active":
        expires = "-"
    elif entry.expires_at:
        expires = f"in {units.spell_duration(units.to_seconds(entry.expires_at) - time.time())}"
    return one_line(entry.name), entry.role, state, entry.created_at[:10], expires


@click.command()
@click.argument("url", required=False)
@click.option("--save", is_flag=True, help="Keep a deciding token too. Your agents could then read it.")
@click.option(
    "--ca",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    envvar="RELAY_CA",
    metavar="FILE",
    help="The certificate of a private CA. Default: RELAY_CA.",
)
def login(url: str | None, save: bool, ca: str | None) -> None:
    """Sign in, to list, watch and decide from this terminal.

    URL is the relay's address. The default is the one in RELAY_URL.

    The token is asked for, or read from standard input, unless URL is a sign-in link. Of a deciding token
    only the right to view is kept: commands that decide ask for it each time.
    """
    address = replace(Address.parse(url), ca_file=ca)
    if url and "#token=" in url:
        address.token = connecting.parse_token(url)
    elif not url:
        # A token in RELAY_URL is the agent's, and not this person's.
        address.token = None
    for node in address.nodes:
        if not node.secure and not is_loopback(node.host):
            terminal.status(f"warning: {node} has no TLS, so the token crosses the network in clear")
    identity = _identify(address)
    withheld = address.token and identity.role == "decide" and not save
    kept = view_only(address.token) if address.token and withheld else address.token
    others = [saved for saved in logins.read() if not saved.nodes_among(address)]
    logins.write([logins.Login(str(address), kept, ca), *others])
    right = one_line(_right(identity.role, identity.runs_of))
    click.echo(f"signed in to {address} as {one_line(identity.name)}, who may {right}")
    if withheld:
        terminal.status(
            "only the right to view is saved: deciding asks for the token, unless you pass --save"
        )


def _identify(address: Address) -> connecting.Identity:
    """Ask the relay who the caller is. If it needs a token, prompt for one and store it in `address`."""
    try:
        return connecting.whoami(address)
    except Refused as refusal:
        if refusal.code == 401 and not address.token:
            address.token = connecting.ask_for_token(f"Token for {address}")
            return _identify(address)
        if refusal.code in (401, 403):
            # Cut the relay's advice, which is to run this very command.
            cause = str(refusal).partition(": run `relay login")[0]
            raise click.ClickException(f"{cause}: signing in takes a view or decide token") from None
        raise


@click.command()
@click.argument("url", required=False)
def logout(url: str | None) -> None:
    """Forget the login for URL, or all. The token itself works until it is revoked."""
    if url is None:
        found = os.path.lexists(logins.path())
        logins.write([])
    else:
        saved, address = logins.read(), Address.parse(url)
        kept = [one for one in saved if not one.nodes_among(address)]
        found = kept != saved
        logins.write(kept)
    click.echo("signed out" if found else "you were not signed in")
