"""Against the released commit itself: its programs keep working, and its data opens whole."""

import json
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from relay.server.auth.tokens import TokenFile, view_only
from tests.cli.test_redact import KEY, redact
from tests.client.support import events, numbers, pending, popen, spool_files, start_with_tokens
from tests.core.support import some_command
from tests.journal.test_retention import contents, source, write_files
from tests.server.support import bearer, issue, reload
from tests.support import (
    PATIENCE_SECONDS,
    ROOT,
    SAMPLES,
    ask,
    environment,
    line,
    needs,
    sample,
    until,
    without_new_fields,
)

RELEASED = "9394c0e"
START, _, _, PERMISSION, *_ = sample("claude-code-hooks.jsonl")
AGENT = """
from relay.client import Publisher
with Publisher("r1") as client:
    client.start("Deploy")
    client.publish({"n": 1})
    answer = client.request_approval("shell", {"command": "make"}, timeout=%s)
    print(answer.allowed, answer.how, answer.note)
    client.close(%s)
"""
PASSING_AGENT = """
import sys
from collections import Counter
from random import Random
from relay.client import Publisher
with Publisher("python") as client:
    *others, last = map(client.ask, sys.argv[1:])
    print(last.result(30).allowed, [other.done() and other.result().how for other in others])
"""


class Release:
    def __init__(self, directory):
        self.directory = str(directory)
        self.python = ["env", f"PYTHONPATH={directory}", sys.executable, "-P"]
        self.relay = [*self.python, "-m", "relay"]

    def run(self, *arguments, input=None, **variables):
        command = [*self.relay, *map(str, arguments)]
        return subprocess.run(
            command, input=input, capture_output=True, env=environment(**variables), timeout=120
        )


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the git history up to {RELEASED}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=source, check=True)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        target,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    release = Release(target)
    where = subprocess.check_output([*release.python, "-c", "import relay; print(relay.__file__)"], text=True)
    assert where.startswith(release.directory)
    return release


def test_its_client_hook_and_commands_work_against_todays_daemon(released, make_daemon):
    daemon, agent_url = start_with_tokens(make_daemon)

    def command(*arguments, url=daemon.url):
        result = released.run(*arguments, RELAY_URL=url)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    with popen(
        *released.python, "-c", AGENT % (PATIENCE_SECONDS, PATIENCE_SECONDS), RELAY_URL=agent_url
    ) as agent:
        number = pending(daemon)["approval"]
        assert "command: make" in command("approvals")
        command("deny", number, "--note", "not now")
        assert agent.stdout.read() == b"False person not now\n"
    with popen(*released.relay, "hook", "claude-code", "--patience", 20, RELAY_URL=agent_url) as hook:
        hook.stdin.write(PERMISSION), hook.stdin.close()
        command("approve", pending(daemon)["approval"])
        assert json.load(hook.stdout)["hookSpecificOutput"]["decision"] == {"behavior": "allow"}
    command("send", "--run", "file", file := SAMPLES / "speccoder/events.jsonl", url=agent_url)
    assert command("export", "file") == file.read_text()
    assert {run["run"] for run in json.loads(command("runs", "--json"))} == {
        run["run"] for run in daemon.runs()
    }
    assert "denied by oncall" in command("log") and "62,000" in command("usage")
    daemon.token, token = agent_url.split(":")[2].partition("@")[0], daemon.token
    daemon.publisher("open").publish("{}")
    daemon.token = token
    command("cancel", "open"), command("end", "open")
    assert daemon.run("open")["outcome"] == "abandoned"


