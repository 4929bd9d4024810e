"""Hooks that hand their work to a helper process, and what must be the same without one."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from relay.client import saved
from relay.client.address import Address
from tests.client.support import events, pending, spool_files
from tests.support import PATIENCE_SECONDS, RELAY, environment, relay, sample, until

START, PROMPT, PRE, PERMISSION, _, FAILURE, *_, STOP, END = sample("claude-code-hooks.jsonl")
RUN = json.loads(START)["session_id"]


def changed(data, **fields):
    return json.dumps(json.loads(data) | fields).encode()


class Agent:
    """A process that stands for the agent, and the hooks that it would run."""

    def __init__(self, url, sockets, helped):
        self.process = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        self.sockets = Path(sockets, f"relay-hooks-{os.getuid()}")
        self.variables = {"RELAY_URL": url, "XDG_RUNTIME_DIR": sockets, "CLAUDE_CODE_SESSION_ATTENDED": "1"}
        self.arguments = ["hook", "claude-code", "--patience", "20"]
        self.arguments += [f"--agent={self.process.pid}"] * helped
        self.hooks = []

    def hook(self, data, *options):
        result = relay(*self.arguments, *options, input=data, **self.variables)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout and json.loads(result.stdout)

    def begin(self, data, *options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        hook = subprocess.Popen(
            [*RELAY, *self.arguments, *options], env=environment(**self.variables), **pipes
        )
        self.hooks.append(hook)
        hook.stdin.write(data)
        hook.stdin.close()
        return hook

    def helper(self):
        """Its process id."""
        wanted = f"relay.adapters.hooks.helper\0{self.process.pid}\0".encode()
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (entry / "cmdline").read_bytes().endswith(wanted):
                    return int(entry.name)
            except OSError:
                continue
        return None

    def exit(self):
        self.process.kill()
        self.process.communicate()
        for hook in self.hooks:
            with hook:
                hook.kill()
        until(lambda: not self.helper())


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--lost-after", "50ms")


@pytest.fixture
def helped():
    return True


@pytest.fixture
def agent(daemon, helped):
    # pytest's own directories are too long for a socket's path.
    with tempfile.TemporaryDirectory() as sockets:
        yield (agent := Agent(daemon.url, sockets, helped))
        if agent.process.returncode is None:
            agent.exit()


either_way = pytest.mark.parametrize("helped", [True, False], ids=["helper", "direct"])


def printed(hook):
    assert hook.wait(PATIENCE_SECONDS) == 0, hook.stderr.read()
    return (output := hook.stdout.read()) and json.loads(output)["hookSpecificOutput"]


def run_has(daemon, **fields):
    return until(lambda: (runs := daemon.runs()) and fields.items() <= runs[-1].items())


def test_an_idle_session_stays_and_a_killed_one_is_lost_with_its_request_withdrawn(daemon, agent):
    assert not any(map(agent.hook, (START, PROMPT, STOP)))
    run_has(daemon, needs="prompt", connected=True, state="running")
    agent.begin(PERMISSION)
    pending(daemon)
    agent.exit()
    run_has(daemon, state="lost", pending=0)
    assert list(agent.sockets.iterdir()) == []


def test_events_keep_their_order_across_an_outage_in_which_a_request_goes_to_the_terminal(daemon, agent):
    agent.arguments[3] = "0.2"
    daemon.stop()
    assert not any(map(agent.hook, (START, PROMPT, PERMISSION)))
    daemon.start()
    assert not any(map(agent.hook, (STOP, END)))
    run_has(daemon, state="ended", outcome="success", pending=0)
    published = [event for event in events(daemon) if "hook_event_name" in event]
    assert published == list(map(json.loads, (START, PROMPT, PERMISSION, STOP, END)))
    agent.exit()
    assert spool_files() == []


@either_way
def test_a_connected_agent_masks_well_known_keys(daemon, agent, tmp_path):
    saved.save(connection := tmp_path / "connection.json", Address.parse(daemon.url))
    agent.hook(changed(PROMPT, prompt=f"Use ghp_{'a1B2' * 9} to push"), "--connection", connection)
    run_has(daemon, goal="Use [masked] to push")


def test_a_hook_that_hands_over_imports_next_to_nothing(agent):
    def imported(*arguments):
        command, env = [sys.executable, "-X", "importtime", *arguments], environment(**agent.variables)
        traced = subprocess.run(command, input=PRE, env=env, capture_output=True, check=True)
        return {line.split("|")[-1].strip() for line in traced.stderr.decode().splitlines()}

    agent.hook(START)
    extra = imported("-c", "from relay.__main__ import main; main()", *agent.arguments) - imported("-c", "")
    assert {name for name in extra if not name.startswith("relay")} <= {"gc", "_socket", "binascii"}
    assert "relay.adapters.hooks.command" not in extra


def test_a_request_survives_its_helper_and_the_next_hook_starts_another(daemon, agent):
    hook = agent.begin(PERMISSION)
    first, helper = pending(daemon), agent.helper()
    os.kill(helper, signal.SIGKILL)
    again = until(
        lambda: [a for a in daemon.approvals(state="pending") if a["approval"] != first["approval"]]
    )
    daemon.decide(again[0]["approval"])
    assert printed(hook)["decision"] == {"behavior": "allow"}
    agent.hook(STOP)
    assert agent.helper() not in (None, helper)


def test_a_directory_that_others_can_write_to_is_not_used(daemon, agent):
    agent.sockets.mkdir()
    agent.sockets.chmod(0o777)
    agent.hook(START)
    assert events(daemon) == [json.loads(START)] and not agent.helper()


def test_under_relay_acp_a_hook_does_nothing(daemon, agent):
    agent.variables["RELAY_ACP"] = "1"
    assert not agent.hook(PERMISSION) and daemon.runs() == []


@either_way
def test_a_cancel_stops_the_next_call_and_spares_the_next_prompt(daemon, agent):
    agent.hook(PROMPT)
    run_has(daemon, state="running")
    daemon.control(op="cancel", run=RUN)
    assert until(lambda: agent.hook(PRE))["continue"] is False
    run_has(daemon, needs="prompt")
    assert not any(map(agent.hook, (changed(PROMPT, prompt="ok thanks"), PRE)))
    run_has(daemon, needs=None, cancelled=False, goal=json.loads(PROMPT)["prompt"])


@either_way
def test_a_message_is_given_once_and_never_to_a_subagent(daemon, agent):
    agent.hook(PROMPT)
    run_has(daemon, takes=["messages"])
    for text, data in (("Use a $(branch).", FAILURE), ("And push it.", STOP)):
        daemon.control(op="tell", run=RUN, text=text)
        assert not agent.hook(changed(FAILURE, agent_id="a1"))
        answer = until(partial(agent.hook, data))["hookSpecificOutput"]
        assert answer["additionalContext"].endswith(f":\n{text}") and not agent.hook(FAILURE)
    until(lambda: [message["state"] for message in daemon.run(RUN)["messages"]] == ["delivered"] * 2)
    assert daemon.run(RUN)["needs"] is None


def test_a_message_wakes_an_idle_session_through_the_newest_waiting_hook(daemon, agent):
    agent.hook(PROMPT)
    hooks = [agent.begin(data, "--wake") for data in (PROMPT, STOP)]
    older = until(lambda: next((hook for hook in hooks if hook.poll() == 0), None))
    hooks.remove(older)
    agent.hook(STOP)
    run_has(daemon, needs="prompt")
    daemon.control(op="tell", run=RUN, text="Go on.")
    assert hooks[0].wait(PATIENCE_SECONDS) == 2 and hooks[0].stderr.read().endswith(b"\nGo on.")
    run_has(daemon, needs=None)


@either_way
def test_an_edit_changes_the_hooks_own_input(daemon, agent):
    agent.variables["RELAY_MASK"] = "hunter2"
    hook = agent.begin(changed(PERMISSION, tool_input={"command": "make", "description": "Use hunter2"}))
    request = pending(daemon)
    assert (request["editable"], request["input"]["description"]) == (["command"], "Use [masked]")
    daemon.control(op="edit", approval=request["approval"], input={"command": "make test"})
    assert printed(hook)["decision"]["updatedInput"] == {"command": "make test", "description": "Use hunter2"}


def test_a_subagents_request_outlives_its_parents_turn_and_the_next_prompt(daemon, agent):
    prompt, start, request, stop, later = sample("hooks-background-subagent.jsonl")
    assert not any(map(agent.hook, (prompt, start)))
    hook = agent.begin(request)
    pending(daemon)
    assert not any(map(agent.hook, (stop, later, stop)))
    until(lambda: sum(event.get("hook_event_name") == "Stop" for event in events(daemon)) == 2)
    daemon.decide(pending(daemon)["approval"])
    assert printed(hook)["decision"] == {"behavior": "allow"}
    run_has(daemon, needs=None, pending=0, goal="Migrate the database in the background")
    agent.hook(changed(start, hook_event_name="SubagentStop"))
    run_has(daemon, needs="prompt")


@either_way
def test_tokens_count_once_across_repeated_rows_subagents_and_a_resume(daemon, agent, tmp_path):
    def row(id, output):
        usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": output}
        return json.dumps({"type": "assistant", "message": {"id": id, "model": "m", "usage": usage}}) + "\n"

    transcript, subagents = tmp_path / "s[1].jsonl", tmp_path / "s[1]/subagents"
    subagents.mkdir(parents=True)
    stop, end = (changed(data, transcript_path=str(transcript)) for data in (STOP, END))
    (subagents / "agent-a1.jsonl").write_text(row("m2", 7))
    transcript.write_text(row("m1", 5) + row("m1", 10) + row("m3", 1)[:40])
    assert not any(map(agent.hook, (stop, end)))
    run_has(daemon, state="ended", input_tokens=2000, cache_read_tokens=1800, output_tokens=17)
    with transcript.open("a") as file:
        file.write(row("m3", 1)[40:])
    assert not any(map(agent.hook, (PROMPT, stop)))
    run_has(daemon, state="running", input_tokens=3000, output_tokens=18, model="m")
