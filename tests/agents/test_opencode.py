"""What is particular to OpenCode. test_conformance.py has what every agent must do."""

import psutil
import pytest

from tests.agents.script import Call, Fail, Say, Shell, Subagent
from tests.agents.watching import connect, made, run_with, soon


@pytest.fixture
def agent(make_agent, daemon):
    return connect(make_agent("opencode"), daemon)


def pending(daemon):
    [request] = soon(lambda: daemon.approvals(state="pending", questions=1))
    return request


def settlement(daemon, request):
    return soon(lambda: daemon.get(f"/v1/approvals/{request['approval']}")["settlement"])


def test_the_terminal_keeps_its_say_and_outlives_the_plugins_process(agent, daemon, model):
    _, input = agent.question("Which databases?", ["Postgres", "SQLite"])
    asks = Call("question", {"questions": [input["questions"][0] | {"multiple": True}]})
    terminal = agent.terminal("--agent", "plan")
    terminal.enter(agent.script(asks, asks, Say("A plan.")))
    asked = pending(daemon)
    assert asked["questions"][0]["multiple"]
    daemon.control(op="answer", approval=asked["approval"], answers=[["SQLite", "and keep it small"]])
    again = pending(daemon)
    terminal.expect("Postgres")
    terminal.press("\x1b")
    assert {"allowed": False, "by": "the terminal"}.items() <= settlement(daemon, again).items()
    assert model.was_sent("and keep it small")

    # A message does not take the session out of its planning mode.
    daemon.control(op="tell", run=run_with(daemon, needs="prompt")["run"], text="Go on.")
    run = run_with(daemon, needs="prompt", last_said="A plan.")
    assert terminal.expect(r"(?s)A plan\..*Plan ·") and "Build" not in terminal.text
    # OpenCode's own figure, from the prices in its settings.
    assert run["usd"] == pytest.approx(3 * 0.00375)

    terminal.enter(agent.script(Shell("touch first"), Say("All done.")))
    pending(daemon)
    children = psutil.Process(terminal.process.pid).children(recursive=True)
    [bridge] = [child for child in children if "relay.adapters.opencode" in child.cmdline()]
    bridge.kill()
    terminal.expect("The relay is not told of this session")
    terminal.press("\r")
    terminal.expect(r"All done\.")
    assert made(agent) == {"first"}


def test_opencode_run_asks_for_what_its_own_rules_would(agent, daemon, tmp_path):
    agent.environment["OPENCODE_PERMISSION"] = '{"bash": {"*": "ask", "touch free": "allow", "rm *": "deny"}}'
    write = Call("write", {"filePath": str(tmp_path / "outside"), "content": "text"})
    steps = [Shell("touch free"), Shell("rm free"), write, Subagent(Shell("touch nested"))]
    process = agent.headless(agent.script(*steps))
    for tool in ("external_directory", "write", "bash"):
        request = pending(daemon)
        assert request["tool"] == tool
        daemon.decide(request["approval"])
    assert process.wait() == 0
    assert made(agent) == {"free", "nested"} and (tmp_path / "outside").read_text() == "text"

    # A fork replays its parent's messages, whose tokens are not its own.
    assert agent.headless(agent.script(Fail()), "--fork", resume=daemon.runs()[0]["run"]).wait() == 1
    fork, _ = daemon.runs()
    assert (fork["outcome"], fork["input_tokens"]) == ("error", 0)
