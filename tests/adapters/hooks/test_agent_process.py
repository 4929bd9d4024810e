"""How an agent was started decides who is asked. Each spelling here is one that the real program takes."""

import json
import os
import shlex
import sys

import pexpect
import pytest

from relay.adapters.hooks import command
from relay.adapters.hooks.agent_process import AgentProcess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
CALL = {"session_id": "s", "hook_event_name": "BeforeTool", "tool_name": "run_shell_command"}


@pytest.fixture
def started(tmp_path):
    """Starts a command line in a terminal, with a stand-in for its program, and returns the process id."""
    terminals = []
    for name in ("gemini", "copilot"):
        (tmp_path / name).write_text(
            "import os, signal\n"
            "print(os.getpid(), 'runs', file=open('/dev/tty', 'w'), flush=True)\n"
            "signal.pause()"
        )

    def start(line):
        # Under the name `node`, as the real ones run.
        line = f"exec -a node {shlex.quote(os.path.realpath(sys.executable))} -S {line}"
        terminals.append(terminal := pexpect.spawn("bash", ["-c", line], cwd=tmp_path))
        terminal.expect(r"(\d+) runs")
        return terminal.match[1].decode()

    yield start
    for terminal in terminals:
        terminal.delayafterclose = 0
        terminal.close(force=True)


@pytest.mark.parametrize(
    ("line", "variables", "undecided"),
    [
        ("gemini -m flash 'say -y'", {}, None),
        ("gemini --approval-mode auto_edit", {}, None),
        ("gemini -y", {}, "ask"),
        ("gemini -dy", {}, "ask"),
        ("gemini -yi fix", {"CI": "true"}, "ask"),
        ("gemini --approval-mode=yolo", {}, "ask"),
        ("gemini --approvalMode yolo", {}, "ask"),
        ("gemini -yp fix", {}, "deny"),
        ("gemini -y < gemini", {}, "deny"),
        ("gemini -y fix > output", {}, "deny"),
        ("gemini -y fix", {"CI": "true"}, "deny"),
    ],
)
def test_gemini_is_gated_however_yolo_is_spelled_and_denied_where_it_has_no_dialog(
    started, line, variables, undecided
):
    data = json.dumps(CALL | {"tool_input": {"command": "ls"}}).encode()
    call, _ = command.read_call(["gemini", f"--agent={started(line)}"], variables, data)
    assert bool(call.asking(bytes)) == bool(undecided)
    assert (call.answer(None) or {}).get("decision") == undecided


@pytest.mark.parametrize(
    ("line", "has_dialog"),
    [("copilot", True), ("copilot -nshop", True), ("copilot -sp fix", False), ("copilot < copilot", False)],
)
def test_copilot_offers_its_dialog_only_where_it_has_one(started, line, has_dialog):
    arguments = ["copilot", f"--agent={started(line)}", "--event=preToolUse"]
    call, _ = command.read_call(arguments, {}, b'{"sessionId": "s", "toolName": "bash"}')
    assert bool(call.progress()) == has_dialog


def test_a_terminal_opened_after_an_earlier_look_is_found(started, tmp_path):
    looks = [AgentProcess(int(started("gemini")), "gemini") for _ in range(4)]
    terminals = {agent.terminal for agent in looks}
    assert len(terminals - {None}) == 4
    assert looks[-1].terminals_in(str(tmp_path)) == terminals
