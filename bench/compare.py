"""Measure the relay beside Redis Streams and NATS JetStream, on this machine and on the same lines.

Each measurement has a fresh server. Systems take turns within a round, and who goes first rotates.
Every system keeps one ordered log with an entry for each event, and has the same number of events in flight:
where the relay gets a frame of 100 lines, a peer gets 100 pipelined commands in one write.
The relay and Redis (appendfsync always) sync before they acknowledge. JetStream does not.

Exits 1 if an event went missing or a server broke. A missed target is only reported.

\b
Profile one row:
  python -m bench.compare --row single --system relay --rounds 1 --seconds 10 \\
      --attach 'py-spy record --output relay.svg --pid {pid}'
"""

import gc
import json
import operator
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import click
import uvloop

from bench import report
from bench.loads import Trial
from bench.rows import ROWS
from bench.systems.base import Failure
from bench.systems.nats import Nats
from bench.systems.redis import Redis
from bench.systems.relay import Relay, TeamRelay
from relay import __version__
from tests.support import find_program

SYSTEMS = {"relay": Relay, "redis": Redis, "nats": Nats}
TICKS = Path("/proc/stat")

# /tmp is often held in memory, where a sync costs nothing.
disk_option = click.option(
    "--disk",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/var/tmp",
    help="Where data goes while it is needed.",
)
OUTPUT = click.File("w", encoding="utf-8", lazy=False)
POSITIVE = click.FloatRange(0, min_open=True)


async def measure(row, system, disk, **options):
    # A collection in the generator would show as the server's latency.
    gc.collect()
    gc.disable()
    with tempfile.TemporaryDirectory(prefix="relay-bench-", dir=disk) as directory:
        try:
            async with (TeamRelay if row.team else SYSTEMS[system])(Path(directory), row.nodes) as started:
                return asdict(await row.load(Trial(started, **options)))
        except (Failure, OSError) as error:
            return {"failure": str(error) or type(error).__name__}


def turns(names, systems, rounds):
    for round in range(rounds):
        for name, row in ROWS.items():
            taking_part = [system for system in row.systems if system in systems and name in names]
            if name not in names and "relay" in systems and any(ROWS[n].base == name for n in names):
                taking_part = ["relay"]
            for turn in range(len(taking_part)):
                yield name, taking_part[(round + turn) % len(taking_part)]


def stolen_share(before, after):
    """Of the CPU time that this machine wanted between two readings of /proc/stat, what its host kept."""
    then, now = (map(int, reading.split()[1:9]) for reading in (before, after))
    user, nice, system, _idle, _iowait, irq, softirq, stolen = map(operator.sub, now, then)
    return stolen / (user + nice + system + irq + softirq + stolen or 1)


def describe_setup(disk):
    def output(*command):
        return subprocess.run(command, capture_output=True, text=True).stdout

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    setup = {
        "CPU": f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        "file system": output("df", "--output=fstype", disk).split()[-1],
        "Python": platform.python_version(),
        "relay": __version__,
    }
    for program in ("redis-server", "nats-server"):
        if path := find_program(program):
            setup[program] = re.search(r"\d+\.\d+\.\d+", output(path, "--version"))[0]
    return setup


@click.command(help=__doc__, context_settings={"show_default": True, "max_content_width": 110})
@click.option("--row", "names", type=click.Choice(list(ROWS)), multiple=True, help="Only these rows.")
@click.option("--system", "systems", type=click.Choice(list(SYSTEMS)), multiple=True, help="Only these.")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--seconds", type=POSITIVE, default=2.0, help="How long a load is timed, after a warm-up.")
@click.option("--scale", type=POSITIVE, default=1.0, help="Multiplies publishers, viewers and records.")
@disk_option
@click.option("--attach", metavar="COMMAND", help="Runs while the clock does. {pid} is the server.")
@click.option("--save", type=OUTPUT, help="Write every measurement as JSON.")
@click.option("--load", type=click.File(), help="Report saved results, and measure nothing.")
@click.option("--chart", type=OUTPUT, help="Write an SVG chart.")
def main(names, systems, rounds, seconds, scale, disk, attach, save, load, chart):
    if load:
        results = json.load(load)
    else:
        _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
        setup = describe_setup(disk) | {"rounds": rounds, "seconds": seconds, "scale": scale}
        results = {"version": 1, "setup": setup, "rows": {}}
        ticks_before = TICKS.read_text()
        for name, system in turns(names or ROWS, systems or SYSTEMS, rounds):
            row = ROWS[name]
            taken = uvloop.run(measure(row, system, disk, seconds=seconds, scale=scale, attach=attach))
            results["rows"].setdefault(name, {}).setdefault(system, []).append(taken)
            setup["CPU time kept by the host"] = f"{stolen_share(ticks_before, TICKS.read_text()):.0%}"
            click.echo(f"{name:16}{system:6}{_progress(row, taken)}", err=True)
            if save:
                # After each, so that an interrupted run keeps what it has.
                save.seek(0)
                print(json.dumps(results, indent=1), file=save, flush=True)
    click.echo(report.table(results))
    if chart:
        chart.write(report.chart(results))
    sys.exit(any("failure" in one for row in results["rows"].values() for ran in row.values() for one in ran))


def _progress(row, taken):
    if "failure" in taken:
        return f"FAILED: {taken['failure']}"
    details = "".join(f", {key} {report.number(value)}" for key, value in taken["details"].items())
    return f"{report.number(taken['value'])} {report.RATE if row.unit == report.CPU else row.unit}{details}"


if __name__ == "__main__":
    main()
