import sys

import pytest

from relay import client
from relay.cli.demo import _free_port
from relay.client import blocking
from tests.client.support import pending, popen, start_with_tokens
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import ROOT, Daemon, ask, free_port, needs, until


def test_a_script_watches_and_decides_without_an_event_loop(daemon, monkeypatch):
    monkeypatch.setenv("RELAY_URL", daemon.url)
    agent = daemon.publisher()
    agent.publish(ask("a1", "ls"), ask("a2", "rm"))
    for record in blocking.watch(after=0, types=["relay.approval_requested"]):
        blocking.decide(record.seq, b'"ls"' in bytes(record.event))
        if not list(client.approvals(state="pending")):
            break
    assert [approval.allow for approval in client.approvals()] == [False, True]
    with pytest.raises(client.Refused, match="already denied"):
        blocking.decide(record.seq, True)
    assert blocking.cancel("r1") < blocking.end("r1")
    assert [record.kind for record in blocking.watch(after=0, follow=False)][-2:] == ["cancel", "end"]
    assert [run.state for run in client.runs()] == ["ended"]


def test_every_public_name_exists():
    assert [getattr(client, name).__name__ for name in client.__all__] == client.__all__


@pytest.mark.parametrize(
    ("command", "allow"),
    [
        ([sys.executable, ROOT / "examples/own_agent.py"], False),
        pytest.param(
            ["node", "--experimental-websocket", ROOT / "examples/publish.mjs"], True, marks=needs("node")
        ),
    ],
    ids=["python", "node"],
)
def test_an_example_waits_through_a_restart_for_its_decision(make_daemon, command, allow):
    daemon, url = start_with_tokens(make_daemon)
    with popen(*command, RELAY_URL=url) as example:
        try:
            approval = pending(daemon)
            daemon.restart().decide(approval["approval"], allow)
            output, errors = example.communicate(timeout=LONG)
        finally:
            example.kill()
    assert example.returncode == int(not allow), errors
    assert (b"allowed by oncall" if allow else b"not allowed") in output
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", allow)]
    assert daemon.run(approval["run"])["outcome"] == ("success" if allow else "blocked")


@pytest.mark.parametrize("sign", ["relay/tokens.json", "relay/connections/codex.json", "relay-spool/a.spool"])
def test_the_demo_leaves_the_default_port_to_a_users_own_relay(sign, tmp_path, monkeypatch):
    monkeypatch.setattr("relay.cli.demo.DEFAULT_PORT", default := free_port())
    monkeypatch.delenv("RELAY_SPOOL_DIR", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert _free_port() == default
    file = tmp_path / ("config" if "connections" in sign else "state") / sign
    file.parent.mkdir(parents=True)
    file.touch()
    assert _free_port() != default


def test_the_demos_agents_say_that_they_are_scripted_and_really_wait(spawn, tmp_path):
    view = Daemon(tmp_path)
    (temporary := tmp_path / "tmp").mkdir()
    demo = spawn(
        "demo", "--port", view.port, TMPDIR=str(temporary), RELAY_URL=f"ws://127.0.0.1:{free_port()}"
    )
    assert f"http://127.0.0.1:{view.port}" in demo.stdout.readline().decode()
    pending(view, 3)
    waiting = {approval["run"]: approval["approval"] for approval in view.approvals()}
    view.decide(waiting["demo-shop-1"])
    view.decide(waiting["demo-infra-1"], allow=False)
    until(lambda: len(view.runs(state="ended")) == 2)
    outcomes = {run["run"]: run["outcome"] for run in view.runs() if "(scripted)" in run["goal"]}
    assert outcomes == {"demo-shop-1": "success", "demo-infra-1": "blocked"} | dict.fromkeys(
        ["demo-billing-1", "demo-search-1", "demo-manual-1"]
    )
    until(lambda: view.run("demo-manual-1")["needs"] == "prompt")
    (question,) = view.approvals(run="demo-search-1", questions=1)
    view.control(op="answer", approval=question["approval"], answers=[["DuckDB"]])
    view.control(op="edit", approval=waiting["demo-billing-1"], input={"command": "make plan"})
    view.control(op="tell", run="demo-manual-1", text="Drop it")
    until(lambda: [view.run(run)["outcome"] for run in outcomes].count("success") == 4)
    taken = view.cli("demo", "--port", view.port)
    assert (taken.returncode, taken.stdout) == (1, b"") and b"pass --port" in taken.stderr
    demo.terminate()
    assert (demo.wait(LONG), demo.stderr.read()) == (0, b"")
    assert b"are scripted" in (printed := demo.stdout.read()) and list(temporary.iterdir()) == []
    assert all(words in printed for words in (b"answer: DuckDB", b"command: make plan", b"message: Drop it"))
