"""`relay redact` on the simulated disk, which fails at each of its steps."""

import copy
import errno
import json
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
import zstandard

from relay import units
from relay.journal import replacing, verify
from relay.journal.redaction.directory import Redactor
from relay.journal.redaction.secrets import Secrets
from relay.server.state.store import Store
from tests.simulation.disk import PowerLoss
from tests.simulation.test_power_loss import STEPS, make_world  # noqa: F401
from tests.simulation.world import SETTINGS

# Every command of one agent begins so.
SECRET = "r1 s1 "


def redact(disk, data_dir):
    redactor = Redactor(disk, data_dir, Secrets({1: SECRET}))
    if redactor.findings.by_secret:
        redactor.erase("oncall", units.now())


def holding_the_secret(disk):
    def unpacked(name):
        with disk.read(name) as file:
            if not name.endswith(".zst"):
                return file.read()
            return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read()

    return {name for name in disk.names() if SECRET.encode() in unpacked(name)}


def start(disk, data_dir):
    """What a daemon finds: the state that must stay, and the inputs of the calls that wait."""
    with closing(Store(disk, data_dir, SETTINGS)) as store:
        store.journal.repair(units.now())
        machine = store.recover(None)
        entities = machine.entities
        runs = [entities.run(id) for id in ("r1", "r2")]
        streams = [entities.stream(run, id) for run in runs for id in ("s1", "s2")]
        waiting = [entities.approval(number) for run in runs for number in run.open]
        whole = list(store.calls.read([approval.call for approval in waiting]))
    kept = (
        machine.head,
        [(run.usage, run.events, run.rejected) for run in runs],
        [(stream.pos, stream.last, stream.crc32) for stream in streams if stream],
        [(one.number, one.state, one.decision and (one.decision.seq, one.decision.allow)) for one in waiting],
    )
    return kept, [(json.dumps(call.input), call.redacted) for call in whole]


def copy_of(world):
    """Its disk, and a data directory with no index."""
    data_dir = Path(tempfile.mkdtemp(dir=world.directory))
    (data_dir / "journal").mkdir()
    disk = copy.deepcopy(world.disk)
    disk.steps = []
    return disk, data_dir


def fail_at_every_step(world, fault):
    """Returns whether each failure left the secret erased."""
    kept, inputs = start(*copy_of(world))
    erased = [(text.replace(SECRET, "[redacted]"), SECRET in text) for text, _ in inputs]
    holding = holding_the_secret(world.disk)
    assert erased != inputs and "checkpoint.zst" in holding
    assert any(name.startswith("call-") for name in holding) and any(".jsonl.zst" in name for name in holding)
    undisturbed, data_dir = copy_of(world)
    redact(undisturbed, data_dir)
    outcomes = []
    for step in range(1, len(undisturbed.steps) + 2):
        disk, data_dir = copy_of(world)
        disk.random.seed(step)
        disk.faults = {step: fault}
        with suppress(PowerLoss, OSError):
            redact(disk, data_dir)
        disk.lose_power()
        # The power may fail again while a start finishes the work.
        disk.faults = {len(disk.steps) + disk.random.randint(1, 12): PowerLoss}
        with suppress(PowerLoss):
            replacing.finish(disk)
        disk.lose_power()
        found = start(disk, data_dir)
        report = verify.verify(data_dir, directory=disk)
        done = bool(report.redactions)
        assert not report.problems, "the journal is half redacted"
        assert found == (kept, erased if done else inputs), "the state is half redacted"
        assert holding_the_secret(disk) == (set() if done else holding), "the files are half redacted"
        if not done and step % 5 == 0:
            redact(disk, data_dir)
            assert start(disk, data_dir) == (kept, erased) and not holding_the_secret(disk)
        outcomes.append(done)
    return outcomes


@pytest.fixture
def world(make_world):  # noqa: F811
    """One that has the secret in each kind of file."""
    for seed in range(200):
        (world := make_world(seed)).live(STEPS)
        kinds = {name.lstrip("0123456789").split("-")[0] for name in holding_the_secret(world.disk)}
        if kinds == {".jsonl", ".jsonl.zst", "call", "checkpoint.zst"}:
            _, inputs = start(*copy_of(world))
            if any(SECRET in text for text, _ in inputs):
                return world
    raise AssertionError("no seed gives such a world")


@pytest.mark.parametrize("fault", [PowerLoss, errno.ENOSPC])
def test_a_failure_at_any_step_leaves_all_erased_or_nothing(world, fault):
    outcomes = fail_at_every_step(world, fault)
    assert not outcomes[0] and outcomes[-1] and len(outcomes) > 40


def test_the_simulation_fails_when_a_start_does_not_finish_the_work(world, monkeypatch):
    monkeypatch.setattr(replacing, "is_under_way", lambda disk: ("rename", "replacing") in disk.steps[-2:])
    with pytest.raises(AssertionError, match="half redacted"):
        fail_at_every_step(world, PowerLoss)
