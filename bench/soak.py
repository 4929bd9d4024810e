"""Check, at a size that tests cannot afford, that nothing is lost and nothing grows without bound.

At scale 1: 10 million records in 100,000 runs, 1 GB past a stalled viewer, 50 kills, 20 s of flooding,
60 s at full load, 3,000 large requests, 20,000 unended runs and 2,000 simulation seeds.
Data is deleted after each check. Exits 1 if any figure misses its bound.
"""

import asyncio
import json
import math
import os
import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import mean, median
from subprocess import PIPE, STDOUT

import click
import uvloop
from websockets.asyncio.client import connect

from bench import history, loads
from bench.compare import POSITIVE, disk_option
from bench.lines import CYCLE_LINES, ORDINARY
from bench.report import number
from bench.systems.base import Failure
from bench.systems.relay import Relay, RelayViewer
from relay import wire
from relay.journal import checkpoint
from relay.journal.index import NAME as INDEX_NAME
from relay.journal.index import Index, peek_bookmark, read_unmapped
from relay.server.state.hub import INDEX_LAG_RECORDS
from relay.server.state.upkeep import SPARE_RECORDS
from tests.support import RELAY, ROOT, ask, line

MIB = 1 << 20
# A wait that a person would not notice. Past it, traffic counts as stalled or starved.
STALL_MS = 250
REPLAYS_AT_ONCE = 4
TURNS = 15


class Checks:
    missed = False

    def bound(self, what, figure, unit="", at_most=math.inf, at_least=-math.inf):
        holds = at_least <= figure <= at_most
        limit = f"at most {at_most:g}" if at_most < math.inf else f"at least {at_least:g}"
        self._say("pass" if holds else "FAIL", what, f"{number(figure)} {unit}", f"{limit} {unit}")
        self.missed |= not holds

    def note(self, what, figure, unit):
        self._say("", what, f"{number(figure)} {unit}", "")

    def broke(self, what, cause):
        click.echo(f"FAIL  {what}: {cause}")
        self.missed = True

    def _say(self, verdict, what, figure, limit):
        click.echo(f"{verdict:6}{what:74} {figure:16}{limit}".rstrip())


async def seconds_for(awaitable):
    started = time.perf_counter()
    await awaitable
    return time.perf_counter() - started


async def exit_code(*command, **variables):
    """Its output is shown only if it fails."""
    process = await asyncio.create_subprocess_exec(
        *command, cwd=ROOT, env=os.environ | variables, stdout=PIPE, stderr=STDOUT
    )
    output, _ = await process.communicate()
    if process.returncode:
        click.echo(output[-5000:])
    return process.returncode


async def time_acks(publisher, delays):
    """Adds the milliseconds to each ack, one line at a time, until it is cancelled."""
    arrived = asyncio.Event()
    publisher.on_ack = arrived.set
    while True:
        arrived.clear()
        publisher.send(ORDINARY[publisher.sent % CYCLE_LINES])
        delays.append(await seconds_for(arrived.wait()) * 1000)
        await asyncio.sleep(0.002)


async def read_all(relay, expected, **query):
    viewer = await relay.viewer(replay=True, follow=0, **query)
    await asyncio.wait_for(viewer.ended.wait(), 900)
    viewer.check()
    if viewer.events < expected:
        raise Failure(f"a replay gave {viewer.events} of {expected} events")


async def long_history(checks, directory, scale):
    runs = math.ceil(100_000 * scale)
    tenth = await _with_history(checks, directory / "tenth", math.ceil(runs / 10))
    whole = await _with_history(checks, directory / "whole", runs)
    for what, at_most in (("memory", 1.25), ("one run's replay", 2), ("rebuild, for each record", 1.5)):
        checks.bound(f"ten times the history: {what}", whole[what] / tenth[what], "times", at_most)


