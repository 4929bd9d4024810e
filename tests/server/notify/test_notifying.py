import email
import email.policy
import hashlib
import hmac
import json
import logging
import resource
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from logging.handlers import BufferingHandler

import pytest

from relay.core.ledger import MARKS_MAX
from relay.core.model import Approval, ApprovalState, Run
from relay.dialects.facts import Asked
from relay.server.notify import delivery, wording
from relay.server.notify.owed import Notice, owed_for_approval
from relay.server.policy_settings import Destination, open_service
from relay.units import now, to_seconds
from tests.server.policy.support import ALLOW_PYTEST, SECRET, Receiver, end, marks, spend, states
from tests.support import PATIENCE_SECONDS, ask, find_program, free_port, line, needs, relay, until

PUBLIC = 'public_url = "https://relay.example.com/"\n'
LOUD = "@channel <!here> <@U1> [ok](http://x.example) *b* _i_ ~s~ `c` ||s|| <b>h</b> &#64;all"


def test_a_waiting_request_is_posted_signed_with_a_link_to_its_card(start, receiver):
    daemon = start(PUBLIC + ALLOW_PYTEST + receiver.table(after="500ms"))
    publisher = daemon.publisher(**{"label.team": "web"})
    publisher.publish(ask("ruled", "pytest"), ask("quick"), line(type="relay.approval_settled", id="quick"))
    daemon.publisher("import", history=1).publish(ask("old"))
    publisher.publish(ask("a1", "make deploy > log"))
    approval = daemon.approvals()[-1]
    number, (body,) = approval["approval"], receiver.bodies(1)
    link = f"https://relay.example.com/#/approvals/{number}"
    assert (body["version"], body["title"], body["url"]) == (1, f"Run r1 waits for approval {number}", link)
    assert body["text"].endswith(f"for shell: make deploy \u203a log\n{link}")
    (notice,) = body["notices"]
    expected = {"event": "approval", "run": "r1", "approval": number, "detail": "make deploy > log"}
    assert (expected | {"labels": {"team": "web"}, "at": approval["at"]}).items() <= notice.items()
    assert to_seconds(body["sent_at"]) - to_seconds(approval["at"]) >= 0.5
    _, headers, signed = receiver.taken[0]
    assert (
        headers["X-Relay-Signature"]
        == f"sha256={hmac.new(SECRET.encode(), signed, hashlib.sha256).hexdigest()}"
    )
    assert marks(daemon, 1) == [f"notified hook that approval {number} waits"]


def test_reminders_come_as_often_as_set_and_each_destination_keeps_its_own_terms(start, receiver):
    with Receiver() as quiet:
        daemon = start(
            receiver.table(remind="200ms", reminders=2)
            + quiet.table("quiet", commands=False, reminders=0, remind="1ms")
            + quiet.table("later", after="1h")
            + quiet.table("others", token="somebody-else")
        )
        daemon.publisher().publish(ask("a1", "deploy hunter2", reason="hunter2"))
        marks(daemon, 4)
        daemon.publisher("r2").publish(ask("a2"))
        found = [(notice["run"], notice["reminder"]) for notice in receiver.notices(6)]
        assert found == [(run, count) for run in ("r1", "r2") for count in range(3)]
        assert receiver.bodies()[1]["title"].startswith("Run r1 still waits")
        assert [notice["run"] for notice in quiet.notices(2)] == ["r1", "r2"]
        assert all(path == "/quiet" and b"hunter2" not in body for path, _, body in quiet.taken)


def test_reminders_stop_before_they_would_push_out_the_mark_of_a_first_notice():
    at, run = now(), Run("r1", 1, "ci", now(), now(), 1)
    approval = Approval(2, at, "r1", "s1", 2, 1, "relay", Asked("a1", "shell"), ApprovalState.PENDING, 2)
    hook = {"webhook": "http://localhost/", "secret": SECRET, "reminders": 50}
    for name in "abc":
        while owed := owed_for_approval(
            Destination(name=name, **hook), approval, run, lambda _: float("inf")
        ):
            approval.marks[owed.key] = at
    assert "notified:c:0" in approval.marks and len(approval.marks) <= MARKS_MAX


