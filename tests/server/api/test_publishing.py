import hashlib
import json
import zlib

import pytest
from websockets.exceptions import InvalidStatus

from tests.support import ask, line, until


def tick(n):
    return line(type="tick", n=n)


def events(daemon, **query):
    return [record["event"] for record in daemon.records(kind="event", **query)]


def test_a_new_stream_starts_at_zero_and_missing_ids_are_made_up(daemon):
    welcome = daemon.peer("/v1/publish").next()
    assert (welcome["op"], welcome["pos"], welcome["last"]) == ("welcome", 0, None)
    assert daemon.run(welcome["run"])["connected"]
    assert welcome["stream"]


def test_the_welcome_says_where_to_resume(daemon):
    first = daemon.publisher()
    first.publish(tick(1), f"  {tick(2)}\r")
    first.close()
    welcome = daemon.publisher().welcome
    assert welcome["pos"] == 2
    assert welcome["last"] == hashlib.sha256(tick(2).encode()).hexdigest()
    assert welcome["crc32"] == zlib.crc32(f"{tick(1)}\n{tick(2)}\n".encode())


def test_a_second_connection_replaces_the_first_and_every_line_lands_once(daemon):
    sent = 0
    old = daemon.publisher()
    for _ in range(10):
        for n in range(old.pos + 1, old.pos + 200):
            old.send(tick(n))
        new = daemon.publisher()
        assert old.close_code() == 4409
        assert new.pos >= max([sent, *(ack["pos"] for ack in old.passed)])
        old, sent = new, new.pos
    assert [event["n"] for event in events(daemon)] == list(range(1, sent + 1))


def test_blank_lines_have_no_position_and_rejected_ones_do(daemon):
    publisher = daemon.publisher()
    publisher.send(tick(1), "", " \t", '{"type":', tick(3), "")
    assert publisher.next() == {"op": "rejected", "pos": 2, "reason": "not valid JSON: the line is cut short"}
    assert publisher.next() == {"op": "ack", "pos": 3}
    _, _, rejected, last = daemon.records()
    assert (rejected["kind"], rejected["line"], last["pos"]) == ("rejected", '{"type":', 3)


def test_a_record_wraps_the_very_bytes_of_its_line(daemon):
    odd = '{ "type" : "x", "n": 1.50, "big": 1e999, "n": 2, "s": "a\u2028b\\u00e9" }'
    viewer = daemon.viewer(kind="event")
    daemon.publisher().publish(odd)
    assert viewer.socket.recv(30).endswith(f'"dialect":"other","type":"x","event":{odd}}}\n')


def test_text_binary_and_fragmented_frames_are_alike(daemon):
    publisher = daemon.publisher()
    publisher.socket.send(tick(1))
    publisher.socket.send(tick(2).encode())
    publisher.socket.send([tick(3)[:5], tick(3)[5:]])
    publisher.expect(op="ack", pos=3)
    assert [event["n"] for event in events(daemon)] == [1, 2, 3]


@pytest.mark.parametrize("as_text", [True, False])
def test_an_invalid_byte_costs_its_line_and_disconnects_no_viewer(daemon, as_text):
    viewer, publisher = daemon.viewer(), daemon.publisher()
    publisher.socket.send(b'{"type":"turn_end","skipped":"\xff"}\n' + tick(2).encode(), text=as_text)
    assert publisher.next()["reason"] == "not UTF-8: byte 31 is 0xff"
    assert viewer.expect(kind="rejected")["line"] == '{"type":"turn_end","skipped":"\\xff"}'
    assert viewer.next()["event"]["n"] == 2


def test_half_a_surrogate_pair_is_stored_as_the_replacement_character(daemon):
    daemon.publisher().publish(json.dumps({"type": "x", "cut": "a\ud83d", "whole": "😀", "text": "\\ud83d"}))
    assert events(daemon) == [{"type": "x", "cut": "a\ufffd", "whole": "😀", "text": "\\ud83d"}]


def test_lines_sent_just_before_hanging_up_are_kept(daemon):
    publisher = daemon.publisher()
    publisher.send(*map(tick, range(20_000)))
    publisher.close()
    until(lambda: not daemon.run("r1")["connected"])
    assert daemon.run("r1")["events"] == 20_000


def test_labels_merge_and_are_journaled_only_when_they_change(daemon):
    for labels in ({"label.team": "a", "label.note": "ü &="}, {"label.team": "a"}, {"label.team": "b"}):
        daemon.publisher(**labels).close()
    expected = [{"team": "a", "note": "ü &="}, {"team": "b", "note": "ü &="}]
    assert [record["labels"] for record in daemon.records(kind="run")] == expected
    assert daemon.run("r1")["labels"] == expected[-1]


@pytest.mark.parametrize(
    "query",
    [{"run": "a b"}, {"run": ""}, {"run": "x" * 129}, {"run": "a\n"}, {"stream": 'a"'}, {"history": "maybe"}],
)
def test_a_bad_parameter_is_refused_by_name(daemon, query):
    with pytest.raises(InvalidStatus) as refusal:
        daemon.peer("/v1/publish", **query)
    assert refusal.value.response.status_code == 400
    assert refusal.value.response.body.decode().startswith(f"{next(iter(query))} must be")


def test_sigterm_closes_with_1001_and_everything_is_as_it_was(daemon):
    publisher, viewer = daemon.publisher(), daemon.viewer()
    publisher.publish(tick(1), ask("a1"), line(type="relay.usage", input_tokens=5, usd=0.25))

    def state():
        return daemon.records(kind="run,event"), daemon.approvals(), daemon.run("r1")

    before = state()
    for without_index in (False, True):
        daemon.restart(without_index)
        assert (publisher.close_code(), viewer.close_code()) == (1001, 1001)
        publisher, viewer = daemon.publisher(), daemon.viewer()
        assert publisher.pos == 3
        assert state() == before
