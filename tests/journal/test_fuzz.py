"""Quick and seeded by default. `make fuzz` runs many more cases, from new seeds."""

import json
import random

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from relay import units, wire
from relay.core import commands
from relay.dialects.decoding import event_of
from relay.dialects.table import EVENTS
from relay.journal.format import Chunk, Draft
from relay.journal.journal import Journal
from relay.journal.reader import Reader
from tests.core.test_machine import machine
from tests.journal.test_damage import record
from tests.simulation.disk import SimulatedDisk
from tests.support import SAMPLES

LINES = [
    one
    for path in sorted(SAMPLES.rglob("*.jsonl"))
    for one in path.read_bytes().split(b"\n")
    if 0 < len(one) < 900
]
TOKENS = [
    rb"\ud83d",
    rb"\udc00",
    b"\\",
    b'"',
    b"\xff",
    b"\xef\xbb\xbf",
    b"\0",
    b"\r",
    b"\n",
    b"NaN",
    b"1e999",
    b"[" * 300,
]

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(TOKENS) | st.binary(max_size=8)),
    max_size=4,
)


def edited(data, changes):
    for place, length, inserted in changes:
        start = int(place * len(data))
        data = data[:start] + inserted + data[start + length :]
    return data


@st.composite
def refilled(draw):
    """A sample or a bare known type, with any value in some of its fields."""
    kind = draw(st.sampled_from(EVENTS))
    bare = {kind.__struct_config__.tag_field or "type": kind.__struct_config__.tag}
    fields = draw(st.just(bare) | st.sampled_from(LINES).map(json.loads))
    names = st.sampled_from([*fields, *kind.__struct_encode_fields__])
    return json.dumps(fields | draw(st.dictionaries(names, values, max_size=3))).encode()


frames = st.binary() | refilled() | st.builds(edited, st.sampled_from(LINES), edits)


@given(frames, st.booleans())
def test_any_frame_becomes_records_that_strict_parsers_read_and_that_fold_back(frame, history):
    lines, live, folded = wire.split_lines(frame), machine(), machine()
    if not lines:
        return
    stored = list(map(wire.as_stored, lines))
    *_, ack = live.apply(commands.Publish(units.now(), "r", "s", lines, history=history))
    assert (ack.pos, lines) == (len(stored), stored)
    for data in live.effects.records:
        assert data.count(b"\n") == 1
        json.loads(data.decode(), parse_constant=lambda word: 1 / 0)
        msgspec.json.decode(data, type=msgspec.Raw)
        folded.enter(decoded := wire.decode_record(data))
        if isinstance(decoded, wire.EventRecord):
            event = event_of(decoded)
            assert event.dialect == decoded.dialect and event.summarize().isprintable()
            msgspec.json.encode(event.entry())
    assert folded.entities.take_changes() == live.entities.take_changes()


@given(edits, st.booleans(), st.integers(1, 40))
def test_a_mangled_segment_gives_true_records_in_order_and_accounts_for_the_rest(changes, compressed, first):
    disk = SimulatedDisk(random.Random(0))
    journal = Journal(disk, 1 << 20, 1000)
    journal.repair("2026-01-01T00:00:00.000000Z")
    for start in range(1, 41, 4):
        journal.append(Draft([record(seq) for seq in range(start, start + 4)]))
    journal.rotate("2026-01-01T00:00:00.000000Z")
    journal.append(Draft([record(41)]))
    if compressed:
        journal.compress(journal.segments[0])
    name = journal.segments[0].name
    disk.put(name, [edited(disk.read(name).read(), changes)])
    pieces = list(Reader(Journal(disk, 1 << 20, 1000)).read_all(first, 41))
    assert [seq for piece in pieces for seq in range(piece.first, piece.last + 1)] == list(range(first, 42))
    for piece in pieces:
        if isinstance(piece, Chunk):
            assert piece.data == b"".join(map(record, range(piece.first, piece.last + 1)))
    assert isinstance(pieces[-1], Chunk)
