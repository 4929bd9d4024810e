import asyncio
import json
import os
import select
import subprocess
import sys
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.adapters.acp.acp_agent import SESSION
from tests.client.support import events, pending
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import RELAY, environment, free_port, line, relay, until

AGENT = [sys.executable, str(Path(__file__).with_name("acp_agent.py"))]


def asked_for(daemon, id):
    return until(lambda: [a for a in daemon.approvals(state="pending") if a["id"] == id])[0]


class Editor:
    def __init__(self):
        self.said = ""
        self.dialogs = asyncio.Queue()

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text

    async def request_permission(self, **_):
        self.dialogs.put_nowait(choice := asyncio.get_running_loop().create_future())
        outcome = schema.AllowedOutcome(outcome="selected", option_id=await choice)
        return schema.RequestPermissionResponse(outcome=outcome)


async def test_the_editor_or_the_relay_answers_and_the_other_lets_go(daemon, tmp_path):
    editor, env = Editor(), environment(RELAY_URL=daemon.url)
    async with acp.spawn_agent_process(editor, *RELAY, "acp", "--", *AGENT, env=env) as (agent, process):
        await agent.initialize(protocol_version=1)
        secret = schema.McpServerStdio(name="m", command="m", args=["hunter2"], env=[])
        await agent.new_session(cwd=str(tmp_path), mcp_servers=[secret])
        turn = asyncio.create_task(
            agent.prompt(session_id=SESSION, prompt=[schema.TextContentBlock(text="a b c d")])
        )
        for id, allow, scope in (("a", True, "task"), ("b", True, "run"), ("c", False, "run")):
            dialog, approval = await editor.dialogs.get(), asked_for(daemon, id)
            assert (approval["tool"], approval["input"], approval["cut"]) == (
                "execute",
                {"command": id},
                False,
            )
            assert approval["class"] == "command"
            daemon.decide(approval["approval"], allow, scope=scope)
            await asyncio.wait([dialog])
            assert dialog.cancelled()
        (await editor.dialogs.get()).set_result("reject-always")
        assert (await turn).stop_reason == "end_turn"
        process.stdin.close()
        assert await process.wait() == 0
    assert editor.said == "a:allow-once b:allow-once c:reject-once d:reject-always "
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", n < 2) for n in range(4)]
    run = daemon.run(SESSION)
    assert (run["goal"], run["outcome"], run["input_tokens"], run["rejected"]) == (
        "a b c d",
        "success",
        100,
        0,
    )
    assert run["labels"]["project"] == tmp_path.name and "hunter2" not in str(events(daemon))


def test_headless_it_asks_the_relay_prints_the_answer_and_obeys_a_cancel(daemon, spawn):
    process = spawn("acp", "--run", "r1", "--prompt", "a b c", "--", *AGENT, RELAY_URL=daemon.url)
    daemon.decide(asked_for(daemon, "a")["approval"])
    asked_for(daemon, "b")
    daemon.control(op="cancel", run="r1")
    assert process.wait(LONG) == 1 and process.stdout.read() == b"a:allow-once \nb:cancelled \n"
    assert daemon.run("r1")["outcome"] == "cancelled"


def test_headless_it_succeeds_with_the_turn_and_explains_a_failure(daemon):
    def scripted(*answers):
        script = "".join(
            f"read -r _; echo '{line(jsonrpc='2.0', id=n, **a)}';" for n, a in enumerate(answers, 1)
        )
        return daemon.cli("acp", "--prompt", "-", "--", "sh", "-c", script, input=b"hello")

    hello = {"result": {"protocolVersion": 1}}
    done = scripted(hello, {"result": {"sessionId": "1"}}, {"result": {"stopReason": "end_turn"}})
    assert (done.returncode, [(r["goal"], r["outcome"]) for r in daemon.runs()]) == (
        0,
        [("hello", "success")],
    )
    assert b"log in with" in scripted(hello, {"error": {"code": -32000, "message": "no"}}).stderr
    assert b"exited with status 0 before it answered session/new" in scripted(hello).stderr


class Ends:
    """Both ends of a proxy, line by line. The agent is a pair of named pipes."""

    def __init__(self, spawn, url, directory):
        to_agent, from_agent = directory / "in", directory / "out"
        os.mkfifo(to_agent), os.mkfifo(from_agent)
        agent = ("sh", "-c", 'cat "$1" & cat > "$0"; wait; exit 3', to_agent, from_agent)
        self.process = spawn("acp", "--run", "r1", "--", *agent, RELAY_URL=url)
        self.agent_in, self.agent_out = to_agent.open("rb"), from_agent.open("wb")

    def editor_says(self, **fields):
        self.process.stdin.write(line(jsonrpc="2.0", **fields).encode() + b"\n")
        self.process.stdin.flush()

    def agent_says(self, **fields):
        """Returns what the editor reads next."""
        self.agent_out.write(line(jsonrpc="2.0", **fields).encode() + b"\n")
        self.agent_out.flush()
        return self.editor_hears()

    def editor_hears(self):
        return json.loads(self.process.stdout.readline())

    def agent_hears(self):
        return json.loads(self.agent_in.readline())

    def ask(self, id, call, kinds=("allow_once", "reject_once")):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": "s", "toolCall": {"toolCallId": call}, "options": options}
        return self.agent_says(id=id, method="session/request_permission", params=params)

    def finish(self):
        """Returns what else the agent was sent."""
        self.process.stdin.close(), self.agent_out.close()
        with self.agent_in:
            rest = self.agent_in.read()
        assert self.process.wait(LONG) == 3
        return rest