async def _with_history(checks, directory, runs):
    relay, size = Relay(directory), f"{runs * 100:,} records"
    (node,), per_run = relay.nodes, len(history.RUN_LINES) - 1
    history.build(data := node.directory / "data", runs)
    spare = data / checkpoint.SPARE_NAME
    started = time.perf_counter()
    async with relay:
        checks.bound(f"{size}: start-up", time.perf_counter() - started, "s", 2)
        listings = [await seconds_for(relay.get("/v1/runs")) for _ in range(20)]
        checks.bound(f"{size}: the run list, slowest of 20", max(listings) * 1000, "ms", 50)
        # From the older half, so that at any size these are read from compressed segments.
        chosen = [f"old{runs * step // 40}" for step in range(20)]
        one_run = median([await seconds_for(read_all(relay, per_run, run=run)) for run in chosen])
        checks.note(f"{size}: one run's replay, median of 20", one_run * 1000, "ms")

        (live,), delays = await relay.publishers(1), []
        async with loads.running(time_acks(live, delays)):
            await asyncio.gather(*(read_all(relay, per_run * runs) for _ in range(REPLAYS_AT_ONCE)))
            await relay.until(lambda: delays, "an ack")
        what = f"{size}: p99 of live acks during {REPLAYS_AT_ONCE} full replays"
        checks.bound(what, loads.percentile(delays, 99), "ms", STALL_MS)
        memory = node.memory_bytes(peak=True) / MIB
        checks.bound(f"{size}: peak memory after all that", memory, "MiB", 200)

        await loads.drain(relay, [live])
        if runs * 100 > SPARE_RECORDS:
            await relay.until(spare.exists, "the index's spare")
        checks.note(f"{size}: start-up without the index", await _start_without_index(relay), "s")
        (live,), delays, started = await relay.publishers(1), [], time.perf_counter()
        async with loads.running(time_acks(live, delays)):
            with closing(sqlite3.connect(data / INDEX_NAME)) as index:
                await relay.until(lambda: delays and not read_unmapped(index), "the rebuild", 900)
        checks.note(f"{size}: the rest of that rebuild, while serving", time.perf_counter() - started, "s")
        checks.bound(f"{size}: p99 of live acks meanwhile", loads.percentile(delays, 99), "ms", STALL_MS)

        await loads.drain(relay, [live])
        rebuild = await _start_without_index(relay, spare)
        checks.note(f"{size}: start-up without its spare either", rebuild, "s")
        checks.bound(f"{size}: peak memory of that", node.memory_bytes(peak=True) / MIB, "MiB", 200)
        await loads.check_stored(relay, len(history.RUN_LINES) * runs + live.sent)
    return {"memory": memory, "one run's replay": one_run, "rebuild, for each record": rebuild / runs}


async def _start_without_index(relay, *other_files):
    await relay.nodes[0].stop()
    relay.disconnect()
    Index.delete(relay.nodes[0].directory / "data" / INDEX_NAME)
    for file in other_files:
        file.unlink(missing_ok=True)
    return await seconds_for(relay.start())


async def stalled_viewer(checks, directory, scale):
    events = math.ceil(1e9 * scale / mean(map(len, ORDINARY)) / TURNS)
    async with Relay(directory / "without") as usual, Relay(directory / "with") as relay:
        waking, sleeping = await relay.viewer(), await relay.viewer()
        waking.transport.pause_reading()
        sleeping.transport.pause_reading()
        readers = {system: await system.viewer() for system in (usual, relay)}
        publishers, ratios = {usual: [], relay: []}, []

        async def traffic(system, prefix):
            publishers[system] += await loads.fill(system, events, prefix)
            sent = loads.acked(publishers[system])
            await system.until(lambda: readers[system].events >= sent, "the viewer that reads")

        # By turns, since the machine's own speed drifts.
        for turn in range(TURNS):
            without, beside = [await seconds_for(traffic(system, f"turn{turn}-")) for system in readers]
            ratios.append(without / beside)
        for system, reader in readers.items():
            await loads.check_arrived(system, publishers[system], [reader])
        usual_memory, memory = (system.nodes[0].memory_bytes(peak=True) / MIB for system in readers)
        what, sent = f"two viewers stalled during {scale:g} GB", loads.acked(publishers[relay])
        checks.bound(f"{what}: added peak memory", memory - usual_memory, "MiB", 50)
        checks.bound(f"{what}: others' rate, against none stalled", median(ratios), "times", at_least=0.8)
        waking.transport.resume_reading()
        await relay.until(lambda: waking.events >= sent, "the viewer that was stalled")
        checks.bound(f"{what}: events missed or repeated on waking", abs(sent - waking.events), "", 0)
        checks.bound(
            f"{what}: shutdown, with one still stalled", await seconds_for(relay.nodes[0].stop()), "s", 5
        )


