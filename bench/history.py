"""A long history, written by the daemon's own machine, journal and index, without the sockets."""

import time
from contextlib import closing

from bench.lines import ORDINARY
from relay import units
from relay.core import commands
from relay.journal import disk
from relay.journal.format import Draft
from relay.journal.recovery import bookmark_at
from relay.journal.tables import Rows
from relay.server.settings import Settings
from relay.server.state.store import Store

# With the record that declares the run, 100 records.
RUN_LINES = [*ORDINARY[:98], b'{"type":"relay.run_ended","outcome":"success"}']
RUNS_AT_ONCE = 50
LINES_A_TURN = 20


def build(data_dir, runs, lines_of=lambda number: RUN_LINES, labels_of=lambda number: {"repo": "invoice"}):
    """Finished runs named old0, old1 and so on. Their records are interleaved, as a fleet's are."""
    with (
        closing(disk.lock(data_dir)),
        closing(Store(disk.Directory(data_dir / "journal"), data_dir, Settings())) as store,
    ):
        journal, machine = store.journal, store.recover(None)
        journal.repair(units.now())
        for first in range(0, runs, RUNS_AT_ONCE):
            numbers = range(first, min(first + RUNS_AT_ONCE, runs))
            for number in numbers:
                machine.apply(commands.Open(units.now(), f"old{number}", "s", "local", labels_of(number)))
            for start in range(0, len(lines_of(first)), LINES_A_TURN):
                for number in numbers:
                    id, lines = f"old{number}", lines_of(number)[start : start + LINES_A_TURN]
                    machine.apply(commands.Publish(units.now(), id, "s", lines, "local"))
                journal.append(Draft(machine.take_effects().records))
            rows = Rows.of(machine.entities.take_changes())
            store.index.write(rows, bookmark_at(journal.tip, machine.entities.horizon))
            machine.entities.evict({})
            if journal.rotation_due(time.time()):
                closed = journal.tip.segment
                journal.rotate(units.now())
                journal.compress(closed)
