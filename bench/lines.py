"""The lines that the loads send: recorded runs, in order, over and over.

In that order each approval is closed by a later line, so none pile up. Most loads send avatar's lines. One of
those has 101 KB, more than all the others together, and would turn every row into a test of copying. It gets
a row of its own.

`recorded/` holds what the relay's adapters sent for real programs with a scripted model: Claude Code through
its hooks, and four agents through ACP. Paths are replaced, and one long list is left out.
"""

from itertools import cycle, islice
from pathlib import Path
from statistics import mean

from tests.support import SAMPLES

# Divisible by the lines in a frame, so that a few frames, encoded once, serve a whole load.
CYCLE_LINES = 200
ORDINARY_BYTES_MAX = 10_000
# In every line of avatar's exactly once.
MARKER = b'"schema_version":'
RECORDED = Path(__file__).with_name("recorded")


def _lines_of(*files):
    return [line for file in files for line in file.read_bytes().splitlines()]


def _one_cycle(lines):
    return list(islice(cycle(lines), CYCLE_LINES))


def _padded(lines, mean_bytes):
    field = b',"padding":"%b"}'
    missing = round(mean_bytes - mean(map(len, lines))) - len(field % b"") + 1
    return [line[:-1] + field % (b"x" * missing) for line in lines] if missing >= 0 else lines


_avatar = _lines_of(*sorted(SAMPLES.glob("avatar/0*.jsonl")))

WITH_LARGE = _one_cycle(_avatar)
ORDINARY = _one_cycle(line for line in _avatar if len(line) <= ORDINARY_BYTES_MAX)
HOOKS = _one_cycle(_lines_of(RECORDED / "hooks.jsonl"))
ACP = _one_cycle(_lines_of(RECORDED / "acp.jsonl"))
# Avatar's lines, as long on average as those.
SAME_SIZE = _padded(ORDINARY, mean(map(len, HOOKS + ACP)))
