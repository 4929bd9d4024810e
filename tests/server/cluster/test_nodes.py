"""Several relays on one NATS server."""

import asyncio
import random
import shutil
import subprocess
from contextlib import closing

import pytest
import trustme

from relay import units, wire
from relay.client import api
from relay.core import commands
from relay.journal.recovery import RECORDS_IN_MEMORY_MAX
from relay.server.auth.tokens import TokenFile
from tests.core.test_machine import machine
from tests.journal.test_durability import noise
from tests.server.cluster.support import Wire, same_journals
from tests.server.support import issue
from tests.support import (
    PATIENCE_SECONDS,
    ROOT,
    SAMPLES,
    ask,
    find_program,
    free_port,
    line,
    needs,
    relay,
    until,
)

pytestmark = needs("nats-server")


def stops_saying(daemon, words):
    until(lambda: daemon.process.poll() is not None)
    assert daemon.process.returncode == 1 and words in daemon.log


def launch(daemon):
    """Start a node that is not expected to become ready."""
    try:
        daemon.start("/healthz")
    except AssertionError:
        assert daemon.process.poll() is not None


def test_publish_on_one_node_decide_on_another_and_watch_a_third(start_node):
    one, two, three = start_node(), start_node("--max-nesting", 8), start_node("--segment-size", "1KiB")
    viewer, publisher = three.viewer(), one.publisher()
    publisher.publish(ask("a1"), '{"a":[[[[[[[[[]]]]]]]]]}')
    assert two.publisher("r2").publish('{"a":[[[[[[[[[]]]]]]]]]}')[0]["op"] == "rejected"
    assert two.decide(two.approvals()[0]["approval"])["op"] == "ok"
    assert publisher.next()["allow"] is viewer.expect(kind="decision")["allow"] is True
    assert [node.run("r1")["connected"] for node in (one, two)] == [True, False]
    assert len({node.viewer().hello["journal"] for node in (one, two, three)}) == 1
    assert len(same_journals(one, two, three)) == 6


def test_a_stream_moves_to_another_node_with_its_position_and_what_it_is_owed(start_node):
    one, two = start_node(), start_node()
    old = one.publisher()
    old.publish(ask("a1"))
    one.decide(2)
    new = two.publisher()
    assert (old.close_code(), new.pos, new.next()["approval"]) == (4409, 1, 2)


def test_a_batch_that_is_repeated_overtaken_or_fenced_is_not_applied():
    core = machine()

    def publish(place):
        return type(core.apply(commands.Publish(units.now(), "r", "s", [b"{}"], only_at=place))[-1])

    start = core.place("r", "s")
    assert [publish(commands.Place(0, 1, 0)), publish(start), publish(start)] == [
        wire.Error,
        wire.Ack,
        wire.Error,
    ]
    late = core.place("r", "s")
    core.apply(commands.Open(units.now(), "r", "s", "agent", fences=True))
    assert [publish(late), publish(core.place("r", "s"))] == [wire.Error, wire.Ack]
    assert core.entities.runs["r"].events == 2
    for _ in range(2):
        before_any_line = core.place("r", "new")
        core.apply(commands.Open(units.now(), "r", "new", "agent", fences=True))
        assert core.place("r", "new") != before_any_line


def test_decisions_racing_on_two_nodes_have_one_winner(start_node):
    nodes = start_node(), start_node()
    publisher, deciders = nodes[0].publisher(), [node.peer("/v1/control") for node in nodes]
    publisher.publish(*(ask(f"a{n}") for n in range(30)))
    for number in range(2, 32):
        for allow, decider in enumerate(deciders):
            decider.send(line(op="decide", approval=number, allow=bool(allow)))
        won = [decider.next()["op"] == "ok" for decider in deciders]
        assert sum(won) == 1 and publisher.next()["allow"] is won[1]
    assert len(same_journals(*nodes)) == 61


def test_a_line_larger_than_a_nats_message_reaches_every_node(start_node):
    one, two = start_node(), start_node()
    incompressible = random.Random(0).randbytes(3_000_000).hex()
    one.publisher().publish(line(text=incompressible), "{}")
    assert same_journals(one, two, start_node())[1]["event"]["text"] == incompressible


def test_a_node_that_returns_has_caught_up_when_it_is_ready(start_node):
    one, two = start_node(), start_node()
    publisher = one.publisher()
    for without_index in (False, True):
        two.kill()
        for _ in range(100):
            publisher.publish("{}")
        for file in two.data_dir.glob("index.*") if without_index else ():
            file.unlink()
        two.start()
        stored = b"".join(path.read_bytes() for path in two.journal_dir.glob("*.jsonl"))
        assert stored.count(b'"kind":"event"') == publisher.pos
    same_journals(one, two)


