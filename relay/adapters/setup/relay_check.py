"""Checks that a relay accepts an agent's events: its answer, the token, the clocks and the spool."""

import time
from collections.abc import Iterator
from dataclasses import replace

from relay import units
from relay.adapters.setup.agent import Finding
from relay.client import transport
from relay.client.address import Address
from relay.client.errors import Refused, RelayError
from relay.client.spool import Spool
from relay.hosts import is_loopback
from relay.text import one_line
from relay.views import PublisherView

SKEW_SECONDS_MAX = 60
EXPIRY_WARNING_SECONDS = 7 * 86400
_MAKE_ONE = "relay token create NAME --role publish makes one"


def identify(address: Address) -> PublisherView:
    """Ask the relay about the token. Raises `Refused` unless it is a publishing token."""
    # Check the token's prefix first: a relay that is down, or runs with --no-auth, would not object.
    if address.token and not address.token.startswith("relay_publish_"):
        raise Refused(f"agents can read this token, so it must be a publishing one: {_MAKE_ONE}", 403)
    try:
        return transport.get(address, "/v1/publisher", {}, PublisherView)
    except Refused as refusal:
        if refusal.code == 404:
            raise Refused(
                f"{address} is an older relay, or none: upgrade it, or check the URL", 404
            ) from None
        raise


def check_relay(address: Address, harness: str) -> Iterator[Finding]:
    failures = []
    for node in address.nodes:
        try:
            asked_at = time.time()
            view = identify(replace(address, nodes=[node]))
        except RelayError as error:
            failures.append(error)
        else:
            who = f"the token {one_line(view.name)}" if address.token else "no token"
            yield Finding("ok", f"the relay at {node} answers, and takes events with {who}")
            yield from check_answer(view, harness, asked_at)
    for failure in failures:
        # An agent tries the next node only if this one is unreachable, so any refusal is fatal.
        fatal = len(failures) == len(address.nodes) or isinstance(failure, Refused)
        yield Finding("problem" if fatal else "note", explain(failure, harness))
    yield from check_privacy(address)


def check_answer(view: PublisherView, harness: str, asked_at: float) -> Iterator[Finding]:
    now = units.to_seconds(view.now)
    if harness not in view.dialects:
        yield Finding("problem", f"the relay does not know {harness}: upgrade it")
    if (skew := max(now - time.time(), asked_at - now)) > SKEW_SECONDS_MAX:
        side = "behind" if now > asked_at else "ahead of"
        yield Finding(
            "problem", f"this clock is {units.spell_duration(skew)} {side} the relay's: set both right"
        )
    else:
        yield Finding("ok", "this clock agrees with the relay's")
    for reason in view.quotas_reached:
        yield Finding("note", f"{one_line(reason, 400)}: what finds no room waits in the spool")
    if view.expires_at and (left := units.to_seconds(view.expires_at) - now) < EXPIRY_WARNING_SECONDS:
        yield Finding("note", f"the token expires in {units.spell_duration(left)}: connect with a new one")


def check_privacy(address: Address) -> Iterator[Finding]:
    for node in address.nodes:
        if address.token and not node.secure and not is_loopback(node.host):
            yield Finding("note", f"{node} has no TLS, so the token crosses the network in clear")


def check_spool() -> Iterator[Finding]:
    spool = Spool()
    try:
        count, room = len(spool.paths()), spool.room()
    except OSError as error:
        yield Finding("problem", f"cannot use {spool.directory} ({error.strerror}): check RELAY_SPOOL_DIR")
        return
    if count:
        waiting = f"{count:,} {'file' if count == 1 else 'files'} of events in {spool.directory}"
        full = room < spool.bytes_max / 100
        yield Finding(
            "problem" if full else "note", f"{'full, with ' * full}{waiting}: relay flush sends them"
        )
    else:
        yield Finding("ok", "no event waits to be sent")


def explain(error: RelayError, harness: str) -> str:
    """Reword an error's remedy, which would name RELAY_URL. A connected agent does not read that."""
    if isinstance(error, Refused) and error.code == 401:
        cause = str(error).partition(": an agent needs")[0]
        return (
            f"{cause}: run relay connect {harness} --url ws://agent:TOKEN@HOST:PORT with a publishing token"
        )
    return str(error).replace("check --url or RELAY_URL", f"give relay connect {harness} another --url")
