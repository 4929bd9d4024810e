import errno
import math
import os
import tempfile
import uuid
from pathlib import Path

import pytest
from msgspec.structs import replace

from relay import units, wire
from relay.core import calls, deciding, ledger, machine, messages, model
from relay.server.state import hub, presence, upkeep
from tests.simulation.disk import PowerLoss
from tests.simulation.world import World, ticking_clock

SEEDS = int(os.environ.get("SIMULATION_SEEDS", 40))
STEPS = 250


@pytest.fixture
def make_world(monkeypatch):
    monkeypatch.setattr(hub, "INDEX_LAG_SECONDS", math.inf)
    monkeypatch.setattr(hub, "INDEX_LAG_RECORDS", 20)
    monkeypatch.setattr(hub, "RETRY_SECONDS", 0)
    monkeypatch.setattr(upkeep, "SPARE_RECORDS", 30)
    monkeypatch.setattr(upkeep, "SPARE_TIME_SHARE", math.inf)
    monkeypatch.setattr(calls, "HELD_BYTES_MAX", 200)
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=1))
    # The index is a real SQLite file, whose own syncs are not what is under test.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as directory:

        def make(seed, **disk_options):
            monkeypatch.setattr(units, "now", ticking_clock())
            return World(seed, Path(tempfile.mkdtemp(dir=directory)), **disk_options)

        yield make


def suffer(world, lives=6):
    for _ in range(lives):
        start = len(world.disk.steps)
        for _ in range(world.random.randrange(4)):
            # Clear of the start, where an error makes the daemon exit.
            at = start + world.random.randrange(20, 150)
            for step in range(at, at + world.random.choice([1, 1, 5])):
                world.disk.faults[step] = world.random.choice([errno.EIO, errno.ENOSPC])
        world.disk.faults[start + world.random.randrange(1, 200)] = PowerLoss
        world.live(STEPS)
    world.live(50)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_acknowledged_events_survive_power_loss_and_disk_errors(make_world, seed):
    world = make_world(seed)
    suffer(world)
    # The world checks the promises as it goes. A few seeds need more lives before it has done everything.
    for _ in range(20):
        if world.has_done_everything():
            break
        suffer(world, lives=1)
    assert world.has_done_everything()


@pytest.mark.parametrize("fault", [PowerLoss, errno.EIO])
def test_a_failure_at_every_step_of_commit_rotation_compression_and_retention(make_world, fault):
    undisturbed = make_world(0)
    undisturbed.live(STEPS)
    steps = undisturbed.disk.steps
    assert {
        ("sync", ".jsonl"),
        ("rename", ".jsonl"),
        ("rename", ".jsonl.zst"),
        ("rename", "checkpoint.zst"),
        ("remove", ".jsonl.zst"),
    } <= set(steps)
    for step in range(1, steps.index(("remove", ".jsonl.zst")) + 5):
        world = make_world(0)
        # After an error, the daemon has time to recover and to go on before the power fails.
        world.disk.faults = {step + 40: PowerLoss, step: fault}
        world.live(STEPS)
        assert world.disk.steps[:step] == steps[:step]
        world.live(10)


@pytest.mark.parametrize("sync", ["syncs_files", "syncs_names"])
def test_the_simulation_fails_when_a_sync_is_taken_out(make_world, sync):
    with pytest.raises(AssertionError, match=r"lost|vanished|gap"):
        for seed in range(5):
            suffer(make_world(seed, **{sync: False}))


def test_the_simulation_fails_when_details_outlive_their_request(make_world, monkeypatch):
    asked = ledger.Ledger.call_asked
    monkeypatch.setattr(ledger.Ledger, "call_asked", lambda *arguments: asked(*arguments[:-1], 1))
    with pytest.raises(AssertionError, match="another call was shown"):
        for seed in range(20):
            suffer(make_world(seed))


def test_answers_edits_and_messages_reach_agents_in_the_simulation(make_world):
    for world in (worlds := [make_world(seed) for seed in range(3)]):
        suffer(world)
    for kind in (wire.Answered, wire.Edited, wire.Told):
        assert sum(world.obeyed[kind] for world in worlds) >= 3


def as_plain_allow(approval):
    made = approval.decision
    return wire.Decision(
        approval.number, made.id, approval.stream, approval.pos, made.allow, "once", made.by, "", ""
    )


def newest_taker(self, run):
    return next((one for one in reversed(self.streams.get(run, {}).values()) if one.takes_messages), None)


def tell_without_key(self, run, command, tell=machine.Machine._tell):
    return tell(self, run, replace(command, key=""))


@pytest.mark.parametrize(
    ("owner", "name", "fault", "finding"),
    [
        (model.Approval, "as_decision", as_plain_allow, "a decision changed"),
        (deciding, "_why_invalid", lambda *_: None, "did not offer|question was allowed|another's answer"),
        (messages, "confirm", lambda *_: None, "after its confirmation|wrong state"),
        (presence.Presence, "message_taker", newest_taker, "two connections"),
        (machine.Machine, "_tell", tell_without_key, "said twice"),
    ],
)
def test_the_simulation_fails_when_talking_back_is_broken(
    make_world, monkeypatch, owner, name, fault, finding
):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(20):
            suffer(make_world(seed))
