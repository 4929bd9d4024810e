"""The measuring tools count rightly and notice what is missing. Nothing here asserts a speed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench import loads, report, soak
from bench.compare import SYSTEMS, stolen_share, turns
from bench.lines import MARKER, ORDINARY, WITH_LARGE
from bench.systems import base
from bench.systems.base import Connection, Failure
from tests.support import ROOT, needs

needs_peers = needs("redis-server", "nats-server")


def tool(name, *arguments):
    command = [sys.executable, "-m", f"bench.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(params=list(SYSTEMS))
async def system(request, tmp_path):
    async with SYSTEMS[request.param](tmp_path) as started:
        yield started


def test_every_line_can_be_counted_by_its_marker():
    assert {line.count(MARKER) for line in ORDINARY + WITH_LARGE} == {1}


@needs_peers
async def test_acks_and_deliveries_are_counted_however_the_bytes_are_cut(system, monkeypatch):
    whole = Connection.data_received

    def in_pieces(self, data):
        for start in range(0, len(data), 7):
            whole(self, data[start : start + 7])

    monkeypatch.setattr(Connection, "data_received", in_pieces)
    publishers = await system.publishers(2)
    viewers = await loads.watchers(system, 2)
    for publisher, per_frame in zip(publishers, (1, 100), strict=True):
        publisher.prepare(per_frame, WITH_LARGE)
        publisher.keep_in_flight(100, total=300)
    await system.until(lambda: loads.acked(publishers) >= 600, "the acks")
    await loads.check_arrived(system, publishers, viewers)
    assert [await system.stored(), *(viewer.events for viewer in viewers)] == [600] * 3


@needs_peers
async def test_an_event_that_was_not_stored_or_not_delivered_fails_the_measurement(system, monkeypatch):
    (publisher,) = await system.publishers(1)
    deaf = await system.viewer()
    deaf.transport.pause_reading()
    publisher.send(*ORDINARY[:5])
    await loads.check_arrived(system, [publisher])
    monkeypatch.setattr(base, "PATIENCE_SECONDS", 0.01)
    with pytest.raises(Failure, match="the last deliveries"):
        await loads.check_arrived(system, [publisher], [deaf])
    publisher.sent = publisher.acked = 6
    with pytest.raises(Failure, match="6 events were sent, and 5 are stored"):
        await loads.check_arrived(system, [publisher])


def test_systems_take_turns_at_going_first_and_a_row_brings_its_base():
    assert [system for _, system in turns(["single"], SYSTEMS, 2)] == [
        *("relay", "redis", "nats"),
        *("redis", "nats", "relay"),
    ]
    assert list(turns(["viewers-x10"], SYSTEMS, 1)) == [("fanout", "relay"), ("viewers-x10", "relay")]


def test_stolen_time_is_a_share_of_the_time_that_was_wanted_and_not_of_idle_time():
    before, after = "cpu  10 0 10 100 5 0 0 7 0 0\ncpu0 1 2", "cpu  60 0 30 900 50 0 5 32 0 0\ncpu0 3 4"
    assert (stolen_share(before, after), stolen_share(before, before)) == (0.25, 0)


def test_a_target_is_judged_by_medians_against_the_better_peer():
    def rounds(**values):
        return {system: [{"value": value} for value in each] for system, each in values.items()}

    rows = {
        "batched": rounds(relay=[1, 120, 900], redis=[100], nats=[50]),
        "latency": rounds(relay=[5], redis=[10], nats=[2]),
        "replay": rounds(relay=[9], redis=[1]) | {"nats": [{"failure": "it broke"}]},
    }
    judged = [(report.ratio({"rows": rows}, name), report.verdict({"rows": rows}, name)[1]) for name in rows]
    assert judged == [(1.2, "yes"), (2.5, "**no**"), (None, "")]


@needs_peers
def test_a_tiny_comparison_saves_results_that_give_the_same_table_and_a_chart(tmp_path):
    saved, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    rows = [
        f"--row={name}"
        for name in ("latency", "decide-steady", "comeback", "library", "recorded", "fleet", "lone-hooks")
    ]
    ran = tool(
        "compare", *rows, "--rounds=1", "--seconds=0.2", "--scale=0.03", "--disk", tmp_path, "--save", saved
    )
    assert ran.returncode == 0, ran.stderr
    measured = json.loads(saved.read_text())["rows"]
    assert set(measured["latency"]) == set(SYSTEMS)
    assert measured["comeback"]["relay"][0]["events"] == 15 * 10
    assert tool("compare", "--load", saved, "--chart", chart).stdout == ran.stdout
    assert len(ElementTree.parse(chart).findall("{*}rect")) == 1 + 2 * len(SYSTEMS)
    assert set(tmp_path.iterdir()) == {saved, chart}


async def test_the_soak_counts_events_that_are_out_of_place_or_missing(tmp_path):
    async with SYSTEMS["relay"](tmp_path) as relay:
        faithful, swapping = publishers = await relay.publishers(2)
        faithful.send(*ORDINARY[:3])
        swapping.send(ORDINARY[0], ORDINARY[2], ORDINARY[1])
        await loads.drain(relay, publishers)
        assert await soak.count_misplaced(relay, publishers) == 2
        faithful.acked += 1
        assert await soak.count_misplaced(relay, publishers) == 3


def test_a_tiny_soak_loses_nothing_and_deletes_its_data(tmp_path):
    checks = [f"--check={name}" for name in ("history", "stalled-viewer", "kills", "full-load")]
    ran = tool("soak", *checks, "--scale=0.001", "--disk", tmp_path)
    lines = ran.stdout.splitlines()
    exact = [line for line in lines if line.endswith("at most 0")]
    assert [line.split()[0] for line in exact] == ["pass"] * 4, ran.stdout + ran.stderr
    assert sum("ten times the history" in line for line in lines) == 3
    assert ran.returncode == any(line.startswith("FAIL") for line in lines)
    assert not list(tmp_path.iterdir())


def test_a_tiny_timing_of_the_client_has_every_row():
    ran = tool("client", "--events=100", "--hooks=1")
    assert (ran.returncode, ran.stdout.count(" µs |\n"), ran.stdout.count(" ms |\n")) == (0, 4, 5), ran.stderr
