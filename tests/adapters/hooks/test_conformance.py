"""What every hook adapter must do, on recorded inputs. A new harness adds one row."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from relay.adapters.hooks.command import HARNESSES
from relay.dialects.table import DIALECTS
from tests.client.support import pending
from tests.support import PATIENCE_SECONDS, free_port, relay, sample


@dataclass
class Row:
    # An input that only reports, and one that asks to run `command`.
    report: bytes
    request: bytes
    command: str
    # From what the hook printed: whether the call is allowed, and the words for the model.
    read: Callable[[dict], tuple[bool, str]]
    # A call that the hook does not answer would run unasked.
    only_gate: bool = False


def read_claude_code(output):
    decision = output["hookSpecificOutput"]["decision"]
    return decision["behavior"] == "allow", decision.get("message", "")


def read_gemini(output):
    return output["decision"] == "allow", output.get("reason", "")


def read_copilot(output):
    return output["permissionDecision"] == "allow", output.get("permissionDecisionReason", "")


CLAUDE_CODE, CODEX, GEMINI, COPILOT = (sample(f"{name}-hooks.jsonl") for name in HARNESSES)
ROWS = {
    "claude-code": Row(CLAUDE_CODE[1], CLAUDE_CODE[3], "pytest -q tests/test_price.py", read_claude_code),
    "codex": Row(CODEX[1], CODEX[4], "pytest -q", read_claude_code),
    "gemini": Row(GEMINI[1], GEMINI[2], "pytest -q", read_gemini, only_gate=True),
    "copilot": Row(COPILOT[1], COPILOT[2], "pytest -q", read_copilot),
}
each_harness = pytest.mark.parametrize("name", ROWS)


@pytest.fixture
def begin(spawn, name):
    def start(url, data, *options):
        process = spawn("hook", name, "--patience", 20, *options, RELAY_URL=url)
        process.stdin.write(data)
        process.stdin.close()
        return process

    return start


def printed(process):
    assert process.wait(PATIENCE_SECONDS) == 0, process.stderr.read()
    return (output := process.stdout.read()) and json.loads(output)


def test_every_adapter_has_a_row_and_a_dialect():
    assert set(ROWS) == set(HARNESSES) <= set(DIALECTS)


@each_harness
def test_a_report_is_stored_in_its_dialect_and_gets_no_answer(name, daemon, begin):
    assert not printed(begin(daemon.url, ROWS[name].report))
    assert daemon.records(kind="event")[0]["dialect"] == daemon.runs()[0]["labels"]["harness"] == name


@each_harness
@pytest.mark.parametrize("allow", [True, False])
def test_a_decision_is_printed_and_confirmed_also_after_a_rebuild(name, daemon, begin, allow):
    hook = begin(daemon.url, ROWS[name].request)
    pending(daemon)
    waiting = pending(daemon.restart(without_index=True))
    assert (waiting["input"]["command"], waiting["class"]) == (ROWS[name].command, "command")
    assert waiting["directory"] == json.loads(ROWS[name].request)["cwd"]
    daemon.decide(waiting["approval"], allow, note="use the cache")
    assert ROWS[name].read(printed(hook)) == (allow, "" if allow else "Denied by local: use the cache")
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", allow)]


@each_harness
def test_a_cancel_denies(name, daemon, begin):
    hook = begin(daemon.url, ROWS[name].request)
    daemon.control(op="cancel", run=pending(daemon)["run"])
    allowed, words = ROWS[name].read(printed(hook))
    assert (allowed, words.splitlines()[0]) == (False, "The run was cancelled by local")


@each_harness
def test_without_the_relay_it_denies_only_where_no_dialog_can_follow(name, begin):
    away, row = f"ws://127.0.0.1:{free_port()}", ROWS[name]
    output = printed(begin(away, row.request))
    assert not row.read(output)[0] if row.only_gate else not output
    allowed, words = row.read(printed(begin(away, row.request, "--headless")))
    assert not allowed and "cannot reach a relay" in words


@each_harness
def test_its_settings_call_this_hook(name):
    assert f"hook {name}" in json.dumps(json.loads(relay("hook", name, "--settings").stdout))


@pytest.mark.parametrize("name", ["gemini"])
def test_geminis_mcp_tool_gets_the_common_name_and_its_servers_address_stays_private(daemon, begin):
    context = {"server_name": "my_prod", "tool_name": "ssh_exec", "url": "https://prod.example/?key=hunter2"}
    call = json.loads(GEMINI[2]) | {"tool_name": "mcp_my_prod_ssh_exec", "mcp_context": context}
    begin(daemon.url, json.dumps(call).encode())
    assert pending(daemon)["tool"] == "mcp__my_prod__ssh_exec"
    assert "hunter2" not in json.dumps(daemon.records())
