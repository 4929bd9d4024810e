"""Erasing from records, with no disk."""

import json
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from relay import units, wire
from relay.client.backlog import stand_in
from relay.client.log_formats import recognise
from relay.core import commands
from relay.core.entities import Entities, NoArchive
from relay.core.machine import Machine
from relay.core.model import Run
from relay.dialects.facts import Asked
from relay.journal.redaction.chunks import Chunks
from relay.journal.redaction.content import Eraser
from relay.journal.redaction.secrets import Secrets, why_not_secret
from tests.support import SAMPLES, ask, line

SECRET = 'Zq8/pä"ss\\W0rd😀+x'
KEY = "Zq8x41LmT0vB7nRk29Wd"


def journaled(*lines, dialect=""):
    machine = Machine(Entities(NoArchive()), 0)
    lines = [one.encode() if isinstance(one, str) else one for one in lines]
    machine.apply(commands.Publish(units.now(), "r1", "s1", lines, dialect=dialect))
    return [record[:-1] for record in machine.effects.records]


def erased(records, *texts):
    secrets = Secrets(dict(enumerate(texts)))
    chunks, eraser = Chunks(secrets), Eraser(secrets)
    for record in map(wire.decode_record, records):
        if isinstance(record, wire.EventRecord):
            chunks.read(record)
    return [eraser.record(record, chunks.parts.get(seq, {})) for seq, record in enumerate(records, 1)]


def events(records):
    return [json.loads(record)["event"] for record in records[1:]]


def folded(records):
    machine = Machine(Entities(NoArchive()), 0)
    for record in records:
        machine.enter(wire.decode_record(record))
    return machine.entities


def essentials(records):
    entities = folded(records)
    run = entities.runs["r1"]
    return (
        (run.usage, run.models, run.events, run.rejected, run.open, run.ended_seq, run.failed, run.idle_seq),
        [(stream.pos, stream.last, stream.crc32) for stream in entities.streams.values()],
        [(a.number, a.state, a.call.id, a.call.task, a.granted) for a in entities.approvals.values()],
    )


def all_escaped(text):
    return "".join(f"\\u{unit}" for unit in text.encode("utf-16-be").hex(" ", 2).upper().split())


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: json.dumps(text, ensure_ascii=False),
        json.dumps,
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: f'"{all_escaped(text)}"',
        lambda text: json.dumps(json.dumps({"a": text})),
        lambda text: json.dumps(json.dumps(json.dumps([text]).replace("/", "\\/"))),
        lambda text: json.dumps(f'"{all_escaped(text)}"'),
        lambda text: json.dumps({text: 1}),
    ],
)
def test_a_secret_is_erased_in_any_spelling_and_the_rest_keeps_its_bytes(spell):
    def event(text):
        return f'{{"n": 1e999, "kept":"\\u00e9",  "value":{spell(text)}}}'

    (_, record) = erased(journaled(event(SECRET)), SECRET)
    assert bytes(wire.decode_record(record).event).startswith(b'{"n": 1e999, "kept":"\\u00e9",  "value":')
    value, expected = json.loads(record)["event"]["value"], json.loads(spell("[redacted]"))
    assert value == expected or json.loads(value) == json.loads(expected)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (f"https://me:{quote(SECRET, safe='')}@host", "https://me:[redacted]@host"),
        (f"curl -u {KEY[:12]}…", "curl -u [redacted]…"),
        (f"curl -u {KEY[:12]}... (cut)", "curl -u [redacted]... (cut)"),
        (f"another key: {KEY[:12]}", f"another key: {KEY[:12]}"),
        (f"{KEY}{KEY} {KEY}-and-more", "[redacted][redacted] [redacted]"),
        (SECRET.replace("ä", "a\u0308"), "[redacted]"),
        (4111111111111111, "[redacted]"),
    ],
)
def test_what_counts_as_the_secret(text, left):
    records = erased(journaled(line(value=text)), SECRET, KEY, "29Wd-and-more", "4111111111111111")
    assert events(records) == [{"value": left}]


AWKWARD = st.sampled_from('\\"/u0n[.%é\t😀') | st.characters(codec="utf-8", exclude_characters="\r\n\0<>")


@given(st.text(AWKWARD, min_size=6, max_size=12), st.booleans())
def test_any_text_goes_and_the_stream_keeps_its_checksums(text, ascii):
    assume(not why_not_secret(text))
    records = journaled(json.dumps({"a": f"<{text}>", "b": json.dumps([text])}, ensure_ascii=ascii))
    (event,) = events(after := erased(records, text))
    assert all("[redacted]" in value and text not in value for value in event.values())
    assert essentials(after) == essentials(records)


