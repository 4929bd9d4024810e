"""An index that is rebuilt from a saved state, and finds the older records while the daemon serves."""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from relay import units
from relay.core import commands
from relay.journal import checkpoint, disk, index, recovery
from relay.journal.tables import Rows
from relay.server.settings import Settings
from relay.server.state import record_search
from relay.server.state.hub import Hub
from relay.server.state.store import Store
from relay.server.state.upkeep import SPARE_RECORDS
from tests.support import ask, line, relay, until


@asynccontextmanager
async def running_hub(data_dir):
    """With no upkeep, so that the test takes each of its steps."""
    (data_dir / "journal").mkdir(exist_ok=True)
    with closing(Store(disk.Directory(data_dir / "journal"), data_dir, Settings())) as store:
        hub = Hub(store)
        running = asyncio.create_task(hub.run())
        await hub.ready.wait()
        try:
            yield hub
        finally:
            hub.stop()
            await running


async def scatter(hub, numbers):
    for n in numbers:
        await hub.call(commands.Publish(units.now(), "rare", "s", [line(type="tick", n=n).encode()]))
        await hub.call(commands.Publish(units.now(), "busy", "s", [b"{}"] * 300))


def ticks(lines):
    return [record["event"]["n"] for record in map(json.loads, lines) if record["kind"] == "event"]


async def read_both_ways(hub, run):
    data, after = b"", 0
    while after < hub.head:
        pieces, after = await record_search.read_forward(hub, record_search.Filter(run), after, hub.head)
        data += b"".join(pieces)
    return ticks(data.splitlines()), ticks(await record_search.read_backward(hub, run, hub.head + 1, 100))


def fill_until_spared(daemon):
    daemon.publisher("busy").publish(*["{}"] * SPARE_RECORDS)
    until((daemon.data_dir / checkpoint.SPARE_NAME).exists)


def unmapped(daemon):
    with closing(sqlite3.connect(daemon.data_dir / index.NAME)) as connection:
        return index.read_unmapped(connection)


async def test_a_run_reads_whole_at_every_step_of_mapping_and_across_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "RECORDS_MAPPED_AT_ONCE", 1000)
    async with running_hub(tmp_path) as hub:
        await scatter(hub, range(15))
    async with running_hub(tmp_path) as hub:
        assert hub.store.save_checkpoint() == 4517
        await scatter(hub, range(15, 20))
    index.Index.delete(tmp_path / index.NAME)
    for still_unmapped in (4517, 3517, 2517, 1517, 517, 0):
        async with running_hub(tmp_path) as hub:
            assert hub.store.index.unmapped == still_unmapped
            assert await read_both_ways(hub, "rare") == ([*range(20)], [*range(20)])
            if still_unmapped:
                hub.store.map_older_records()
            else:
                assert len(hub.store.index.spans("rare", 0)) == 2 * 20


async def test_a_checkpoint_has_every_row_once_however_they_are_paged(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "ROWS_IN_A_STATEMENT", 2)
    places = [(run, stream) for run in ("r1", "r2", "r3") for stream in "abc"]
    async with running_hub(tmp_path) as hub:
        for run, stream in places:
            await hub.call(commands.Publish(units.now(), run, stream, [ask(stream, "one\ntwo").encode()]))
    async with running_hub(tmp_path) as hub:
        hub.store.save_checkpoint()
        [saved] = Rows.batches(checkpoint.load(hub.store.journal.directory))
    assert sorted(row[0] for row in saved.by_table["runs"]) == ["r1", "r2", "r3"]
    assert [row[1] for row in saved.by_table["streams"]] == [stream for _, stream in places]
    assert [row[1] for row in saved.by_table["approvals"]] == [run for run, _ in places]