def test_none_of_its_clients_takes_an_edit_or_an_answer_for_an_allow(released, daemon):
    """Its clients offer neither, but pass on the lines of a harness that does."""
    request = ask("a1", editable=["command"])
    question = line(type="relay.question_asked", id="q1", questions=[{"text": "Which?"}])
    lines = request, question, ask("last")

    def answer_all(run):
        until(lambda: len(daemon.approvals(run=run, questions=1)) == 3)
        edited, asked, last = (one["approval"] for one in daemon.approvals(run=run, questions=1))
        assert daemon.control(op="edit", approval=edited, input={"command": "make stage"})["op"] == "ok"
        assert daemon.control(op="answer", approval=asked, answers=[["yes"]])["op"] == "ok"
        # It comes after the others on the same connection, so by then the client has read them.
        daemon.decide(last, False)
        return edited, last

    with popen(*released.python, "-c", PASSING_AGENT, *lines, RELAY_URL=daemon.url) as agent:
        edited, _ = answer_all("python")
        # The edited call still waits. The question is no request that this client knows.
        assert agent.stdout.read() == b"False [False, 'failed']\n"
    with popen(*released.relay, "send", "--run", "pipe", "-", RELAY_URL=daemon.url) as send:
        send.stdin.write("\n".join([*lines, ""]).encode()), send.stdin.flush()
        _, last = answer_all("pipe")
        assert json.loads(send.stdout.readline())["approval"] == last
        send.stdin.close()
    with popen(*released.relay, "hook", "claude-code", "--patience", 20, RELAY_URL=daemon.url) as hook:
        hook.stdin.write(PERMISSION), hook.stdin.close()
        number = pending(daemon)["approval"]
        assert daemon.control(op="edit", approval=number, input={"command": "ls"})["code"] == "invalid"
        daemon.decide(number, False)
        assert json.load(hook.stdout)["hookSpecificOutput"]["decision"]["behavior"] == "deny"

    assert b"already edited" in released.run("approve", edited, RELAY_URL=daemon.url).stderr
    assert released.run("log", RELAY_URL=daemon.url).returncode == 0


def test_its_daemon_refuses_an_edit_and_does_not_allow_the_call(released, make_daemon):
    daemon = make_daemon(program=released.relay).start()
    daemon.publisher().publish(ask("a1", editable=["command"]))
    number = pending(daemon)["approval"]
    assert daemon.control(op="edit", approval=number, input={"command": "ls"})["code"] == "invalid"
    assert daemon.cli("approve", number, "--command", "ls").returncode == 1
    assert pending(daemon)["approval"] == number


def test_todays_client_and_commands_work_against_its_daemon(released, make_daemon):
    daemon = make_daemon(program=released.relay).start()
    with popen(
        sys.executable, "-c", AGENT % (PATIENCE_SECONDS, PATIENCE_SECONDS), RELAY_URL=daemon.url
    ) as agent:
        assert daemon.cli("approve", pending(daemon)["approval"]).returncode == 0
        assert agent.stdout.read() == b"True person \n"
    assert b"allowed by local" in daemon.cli("log").stdout


@pytest.mark.parametrize("without_index", [False, True])
def test_a_data_directory_and_tokens_that_it_wrote_open_whole(released, make_daemon, without_index):
    daemon = make_daemon(
        "--segment-size", "16KiB", "--max-frame-size", "64KiB", auth=True, program=released.relay
    )
    agent, decider = (
        released.run("token", "create", role, "--role", role, "--data-dir", daemon.data_dir)
        .stdout.decode()
        .strip()
        for role in ("publish", "decide")
    )
    daemon.token = agent
    send, as_agent = (
        ["send", *sorted(SAMPLES.glob("*/*.jsonl")), SAMPLES / "claude-code-hooks.jsonl"],
        daemon.start().url,
    )
    released.run(*send, RELAY_URL=as_agent)
    daemon.publisher("open").publish(
        ask("a1"), ask("a2"), line(type="relay.prompt", text="a later type"), "[]"
    )
    daemon.token = decider
    daemon.decide(daemon.approvals(run="open")[0]["approval"])
    before = daemon.restart().records(), daemon.runs(), daemon.approvals()
    daemon.program = None
    assert daemon.restart(without_index).records() == before[0] and len(before[0]) > 300
    for found, promised in zip((daemon.runs(), daemon.approvals()), before[1:], strict=True):
        assert [without_new_fields(*pair) for pair in zip(found, promised, strict=True)] == promised
    assert b"(0 new" in daemon.cli(*send, RELAY_URL=as_agent).stderr and daemon.records() == before[0]
    daemon.token = agent
    assert daemon.publisher("open").next()["op"] in ("decision", "rejected")
    daemon.stop()
    assert daemon.cli("verify", "--data-dir", daemon.data_dir).returncode == 0
    back = released.run("serve", "--data-dir", daemon.data_dir, "--listen", f"127.0.0.1:{daemon.port}")
    assert back.returncode == 1 and b"upgrade the relay" in back.stderr