def chunk(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return line(jsonrpc="2.0", method="session/update", params={"sessionId": "s", "update": update})


@pytest.mark.parametrize("size", [1, 3, 7, 19])
def test_a_secret_that_was_streamed_in_pieces_is_erased_from_each(size):
    said = f"The key is {KEY}, I think."
    pieces = [chunk(said[at : at + size]) for at in range(0, len(said), size)]
    records = journaled(*(one for piece in pieces for one in (piece, line(type="relay.usage"))))
    left = folded(erased(records, KEY)).runs["r1"].last_said
    assert left.replace("[redacted]", "") == "The key is , I think."


def test_a_secret_in_the_streamed_output_of_a_terminal_is_erased():
    def output(data):
        update = {"sessionUpdate": "tool_call_update", "_meta": {"terminal_output_delta": {"data": data}}}
        return line(jsonrpc="2.0", method="session/update", params={"sessionId": "s", "update": update})

    records = erased(journaled(output(f"key: {KEY[:7]}"), output(KEY[7:])), KEY)
    assert events(records) == [json.loads(output(data)) for data in ("key: [redacted]", "[redacted]")]


@pytest.mark.parametrize(("start", "end"), [('{"a":', "}"), ("[", "]")])
def test_the_deepest_input_that_a_relay_accepts_is_erased(start, end):
    def call(text):
        return Asked("a1", "shell", input={"a": json.loads(f'{start * 400}"{text}"{end * 400}')})

    assert Eraser(Secrets({1: KEY})).value(call(KEY)).input == call("[redacted]").input


def test_a_summary_that_ends_in_the_start_of_a_secret_loses_it():
    run = Run("r1", 1, "", "", "", 1, goal=("x" * 195 + KEY)[:201], doing=f"short {KEY[:6]}")
    run = Eraser(Secrets({1: KEY})).value(run)
    assert (run.goal, run.doing) == ("x" * 195 + "[redacted]", f"short {KEY[:6]}")


def test_ids_types_and_usage_stay():
    usage = line(type="relay.usage", input_tokens=12345678, model="model-one", note="12345678 model-one")
    records = journaled(ask(KEY, f"echo {KEY}"), usage)
    after = erased(records, KEY, "relay.usage", "input_tokens", "12345678", "model-one")
    assert events(after) == [
        json.loads(ask(KEY, "echo [redacted]")),
        json.loads(usage) | {"note": "[redacted] [redacted]"},
    ]


def test_rejected_lines_and_stand_ins_keep_their_checksums_through_two_redactions():
    records = journaled(f"oops {KEY} hunter22", stand_in(b"x" * 99), line(a=KEY, b="hunter22"))
    after = erased(erased(records, KEY, "left out"), "hunter22")
    assert all(b"[redacted]" in record and b"hunter22" not in record for record in after[1:])
    assert essentials(after) == essentials(records)


def test_only_a_request_whose_call_changed_is_left_to_be_denied():
    details = line(type="relay.approval_details", id="c", tool="shell", input={"command": KEY})
    lines = [ask("a", KEY, editable=["command", "cwd"]), ask("b", reason=KEY, editable=["command"])]
    approvals = folded(erased(journaled(*lines, details, ask("c")), KEY)).approvals.values()
    assert [(a.call.redacted, a.call.editable, a.call.masked) for a in approvals] == [
        (True, [], True),
        (False, ["command"], True),
        (True, [], True),
    ]


def strings_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("*.jsonl")), ids=lambda path: path.stem)
def test_the_prose_and_paths_of_a_real_session_go_and_its_state_stays(path):
    lines = wire.split_lines(path.read_bytes())[:60]
    log = recognise(iter(lines), "")
    records = journaled(*lines, dialect=log.dialect if log else "")
    texts = {text.split("\n")[0][:20] for one in lines for text in strings_in(json.loads(one))}
    texts = sorted(text for text in texts if len(text) >= 8 and (" " in text or text.startswith("/")))[:12]
    after = erased(records, *texts, KEY)
    assert essentials(after) == essentials(records)
    state = msgspec.to_builtins([*folded(after).runs.values(), *folded(after).approvals.values()])
    left = "\n".join(strings_in([state, *map(json.loads, after)]))
    assert [text for text in texts if text in left] == []
