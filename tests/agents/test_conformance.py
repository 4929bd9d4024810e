"""What each agent does once `relay connect` has set it up. The expected cells are those of docs/agents.md.

An agent takes seconds to start, so each test walks one session through all the columns.
"""

import json
import re

import pytest

from tests.agents.apis import INPUT_TOKENS
from tests.agents.programs import AGENTS
from tests.agents.script import Ask, Call, Fail, Say, Shell, Subagent
from tests.agents.watching import connect, made, request_for, run_with, soon, timeline
from tests.support import ROOT

YES, NO, LOWER_BOUND, DENIES_CALLS, NEXT_PROMPT = "yes", "no", "lower bound", "denies calls", "next prompt"
# Every cell that the tests below can check.
CELLS = {
    **{column: {YES} for column in ("allow", "deny with a note", "for this run", "subagent")},
    **{column: {YES} for column in ("restart", "relay away", "lost", "message in mid-turn")},
    **{column: {YES} for column in ("budget", "compaction", "rule for an MCP tool", "failure")},
    **{column: {YES, NO} for column in ("edit", "question", "plan")},
    "cancel": {YES, DENIES_CALLS},
    "tokens": {YES, LOWER_BOUND},
    "message when idle": {YES, NEXT_PROMPT, NO},
}
CHECKED_ONLY = {
    "in a terminal": {"message when idle", "budget", "compaction"},
    "headless": {"rule for an MCP tool", "failure"},
}
# The price is the same as in OpenCode's settings.
USD_PER_CALL = 0.00375
SETTINGS = """
[[price]]
input = 3
output = 15
cache_read = 0

[[rule]]
name = "no prod"
action = "deny"
tool = "mcp__prod__*"

[[rule]]
name = "harmless"
action = "allow"
command = "touch harmless"
"""
NOTE, SECRET = "Use a branch, please.", "the key is 4711"
MESSAGE, IDLE_MESSAGE = "Mind $HOME and `touch injected`.", "--also $(touch injected)"


def promised(name, way):
    """The cells of one agent, from every table on the page that has a column for each agent."""
    cells, titles = {}, []
    for line in (ROOT / "docs/agents.md").read_text().splitlines():
        first, *rest = [cell.strip() for cell in line.strip("|").split("|")]
        if not line.startswith("|") or first in ("in a terminal", "headless"):
            titles = rest if first == way else []
        elif titles and first != "---":
            cells[first] = rest[titles.index(AGENTS[name].title)]
    return cells


@pytest.mark.parametrize("way", ["in a terminal", "headless"])
@pytest.mark.parametrize("name", AGENTS)
def test_the_docs_promise_only_what_is_checked_here(name, way):
    cells = promised(name, way)
    [other_way] = CHECKED_ONLY.keys() - {way}
    assert cells.keys() == CELLS.keys() - CHECKED_ONLY[other_way]
    assert all(cell in CELLS[column] for column, cell in cells.items())


def test_the_docs_name_the_versions_that_are_installed():
    pinned = json.loads((ROOT / "tests/agents/package.json").read_text())
    versions = [version for name, version in pinned["dependencies"].items() if not name.endswith("-acp")]
    named = re.findall(r"\) \| (\d[\d.]+) \|", (ROOT / "docs/agents.md").read_text())
    assert sorted(named) == sorted(versions)


@pytest.fixture
def daemon(start):
    return start(SETTINGS, "--lost-after", "2s")


