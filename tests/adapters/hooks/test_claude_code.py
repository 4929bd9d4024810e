import json
import shutil
import socket
import subprocess
import sys

import pytest
import trustme

from relay.adapters.hooks import claude_code
from relay.dialects.claude_code import TERMINAL_TOOLS
from tests.client.support import events, pending, spool_files, start_with_tokens
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import environment, free_port, relay, sample, until

HOOKS = sample("claude-code-hooks.jsonl")
START, PROMPT, PRE, PERMISSION, _, FAILURE, *_, STOP, END = HOOKS
RUN = json.loads(START)["session_id"]
# A busy test machine must not look like an absent relay.
HOOK = ("hook", "claude-code", "--patience", "20")


def call(url, data, *options, **variables):
    return relay(*HOOK, *options, input=data, RELAY_URL=url, **variables)


@pytest.fixture
def begin(spawn):
    def start(url, data, *options):
        process = spawn(*HOOK, *options, RELAY_URL=url)
        process.stdin.write(data)
        process.stdin.close()
        return process

    return start


def answer(process):
    assert process.wait(LONG) == 0, process.stderr.read()
    output = process.stdout.read()
    return output and json.loads(output)["hookSpecificOutput"]


def test_hooks_are_published_silently_and_in_order_across_an_outage(make_daemon):
    daemon = make_daemon()
    pretty = b"\xef\xbb\xbf" + json.dumps(json.loads(PROMPT), indent=2).replace("\n", "\r\n").encode()
    results = [call(daemon.url, data) for data in (START, pretty, PERMISSION)]
    assert len(spool_files()) == 1
    results += [call(daemon.start().url, STOP), call(daemon.url, END)]
    assert {(r.returncode, r.stdout, r.stderr) for r in results} == {(0, b"", b"")}
    published = [event for event in events(daemon, run=RUN) if "hook_event_name" in event]
    assert published == [json.loads(data) for data in (START, PROMPT, PERMISSION, STOP, END)]
    run = daemon.run(RUN)
    assert (run["state"], run["labels"]["project"], run["labels"]["harness"]) == (
        "ended",
        "shop",
        "claude-code",
    )
    assert [a["state"] for a in daemon.approvals()] == ["settled"] and spool_files() == []


def test_a_permission_request_is_answered_then_settled_and_the_idle_session_is_not_lost(start_daemon, begin):
    daemon = start_daemon("--lost-after", "50ms", "--ping-interval", "200ms")
    rules = json.loads(PERMISSION)["permission_suggestions"][0] | {"destination": "session"}
    for decision, expected in (
        ({}, {"behavior": "allow"}),
        ({"scope": "run"}, {"behavior": "allow", "updatedPermissions": [rules]}),
        ({"allow": False, "note": "no"}, {"behavior": "deny", "message": "Denied by local: no"}),
    ):
        hook = begin(daemon.url, PERMISSION)
        daemon.decide(pending(daemon)["approval"], **decision)
        assert answer(hook) == {"hookEventName": "PermissionRequest", "decision": expected}
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", n < 2) for n in range(3)]
    daemon.publisher("silent").close()
    until(lambda: daemon.run("silent")["state"] == "lost")
    assert daemon.run(RUN)["state"] == "running"


def test_a_prompt_answered_in_the_terminal_leaves_the_inbox(daemon, begin):
    for later in (FAILURE, STOP, PROMPT, None):
        hook = begin(daemon.url, PERMISSION)
        pending(daemon)
        call(daemon.url, later) if later else hook.terminate()
        assert answer(hook) == b"" and daemon.approvals(state="pending") == []


def test_the_request_of_a_claude_code_that_was_killed_leaves_the_inbox(daemon, begin):
    hook = begin(daemon.url, PERMISSION)
    pending(daemon)
    hook.stdout.close()
    assert hook.wait(LONG) == 0
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", None)]


def test_of_two_identical_requests_only_the_one_that_was_shown_is_allowed(daemon, begin):
    first = begin(daemon.url, PERMISSION)
    pending(daemon)
    second = begin(daemon.url, PERMISSION)
    assert answer(first) == b""
    daemon.decide(pending(daemon)["approval"])
    assert answer(second)["decision"] == {"behavior": "allow"}


def test_a_headless_request_outlives_a_restart_and_a_restore(daemon, begin, tmp_path):
    daemon.stop()
    shutil.copytree(daemon.data_dir, tmp_path / "backup")
    hook = begin(daemon.start().url, PRE, "--headless")
    first = pending(daemon)
    assert (first["id"], first["class"]) == (json.loads(PRE)["tool_use_id"], "command")
    daemon.restart()
    until(lambda: daemon.run(RUN)["connected"])
    daemon.kill()
    shutil.rmtree(daemon.data_dir)
    shutil.move(tmp_path / "backup", daemon.data_dir)
    again = pending(daemon.start())
    daemon.decide(again["approval"])
    assert again["stream"] != first["stream"]
    assert answer(hook) == {"hookEventName": "PreToolUse", "permissionDecision": "allow"}