def test_nodes_behind_the_streams_retention_start_from_a_snapshot_and_tell_of_the_gap(start_node):
    one, behind = start_node("--nats-stream-size", "200KiB"), start_node()
    waiting = one.publisher("waits")
    waiting.publish(ask("a1"))
    same_journals(one, behind)
    behind.stop()
    filler = one.publisher("filler")
    for n in range(40):
        filler.publish(*noise(n))
    nodes = {1: start_node(), 3: behind.start()}
    filler.publish("{}")
    for first_missing, node in nodes.items():
        for without_index in (False, True):
            *before, gap = [item for item in node.records() if item.get("seq", 0) < first_missing]
            assert (len(before), gap["from"]) == (first_missing - 1, first_missing)
            assert gap in node.records(run="filler")
            assert node.records(after=gap["to"]) == one.records(after=gap["to"]) != []
            assert (node.run("filler")["events"], node.approvals()[0]["input"]) == (
                801,
                {"command": "make deploy"},
            )
            node.restart(without_index)
        assert relay("verify", "--data-dir", node.data_dir).returncode == 0 and "damaged" not in node.log
    assert nodes[1].decide(2)["op"] == "ok" and waiting.next()["approval"] == 2


def test_tokens_and_owners_hold_on_every_node(start_node):
    one, two = start_node(auth=True), start_node(auth=True)
    two.token = (
        relay("token", "create", "agent", "--role", "publish", "--data-dir", one.data_dir)
        .stdout.decode()
        .strip()
    )
    until(lambda: two.request("/v1/runs")[0] == 403)
    publisher = two.publisher()
    publisher.publish("{}")
    one.token = issue(one, "publish", "another")
    until(lambda: one.request("/v1/publish?run=r1")[0] == 403)
    assert relay("token", "revoke", "agent", "--data-dir", one.data_dir).returncode == 0
    assert publisher.close_code() == 4401


def test_a_limited_token_is_limited_on_every_node_until_it_is_revoked(start_node):
    one, two = start_node(auth=True), start_node(auth=True)
    for name in ("web", "db"):
        one.token = issue(one, "publish", name)
        one.publisher(name).publish(ask("a1"))
    one.token = issue(one, "decide")
    two.token = TokenFile(one.data_dir).create("ada", "decide", runs_of=["web"])
    until(lambda: two.request("/v1/runs")[0] == 200)
    assert [run["run"] for run in two.runs()] == ["web"]
    assert [two.decide(approval["approval"])["op"] for approval in one.approvals()] == ["ok", "error"]
    assert [approval["by"] for approval in one.approvals()] == ["ada", None]
    TokenFile(two.data_dir).revoke("ada")
    one.token = two.token
    until(lambda: one.request("/v1/runs")[0] == 401)


def test_a_run_connected_to_another_node_is_not_ended_as_lost(start_node):
    one, two = (start_node("--abandon-after", "2s") for _ in range(2))
    two.publisher("connected").publish("{}")
    two.publisher("gone").close()
    until(lambda: one.run("gone")["state"] == "ended")
    assert [record["run"] for record in same_journals(one, two) if record["kind"] == "end"] == ["gone"]


def test_clients_fail_over_to_the_next_url(start_node):
    urls = f"ws://127.0.0.1:{free_port()},{start_node().url}"
    assert relay("send", SAMPLES / "speccoder/events-suspended.jsonl", RELAY_URL=urls).returncode == 0
    (approval,) = api.approvals(urls)
    assert asyncio.run(api.decide(approval.approval, True, url=urls)) == 15


def test_without_nats_a_node_acknowledges_nothing_says_so_and_recovers(nats, start_node):
    node = start_node()
    publisher = node.publisher()
    publisher.publish(ask("a1"))
    nats.stop()
    assert publisher.close_code() == 1013
    status, _, cause = node.request("/readyz")
    assert status == 503 and b"no quorum" in cause
    assert (node.decide(2)["code"], len(node.records())) == ("unavailable", 2)
    nats.start()
    until(lambda: node.request("/readyz")[0] == 200)
    assert node.publisher().pos == 1


@pytest.mark.parametrize("overwritten", [False, True])
def test_a_node_stops_when_jetstream_has_lost_its_tail(nats, start_node, tmp_path, overwritten):
    node = start_node()
    node.publisher().publish("{}")
    nats.stop()
    until(lambda: node.request("/readyz")[0] == 503)
    shutil.copytree(nats.directory / "store", tmp_path / "older")
    nats.start()
    until(lambda: node.request("/readyz")[0] == 200)
    node.publisher().publish("{}")
    node.stop()
    nats.stop()
    shutil.rmtree(nats.directory / "store")
    shutil.copytree(tmp_path / "older", nats.directory / "store")
    nats.start()
    if overwritten:
        other = start_node().publisher("other")
        for _ in range(10):
            other.publish("{}")
    launch(node)
    stops_saying(node, "no longer matches JetStream")