@pytest.fixture
def agent(name, make_agent, daemon):
    agent = connect(make_agent(name), daemon)
    # Otherwise Claude Code does not wait for a subagent. test_claude_code.py has that case.
    agent.environment["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    (agent.project / ".env").write_text(SECRET)
    return agent


def tell(daemon, text):
    assert daemon.control(op="tell", run=daemon.runs()[-1]["run"], text=text)["op"] == "ok"


def first_prompt(agent, cells):
    steps = [Shell("touch allowed", "I begin."), Shell("touch denied"), Shell("touch typo")]
    steps += [Subagent(Shell("touch nested"), Say("I helped.")), Shell("touch allowed")]
    steps += [Ask("Which database?", ["Postgres", "SQLite"])] * (cells["question"] == YES)
    return agent.script(*steps, lambda request: Say(f"Heard {request.text.count(MESSAGE)} message."))


def decide_the_first_turn(agent, daemon, cells):
    request = request_for(daemon, "touch allowed")
    assert (request["class"], request["labels"]["harness"]) == ("command", agent.name)
    assert request["directory"] == str(agent.project)
    daemon.restart()
    assert not made(agent)
    assert daemon.decide(request["approval"], scope="run")["op"] == "ok"
    daemon.decide(request_for(daemon, "touch denied")["approval"], False, note=NOTE)

    typo = request_for(daemon, "touch typo")["approval"]
    edit = daemon.control(op="edit", approval=typo, input={"command": "touch edited"})
    assert (edit["op"] == "ok") == (cells["edit"] == YES)
    if cells["edit"] == NO:
        daemon.decide(typo, False)

    # The message comes while a subagent works, and is for its parent alone.
    nested = request_for(daemon, "touch nested")
    (agent.project / "allowed").unlink()
    tell(daemon, MESSAGE)
    daemon.decide(nested["approval"])
    # The same call again, which nobody decides.
    soon(lambda: "allowed" in made(agent))

    if cells["question"] == YES:
        [asked] = soon(lambda: [a for a in daemon.approvals(state="pending", questions=1) if a["questions"]])
        [question] = asked["questions"]
        assert "Which database?" in question["text"] and question["options"] == ["Postgres", "SQLite"]
        daemon.control(op="answer", approval=asked["approval"], answers=[["DuckDB, for now"]])
        soon(lambda: agent.model.was_sent("DuckDB, for now"))


def check_the_first_turn(agent, daemon, cells, prompt):
    (run,), model = daemon.runs(), agent.model
    assert made(agent) == {"allowed", "nested"} | ({"edited"} if cells["edit"] == YES else set())
    assert model.was_sent(NOTE) and model.was_sent("I helped.")
    assert {request.script for request in model.requests if MESSAGE in request.text} <= {prompt, None}
    assert (run["goal"], run["last_said"], run["rejected"]) == (prompt, "Heard 1 message.", 0)
    assert [message["state"] for message in run["messages"]] == ["delivered"]
    assert {approval["state"] for approval in daemon.approvals(questions=1)} == {"settled"}
    if cells["question"] == NO:
        assert all(agent.question("", [])[0] not in request.tools for request in model.requests)

    entries = [entry for _, entry in timeline(daemon, run)]
    said = [entry.detail for entry in entries if entry.role == "said" and not entry.task]
    assert said == ["I begin.", "Heard 1 message."]
    calls = {entry.arguments.get("command"): entry for entry in entries if entry.role == "call"}
    assert calls["touch nested"].task and not calls["touch allowed"].task
    assert calls["touch nested"].parent or any(entry.delegates for entry in entries)
    check_the_tokens(agent, daemon, cells)


def check_the_tokens(agent, daemon, cells):
    """A lower bound leaves out only the calls that an agent makes on the side, such as for a title."""

    def counted():
        run = daemon.runs()[-1]
        names = ("input_tokens", "cache_read_tokens", "output_tokens")
        return [run[name] for name in names]

    soon(lambda: counted() == list(agent.model.served(side_calls=cells["tokens"] == YES).values()))
    run = daemon.runs()[-1]
    assert run["usage_partial"] == (cells["tokens"] == LOWER_BOUND)
    assert run["model"].endswith(agent.model_name)
    assert run["usd"] == pytest.approx(USD_PER_CALL * run["input_tokens"] / INPUT_TOKENS)


def check_the_cancel(agent, cells, prompt):
    assert not agent.model.was_sent(SECRET) and "cancelled" not in made(agent)
    assert (agent.model.steps_left(prompt) == 0) == (cells["cancel"] == DENIES_CALLS)


def tell_the_idle_session(agent, daemon, cells, terminal):
    tell(daemon, IDLE_MESSAGE)
    if cells["message when idle"] == NEXT_PROMPT:
        assert "next prompt" in daemon.runs()[-1]["reads_messages"]
        terminal.enter(agent.script())
    run_with(daemon, needs="prompt", last_said="Done.")
    assert agent.model.was_sent(IDLE_MESSAGE)
    soon(lambda: [message["state"] for message in daemon.runs()[-1]["messages"]] == ["delivered"] * 2)


def decide_a_plan(agent, daemon, terminal):
    terminal.enter(agent.script(*agent.planning("1. Add the column."), Say("I am building.")))
    for allow in (False, True):
        [plan] = soon(lambda: daemon.approvals(state="pending"))
        assert plan["class"] == "plan" and "1. Add the column." in plan["input"]["plan"]
        daemon.decide(plan["approval"], allow, note="" if allow else "Add an index too.")
    run_with(daemon, needs="prompt", last_said="I am building.")
    assert agent.model.was_sent("Add an index too.")


def compact(agent, daemon, terminal):
    """The call that writes the summary may go uncounted, but nothing is forgotten or counts twice."""

    def uncounted():
        return agent.model.served()["input_tokens"] - daemon.runs()[-1]["input_tokens"]

    before, calls = uncounted(), len(agent.model.requests)
    terminal.enter(agent.compact_command)
    soon(lambda: len(agent.model.requests) > calls)
    terminal.expect(agent.compacted)
    terminal.enter(agent.script(Say("I remember.")))
    run_with(daemon, needs="prompt", last_said="I remember.")
    others = len(agent.model.requests) - calls - 1
    soon(lambda: 0 <= uncounted() <= before + others * INPUT_TOKENS)


def pass_a_budget(agent, daemon, terminal, config):
    """Within one turn, a rule stops allowing the run's calls."""
    config(f"{SETTINGS}[[budget]]\nusd = {daemon.runs()[-1]['usd'] + 1.5 * USD_PER_CALL}")
    daemon.restart()
    run_with(daemon, connected=True)
    terminal.enter(agent.script(*[Shell("touch harmless")] * 3))
    request_for(daemon, "touch harmless")
    assert "harmless" in made(agent) and daemon.runs()[-1]["budget"]["state"] == "exceeded"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", AGENTS)
def test_in_a_terminal(name, agent, daemon, config):
    cells, terminal = promised(name, "in a terminal"), agent.terminal(*agent.asking_flags)
    terminal.enter(prompt := first_prompt(agent, cells))
    decide_the_first_turn(agent, daemon, cells)
    run = run_with(daemon, needs="prompt")["run"]
    check_the_first_turn(agent, daemon, cells, prompt)
    tell_the_idle_session(agent, daemon, cells, terminal)
    if cells["plan"] == YES:
        decide_a_plan(agent, daemon, terminal)

    compact(agent, daemon, terminal)
    assert daemon.run(run)["goal"] == prompt

    terminal.enter(prompt := agent.script(Shell("touch cancelled"), Shell("cat .env"), Say("I give up.")))
    request_for(daemon, "touch cancelled")
    daemon.control(op="cancel", run=run)
    run_with(daemon, needs="prompt")
    check_the_cancel(agent, cells, prompt)

    # The cancel does not hit the next prompt, and the person can answer in the terminal.
    terminal.enter(agent.script(Shell("touch later"), Say("I went on.")))
    request_for(daemon, "touch later")
    agent.open_dialog(terminal)
    terminal.press("\r")
    run_with(daemon, needs="prompt", last_said="I went on.", pending=0, cancelled=False)

    daemon.stop()
    terminal.enter(agent.script(Shell("touch away"), Say("Nobody watched.")))
    terminal.expect(rf"(?s)(?=.*touch away).*{agent.dialog}")
    assert "away" not in made(agent)
    terminal.press("\r")
    terminal.expect("Nobody watched")
    assert made(agent) - {"edited"} == {"allowed", "nested", "later", "away"}
    daemon.start()
    run_with(daemon, last_said="Nobody watched.", pending=0, connected=True)

    # Once a run that fell silent later is lost, this one has been idle for long enough.
    silent = daemon.publisher("silent")
    silent.publish('{"type":"relay.run_started"}')
    silent.close()
    soon(lambda: daemon.run("silent")["state"] == "lost")
    assert daemon.run(run)["state"] == "running"
    pass_a_budget(agent, daemon, terminal, config)
    terminal.kill()
    soon(lambda: daemon.run(run)["state"] == "lost" and not daemon.approvals(state="pending"))


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", AGENTS)
def test_headless(name, agent, daemon):
    cells = promised(name, "headless")
    process = agent.headless(prompt := first_prompt(agent, cells), *agent.asking_flags)
    decide_the_first_turn(agent, daemon, cells)
    assert process.wait() == 0 and not agent.model.refused_hosts
    run = run_with(daemon, state="ended", outcome="success")["run"]
    check_the_first_turn(agent, daemon, cells, prompt)

    def cancel_then_read(_):
        daemon.control(op="cancel", run=run)
        return Shell("cat .env")

    prompt = agent.script(
        Shell("touch resumed"), cancel_then_read, Shell("touch cancelled"), Say("I give up.")
    )
    process = agent.headless(prompt, *agent.asking_flags, resume=run)
    resumed = request_for(daemon, "touch resumed")
    daemon.decide(resumed["approval"])
    process.wait()
    run_with(daemon, state="ended", outcome="cancelled", failed=False)
    check_the_cancel(agent, cells, prompt)
    # Nothing counts twice after a resume. An agent may not report the answer that the cancel cut short.
    missing = (
        agent.model.served(side_calls=cells["tokens"] == YES)["input_tokens"]
        - daemon.run(run)["input_tokens"]
    )
    assert missing == 0 or (missing == INPUT_TOKENS and daemon.run(run)["usage_partial"])

    daemon.stop()
    agent.headless(agent.script(Shell("touch away"), Fail()), *agent.asking_flags).wait()
    daemon.start()
    # The hooks' helper keeps its spool file for a moment after the agent exits.
    soon(lambda: agent.relay("flush", RELAY_URL=daemon.url).returncode == 0)
    soon(
        lambda: (
            [(run["state"], run["failed"]) for run in daemon.runs()] == [("ended", True), ("ended", False)]
        )
    )

    agent.add_mcp_server()
    steps = Call(agent.mcp_tool, {"command": "touch harmless"}), Shell("touch killed")
    process = agent.headless(agent.script(*steps), *agent.asking_flags)
    killed = request_for(daemon, "touch killed")["run"]
    remote = daemon.approvals(run=killed)[0]
    assert (remote["tool"], remote["class"], remote["allow"]) == ("mcp__prod__ssh_exec", "mcp", False)
    process.kill()
    soon(lambda: daemon.run(killed)["state"] == "lost" and not daemon.approvals(state="pending"))
    assert made(agent) - {"edited"} == {"allowed", "nested", "resumed"}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", ["codex", "copilot"])
def test_with_the_headless_option_each_call_is_asked_for_once(name, make_agent, start_daemon):
    """test_claude_code.py has the same for Claude Code. The other two always ask before a call."""
    agent, daemon = make_agent(name), start_daemon()
    agent.add_mcp_server()
    connect(agent, daemon, "--headless")
    harmless = Call("exec_command", {"cmd": "ls"}) if name == "codex" else Shell("ls")
    steps = harmless, Shell("touch typo"), Call(agent.mcp_tool, {"command": "uptime"})
    process = agent.headless(agent.script(*steps))
    daemon.decide(request_for(daemon, "ls")["approval"])
    typo = request_for(daemon, "touch typo")["approval"]
    daemon.control(op="edit", approval=typo, input={"command": "touch edited"})
    daemon.decide(request_for(daemon, "uptime")["approval"])
    assert process.wait() == 0 and made(agent) == {"edited", "prod"} and len(daemon.approvals()) == 3
