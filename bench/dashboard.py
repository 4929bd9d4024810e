"""Time the dashboard in Chromium: its load on a long journal, and then a soak under a busy fleet.

Exits 1 if a figure misses its bound. Whether memory levels off is judged only in a soak of a few minutes.
"""

import asyncio
import re
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import click
import uvloop

from bench.lines import CYCLE_LINES, ORDINARY
from bench.loads import evenly, percentile
from bench.soak import MIB, Checks
from bench.systems.relay import RelayPublisher
from tests.server.dashboard.browser import LAPTOP, chromium
from tests.support import Daemon, ask, line

EVENTS_PER_OLD_RUN = 1000
# The watched run's timeline takes this long to fill at the default rate.
LEVEL_SECONDS_MIN = 400
GROWTH_MAX = 1.2
CHURN = re.compile(rb'"type":"(approval_|agent_end)')
VIEWS = {"": "article", "fleet": "[role=cell]", "runs/old0": ".timeline li", "history": "[role=cell]"}
# From the click to the frame that shows the decision as durable.
TIME_A_CLICK = """() => { window.answered = new Promise(resolve => addEventListener("click", click => {
    const result = click.target.closest(".card").querySelector(".result");
    const look = () => result.textContent.includes("Allowed")
        ? resolve(performance.now() - click.timeStamp) : requestAnimationFrame(look);
    look();
}, {once: true, capture: true})); }"""


def settled(id):
    return line(type="relay.approval_settled", id=id, allowed=True)


def fill(daemon, events):
    lines = [ORDINARY[n % CYCLE_LINES] for n in range(EVENTS_PER_OLD_RUN - 3)]
    for run in range(max(1, events // EVENTS_PER_OLD_RUN)):
        with closing(daemon.publisher(f"old{run}")) as publisher:
            publisher.publish(*lines, ask("a"), settled("a"), line(type="relay.run_ended"))
    daemon.publisher("asking").publish(ask("left"))


def time_loads(checks, browser, daemon, events):
    for place, sign in VIEWS.items():
        with closing(browser.new_context(**LAPTOP)) as context:
            page = context.new_page()
            started = time.perf_counter()
            page.goto(f"http://127.0.0.1:{daemon.port}/#/{place}")
            page.locator(sign).first.wait_for()
            what = f"{events:,} events: /#/{place} usable, with an empty cache"
            checks.bound(what, time.perf_counter() - started, "s", 2)


async def keep_busy(port, lines, runs, rate, stop):
    """An event a frame, evenly. A full WebSocket client would take half a core from the pages."""
    agents = [RelayPublisher(f"busy{number}") for number in range(runs)]
    for number, agent in enumerate(agents):
        agent.target += f"&label.team=t{number % 9}"
        await asyncio.get_running_loop().create_connection(lambda agent=agent: agent, "127.0.0.1", port)
        await agent.opened.wait()
    async for agent, text in evenly(agents, rate, lines):
        if stop.is_set():
            break
        agent.check()
        agent.send(text)
    for agent in agents:
        agent.close()


def weigh(devtools):
    devtools.send("HeapProfiler.collectGarbage")
    heap = devtools.send("Runtime.getHeapUsage")["usedSize"] / MIB
    return heap, devtools.send("Memory.getDOMCounters")["nodes"]


def soak(checks, browser, daemon, seconds, wanted_rate):
    pages = {place: browser.new_context(**LAPTOP).new_page() for place in ("", "fleet", "runs/busy0")}
    for place, page in pages.items():
        page.goto(f"http://127.0.0.1:{daemon.port}/#/{place}")
    devtools = {place: page.context.new_cdp_session(page) for place, page in pages.items()}
    inbox, agent, clicks, weights = pages[""], daemon.publisher("clicked"), [], {place: [] for place in pages}
    started, head = time.monotonic(), daemon.get("/v1/runs", limit=1)["head"]
    while len(clicks) < 4 or time.monotonic() - started < seconds:
        id = f"c{len(clicks)}"
        agent.publish(ask(id, f"make {id}."))
        inbox.evaluate(TIME_A_CLICK)
        inbox.locator("article", has_text=f"make {id}.").locator(".allow").click()
        clicks.append(inbox.evaluate("answered"))
        agent.publish(settled(id))
        inbox.mouse.move(0, 0)
        for place in pages:
            weights[place].append(weigh(devtools[place]))
        inbox.wait_for_timeout(min(5000, seconds * 50))
    rate = (daemon.get("/v1/runs", limit=1)["head"] - head) / (time.monotonic() - started)
    checks.bound("soak: events a second, with three pages open", rate, at_least=wanted_rate * 0.95)
    checks.note(f"soak: from click to decision shown, median of {len(clicks)}", median(clicks), "ms")
    checks.note("soak: from click to decision shown, 95th percentile", percentile(clicks, 95), "ms")
    checks.bound("soak: from click to decision shown, slowest", max(clicks), "ms", 200)
    for place, samples in weights.items():
        heaps, nodes = zip(*samples, strict=True)
        for name, unit, values in (("heap", "MiB", heaps), ("DOM", "nodes", nodes)):
            quarter = len(values) // 4
            third, last = median(values[-2 * quarter : -quarter]), median(values[-quarter:])
            checks.note(f"soak: /#/{place} {name} at the end", last, unit)
            if seconds >= LEVEL_SECONDS_MIN:
                what = f"soak: /#/{place} {name}, last quarter against the third"
                checks.bound(what, last / third, "times", GROWTH_MAX)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--events", default=1_000_000, type=click.IntRange(1), help="In the journal beforehand.")
@click.option("--runs", default=500, type=click.IntRange(1))
@click.option("--rate", default=5000, type=click.IntRange(1), help="Events a second, from all runs.")
@click.option("--seconds", default=600, type=click.IntRange(1), help="How long the soak lasts.")
@click.option("--churn", is_flag=True, help="Keep the recordings' requests and endings: hundreds a second.")
def main(events, runs, rate, seconds, churn):
    lines = [text for text in ORDINARY if churn or not CHURN.search(text)]
    checks, stop = Checks(), threading.Event()
    with tempfile.TemporaryDirectory() as directory, closing(Daemon(Path(directory))) as daemon:
        fill(daemon.start(), events)
        daemon.restart()
        fleet = threading.Thread(target=lambda: uvloop.run(keep_busy(daemon.port, lines, runs, rate, stop)))
        with chromium() as browser:
            time_loads(checks, browser, daemon, events)
            fleet.start()
            try:
                soak(checks, browser, daemon, seconds, rate)
            finally:
                stop.set()
                fleet.join()
    sys.exit(checks.missed)


if __name__ == "__main__":
    main()