def test_a_secret_is_erased_from_what_it_wrote_and_it_then_refuses_the_directory(released, make_daemon):
    daemon = make_daemon("--segment-size", "16KiB", program=released.relay).start()
    daemon.publisher().publish(ask("a1", f"{KEY} {source(1)}"), ask("a2", KEY), line(env=KEY))
    welcome = daemon.publisher().welcome
    daemon.stop()
    redact(daemon)
    assert KEY.encode() not in contents(daemon.data_dir)
    back = released.run("serve", "--data-dir", daemon.data_dir, "--listen", f"127.0.0.1:{daemon.port}")
    assert back.returncode == 1 and b"upgrade the relay" in back.stderr
    daemon.program = None
    assert welcome.items() <= daemon.start().publisher().welcome.items()
    assert [(a["state"], a["input"]["command"], a["redacted"]) for a in daemon.approvals()] == [
        ("pending", f"[redacted] {source(1)}", True),
        ("pending", "[redacted]", True),
    ]


def test_it_refuses_a_token_that_is_limited_to_some_runs(released, make_daemon):
    daemon = make_daemon(auth=True, program=released.relay)
    daemon.token = issue(daemon, "view")
    daemon.start()
    limited = TokenFile(daemon.data_dir).create("web", "decide", runs_of=["web-*"])
    assert daemon.request("/v1/runs", headers=bearer(limited))[0] == 401 and daemon.runs() == []
    daemon.stop()
    for command in (["serve", "--listen", f"127.0.0.1:{daemon.port}"], ["token", "rotate", "web"]):
        result = released.run(*command, "--data-dir", daemon.data_dir)
        assert result.returncode and b"upgrade the relay" in result.stderr


@needs("nats-server")
def test_a_cluster_never_gives_its_node_a_token_that_is_limited(released, nats, start_node, make_daemon):
    old = start_node(auth=True, program=released.relay)
    issue(old, "publish")
    one = make_daemon("--nats", nats.url, auth=True)
    limited = TokenFile(one.data_dir).create("web", "decide", runs_of=["web-*"])
    issue(one, "view")
    # It stops at the first message from a new node, and takes in tokens each time that it tries to start.
    one.start()
    assert old.process.wait(PATIENCE_SECONDS) == 1
    two = start_node(auth=True)
    two.token = view_only(limited)
    assert two.get("/v1/whoami")["runs_of"] == ["web-*"]
    again = released.run("serve", "--listen", f"127.0.0.1:{old.port}", "--data-dir", old.data_dir, *old.flags)
    assert again.returncode == 1 and b"upgrade this relay" in again.stderr
    assert {entry.name for entry in TokenFile(old.data_dir).entries()} == {"agent", "auditor"}


def test_a_spool_that_it_left_is_sent_whole(released, make_daemon):
    daemon = make_daemon()
    released.run("hook", "claude-code", input=START, RELAY_URL=daemon.url)
    with popen(*released.python, "-c", AGENT % (0.01, 0), RELAY_URL=daemon.url) as agent:
        assert agent.stdout.read().startswith(b"False timeout")
    assert len(spool_files()) == 2 and daemon.start().cli("flush").returncode == 0
    assert json.loads(START) in events(daemon) and numbers(daemon) == [1]
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", False)]


def test_its_send_can_send_a_file_with_a_bad_line_again(released, daemon):
    for _ in range(2):
        result = released.run("send", "--run", "r1", "-", input=b'{"n":1}\noops\n', RELAY_URL=daemon.url)
        assert b"line 2: not a JSON object" in result.stderr and b"Traceback" not in result.stderr
    assert numbers(daemon) == [1]