async def kills(checks, directory, scale):
    count, acked, lost = math.ceil(50 * scale), [0] * 20, 0
    async with Relay(directory) as relay:
        for remaining in range(count, -1, -1):
            publishers = await relay.publishers(len(acked))
            lost += sum(max(then - now.acked, 0) for then, now in zip(acked, publishers, strict=True))
            if remaining:
                async with loads.flooding(publishers, per_frame=1):
                    await asyncio.sleep(random.uniform(0.02, 0.6))
                    relay.nodes[0].kill()
                await relay.start()
                acked = [publisher.acked for publisher in publishers]
                relay.disconnect()
        what = f"{count} kills during {loads.acked(publishers):,} events"
        checks.bound(f"{what}: acknowledged and lost", lost, "", 0)
        checks.bound(f"{what}: missing, repeated or altered", await count_misplaced(relay, publishers), "", 0)
        await relay.nodes[0].stop()
        verify = await exit_code(*RELAY, "verify", "--data-dir", relay.nodes[0].directory / "data")
        checks.bound(f"{what}: exit code of relay verify", verify, "", 0)


async def count_misplaced(relay, publishers):
    """Compares every stored event with the line that was sent at its position."""
    seen, wrong = dict.fromkeys((publisher.run.decode() for publisher in publishers), 0), 0
    viewer = await relay.connect(RelayViewer(log=[], after=0, follow=0))
    while not viewer.ended.is_set() or viewer.log:
        await asyncio.sleep(0.001)
        while viewer.log:
            for record in map(wire.decode_record, viewer.log.pop(0)[1].splitlines()):
                if isinstance(record, wire.EventRecord):
                    pos = seen[record.run] = seen[record.run] + 1
                    wrong += (record.pos, bytes(record.event)) != (pos, ORDINARY[(pos - 1) % CYCLE_LINES])
    viewer.check()
    return wrong + sum(abs(publisher.acked - seen[publisher.run.decode()]) for publisher in publishers)


async def flood(checks, directory, scale):
    async with Relay(directory) as relay:
        approvals, acks = await loads.Approvals.ask(relay, 20 * scale), []
        flooder, modest = await relay.publishers(2)
        # Frames of 12 MB, near the limit, and always more waiting.
        async with loads.flooding([flooder], per_frame=40_000, in_flight=120_000):
            await relay.until(lambda: flooder.acked, "the flood")
            async with loads.running(time_acks(modest, acks)):
                decisions = await approvals.time_decisions()
                await relay.until(lambda: acks, "an ack")
        await loads.check_arrived(relay, [flooder, modest, approvals.asker])
    for what, delays in (("decisions", decisions), ("acks to another publisher", acks)):
        checks.bound(f"beside a flood: slowest of {len(delays)} {what}", max(delays), "ms", STALL_MS)


async def full_load(checks, directory, scale):
    """No ack waits for the index or for compression, so a short run would not show them falling behind."""
    seconds, unindexed, uncompressed = 60 * scale, [], []
    async with Relay(directory) as relay:
        data, publishers = relay.nodes[0].directory / "data", await relay.publishers(50)
        started = time.perf_counter()
        async with loads.flooding(publishers):
            await relay.until(lambda: loads.acked(publishers), "an ack")
            while not unindexed or time.perf_counter() - started < seconds:
                await asyncio.sleep(0.05)
                unindexed.append(loads.acked(publishers) - peek_bookmark(data / INDEX_NAME).head)
                uncompressed.append(len(list(data.glob("journal/*.jsonl"))) - 1)
        what, rate = f"{seconds:g} s at full load", loads.acked(publishers) / (time.perf_counter() - started)
        await loads.check_arrived(relay, publishers)
        checks.note(what, rate, "events/s")
        checks.bound(f"{what}: the index's greatest lag", max(unindexed), "records", 4 * INDEX_LAG_RECORDS)
        checks.bound(f"{what}: most closed segments not yet compressed", max(uncompressed), "", 2)
        checks.bound(f"{what}: peak memory", relay.nodes[0].memory_bytes(peak=True) / MIB, "MiB", 200)


