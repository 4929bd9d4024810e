"""The loads. Each takes a fresh system, gives one figure, and fails unless every event arrived."""

import asyncio
import itertools
import json
import math
import re
import shlex
import signal
import subprocess
import time
from collections import deque
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial

from bench.lines import ACP, HOOKS, ORDINARY
from bench.systems.base import Failure, System
from bench.systems.relay import Decider

WARM_UP_SHARE = 0.25
# A cluster's other nodes may be a moment behind the one that acknowledged.
STORED_SECONDS_MAX = 20
# How far publishers may be ahead of the slowest viewer, for viewers to count as live.
LEAD_EVENTS_MAX = 2000
DECISION_PAUSE_SECONDS = 0.004
# The daemon's limit on one run's open approvals.
DECISIONS_MAX = 1000

_stamps = re.compile(rb'"sent_ns":(\d+)').findall


@dataclass
class Measurement:
    value: float = 0
    events: int = 0
    seconds: float = 0
    server_cpu_seconds: float = 0
    generator_cpu_seconds: float = 0
    details: dict = field(default_factory=dict)

    def as_rate(self):
        self.value = self.events / self.seconds
        return self

    def as_p99(self, milliseconds):
        self.value = percentile(milliseconds, 99)
        self.details = {"p50": percentile(milliseconds, 50), "max": max(milliseconds), "n": len(milliseconds)}
        return self


@dataclass
class Trial:
    system: System
    seconds: float
    scale: float = 1
    # A command that runs while the clock does, such as a profiler.
    attach: str | None = None

    def scaled(self, count):
        return math.ceil(count * self.scale)

    @contextmanager
    def clock(self, count_events):
        def read():
            return count_events(), time.perf_counter(), self.system.cpu_seconds(), time.process_time()

        pid = self.system.nodes[0].process.pid
        attached = self.attach and subprocess.Popen(shlex.split(self.attach.format(pid=pid)))
        try:
            before = read()
            yield (taken := Measurement())
            taken.events, taken.seconds, taken.server_cpu_seconds, taken.generator_cpu_seconds = (
                now - then for now, then in zip(read(), before, strict=True)
            )
        finally:
            if attached:
                attached.send_signal(signal.SIGINT)
                attached.wait()

    async def warm_up(self):
        await asyncio.sleep(self.seconds * WARM_UP_SHARE)

    async def watch(self, count_events):
        """Measure a load that is running."""
        await self.warm_up()
        with self.clock(count_events) as taken:
            before = count_events()
            await asyncio.sleep(self.seconds)
            await self.system.until(lambda: count_events() > before, "any event")
        return taken


