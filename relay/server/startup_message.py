"""What the daemon says once it listens: where it is, and how a newcomer gets in."""

import getpass
import logging
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from relay import __version__, units
from relay.hosts import is_loopback, join_address
from relay.server.auth import tokens
from relay.server.auth.tokens import TokenError, TokenFile
from relay.server.net.listeners import Listener
from relay.server.settings import Settings

AGENT = "agent"
FIRST_START = """
Two tokens were made. They are shown only this once.

Connect an agent with this one. It can only publish:

  export RELAY_URL={agent_url}
  {program} connect claude-code

Open this to watch and decide, as {person}. Keep it from your agents:

  {page}/#token={token}

To do that from a terminal, run `{program} login {page}` and paste the link.
"""

log = logging.getLogger(__name__)


def announce(settings: Settings, listeners: list[Listener]) -> None:
    for listener in listeners:
        if listener.for_metrics:
            log.info("metrics are at http://%s/metrics", listener.address())
            continue
        url = f"{'https' if settings.tls_cert else 'http'}://{listener.address()}"
        log.info("relay %s listening on %s, with data in %s", __version__, url, settings.data_path)
        if not settings.tls_cert and not is_loopback(listener.host):
            remedy = "set --tls-cert and --tls-key, or listen on loopback behind a TLS proxy"
            log.warning("%s has no TLS, so tokens cross the network in clear: %s", url, remedy)


def show_way_in(settings: Settings, listener: Listener) -> None:
    """Tell the user how to get a token. Secrets go only to a terminal, since other output may be logged."""
    if settings.no_auth:
        log.warning("--no-auth: every program on this machine may read and decide, agents included")
        return
    file, on_terminal = TokenFile(settings.data_path), sys.stdout is not None and sys.stdout.isatty()
    place = f"--data-dir {shlex.quote(str(settings.data_path.absolute()))}"
    try:
        entries = file.entries()
        # A node of a cluster gets its tokens from the others.
        if not entries and on_terminal and not settings.nats:
            print(make_first_tokens(settings, listener.host, listener.port), flush=True)
        elif not entries and settings.nats:
            command = f"{_program()} token create NAME --role ROLE {place}"
            log.info("this node has no token yet: it gets the cluster's, and %s makes one", command)
        elif not any(entry.state(units.now()) == "active" for entry in entries):
            for who, arguments in (("agents", f"{AGENT} --role publish"), ("people", "NAME --role decide")):
                log.warning("%s have no token yet: %s token create %s %s", who, _program(), arguments, place)
        elif on_terminal:
            log.info("to replace a token that you have lost: %s token rotate NAME %s", _program(), place)
    except TokenError as error:
        log.error("%s", error)


def make_first_tokens(settings: Settings, host: str, port: int) -> str:
    """Create a token for agents and one for this user, and return the message that shows them."""
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    file, address, s = (
        TokenFile(settings.data_path),
        join_address(host, port),
        "s" if settings.tls_cert else "",
    )
    person = _person()
    return FIRST_START.format(
        agent_url=f"ws{s}://{AGENT}:{file.create(AGENT, 'publish')}@{address}",
        page=f"http{s}://{address}",
        token=file.create(person, "decide"),
        person=person,
        program=_program(),
    )


def _person() -> str:
    with suppress(KeyError, OSError):
        name = getpass.getuser()
        if tokens.NAME.fullmatch(name) and name.lower() not in (AGENT, *tokens.RESERVED_NAMES):
            return name
    return "operator"


def _program() -> str:
    """Return the command to show in hints. After `make run`, `relay` is in a venv that is not on PATH."""
    started_as = sys.argv[0]
    return (
        shlex.quote(started_as) if Path(started_as).name == "relay" and not shutil.which("relay") else "relay"
    )