def test_a_burst_of_200_requests_becomes_a_digest(start, receiver):
    daemon = start(receiver.table(gap="1s"))
    daemon.publisher().publish(*(ask(f"a{n}", f"step {n}") for n in range(200)))
    (body,) = receiver.bodies(1)
    assert (body["title"], len(body["notices"])) == ("200 approvals wait", 200)
    assert "step 4\n" in body["text"] and "and 195 more" in body["text"]
    assert len(marks(daemon, 200)) == 200


def test_failures_are_retried_and_counted_and_what_was_decided_meanwhile_is_dropped(start, receiver):
    receiver.status = 500
    daemon = start(receiver.table(webhook=f"http://{receiver.address}/hunter2"))
    daemon.publisher().publish(ask("a1", "first"), ask("a2", "second"))
    until(lambda: daemon.metric("relay_notifications_total", destination="hook", outcome="failed") >= 2)
    daemon.decide(daemon.approvals()[0]["approval"])
    receiver.status = 200
    assert [notice["detail"] for notice in receiver.notices(1)] == ["second"]
    until(lambda: daemon.metric("relay_notifications_total", outcome="sent") == 1)
    assert "could not notify hook (the webhook answered 500): trying again in 2 s" in daemon.log
    assert "hunter2" not in daemon.log + json.dumps(daemon.records()) and SECRET not in daemon.log


def test_a_destination_that_hangs_holds_up_neither_events_nor_others_nor_the_exit(start, receiver):
    with Receiver() as hanging:
        hanging.awake.clear()
        service = (
            f'[[notify]]\nname = "slow"\nurl = "json://{hanging.address}/?rto=600"\nafter = 0\ngap = "1ms"\n'
        )
        daemon = start(service + receiver.table())
        publisher = daemon.publisher()
        publisher.publish(ask("a1"))
        until(lambda: hanging.tries)
        publisher.publish(ask("a2"))
        assert len(receiver.notices(2)) == 2
        daemon.stop()


def test_a_restart_neither_repeats_what_was_sent_nor_forgets_what_was_not(start, receiver):
    daemon = start(receiver.table(events=["approval", "failed"]))
    daemon.publisher("told").publish(ask("a1"))
    daemon.publisher("told-end").publish(end("failed"))
    marks(daemon, 2)
    receiver.status = 503
    daemon.publisher("untold").publish(ask("a1"))
    daemon.publisher("untold-end").publish(end("failed"))
    daemon.stop()
    receiver.status = 200
    marks(daemon.start(), 4)
    daemon.restart(without_index=True).publisher("last").publish(end("failed"))
    runs = sorted(notice["run"] for notice in receiver.notices(5))
    assert runs == ["last", "told", "told-end", "untold", "untold-end"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prlimit")
def test_what_a_full_disk_lost_is_neither_told_nor_mistaken_for_the_next_request(start, receiver):
    daemon = start(ALLOW_PYTEST + receiver.table())
    publisher = daemon.publisher()
    publisher.publish(line(type="tick", text="x" * 1_000_000))
    (segment,) = daemon.journal_dir.iterdir()
    resource.prlimit(
        daemon.process.pid, resource.RLIMIT_FSIZE, (segment.stat().st_size, resource.RLIM_INFINITY)
    )
    publisher.send(ask("a1", "never stored"), ask("a2", "pytest"))
    assert (publisher.close_code(), publisher.passed) == (1013, [])
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, 2 * (resource.RLIM_INFINITY,))
    until(lambda: daemon.request("/readyz")[0] == 200)
    daemon.publisher().publish(ask("b1", "pytest"), ask("b2", "stored"))
    assert [notice["detail"] for notice in receiver.notices(1)] == ["stored"]
    assert states(daemon) == {"b1": ("decided", True), "b2": ("pending", None)}