def test_a_node_rebuilt_over_damage_refuses_at_every_start(start_node):
    node = start_node()
    node.publisher().publish(ask("a1", "make test"), *["{}"] * RECORDS_IN_MEMORY_MAX)
    node.stop()
    [segment] = node.journal_dir.glob("0*")
    segment.write_bytes(segment.read_bytes().replace(b"make test", b"make pest"))
    for file in node.data_dir.glob("index.*"):
        file.unlink()
    for _ in range(2):
        node.log_path.write_bytes(b"")
        launch(node)
        stops_saying(node, "rests on damaged records")


def test_a_data_directory_from_elsewhere_is_refused(nats, make_daemon, start_node):
    start_node()
    for flags, words in (
        ([], "outside a cluster"),
        (["--nats", nats.url, "--nats-stream", "b"], "another cluster"),
    ):
        stranger = make_daemon(*flags).start()
        stranger.publisher().publish("{}")
        stranger.stop()
        stranger.flags = ["--no-auth", "--nats", nats.url]
        launch(stranger)
        stops_saying(stranger, words)


def test_nats_passwords_and_tls_can_be_set(make_nats, make_daemon, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "both.pem"
    )
    tls = f'tls {{ cert_file: "{pem}", key_file: "{pem}", ca_file: "{ca}", verify: true }}'
    server = make_nats(f"{tls}\nauthorization {{ user: relay, password: sesame }}").start()

    def node(password):
        url = f"tls://relay:{password}@127.0.0.1:{server.port}"
        return make_daemon("--nats", url, "--nats-ca", ca, "--nats-cert", pem)

    assert node("sesame").start().publisher().publish("{}") == []
    refused = node("guessed").start("/healthz")
    until(lambda: b"uthorization" in refused.request("/readyz")[2])
    assert "guessed" not in refused.log


def test_the_shipped_nats_configuration_is_valid(tmp_path):
    variables = {f"NATS_ROUTE_{n}": f"nats://route:secret@127.0.0.{n}:6222" for n in (1, 2, 3)}
    variables |= dict.fromkeys(("NATS_NAME", "NATS_ROUTE_PASSWORD", "NATS_RELAY_PASSWORD"), '"12345678"')
    check = [find_program("nats-server"), "-t", "-c", ROOT / "deploy/nats.conf"]
    result = subprocess.run(check, env=variables | {"NATS_STORE": str(tmp_path)}, capture_output=True)
    assert result.returncode == 0, result.stderr


def test_clients_leave_a_node_that_is_cut_off_and_its_late_open_ends_nobody(
    nats, start_node, make_daemon, spawn
):
    with closing(Wire(nats.port)) as link:
        cut, whole = make_daemon("--nats", link.url).start(), start_node()
        urls = f"{cut.url},{whole.url}"
        watching = spawn("watch", "--json", "--after", 0, RELAY_URL=urls)
        until(lambda: cut.metric("relay_viewers"))
        link.whole.clear()
        assert cut.peer("/v1/publish", run="r1", stream="s1").close_code() == 1013
        publisher = whole.publisher()
        publisher.publish(ask("a1"))
        assert b'"kind":"run"' in watching.stdout.readline()
        assert b"make deploy" in relay("approvals", RELAY_URL=urls).stdout
        assert b"may be out of date" in cut.cli("approvals").stderr
        assert relay("send", SAMPLES / "speccoder/events.jsonl", RELAY_URL=urls).returncode == 0
        link.whole.set()


def test_a_frame_may_be_a_quarter_of_the_stream(start_node):
    assert start_node("--nats-stream-size", "4MiB").publisher().welcome["frame_bytes_max"] == 1 << 20


def test_a_percent_encoded_password_works_and_a_wrong_one_is_named(make_nats, make_daemon):
    limits = "jetstream { max_bytes_required: true }"
    server = make_nats(
        f'accounts {{ A {{ users: [{{ user: relay, password: "a/b+c==" }}], {limits} }} }}'
    ).start()

    def node(scheme, password):
        return make_daemon(
            "--nats", f"{scheme}://relay:{password}@127.0.0.1:{server.port}", "--nats-stream-size", "8MiB"
        )

    assert node("nats", "a%2Fb%2Bc%3D%3D").start().publisher().publish("{}") == []
    for scheme, password, words in (
        ("nats", "guessed", b"NATS refuses this relay's login"),
        ("tls", "a%2Fb%2Bc==", b"TLS with NATS"),
    ):
        refused = node(scheme, password).start("/healthz")
        until(lambda: refused.request("/readyz")[2].startswith(words))  # noqa: B023
    launch(unencoded := node("nats", "a/b+c=="))
    assert unencoded.process.wait(PATIENCE_SECONDS) == 1 and "percent-encode" in unencoded.log


def test_a_node_from_a_snapshot_has_the_whole_of_a_large_open_request(start_node):
    first = start_node("--nats-stream-size", "256KiB")
    agent, command = first.publisher(), "echo " + "x" * 20_000
    agent.publish(ask("a1", command))
    for n in range(60):
        agent.publish(*noise(n))
    late = start_node()
    assert late.records()[0]["op"] == "gap" and late.approvals()[0]["input"] == {"command": command}
