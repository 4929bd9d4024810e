"""Finds the runs that ended lately, for which an earlier leader may have left something undone."""

import time
from typing import TYPE_CHECKING

from relay import units, wire
from relay.core.model import Run

if TYPE_CHECKING:
    from relay.server.state.hub import Hub

ENDED_SECONDS_MAX = 3600
ENDED_RUNS_MAX = 10_000


async def recall(hub: "Hub") -> list[Run]:
    """Imports are left out. A run may come twice, and may have changed since."""
    store, now = hub.store, time.time()
    runs = list(hub.machine.entities.runs.values())
    for moment in (now - ENDED_SECONDS_MAX, now):
        in_that_hour = [f'"ended_at":"{units.to_instant(moment)[:13]}', '"live":true']
        runs += await store.offload(
            "read", store.index.ended_runs, ("9", wire.SEQ_MAX), in_that_hour, ENDED_RUNS_MAX
        )
    oldest = units.to_instant(now - ENDED_SECONDS_MAX)
    return [run for run in runs if run.live and (run.ended_at or "") >= oldest]