def test_runs_that_are_lost_fail_or_pass_their_budget_are_told_of_once(start, receiver):
    tables = receiver.table(events=["lost", "failed", "budget"]) + receiver.table("approvals-only")
    daemon = start(PUBLIC + tables + "[budget]\ntokens = 10", "--lost-after", "300ms")
    daemon.publisher("fine").publish(end("success"))
    daemon.publisher("import", history=1).publish(spend(99), end("failed"))
    daemon.publisher("broken").publish(end("blocked"))
    daemon.publisher("costly").publish(spend(11), end("success"))
    for count in (3, 4):
        gone = daemon.publisher("gone")
        gone.publish(line(type="tick"))
        gone.close()
        found = receiver.notices(count)
    assert sorted((notice["run"], notice["event"]) for notice in found) == [
        *(("broken", "failed"), ("costly", "budget"), ("gone", "lost"), ("gone", "lost"))
    ]
    assert found[-1]["url"] == "https://relay.example.com/#/runs/gone"
    assert {path for path, _, _ in receiver.taken} == {"/hook"}


def notice(detail, run="r1"):
    fields = {"id": "1", "event": "approval", "at": now(), "labels": {}, "approval": 2, "tool": "@all"}
    return Notice(
        run=run, url="https://relay.example.com/#/approvals/2", detail=wording.quote(detail), **fields
    )


@pytest.mark.parametrize(
    "url", ["mmost://{}/token", "json://{}/", "slack://T1/B2/c3", "ntfy://{}/t?mode=private"]
)
def test_agent_text_reaches_a_service_with_no_mention_link_or_markup(receiver, monkeypatch, url):
    url = url.format(receiver.address)
    if url.startswith("slack"):
        monkeypatch.setattr(type(open_service(url)), "webhook_url", f"http://{receiver.address}")
        assert receiver.address in open_service(url).webhook_url
    notification = wording.compose([notice(LOUD, "_r_")], "https://relay.example.com", 0)
    delivery.deliver(Destination(name="chat", url=url), notification)
    said = json.dumps(receiver.bodies(1)[0], ensure_ascii=False)
    assert "\uff20channel" in said and "https://relay.example.com/#/approvals/2" in said
    for markup in ("@", "<", "[ok", "http://x", "*", "_i_", "_r_", "~", "`", "||", "&#"):
        assert markup not in said


def take_one_mail(server):
    peer, _ = server.accept()
    with peer, peer.makefile("rb") as said:
        peer.sendall(b"220 here\r\n")
        while not (verb := next(said).upper()).startswith(b"QUIT"):
            if verb.startswith(b"DATA"):
                peer.sendall(b"354 go on\r\n")
                text = b"".join(iter(said.readline, b".\r\n"))
            peer.sendall(b"250 ok\r\n")
        peer.sendall(b"221 bye\r\n")
    return email.message_from_bytes(text, policy=email.policy.default)


def test_a_mail_has_the_command_as_text_and_no_header_from_the_agent():
    notification = wording.compose([notice("ls\r\nBcc: <b>x</b>")], "https://relay.example.com", 0)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as aside:
        server.settimeout(PATIENCE_SECONDS)
        taken = aside.submit(take_one_mail, server)
        query = "smtp=127.0.0.1&mode=insecure&from=relay@example.com&to=oncall@example.com"
        url = f"mailto://127.0.0.1:{server.getsockname()[1]}?{query}"
        delivery.deliver(Destination(name="mail", url=url), notification)
    mail = taken.result()
    assert (mail["Subject"], mail["Bcc"]) == ("Run r1 waits for approval 2", None)
    assert mail.get_content_type() == "text/plain" and "Bcc: \u2039b\u203ax" in mail.get_content()


