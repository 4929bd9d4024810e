"""How client commands find the relay, and the token for it."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import click
from msgspec import Struct

from relay.cli import logins
from relay.client import transport
from relay.client.address import DEFAULT_URL, Address
from relay.client.errors import Refused, RelayError
from relay.wire import Role

Command = Callable[..., Any]

# A token's text names its role, so the right one can be chosen without asking the relay.
_FITTING = {"view": ("relay_view_", "relay_decide_"), "decide": ("relay_decide_",)}


class Identity(Struct):
    name: str
    role: str
    runs_of: list[str] | None = None


def connects(role: Role) -> Callable[[Command], Command]:
    """Add --url to a command that needs this role. The command gets an `address`."""
    fallback = DEFAULT_URL if role == "publish" else f"the last login, or {DEFAULT_URL}"

    def decorate(command: Command) -> Command:
        @click.option("--url", metavar="URL", help=f"The relay. Default: RELAY_URL, or {fallback}.")
        @wraps(command)
        def with_address(url: str | None, **arguments: Any) -> Any:
            return command(address=find_address(url, role), **arguments)

        return with_address

    return decorate


def find_address(url: str | None, role: Role) -> Address:
    """Choose the relay's address and a token for this role.

    A token in --url always wins. A token in RELAY_URL may be an agent's, so unless it suits the role, a saved
    login takes its place.
    """
    address = Address.parse(url)
    if role == "publish" or (url and address.token) or _fits(address, role):
        return address
    saved = logins.read()
    if saved and not url and not os.environ.get("RELAY_URL"):
        address = Address.parse(saved[0].url)
    for login in saved:
        if nodes := login.nodes_among(address):
            address = Address(nodes, login.token or address.token, address.ca_file or login.ca_file)
            break
    if role == "decide" and not _fits(address, role) and sys.stdin.isatty() and _lacks_role(address):
        return replace(address, token=ask_for_token(f"Deciding token for {address}"))
    return address


def whoami(address: Address) -> Identity:
    return transport.get(address, "/v1/whoami", {}, Identity)


def ask_for_token(prompt: str) -> str:
    """Read a token or a sign-in link from the terminal, without echo, or else from standard input."""
    if sys.stdin.isatty():
        return parse_token(click.prompt(prompt, hide_input=True, err=True))
    return parse_token(sys.stdin.buffer.read(4096).decode("utf-8-sig", errors="replace"))


def parse_token(text: str) -> str:
    token = text.strip().rpartition("#token=")[2]
    if not re.fullmatch(r"[\w-]+", token, re.ASCII):
        problem = "that is not a token" if token else "no token was given"
        raise RelayError(f"{problem}: give what relay token create printed, or the sign-in link")
    return token


def _fits(address: Address, role: Role) -> bool:
    return (address.token or "").startswith(_FITTING[role])


def _lacks_role(address: Address) -> bool:
    """Ask the relay whether a deciding token is needed. Under --no-auth it is not."""
    try:
        return whoami(address).role != "decide"
    except Refused as refusal:
        if refusal.code not in (401, 403):
            raise
        return True
