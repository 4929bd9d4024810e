"""Runs a periodic task for as long as this node is the leader."""

import logging
from asyncio import sleep
from collections.abc import Awaitable, Callable

from relay import units
from relay.server.state.hub import Hub
from relay.wire import Error, Message

TICK_SECONDS = 0.25
RETRY_SECONDS = 5.0
# A new leader checks runs that ended within this time, in case the last leader left work undone for them.
ENDED_SECONDS_MAX = 3600

log = logging.getLogger(__name__)


async def while_leading(hub: Hub, chore: Callable[[bool], Awaitable[None]]) -> None:
    """Call `chore` at each tick while this node leads.

    Its argument is True after a change of leader or a failure, when it must rebuild what it tracks from
    state.
    """
    taking_over = True
    while True:
        try:
            if leading := hub.leading:
                await chore(taking_over)
            taking_over = not leading
        except Exception:
            taking_over = True
            # The hub reports disk failures itself, and no error in a chore should stop the daemon.
            if hub.leading:
                log.exception("a deadline, budget or notification must wait")
                await sleep(RETRY_SECONDS)
        await sleep(TICK_SECONDS)


def lately(hub: Hub) -> str:
    return units.to_instant(hub.clock.now() - ENDED_SECONDS_MAX)


def refused(replies: list[Message]) -> bool:
    """Whether a command must be submitted again. Any other error means that it is no longer needed."""
    return any(isinstance(reply, Error) and reply.code == "unavailable" for reply in replies)