def percentile(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def acked(publishers):
    return sum(publisher.acked for publisher in publishers)


async def drain(system, publishers):
    await system.until(lambda: all(p.acked >= p.sent for p in publishers), "the last acks")


async def check_stored(system, expected):
    async def compare():
        if (stored := await system.stored()) != expected:
            raise Failure(f"{expected} events were sent, and {stored} are stored")

    await (system.retry(compare, STORED_SECONDS_MAX) if len(system.nodes) > 1 else compare())


async def check_arrived(system, publishers, viewers=()):
    """All that was sent is acknowledged and stored, and each viewer got exactly that many."""
    sent = sum(publisher.sent for publisher in publishers)
    await drain(system, publishers)
    await check_stored(system, sent)
    await system.until(lambda: all(viewer.events >= sent for viewer in viewers), "the last deliveries")
    for connection in system.connections:
        connection.check()
    if counts := {acked(publishers), *(viewer.events for viewer in viewers)} - {sent}:
        raise Failure(f"{sent} events were sent, but acks or deliveries number {counts}")


@asynccontextmanager
async def flooding(publishers, per_frame=100, in_flight=100, lines=ORDINARY):
    for publisher in publishers:
        publisher.prepare(per_frame, lines)
    for publisher in publishers:
        publisher.keep_in_flight(in_flight)
    yield
    for publisher in publishers:
        publisher.keep_in_flight(0)


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()


async def evenly(publishers, rate, lines=ORDINARY):
    """Yields each publisher in turn with its next line, `rate` times a second, whatever the acks do."""
    started, sent = time.perf_counter(), 0
    while True:
        while sent < (time.perf_counter() - started) * rate:
            publisher = publishers[sent % len(publishers)]
            # Out of step, as real runs are: they do not all ask or end in the same instant.
            yield publisher, lines[(publisher.sent + sent % len(publishers)) % len(lines)]
            sent += 1
        await asyncio.sleep(0.001)


async def pace(publishers, per_second=10):
    """Each line gains a field with the time at which it was sent."""
    async for publisher, line in evenly(publishers, per_second * len(publishers)):
        publisher.send(b'{"sent_ns":%d,%b' % (time.perf_counter_ns(), line[1:]))


async def fill(system, events, prefix="old"):
    """Store at least this many events, and return their publishers."""
    publishers = await system.publishers(min(50, math.ceil(events / 100)), prefix)
    total = math.ceil(events / len(publishers) / 100) * 100
    for publisher in publishers:
        publisher.prepare(100)
        publisher.keep_in_flight(100, total)
    await system.until(lambda: acked(publishers) >= total * len(publishers), "the history", 1200)
    return publishers


async def watchers(system, count):
    """The first counts every event's own bytes. The others may skim."""
    return [await system.viewer(skim=number > 0) for number in range(count)]


async def throughput(trial, publishers=50, per_frame=100, in_flight=100, lines=ORDINARY, history=0):
    system, old = trial.system, []
    if history:
        old = await fill(system, trial.scaled(history))
        await system.settle()
    publishers = await system.publishers(trial.scaled(publishers))
    async with flooding(publishers, per_frame, in_flight, lines):
        taken = await trial.watch(lambda: acked(publishers))
    await check_arrived(system, old + publishers)
    return taken.as_rate()


async def recorded(trial, declared=True):
    """Half of the publishers send hook lines, and half ACP lines. The relay's adapters declare which."""
    hooks, acp = [
        await trial.system.publishers(trial.scaled(25), dialect, **({"dialect": dialect} if declared else {}))
        for dialect in ("claude-code", "acp")
    ]
    async with flooding(hooks, lines=HOOKS), flooding(acp, lines=ACP):
        taken = await trial.watch(lambda: acked(hooks + acp))
    await check_arrived(trial.system, hooks + acp)
    return taken.as_rate()


async def hook_fleet(trial, sessions=1000, per_second=2):
    """Milliseconds to each ack. Every session keeps one connection, as the hooks' helper does."""
    publishers = await trial.system.publishers(trial.scaled(sessions), dialect="claude-code")
    sent_at, delays = {publisher: deque() for publisher in publishers}, []

    def note_ack(publisher):
        while len(times := sent_at[publisher]) > publisher.sent - publisher.acked:
            delays.append((time.perf_counter() - times.popleft()) * 1000)

    async def report():
        async for publisher, line in evenly(publishers, per_second * len(publishers), HOOKS):
            sent_at[publisher].append(time.perf_counter())
            publisher.send(line)

    for publisher in publishers:
        publisher.on_ack = partial(note_ack, publisher)
    async with running(report()):
        taken = await trial.watch(lambda: acked(publishers))
        measured = delays[-taken.events :]
    await check_arrived(trial.system, publishers)
    return taken.as_p99(measured)


async def lone_hooks(trial, sessions=1000, at_once=20):
    """Without their helper, hooks open a connection and a stream for each event."""
    relay, sessions, numbers, done = trial.system, trial.scaled(sessions), itertools.count(), 0

    async def report():
        nonlocal done
        while not enough.is_set():
            turn, session = divmod(next(numbers), sessions)
            publisher = relay.publisher(f"run{session}", stream=f"s{turn}", dialect="claude-code")
            await relay.connect(publisher)
            publisher.on_ack = publisher.close
            publisher.send(HOOKS[(turn + session) % len(HOOKS)])
            await publisher.ended.wait()
            publisher.check()
            done += 1

    enough = asyncio.Event()
    reporting = asyncio.gather(*(report() for _ in range(at_once)))
    taken = await trial.watch(lambda: done)
    enough.set()
    await reporting
    await check_stored(relay, done)
    return taken.as_rate()


async def fan_out(trial, viewers=100):
    system = trial.system
    publishers = await system.publishers(5)
    viewers = await watchers(system, trial.scaled(viewers))

    async def stay_ahead():
        while True:
            while sum(p.sent for p in publishers) - min(v.events for v in viewers) < LEAD_EVENTS_MAX:
                for publisher in publishers:
                    publisher.send_frames(1)
            await asyncio.sleep(0.001)

    for publisher in publishers:
        publisher.prepare(100)
    async with running(stay_ahead()):
        taken = await trial.watch(lambda: sum(viewer.events for viewer in viewers))
    await check_arrived(system, publishers, viewers)
    return taken.as_rate()


async def replay(trial, records=1_000_000):
    system, viewers = trial.system, []
    publishers = await fill(system, trial.scaled(records))
    stored = acked(publishers)
    await system.settle()
    with trial.clock(lambda: sum(viewer.events for viewer in viewers)) as taken:
        viewers.append(viewer := await system.viewer(replay=True))
        await system.until(lambda: viewer.events >= stored, "the replay")
    await check_arrived(system, publishers, viewers)
    return taken.as_rate()


async def latency(trial, publishers=500, viewers=10):
    system = trial.system
    publishers = await system.publishers(trial.scaled(publishers))
    viewers = await watchers(system, viewers)
    for viewer in viewers:
        # Searched once the load is over.
        viewer.log = []
    async with running(pace(publishers)):
        warm = time.perf_counter_ns() + trial.seconds * WARM_UP_SHARE * 1e9
        taken = await trial.watch(lambda: sum(publisher.sent for publisher in publishers))
    await check_arrived(system, publishers, viewers)
    delays = []
    for viewer in viewers:
        arrivals = {int(sent): at for at, data in viewer.log for sent in _stamps(data)}
        if len(arrivals) != viewer.events:
            raise Failure(f"of a viewer's {viewer.events} events, {len(arrivals)} are distinct")
        delays += [(at - sent) / 1e6 for sent, at in arrivals.items() if sent >= warm]
    return taken.as_p99(delays)


class Approvals:
    """A run with requests waiting, and a decider. The requests come first, so finding them adds no load."""

    @classmethod
    async def ask(cls, relay, seconds):
        self, count = cls(), min(math.ceil(seconds / DECISION_PAUSE_SECONDS), DECISIONS_MAX)
        self.seconds = seconds
        (self.asker,) = await relay.publishers(1, "asker")
        request = b'{"type":"relay.approval_requested","id":"a%d","tool":"shell","input":{"command":"make"}}'
        self.asker.send(*(request % number for number in range(count)))
        await drain(relay, [self.asker])
        page = json.loads(await relay.get(f"/v1/approvals?run=asker0&limit={count}"))
        self._numbers = [approval["approval"] for approval in page["approvals"]]
        self._decider = await relay.connect(Decider())
        return self

    async def time_decisions(self):
        """Milliseconds from each `decide` to its arrival at the publisher."""
        arrivals, delays = asyncio.Queue(), []
        self.asker.on_decision = lambda said: arrivals.put_nowait((said["approval"], time.perf_counter()))
        deadline = time.perf_counter() + self.seconds
        for number in self._numbers:
            started = time.perf_counter()
            self._decider.allow(number)
            arrived, at = await asyncio.wait_for(arrivals.get(), 60)
            if arrived != number:
                raise Failure(f"approval {number} was decided, and {arrived} arrived")
            delays.append((at - started) * 1000)
            if at > deadline:
                break
            await asyncio.sleep(self.seconds / len(self._numbers))
        return delays


async def decide(trial, publishers=0, viewers=0, load=lambda publishers: running(asyncio.sleep(0))):
    system = trial.system
    approvals = await Approvals.ask(system, trial.seconds)
    publishers = await system.publishers(trial.scaled(publishers))
    # Decisions are records too, which a viewer that skims would count as events.
    viewers = [await system.viewer() for _ in range(viewers)]
    async with load(publishers):
        await trial.warm_up()
        with trial.clock(lambda: acked(publishers)) as taken:
            delays = await approvals.time_decisions()
    await check_arrived(system, [*publishers, approvals.asker])
    await system.until(lambda: all(v.events == acked(publishers) for v in viewers), "the last deliveries")
    return taken.as_p99(delays)


async def connections(trial, publishers=5000):
    """KiB of resident memory for each publisher that has sent an event and stays connected."""
    system, (node,) = trial.system, trial.system.nodes
    before = node.memory_bytes()
    publishers = await system.publishers(trial.scaled(publishers))
    for publisher in publishers:
        publisher.send(ORDINARY[0])
    await drain(system, publishers)
    await system.settle()
    grown = node.memory_bytes() - before
    await check_arrived(system, publishers)
    return Measurement(grown / len(publishers) / 1024)


async def comeback(trial, publishers=500):
    """Milliseconds from all connecting at once to the last ack, for a frame sent from the right position."""
    relay, count = trial.system, trial.scaled(publishers)
    publishers = await relay.publishers(count)
    for publisher in publishers:
        publisher.send(*ORDINARY[:10])
    await drain(relay, publishers)
    await relay.nodes[0].stop()
    relay.disconnect()
    await relay.start()
    publishers = []
    with trial.clock(lambda: acked(publishers) - 10 * len(publishers)) as taken:
        publishers += await relay.publishers(count)
        if positions := {publisher.acked for publisher in publishers} - {10}:
            raise Failure(f"publishers that had sent 10 lines were welcomed at {positions}")
        for publisher in publishers:
            publisher.send(*ORDINARY[10:20])
        await drain(relay, publishers)
    await check_arrived(relay, publishers)
    taken.value = taken.seconds * 1000
    return taken
