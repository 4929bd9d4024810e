"""Sends the spool files that were left by processes that have exited."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from relay.client.address import Address
from relay.client.backlog import Backlog, settled
from relay.client.errors import OverQuota, Refused, RelayError
from relay.client.spool import Spool
from relay.client.sync_sender import SyncSender

STEP_SECONDS_MAX = 10.0


def claim(spool: Spool, path: str, address: Address | None) -> Backlog | None:
    """Take over a spool file, or return None if a live process holds it.

    Raises `RelayError` if the file is damaged, or is meant for another relay.
    """
    try:
        if not (claimed := spool.claim(path)):
            return None
    except OSError as error:
        raise RelayError(str(error.strerror)) from None
    file, header = claimed
    if address and not any(str(node) in header.relay for node in address.nodes):
        file.release()
        raise RelayError(f"it is for {','.join(header.relay)}: flush to that address, or pass --redirect")
    return Backlog(spool, header, file)


def claim_each(spool: Spool, address: Address, run: str | None = None) -> Iterator[Backlog]:
    """Claim each file, oldest first. Files that fail are skipped, for `relay flush` to report."""
    with suppress(OSError):
        for path in spool.paths(run):
            with suppress(RelayError):
                if (backlog := claim(spool, path, address)) is not None:
                    yield backlog


def send(backlog: Backlog, address: Address, deadline: float = float("inf")) -> None:
    def step_deadline() -> float:
        return min(deadline, time.monotonic() + STEP_SECONDS_MAX)

    closings = withdrawals(backlog)
    with closing(SyncSender(address, backlog)) as sender:
        sender.connect(step_deadline())
        sender.add(closings)
        while len(backlog):
            sender.step(step_deadline())


def send_all(spool: Spool, address: Address, run: str | None = None, deadline: float = float("inf")) -> None:
    """Send every file. Raises `Unreachable` at once, but `OverQuota` only after trying every run."""
    held: dict[str, OverQuota] = {}
    for backlog in claim_each(spool, address, run):
        with closing(backlog), suppress(Refused, OverQuota):
            send_in_turn(backlog, address, held, deadline)
    if held:
        raise next(iter(held.values()))


def send_in_turn(
    backlog: Backlog, address: Address, held: dict[str, OverQuota], deadline: float = float("inf")
) -> None:
    """Send a file, unless an earlier file of its run was over quota. `held` collects those runs.

    A run's files must arrive in order, but other runs go ahead, since their lines may free up the quota.
    """
    if backlog.run in held:
        raise held[backlog.run]
    try:
        send(backlog, address, deadline)
    except OverQuota as error:
        held[backlog.run] = error
        raise


def withdrawals(backlog: Backlog) -> list[bytes]:
    """Return lines that close the backlog's open requests, so that nobody answers a dead process."""
    # Imported late, to keep hooks fast: they seldom find files to send.
    from relay.dialects import Event, facts
    from relay.dialects.decoding import decode_lines
    from relay.dialects.table import DIALECTS

    # A later version may have spooled a dialect that this one lacks.
    dialect = backlog.dialect if backlog.dialect in DIALECTS else ""
    waiting: list[facts.Asked] = []
    for line in backlog.lines():
        event = decode_lines([line], dialect)[0]
        for fact in event.facts() if isinstance(event, Event) else ():
            if isinstance(fact, facts.Asked):
                waiting.append(fact)
            elif isinstance(fact, facts.Settled):
                waiting = [
                    call for call in waiting if call.id != fact.id or fact.task not in (None, call.task)
                ]
    return [settled(call.id, None, "its process is gone", call.task) for call in waiting]
