"""The table's rows: each one's load, the systems that take part, and its target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench import libraries, loads
from bench.lines import SAME_SIZE, WITH_LARGE

PEERS = ("redis", "nats")
EVERY = ("relay", *PEERS)
ALONE = ("relay",)
RATE, CPU = "events/s", "µs of CPU an event"


@dataclass(frozen=True)
class Row:
    """The target bounds the relay's ratio to `base`, else to the better peer, or if `absolute` its figure."""

    title: str
    load: Callable
    unit: str = RATE
    systems: tuple[str, ...] = EVERY
    at_least: float = 0
    at_most: float = math.inf
    base: str | None = None
    absolute: bool = False
    nodes: int = 1
    # Whether the relay has TLS and tokens.
    team: bool = False


def tenfold(title, load, base):
    return Row(title, load, CPU, ALONE, at_most=1.5, base=base)


ROWS = {
    "batched": Row("50 publishers, 100 lines a frame", loads.throughput, at_least=1),
    "large": Row("The same, with the 101 KB line", partial(loads.throughput, lines=WITH_LARGE)),
    "single": Row(
        "50 publishers, one line a frame, 100 in flight", partial(loads.throughput, per_frame=1), at_least=0.8
    ),
    "waiting": Row(
        "200 publishers, each waiting for every ack",
        partial(loads.throughput, publishers=200, per_frame=1, in_flight=1),
        at_least=0.6,
    ),
    "fanout": Row("Deliveries to 100 live viewers", loads.fan_out, at_least=5),
    "replay": Row("Replay of a million records to one viewer", loads.replay, at_least=1.5),
    "latency": Row(
        "p99 from publish to viewer: 500 publishers at 10 a second, 10 viewers",
        loads.latency,
        "ms",
        at_most=2,
    ),
    "decide-idle": Row("p99 from decide to the publisher, idle", loads.decide, "ms", ALONE),
    "decide-steady": Row(
        "p99 from decide to the publisher, under those 500",
        partial(loads.decide, publishers=500, viewers=10, load=lambda them: loads.running(loads.pace(them))),
        "ms",
        ALONE,
        at_most=3,
        base="decide-idle",
    ),
    "decide-full": Row(
        "p99 from decide to the publisher, at full load",
        partial(loads.decide, publishers=50, load=loads.flooding),
        "ms",
        ALONE,
        at_most=250,
        absolute=True,
    ),
    "library": Row("One Python client, 1,000 lines at a time", partial(libraries.bursts, lines_each=1000)),
    "library-waiting": Row(
        "One Python client, waiting for every ack",
        partial(libraries.bursts, lines_each=1),
        systems=("relay", "redis"),
        at_least=0.8,
    ),
    "same-size": Row(
        "50 publishers of avatar lines, as long as hook and ACP lines",
        partial(loads.throughput, lines=SAME_SIZE),
        CPU,
        ALONE,
    ),
    "recorded": Row(
        "Recorded hook and ACP lines instead", loads.recorded, CPU, ALONE, at_most=1.3, base="same-size"
    ),
    "undeclared": Row(
        "The same, from streams that declare no dialect",
        partial(loads.recorded, declared=False),
        CPU,
        ALONE,
        base="same-size",
    ),
    "fleet": Row(
        "p99 of acks: 1,000 hook sessions at 2 events a second, with TLS and tokens",
        loads.hook_fleet,
        "ms",
        ALONE,
        team=True,
    ),
    "lone-hooks": Row(
        "Those sessions flat out, with a new connection for each event",
        loads.lone_hooks,
        systems=ALONE,
        team=True,
    ),
    "memory": Row(
        "Memory for each of 5,000 connected publishers", loads.connections, "KiB", at_most=64, absolute=True
    ),
    "comeback": Row("500 publishers back at once after a restart", loads.comeback, "ms", ALONE),
    "publishers-x10": tenfold(
        "500 publishers instead of 50", partial(loads.throughput, publishers=500), "batched"
    ),
    "viewers-x10": tenfold("1,000 viewers instead of 100", partial(loads.fan_out, viewers=1000), "fanout"),
    "history": Row(
        "50 publishers after 100,000 records", partial(loads.throughput, history=10**5), CPU, ALONE
    ),
    "history-x10": tenfold("After a million instead", partial(loads.throughput, history=10**6), "history"),
    "cluster": Row(
        "Three nodes: 50 publishers, 100 lines a frame", loads.throughput, systems=("relay", "nats"), nodes=3
    ),
}