async def large_requests(checks, directory, scale):
    def command(n):
        # Each is different, or compression would keep the journal too small for retention to begin.
        return f"{n} {random.Random(n).randbytes(50_000).hex()}"

    count = math.ceil(3000 * scale)
    async with Relay(directory, flags=["--retain-size", "100MiB" if scale >= 1 else "256KiB"]) as relay:
        (node,), publishers = relay.nodes, await relay.publishers(math.ceil(count / 1000))
        for n in range(count):
            await _publish(relay, publishers[n // 1000], ask(f"a{n}", command(n)))
        await relay.until((node.directory / "data/journal" / checkpoint.NAME).exists, "a checkpoint", 300)
        listed, cursor = 0, None
        while cursor or not listed:
            page = json.loads(
                await relay.get(
                    f"/v1/approvals?state=pending&limit=1000{f'&cursor={cursor}' if cursor else ''}"
                )
            )
            commands = (approval["input"].get("command", "0") for approval in page["approvals"])
            listed += sum(text == command(int(text.split()[0])) for text in commands)
            cursor = page["cursor"]
        what = f"{count:,} pending requests of 100 KB, through retention"
        checks.bound(f"{what}: not listed whole", count - listed, "", 0)
        checks.bound(f"{what}: peak memory", node.memory_bytes(peak=True) / MIB, "MiB", 250)


async def huge_requests(checks, directory, scale):
    count, text = math.ceil(66 * scale), "x" * (15 * MIB - 1000)
    async with Relay(directory, flags=["--retain-size", "1GiB"]) as relay:
        (publisher,) = await relay.publishers(1)
        for n in range(count):
            await _publish(
                relay, publisher, ask(f"a{n}", text), line(type="relay.approval_settled", id=f"a{n}")
            )
        await _publish(relay, publisher, line(type="relay.run_ended"))
        what = f"{count} settled requests of 15 MiB"
        checks.bound(f"{what}: their list", await seconds_for(relay.get("/v1/approvals")), "s", 2)
        index = sum(path.stat().st_size for path in (relay.nodes[0].directory / "data").glob("index.*"))
        checks.bound(f"{what}: the index", index / MIB, "MiB", 5)


async def large_fleet(checks, directory, scale):
    count = math.ceil(20_000 * scale)
    async with Relay(directory) as relay:
        for start in range(0, count, 500):
            await relay.publishers(min(500, count - start), f"fleet{start}-")
            relay.disconnect()
        started, runs, sizes = time.perf_counter(), 0, []
        async with connect(
            f"ws://127.0.0.1:{relay.nodes[0].port}/v1/dashboard/feed", proxy=None, max_size=None
        ) as feed:
            while runs < count:
                sizes.append(len(message := await feed.recv()))
                runs += sum("whole" in row for row in json.loads(message)["runs"])
        checks.bound(f"{count:,} unended runs: the feed's largest message", max(sizes) / 1e6, "MB", 2)
        checks.note(f"{count:,} unended runs: until a page has them all", time.perf_counter() - started, "s")


async def _publish(relay, publisher, *lines):
    for text in lines:
        publisher.send(text.encode())
    await relay.until(lambda: publisher.acked == publisher.sent, "an ack")


async def simulation(checks, directory, scale):
    seeds = math.ceil(2000 * scale)
    test = "tests/simulation/test_power_loss.py::test_acknowledged_events_survive_power_loss_and_disk_errors"
    code = await exit_code(sys.executable, "-m", "pytest", "-q", test, SIMULATION_SEEDS=str(seeds))
    checks.bound(f"{seeds:,} seeds of power loss and disk errors: exit code of pytest", code, "", 0)


CHECKS = {
    "history": long_history,
    "stalled-viewer": stalled_viewer,
    "kills": kills,
    "flood": flood,
    "full-load": full_load,
    "large-requests": large_requests,
    "huge-requests": huge_requests,
    "large-fleet": large_fleet,
    "simulation": simulation,
}


@click.command(help=__doc__, context_settings={"show_default": True, "max_content_width": 110})
@click.option("--check", "names", type=click.Choice(list(CHECKS)), multiple=True, help="Only these checks.")
@click.option("--scale", type=POSITIVE, default=1.0, help="Multiplies every size.")
@disk_option
def main(names, scale, disk):
    checks = Checks()
    for name in names or CHECKS:
        with tempfile.TemporaryDirectory(prefix="relay-soak-", dir=disk) as directory:
            try:
                uvloop.run(CHECKS[name](checks, Path(directory), scale))
            except (Failure, OSError) as error:
                checks.broke(name, str(error) or type(error).__name__)
    sys.exit(checks.missed)


if __name__ == "__main__":
    main()
