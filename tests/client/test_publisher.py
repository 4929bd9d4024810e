import asyncio
import logging
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing
from dataclasses import dataclass

import pytest

from relay.client import AsyncPublisher, Publisher, Refused, RelayError, Remainder, worker
from tests.client.support import (
    Wire,
    events,
    narrow_proxy,
    numbers,
    pending,
    popen,
    spool_files,
    spooled,
    start_with_tokens,
)
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import ask, environment, free_port, until


def ticks(publisher, start, stop):
    for n in range(start, stop):
        publisher.publish({"type": "tick", "n": n})


def test_events_from_many_threads_arrive_once_and_in_order(daemon, publisher):
    client = publisher(daemon.url)
    threads = [threading.Thread(target=ticks, args=(client, n, n + 2000)) for n in (0, 2000, 4000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert client.close(LONG) == Remainder(0, 0)
    arrived = numbers(daemon)
    assert sorted(arrived, key=lambda n: n // 2000) == list(range(6000))
    assert spool_files() == []


def test_publishing_takes_anything_and_never_raises(daemon, publisher):
    @dataclass
    class Tick:
        type: str

    class Broken:
        def __str__(self):
            raise ValueError

    circle, changed = {}, {"type": "before"}
    circle["me"] = circle
    client = publisher(daemon.url)
    for event in (
        Tick("a"),
        '{\n "type": "b"\n}\n',
        b"  ",
        {"cut": "\ud83d"},
        circle,
        {"x": Broken()},
        7,
        changed,
    ):
        client.publish(event)
    changed["type"] = "after"
    client.publish({"path": os.devnull, "nan": float("nan")})
    assert not client.close(LONG)
    client.publish({"type": "too late"})
    kept = events(daemon)
    assert [event.get("type") for event in kept] == [
        "a",
        "b",
        None,
        "relay.note",
        "relay.note",
        "before",
        None,
    ]
    assert (kept[2], daemon.run("r1")["rejected"]) == ({"cut": "\ufffd"}, 1)


def test_a_killed_relay_costs_no_event_and_repeats_none(daemon, publisher):
    client = publisher(daemon.url)
    for round in range(2):
        ticks(client, round * 6000, round * 6000 + 3000)
        until(lambda: daemon.runs() and daemon.run("r1")["events"] > round * 6000)  # noqa: B023
        daemon.kill()
        ticks(client, round * 6000 + 3000, round * 6000 + 6000)
        until(spooled)
        daemon.start()
    assert not client.close(LONG)
    assert numbers(daemon) == list(range(12000))
    assert spool_files() == []


def test_lines_whose_ack_was_lost_are_spooled_but_not_sent_twice(daemon, hop, publisher):
    client = publisher(hop.url)
    ticks(client, 0, 5)
    assert client.flush(LONG)
    hop.deaf = True
    ticks(client, 5, 10)
    until(lambda: len(spooled()) == 5 and len(numbers(daemon)) == 10)
    assert not client.flush(0.01)
    hop.deaf = False
    hop.cut()
    ticks(client, 10, 12)
    assert not client.close(LONG)
    assert numbers(daemon) == list(range(12))


def test_an_approval_waits_for_an_absent_relay_and_outlives_its_restart(make_daemon, publisher, background):
    daemon = make_daemon()
    client = publisher(daemon.url)
    asked = background(
        client.request_approval, "shell", {"command": "make"}, reason="why", scopes={"run": "all"}
    )
    until(spooled)
    approval = pending(daemon.start())
    assert (approval["input"], approval["reason"], approval["scopes"]) == (
        {"command": "make"},
        "why",
        {"run": "all"},
    )
    daemon.restart()
    assert not asked.done()
    daemon.decide(approval["approval"], scope="run", note="go")
    answer = asked.result(LONG)
    assert answer and (answer.by, answer.how, answer.scope, answer.note) == ("local", "person", "run", "go")
    client.close(LONG)
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", True)]


def test_a_decision_reaches_only_the_line_that_asked(daemon, hop, publisher):
    client = publisher(hop.url)
    first = client.ask(ask("a1", "ls"))
    daemon.decide(pending(daemon)["approval"])
    assert first.result(LONG).allowed
    # Never settled, so the allow is sent again on the next connection.
    hop.cut()
    second = client.ask(ask("a1", "rm -rf /srv"))
    approval = pending(daemon)
    assert client.flush(LONG) and not second.done()
    daemon.decide(approval["approval"], allow=False)
    assert (second.result(LONG).allowed, second.result().approval) == (False, approval["approval"])


def test_asking_again_with_one_id_leaves_the_newer_request_open(daemon, publisher, background):
    client = publisher(daemon.url)
    first = background(client.request_approval, "shell", id="same")
    pending(daemon)
    background(client.request_approval, "shell", id="same")
    assert first.result(LONG).how == "abandoned" and client.flush(LONG)
    assert [approval["state"] for approval in daemon.approvals()] == ["abandoned", "pending"]


def test_a_request_that_is_given_up_is_not_allowed_and_leaves_the_inbox(daemon, publisher, background):
    client = publisher(daemon.url)
    answer = client.request_approval("shell", timeout=0.01)
    assert not answer and answer.how == "timeout"
    client.flush(LONG)
    asked = background(client.request_approval, "shell")
    pending(daemon)
    client.close(LONG)
    assert not asked.result(LONG) and not client.request_approval("shell")
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", False)] * 2


def test_a_request_that_no_decision_can_reach_fails_at_once(start_daemon, publisher):
    daemon = start_daemon("--max-frame-size", "4KiB", "--max-pending", 1)
    client = publisher(daemon.url)
    assert "larger than 4,096 bytes" in client.request_approval("shell", {"command": "x" * 5000}).note
    assert (
        "lacks the field tool"
        in client.ask({"type": "relay.approval_requested", "id": "a"}).result(LONG).note
    )
    assert "no request" in client.ask({"type": "tick"}).result(LONG).note
    client.ask(ask("a1"))
    assert "already has 1 open" in client.request_approval("shell").note


def test_an_event_too_large_becomes_a_note_and_holds_nothing_up(start_daemon, publisher):
    daemon = start_daemon("--max-frame-size", "4KiB")
    client = publisher(daemon.url)
    ticks(client, 0, 500)
    client.publish({"type": "big", "text": "x" * 5000})
    assert client.flush(LONG)
    # The stream resumes although its last line was replaced, and the limit has changed.
    daemon.flags.remove("--max-frame-size"), daemon.flags.remove("4KiB")
    daemon.restart()
    ticks(client, 500, 1000)
    assert not client.close(LONG)
    assert numbers(daemon) == list(range(1000))
    assert "5,024 bytes was left out" in events(daemon)[500]["text"]
    assert len({record["stream"] for record in daemon.records(kind="event")}) == 1


def test_frames_shrink_for_a_proxy_with_a_lower_limit(daemon, publisher):
    with narrow_proxy(daemon) as url:
        client = publisher(url)
        client.publish({"text": "x" * 20_000})
        ticks(client, 0, 2000)
        assert not client.close(LONG)
    assert numbers(daemon) == list(range(2000))
    assert "left out" in events(daemon)[0]["text"]


def test_after_a_restore_the_stream_starts_over_and_asks_again(daemon, publisher, background, tmp_path):
    client = publisher(daemon.url)
    ticks(client, 0, 3)
    assert client.flush(LONG)
    daemon.stop()
    shutil.copytree(daemon.data_dir, tmp_path / "backup")
    daemon.start()
    ticks(client, 3, 6)
    acknowledged = background(client.request_approval, "shell", {"command": "first"})
    lost = pending(daemon)
    assert client.flush(LONG)
    daemon.kill()
    ticks(client, 6, 8)
    unsent = client.ask(ask("a2", "second"))
    until(lambda: len(spooled()) == 3)
    shutil.rmtree(daemon.data_dir)
    shutil.move(tmp_path / "backup", daemon.data_dir)
    pending(daemon.start(), 2)
    again = {approval["input"]["command"]: approval for approval in daemon.approvals()}
    assert len(daemon.approvals()) == 2 and again["first"]["stream"] != lost["stream"]
    daemon.decide(again["first"]["approval"], allow=False)
    daemon.decide(again["second"]["approval"])
    assert (acknowledged.result(LONG).allowed, unsent.result(LONG).allowed) == (False, True)
    assert numbers(daemon) == [0, 1, 2, 6, 7]
    assert any("may be missing" in event.get("text", "") for event in events(daemon))


def test_a_decision_for_other_lines_under_the_same_stream_is_not_taken(daemon, hop, publisher):
    client = publisher(hop.url)
    ticks(client, 0, 1)
    assert client.flush(LONG)
    stream = daemon.records(kind="event")[0]["stream"]
    hop.deaf = True
    hop.cut()
    until(lambda: hop.connections == 2 and daemon.run("r1")["connected"])
    daemon.publisher(stream=stream).publish(ask("a1", "ls"))
    daemon.decide(pending(daemon)["approval"])
    ours = client.ask(ask("a1", "rm -rf /srv"))
    hop.deaf = False
    hop.cut()
    assert pending(daemon)["input"] == {"command": "rm -rf /srv"}
    assert not ours.done()


def test_it_fails_over_to_the_next_url(daemon, hop, publisher, background):
    client = publisher(f"ws://127.0.0.1:{free_port()},{hop.url},{daemon.url}")
    ticks(client, 0, 100)
    asked = background(client.request_approval, "shell")
    approval = pending(daemon)
    assert hop.connections == 1
    hop.close()
    ticks(client, 100, 200)
    daemon.decide(approval["approval"])
    assert asked.result(LONG) and not client.close(LONG)
    assert numbers(daemon) == list(range(200))


def test_a_cancel_is_heard_once_and_denies_what_is_asked(daemon, hop, publisher, background):
    heard = []
    client = publisher(hop.url, on_cancel=heard.append)
    assert client.wait_cancelled(0) is None
    asked = background(client.request_approval, "shell")
    pending(daemon)
    daemon.control(op="cancel", run="r1", reason="enough")
    assert client.wait_cancelled(LONG).reason == "enough" and not asked.result(LONG)
    hop.cut()
    ticks(client, 0, 1)
    assert client.flush(LONG) and heard == [client.cancelled]
    assert client.request_approval("shell").how == "cancelled"


def test_a_request_that_crossed_a_cancel_does_not_wait(daemon, hop, publisher, background):
    client = publisher(hop.url)
    client.start()
    assert client.flush(LONG)
    hop.deaf = True
    daemon.control(op="cancel", run="r1")
    asked = background(client.request_approval, "shell", timeout=LONG)
    pending(daemon)
    hop.deaf = False
    hop.cut()
    assert asked.result().how == "cancelled"
    assert client.flush(LONG) and daemon.approvals(state="pending") == []


def test_a_busy_proxy_is_tried_again(daemon, publisher):
    statuses = [429, 408]

    def busy(connection, request):
        return connection.respond(statuses.pop(), "later") if statuses else None

    with narrow_proxy(daemon, process_request=busy) as url:
        ticks(client := publisher(url), 0, 1)
        assert not client.close(LONG)


async def test_the_async_publisher_asks_withdraws_and_ends_its_run(daemon):
    with pytest.raises(ZeroDivisionError):
        async with AsyncPublisher("r1", url=daemon.url) as client:
            client.start("count")
            asked = asyncio.create_task(client.request_approval("shell"))
            daemon.decide((await asyncio.to_thread(pending, daemon))["approval"])
            assert await asked
            dropped = asyncio.create_task(client.request_approval("shell"))
            await asyncio.to_thread(pending, daemon)
            dropped.cancel()
            await asyncio.wait([dropped])
            assert await client.flush(LONG) and await client.wait_cancelled(0) is None
            raise ZeroDivisionError
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", True), ("settled", False)]
    assert (daemon.run("r1")["goal"], daemon.run("r1")["outcome"]) == ("count", "error")


def test_a_refused_or_revoked_token_is_one_error_that_does_not_show_it(
    make_daemon, publisher, background, caplog
):
    caplog.set_level(logging.DEBUG)
    daemon, url = start_with_tokens(make_daemon)
    wrong = publisher(url.replace("@", "wrong@"), "r0")
    assert wrong.request_approval("shell").how == "failed"
    assert isinstance(wrong.error, Refused) and wrong.error.code == 401
    assert wrong.close(LONG) == Remainder(spooled=2)
    for file in spool_files():
        file.unlink()

    client = publisher(url)
    asked = background(client.request_approval, "shell")
    pending(daemon)
    assert daemon.cli("token", "revoke", "agent", "--data-dir", daemon.data_dir).returncode == 0
    assert asked.result(LONG).how == "failed" and client.error.code == 4401
    assert not client.flush(LONG)
    assert [r.levelname for r in caplog.records if r.name == "relay"].count("ERROR") == 2
    token = url.split(":")[2].partition("@")[0]
    assert token not in caplog.text + "".join(file.read_text() for file in spool_files())


def test_secrets_are_masked_before_the_spool_and_the_relay_see_them(make_daemon, publisher, monkeypatch):
    monkeypatch.setenv("RELAY_MASK", "password=\\S+\r\n\n^sk-\\w+$\n")
    daemon = make_daemon()
    client = publisher(f"ws://agent:token%2Fof-mine@127.0.0.1:{daemon.port}", mask=["é+t"])
    client.publish({"env": "URL=ws://a:token%2Fof-mine@h\nT=token/of-mine", "token/of-mine": ["sk-abc", 1]})
    client.publish(b'{"escaped":"token\\/of-mine \\u00e9t password=hunter2","next":1}')
    client.publish(b'{"untouched": 1.50}')
    client.publish(b"not JSON: token/of-mine")
    until(lambda: len(spooled()) == 4)
    assert spooled() == [
        b'{"env":"URL=ws://a:[masked]@h\\nT=[masked]","[masked]":["[masked]",1]}',
        b'{"escaped":"[masked] [masked] [masked]","next":1}',
        b'{"untouched": 1.50}',
        b"not JSON: [masked]",
    ]
    daemon.start()
    assert not client.close(LONG)
    assert len(events(daemon)) == 3 and "of-mine" not in str(daemon.records())


def test_the_token_is_masked_in_bytes_which_are_written_as_base64(publisher):
    token = "relay_publish_0123456789abcdef"
    client = publisher(f"ws://agent:{token}@127.0.0.1:{free_port()}")
    for before in ("", "T", "T="):
        client.publish({"stdout": f"{before}{token}\n".encode()})
    client.close(0)
    assert spooled() == [
        b'{"stdout":"%b"}' % text for text in (b"[masked]Cg==", b"VH[masked]go=", b"VD1[masked]YK")
    ]


def test_a_pattern_that_could_not_be_applied_is_refused_at_once():
    with pytest.raises(RelayError, match="mask pattern 1 is bytes"):
        Publisher(url=f"ws://127.0.0.1:{free_port()}", mask=[b"secret"])


def test_memory_and_spool_are_bounded_and_the_run_says_what_was_dropped(make_daemon, publisher, monkeypatch):
    monkeypatch.setenv("RELAY_SPOOL_SIZE", "4KiB")
    monkeypatch.setattr(worker, "MEMORY_BYTES_MAX", 8192)
    daemon = make_daemon()
    client = publisher(daemon.url)
    ticks(client, 0, 5000)
    until(spooled)
    assert sum(map(len, spooled())) <= 4096
    daemon.start()
    until(lambda: any("dropped" in event.get("text", "") for event in events(daemon)))
    left, arrived = client.close(LONG), numbers(daemon)
    assert arrived == sorted(set(arrived)) and len(arrived) < 1000
    assert left == Remainder(spooled=0, lost=5000 - len(arrived))


def test_without_a_spool_events_wait_in_memory_and_closing_says_what_is_lost(
    make_daemon, publisher, tmp_path, caplog
):
    (blocked := tmp_path / "a-file").touch()
    daemon = make_daemon()
    patient, hasty = (publisher(daemon.url, run, spool_dir=blocked / "spool") for run in ("r1", "r2"))
    ticks(patient, 0, 3), ticks(hasty, 3, 5)
    assert hasty.close(0) == Remainder(spooled=0, lost=2)
    assert "2 events of run r2 are lost" in caplog.text and "RELAY_SPOOL_DIR" in caplog.text
    daemon.start()
    assert not patient.close(LONG) and numbers(daemon) == [0, 1, 2]


def test_a_run_is_labelled_and_relay_labels_adds_more(daemon, monkeypatch, tmp_path):
    (tmp_path / "shop/.git").mkdir(parents=True)
    (tmp_path / "shop/src").mkdir()
    monkeypatch.chdir(tmp_path / "shop/src")
    monkeypatch.setenv("RELAY_URL", daemon.url)
    monkeypatch.setenv("RELAY_LABELS", " team = café, env=ci,query=a=b,\r\n")
    with Publisher(labels={"env": "prod"}) as client:
        client.start()
    given = {"team": "café", "env": "prod", "query": "a=b"}
    run = daemon.run(client.run)
    assert run["labels"] == {"host": os.uname().nodename, "project": "shop", "harness": "python"} | given
    assert run["outcome"] == "success"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RELAY_LABELS", "team", "RELAY_LABELS: 'team' is not KEY=VALUE"),
        ("RELAY_MASK", "ok\n(secret", "RELAY_MASK line 2 is not a regular expression"),
        ("RELAY_SPOOL_SIZE", "lots", "RELAY_SPOOL_SIZE: 'lots' is not a size"),
        ("RELAY_URL", "agent:secret@host", "check --url or RELAY_URL"),
    ],
)
def test_a_wrong_setting_is_named_at_once(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(RelayError, match=message) as raised:
        Publisher()
    assert "secret" not in str(raised.value)


def test_a_script_that_forks_and_never_closes_loses_nothing_and_loads_no_server_code(daemon):
    script = """
import os, sys, relay.avatar, relay.client
client = relay.client.Publisher("r1")
client.publish({"n": 0})
if not (child := os.fork()):
    sys.exit()
os.waitpid(child, 0)
client.publish({"n": 1})
assert not [name for name in sys.modules if name.startswith(("relay.server", "relay.journal", "click"))]
"""
    subprocess.run(
        [sys.executable, "-c", script], env=environment(RELAY_URL=daemon.url), check=True, timeout=LONG
    )
    assert numbers(daemon) == [0, 1]


def test_a_forked_child_is_told_that_it_needs_its_own_publisher_and_holds_no_spool_file(make_daemon):
    script = """
import os, sys, relay.client
client = relay.client.Publisher("r1")
client.publish({"n": 0})
sys.stdin.readline()
if os.fork():
    os._exit(0)
client.publish({"n": 1}), client.publish({"n": 2})
print(client.request_approval("shell", timeout=20).how, flush=True)
sys.stdin.readline()
"""
    daemon = make_daemon()
    with popen(sys.executable, "-c", script, RELAY_URL=daemon.url) as parent:
        until(spooled)
        os.write(parent.stdin.fileno(), b"\n")
        assert parent.wait(LONG) == 0 and parent.stdout.readline() == b"failed\n"
        assert daemon.start().cli("flush").returncode == 0 and numbers(daemon) == [0]
        assert parent.communicate()[1].count(b"needs its own") == 1


def test_closing_at_exit_needs_no_new_thread(daemon):
    script = """
import threading, relay.client

def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")

# As in Python 3.12, if the script ends before the publisher has begun to connect.
start = threading.Thread.start
threading.Thread.start = lambda thread: (start if thread.name == "relay publisher" else refuse)(thread)
relay.client.Publisher("r1").publish({"n": 0})
"""
    env = environment(RELAY_URL=daemon.url.replace("127.0.0.1", "localhost"))
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, timeout=LONG)
    assert (done.stderr, numbers(daemon)) == (b"", [0])


def test_requests_that_time_out_while_the_relay_is_away_stay_within_the_memory_bound(publisher, monkeypatch):
    monkeypatch.setenv("RELAY_SPOOL_SIZE", "4KiB")
    monkeypatch.setattr(worker, "MEMORY_BYTES_MAX", 1 << 20)
    client, command = publisher(f"ws://127.0.0.1:{free_port()}"), "x" * 100_000
    tracemalloc.start()
    try:
        answers = [client.request_approval("shell", {"command": command}, timeout=0.001) for _ in range(200)]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 3 << 20 and not any(answers) and "no room" in answers[-1].note


def test_a_request_whose_rejection_was_lost_fails_after_the_reconnection(start_daemon, publisher):
    daemon = start_daemon("--max-pending", 1)
    with closing(Wire(daemon)) as hop:
        client = publisher(hop.url)
        client.ask(ask("a1"))
        assert client.flush(LONG)
        hop.deaf = True
        refused = client.ask(ask("a2"))
        until(lambda: daemon.run("r1")["rejected"])
        hop.cut()
        hop.deaf = False
        assert "already has 1 open" in refused.result(LONG).note


def test_the_timeline_methods_give_a_goal_rows_and_totals(daemon, publisher):
    client = publisher(daemon.url)
    client.prompt("Fix the cart total")
    client.said("I will run the tests.")
    client.tool_call("c1", "shell", {"command": "pytest"})
    client.tool_result("c1", {"passed": 3})
    client.usage(1000, 50, cache_read_tokens=200, model="m")
    for tokens in (10, 30, 30):
        client.usage(tokens, 1, usd=tokens / 100, model="m", key="session")
    client.turn_ended()
    assert client.flush(LONG)
    totals = {"input_tokens": 1030, "output_tokens": 51, "cache_read_tokens": 200, "usd": 0.3}
    expected = totals | {"goal": "Fix the cart total", "needs": "prompt", "model": "m", "rejected": 0}
    assert expected.items() <= daemon.run("r1").items()
    shown = daemon.cli("log", "--run", "r1").stdout.decode()
    assert "I will run the tests." in shown and "shell: pytest" in shown
    assert daemon.records(type="relay.tool_result")[0]["event"]["output"] == '{"passed":3}'
