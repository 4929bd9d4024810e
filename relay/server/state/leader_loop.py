"""Runs a chore for as long as this daemon is the one that must do it."""

import logging
from asyncio import sleep
from collections.abc import Awaitable, Callable

from relay import units
from relay.server.state.hub import Hub
from relay.wire import Error, Message

TICK_SECONDS = 0.25
RETRY_SECONDS = 5.0
# An earlier leader may have left something undone for the runs that ended this long ago.
ENDED_SECONDS_MAX = 3600

log = logging.getLogger(__name__)


async def while_leading(hub: Hub, chore: Callable[[bool], Awaitable[None]]) -> None:
    """Call `chore` at each tick, telling it whether it must take over from state alone."""
    taking_over = True
    while True:
        try:
            if leading := hub.leading:
                await chore(taking_over)
            taking_over = not leading
        except Exception:
            taking_over = True
            # A failing disk is the hub's to report. Nothing here is worth stopping the journal for.
            if hub.leading:
                log.exception("a deadline, budget or notification must wait")
                await sleep(RETRY_SECONDS)
        await sleep(TICK_SECONDS)


def lately(hub: Hub) -> str:
    return units.to_instant(hub.clock.now() - ENDED_SECONDS_MAX)


def refused(replies: list[Message]) -> bool:
    """Whether a command must be submitted again. Any other error means that it is no longer needed."""
    return any(isinstance(reply, Error) and reply.code == "unavailable" for reply in replies)