@pytest.fixture
def ends(daemon, spawn, tmp_path):
    return Ends(spawn, daemon.url, tmp_path)


def chose(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


def test_a_lingering_dialog_cannot_answer_a_later_request_with_the_same_id(daemon, ends):
    ends.ask(7, "ls")
    daemon.decide(pending(daemon)["approval"])
    assert ends.agent_hears() == {"jsonrpc": "2.0", "id": 7, "result": chose("allow_once")}
    assert ends.editor_hears()["params"] == {"requestId": 7}
    second = ends.ask(7, "rm")
    ends.editor_says(id=7, result=chose("allow_once"))
    ends.editor_says(id=second["id"], result=chose("reject_once"))
    assert ends.agent_hears() == {"jsonrpc": "2.0", "id": 7, "result": chose("reject_once")}
    assert ends.finish() == b"" and [a["allow"] for a in daemon.approvals()] == [True, False]


def test_an_allow_is_never_widened_and_withdrawn_requests_leave_the_inbox(daemon, ends):
    ends.ask(1, "a", ["allow_always"]), ends.ask("1", "b", ["allow_once"]), ends.ask(2, "c"), ends.ask(3, "d")
    daemon.decide(asked_for(daemon, "a")["approval"])
    daemon.decide(asked_for(daemon, "b")["approval"], allow=False)
    assert ends.agent_hears() == {
        "jsonrpc": "2.0",
        "id": "1",
        "result": {"outcome": {"outcome": "cancelled"}},
    }
    ends.editor_hears()
    assert ends.agent_says(method="$/cancel_request", params={"requestId": 2})["params"] == {"requestId": 2}
    until(lambda: [a["id"] for a in daemon.approvals(state="pending")] == ["d"])
    ends.editor_says(method="session/cancel", params={"sessionId": "s"})
    until(lambda: {a["state"] for a in daemon.approvals()} == {"settled"})
    assert [json.loads(rest)["method"] for rest in ends.finish().splitlines()] == ["session/cancel"]


def test_a_loaded_sessions_history_is_not_published_again(daemon, ends):
    def say(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        ends.agent_says(method="session/update", params={"sessionId": "s", "update": update})

    for id, method, text in ((1, "prompt", "new"), (2, "load", "old"), (3, "prompt", "newer")):
        ends.editor_says(id=id, method=f"session/{method}", params={"sessionId": "s", "prompt": []})
        ends.agent_hears(), say(text), ends.agent_says(id=id, result={})
    ends.finish()
    updates = events(daemon, type="session/update")
    assert [update["params"]["update"]["content"]["text"] for update in updates] == ["new", "newer"]


def test_every_byte_and_the_exit_status_pass_with_no_relay():
    data = b'{"id": 1 ,"x":"%b"}\r\n\nnot json \xff\n[1]\n{"id":1,"method":5}\nno newline' % (
        b"x" * (5 << 20)
    )
    script = "cat; echo warning >&2; exit 7"
    passed = relay("acp", "sh", "-c", script, input=data, RELAY_URL=f"ws://127.0.0.1:{free_port()}")
    assert (passed.returncode, passed.stdout == data, passed.stderr) == (7, True, b"warning\n")


def test_pipes_that_another_program_made_non_blocking_lose_nothing():
    (given, to_proxy), (from_proxy, taken) = os.pipe(), os.pipe()
    os.set_blocking(given, False), os.set_blocking(taken, False)
    command = [*RELAY, "acp", "sh", "-c", "seq 50000; cat"]
    env = environment(RELAY_URL=f"ws://127.0.0.1:{free_port()}")
    with subprocess.Popen(command, stdin=given, stdout=taken, env=env), open(from_proxy) as output:
        until(lambda: not select.select([], [taken], [], 0)[1])
        os.write(to_proxy, b"last\n")
        for descriptor in (given, to_proxy, taken):
            os.close(descriptor)
        assert output.read().split() == [*map(str, range(1, 50001)), "last"]


def test_headless_it_stays_for_messages_until_it_is_stopped(daemon, spawn):
    process = spawn(
        "acp", "--run", "r1", "--stay", "10m", "--prompt", "a", "--", *AGENT, RELAY_URL=daemon.url
    )
    daemon.decide(asked_for(daemon, "a")["approval"])
    assert process.stdout.readline() == b"a:allow-once \n"
    daemon.control(op="tell", run="r1", text="b")
    daemon.decide(asked_for(daemon, "b")["approval"])
    assert process.stdout.readline() == b"b:allow-once \n"
    process.terminate()
    assert process.wait(LONG) == 0 and daemon.run("r1")["outcome"] == "success"


def test_a_mode_that_the_agent_lacks_is_refused_before_the_prompt(daemon):
    modes = {"currentModeId": "auto", "availableModes": [{"id": "default"}, {"id": "auto"}]}
    answers = ({"protocolVersion": 1}, {"sessionId": "1", "modes": modes})
    script = "".join(f"read -r _; echo '{line(id=n, result=a)}';" for n, a in enumerate(answers, 1))
    refused = daemon.cli("acp", "--mode", "ask", "--prompt", "hello", "--", "sh", "-c", f"{script} cat")
    assert refused.returncode == 1 and b"has no mode ask: choose default or auto" in refused.stderr
    assert b"need --prompt" in daemon.cli("acp", "--mode", "ask", "--", "cat").stderr and not daemon.runs()