async def test_an_index_in_mid_rebuild_does_not_replace_the_checkpoint(tmp_path):
    async with running_hub(tmp_path) as hub:
        await scatter(hub, [0])
    async with running_hub(tmp_path) as hub:
        head = hub.store.save_checkpoint()
        hub.store.index.write(Rows(), index.Bookmark(1))
        assert (hub.store.save_checkpoint(), checkpoint.check(hub.store.journal.directory).head) == (0, head)


@pytest.mark.parametrize("harm", ["spare cut", "journal cut"])
async def test_a_spare_that_is_damaged_or_ahead_of_the_journal_is_passed_over(tmp_path, harm):
    for n in range(2):
        async with running_hub(tmp_path) as hub:
            hub.store.save_checkpoint()
            await scatter(hub, [n])
    async with running_hub(tmp_path) as hub:
        hub.store.save_spare()
    [cut] = tmp_path.glob(checkpoint.SPARE_NAME if harm == "spare cut" else "journal/0*")
    cut.write_bytes(cut.read_bytes()[:-10])
    index.Index.delete(tmp_path / index.NAME)
    async with running_hub(tmp_path) as hub:
        assert hub.store.index.unmapped == checkpoint.check(hub.store.journal.directory).head == 303
        assert hub.machine.place("busy", "s").pos == (600 if harm == "spare cut" else 300)


async def test_state_that_rests_on_damage_does_not_outlast_the_repair(tmp_path):
    async with running_hub(tmp_path) as hub:
        await hub.call(commands.Publish(units.now(), "r1", "s", [ask("a1").encode()]))
        await hub.call(commands.Decide(units.now(), 2, False, "local"))
        await scatter(hub, [0])
    [segment] = tmp_path.glob("journal/0*")
    sound = segment.read_bytes()
    for content, state in (
        (sound.replace(b'"allow":false', b'"allow":FALSE'), "pending"),
        (sound, "decided"),
    ):
        segment.write_bytes(content)
        index.Index.delete(tmp_path / index.NAME)
        async with running_hub(tmp_path) as hub:
            await hub.index_through(hub.head)
            hub.store.save_spare()
            assert hub.machine.entities.approval(2).state == state


def test_a_daemon_without_its_index_goes_on_from_the_spare(daemon):
    daemon.publisher("asks").publish(ask("a1"), ask("a2"))
    daemon.decide(2, allow=False)
    fill_until_spared(daemon)
    daemon.publisher("asks").publish("{}")
    daemon.stop()
    # A rebuild that read the decision again would find it damaged, and ask for it a second time.
    [segment] = daemon.journal_dir.glob("0*")
    segment.write_bytes((sound := segment.read_bytes()).replace(b'"allow":false', b'"allow":FALSE'))
    index.Index.delete(daemon.data_dir / index.NAME)
    assert [approval["state"] for approval in daemon.start().approvals()] == ["decided", "pending"]
    assert (daemon.publisher("asks").pos, daemon.publisher("busy").pos) == (3, SPARE_RECORDS)
    until(lambda: not unmapped(daemon))
    assert [record.get("seq") or record["op"] for record in daemon.records(run="asks")][:4] == [
        1,
        2,
        3,
        "gap",
    ]
    daemon.stop()
    segment.write_bytes(sound)
    assert relay("verify", "--data-dir", daemon.data_dir).returncode == 0


@pytest.mark.parametrize("finder", ["spare", "listing"])
def test_whatever_finds_a_damaged_row_has_the_index_rebuilt(daemon, finder):
    daemon.publisher("over").publish(line(type="relay.run_ended", outcome="success"))
    daemon.stop()
    with closing(sqlite3.connect(daemon.data_dir / index.NAME)) as connection, connection:
        connection.execute("UPDATE runs SET body = substr(body, 2)")
    daemon.start()
    if finder == "listing":
        assert daemon.request("/v1/runs")[0] == 503
    else:
        daemon.publisher("busy").send(*["{}"] * SPARE_RECORDS)
    until(lambda: "rebuilding index.sqlite" in daemon.log and daemon.request("/readyz")[0] == 200)
    assert daemon.run("over")["outcome"] == "success"