def test_tokens_and_passwords_in_a_command_are_left_out():
    command = (
        f"RELAY_URL=ws://a:hunter2@host curl -H 'Authorization: Bearer hunter2' relay_decide_{'0f' * 24}"
    )
    assert wording.quote(command) == "RELAY_URL=ws://…@host curl -H 'Authorization: Bearer …' …"
    assert wording.quote("psql pg://me:p@ss@db -H 'bearer  hunter2'") == "psql pg://…@db -H 'bearer …'"
    assert wording.quote("echo a\nrm b\u202e") == "echo a ⏎ rm b<U+202E>"


def test_a_malformed_answer_does_not_bring_the_address_into_the_log(receiver, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [log := BufferingHandler(10)])
    monkeypatch.setattr(receiver.RequestHandlerClass, "version_string", lambda _: "x\r\nno header")
    for address in (
        {"url": f"json://{receiver.address}/hunter2"},
        {"webhook": f"http://{receiver.address}/hunter2", "secret": SECRET},
    ):
        delivery.deliver(Destination(name="n", **address), wording.trial("n", "http://localhost"))
    assert len(receiver.taken) == 2 and not log.buffer


@needs("ntfy")
def test_a_real_ntfy_server_takes_a_notice_and_the_largest_digest(start, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def messages():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://{address}/fleet/json?poll=1", timeout=30) as answer:
            return [json.loads(row) for row in answer]

    (empty := tmp_path / "server.yml").touch()
    command = [find_program("ntfy"), "serve", "--config", empty, "--listen-http", address]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: messages() == [])
            url = f"ntfy://{address}/fleet?mode=private"
            table = f'[[notify]]\nname = "phone"\nurl = "{url}"\nafter = 0\ngap = "1ms"'
            publisher = start(PUBLIC + table).publisher("r" * 128)
            publisher.publish(ask("a1", "make größe @channel"))
            (first,) = until(messages)
            assert first["click"] == "https://relay.example.com/#/approvals/2"
            assert "make größe \uff20channel" in first["message"] and "content_type" not in first
            publisher.publish(*(ask(f"b{n}", "😀" * 250) for n in range(200)))
            (digest,) = until(lambda: messages()[1:])
            assert digest["title"] == "200 approvals wait" and "😀" in digest["message"]
        finally:
            server.kill()


def test_notify_test_says_how_each_destination_fared(config, receiver):
    with Receiver() as moved:
        moved.status = 302
        service = '[[notify]]\nname = "{}"\nurl = "json://me:hunter2@{}/"\n'
        file = config(
            receiver.table()
            + moved.table("moved")
            + service.format("refusing", moved.address)
            + service.format("service", receiver.address)
        )
        result = relay("notify", "test", file)
    assert result.stdout.decode().splitlines() == [
        "hook: sent",
        "moved: failed: the webhook answered 302",
        "refusing: failed: the service answered 501",
        "service: sent",
    ]
    assert result.returncode == 1 and b"hunter2" not in result.stderr
    assert [body["title"] for body in receiver.bodies()] == 2 * ["A test from the relay"]
    assert relay("notify", "test", "--to", "hook", RELAY_CONFIG=str(file)).returncode == 0


@pytest.mark.parametrize(
    "url", [f"pover://{'u' * 30}@{'t' * 30}", f"twilio://AC{'a' * 32}:{'b' * 32}@{'1' * 11}/{'2' * 11}"]
)
@pytest.mark.parametrize("count", [1, 40])
def test_a_notification_fits_its_service_and_keeps_its_link(url, count):
    service, room = open_service(url), delivery.room_at(Destination(name="n", url=url))
    made = wording.compose([notice("x" * 500, "r" * 128)] * count, "https://relay.example.com", 0, room)
    whole = made.text if service.title_maxlen else f"{made.title}\r\n{made.text}"
    assert len(whole) <= service.body_maxlen <= 1024 and made.text.endswith(made.url)