def test_headless_it_fails_closed(daemon, begin):
    def denial(result):
        output = json.loads(result.stdout)["hookSpecificOutput"]
        assert (result.returncode, output["permissionDecision"]) == (0, "deny")
        return output["permissionDecisionReason"]

    assert "cannot reach" in denial(call(f"ws://127.0.0.1:{free_port()}", PRE, "--headless"))
    assert "--typo" in denial(call(daemon.url, PRE, "--headless", "--typo"))
    assert "--headless" in denial(call(daemon.url, PRE, "--headless=true"))
    assert "not a hook's JSON" in denial(call(daemon.url, PRE[:-5], "--headless"))
    assert "Not approved" in denial(call(daemon.url, PRE, "--headless", "--timeout", "1"))
    until(lambda: daemon.cli("flush") and daemon.approvals(state="pending") == [])
    assert call(daemon.url, PRE, "--headless", "--tools", "Write|Edit").stdout == b""
    hook = begin(daemon.url, PRE, "--headless")
    pending(daemon)
    daemon.control(op="cancel", run=RUN, reason="enough")
    assert answer(hook)["permissionDecisionReason"] == "The run was cancelled by local: enough"


def test_a_relay_that_never_answers_leaves_the_prompt_to_the_terminal(daemon):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"ws://127.0.0.1:{mute.getsockname()[1]}"
        alone = relay("hook", "claude-code", input=PERMISSION, RELAY_URL=url)
        assert (alone.returncode, alone.stdout, len(spool_files())) == (0, b"", 1)
        call(f"{url},{daemon.url}", STOP, "--patience", "3")
    assert events(daemon)[-1] == json.loads(STOP)


def test_questions_stay_in_the_terminal(daemon):
    assert set(claude_code.TERMINAL_TOOLS) == TERMINAL_TOOLS
    result = call(daemon.url, PERMISSION.replace(b'"Bash"', b'"AskUserQuestion"'))
    assert (result.stdout, len(events(daemon)), daemon.approvals()) == (b"", 1, [])


def test_the_token_is_masked_and_a_refused_one_is_an_error_that_blocks_nothing(make_daemon):
    daemon, url = start_with_tokens(make_daemon)
    assert call(url, json.dumps(json.loads(PROMPT) | {"prompt": f"RELAY_URL={url}"}).encode()).returncode == 0
    assert events(daemon)[0]["prompt"] == f"RELAY_URL=ws://agent:[masked]@127.0.0.1:{daemon.port}"
    refused = call(url.replace("@", "wrong@"), PERMISSION)
    assert (refused.returncode, refused.stdout, refused.stderr.count(b"\n")) == (1, b"", 1)
    assert b"token" in refused.stderr and b"wrong" not in refused.stderr


def test_it_speaks_tls_and_trusts_only_the_given_ca(make_daemon, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "relay.pem"
    )
    daemon = make_daemon("--tls-cert", pem, "--tls-key", pem)
    daemon._answers = lambda path: "listening" in daemon.log
    url = daemon.start().url.replace("ws:", "wss:")
    assert b"is not trusted" in call(url, START).stderr
    assert call(url, END, RELAY_CA=str(ca)).returncode == 0 and spool_files() == []
    assert daemon.cli("export", RUN, RELAY_URL=url, RELAY_CA=str(ca)).stdout.splitlines() == [START, END]


@pytest.mark.parametrize(
    "arguments", [[], ["claud-code"], ["claude-code", "--timeout", "soon"], ["claude-code"]]
)
def test_no_mistake_exits_with_2(arguments):
    result = relay("hook", *arguments, input=b"[]")
    assert (result.returncode, result.stdout, result.stderr[:7]) == (1, b"", b"relay: ")


def test_the_printed_settings_work_as_they_are(daemon, tmp_path):
    printed = relay(*HOOK, "--settings", "--headless", "--tools", "Write|Edit", "--timeout", "1h")
    [handler] = json.loads(printed.stdout)["hooks"]["PreToolUse"][0]["hooks"]
    assert handler["timeout"] == 3600
    env = environment(RELAY_URL=daemon.url)
    subprocess.run(handler["command"], shell=True, input=PRE, env=env, cwd=tmp_path, check=True, timeout=LONG)
    assert events(daemon) == [json.loads(PRE)]
    assert b"secret" not in relay(*HOOK, "--settings", "--url", "ws://a:secret@127.0.0.1:1").stdout


def test_a_call_imports_nothing_heavy(daemon):
    command = [sys.executable, "-X", "importtime", "-m", "relay", *HOOK]
    traced = subprocess.run(command, input=PRE, env=environment(RELAY_URL=daemon.url), capture_output=True)
    imported = {line.split("|")[-1].strip() for line in traced.stderr.decode().splitlines()}
    assert len(events(daemon)) == 1 and "relay.client.sync_sender" in imported
    assert not imported & {"asyncio", "click", "websockets", "logging", "ssl", "relay.dialects"}


def test_headless_it_denies_on_a_system_that_it_cannot_run_on(daemon):
    script = "import sys; sys.modules['fcntl'] = None; from relay.__main__ import main; main()"
    command = [sys.executable, "-c", script, *HOOK, "--headless"]
    result = subprocess.run(command, input=PRE, env=environment(RELAY_URL=daemon.url), capture_output=True)
    output = json.loads(result.stdout)["hookSpecificOutput"]
    assert (result.returncode, output["permissionDecision"]) == (0, "deny")
    assert "WSL" in output["permissionDecisionReason"]