@pytest.mark.parametrize("without_index", [False, True])
def test_an_upgrade_shrinks_the_index_and_deletes_no_history(released, make_daemon, without_index):
    daemon = make_daemon("--retain-size", "1MiB", program=released.relay).start()
    whole = line(type="relay.approval_details", id="a2", tool="shell", input={"command": source(2)})
    daemon.publisher("open").publish(ask("a1", source(1)), whole, ask("a2"))
    write_files(daemon, range(1, 50))
    daemon.publisher("open").publish(whole.replace("a2", "a3"), ask("a3"))
    # Retention has caught up once all that is closed is compressed, and the segments fit.
    until(lambda: len(list(daemon.journal_dir.glob("*.jsonl"))) == 1 and daemon.viewer().hello["first"] > 5)
    until(lambda: sum(path.stat().st_size for path in daemon.journal_dir.glob("0*")) < (1 << 20) - 1000)
    before = daemon.restart().records(), daemon.approvals()
    large = (daemon.data_dir / "index.sqlite").stat().st_size
    checkpoint = (daemon.journal_dir / "checkpoint.zst").stat().st_ino
    daemon.program = None
    daemon.restart(without_index)
    until(lambda: (daemon.journal_dir / "checkpoint.zst").stat().st_ino != checkpoint)
    assert daemon.records() == before[0]
    assert [a["input"] for a in daemon.approvals()] == [a["input"] for a in before[1]]
    daemon.stop()
    assert (daemon.data_dir / "index.sqlite").stat().st_size < large / 5


JUDGE = """
import json, sys, msgspec
from relay.core.rules import Rule, judge
from relay.dialects.facts import Asked
files, calls = json.load(sys.stdin)
files, calls = msgspec.convert(files, list[list[Rule]]), msgspec.convert(calls, list[Asked])
json.dump([judge(rules, call, "ci", {}).action for rules in files for call in calls], sys.stdout)
"""


def test_its_rules_allow_nothing_that_they_did_not_and_deny_all_that_they_did(released):
    random = Random(0)
    conditions = [
        *(
            {"command": words}
            for words in ("a", "b ok", ["a", "b", "cd"], "*", "a *", "a x:*", "bash", "evil")
        ),
        *({"command": words} for words in ("b danger", "a -q", "a *.py", "./x", "a --k=v", ":*")),
        *({"tool": tool} for tool in ("Bash", "*", "Bash(a:*)", "Edit(.env)", "mcp__x", "edit")),
        *({"class": "write"}, {"class": "command"}, {"token": "ci"}, {"tool": "mcp__*", "command": "a"}),
    ]
    actions = ("allow", "allow", "allow", "ask", "deny")
    files = [
        [{"name": str(n), "action": action} | random.choice(conditions) for n, action in enumerate(actions)]
        for _ in range(30)
    ]
    tools = [("Bash", "command"), ("shell", ""), ("Edit", "write"), ("mcp__x__y", "mcp")]
    calls = []
    for _ in range(300):
        command, (tool, category) = some_command(random), random.choice(tools)
        plain = " ".join(command.split()[:2])
        inputs = [{"command": text} for text in (command, command, plain, plain, ["bash", "-lc", command])]
        inputs += [
            {"script": command},
            {"command": plain, "env": "x"},
            {"file_path": random.choice(("a", ".env"))},
        ]
        inputs += [{"command": "*** Begin Patch\n*** Add File: a\n*** End Patch"}]
        fields = {"input": random.choice(inputs), "category": category, "cut": random.random() < 0.05}
        calls.append({"id": "a1", "tool": tool} | fields)
    then, now = (
        json.loads(
            subprocess.check_output([*python, "-c", JUDGE], input=json.dumps([files, calls]), text=True)
        )
        for python in (released.python, [sys.executable])
    )
    changes = Counter(zip(then, now, strict=True))
    assert not changes.keys() & {("ask", "allow"), ("deny", "allow"), ("deny", "ask")}
    assert min(changes[action, action] for action in actions) > 100


def test_its_client_is_told_of_a_quota_spools_and_goes_on_once_there_is_room(released, start, config):
    daemon = start("[quota]\nbytes_per_day = 1")
    with popen(*released.python, "-c", AGENT % (60, PATIENCE_SECONDS), RELAY_URL=daemon.url) as agent:
        assert b"the token local is at its quota of 1 bytes a day" in agent.stderr.readline()
        assert spool_files()
        config("")
        reload(daemon)
        daemon.decide(pending(daemon)["approval"])
        assert agent.stdout.read() == b"True person \n"
    assert numbers(daemon) == [1] and not spool_files()
