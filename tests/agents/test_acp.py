"""What the real agents do behind `relay acp`. docs/agents/acp.md shows this table.

An agent takes seconds to start, so each test walks one session through many steps.
"""

import pytest

from tests.agents.apis import INPUT_TOKENS
from tests.agents.editor import Editor
from tests.agents.processes import Headless
from tests.agents.script import Call, Say, Shell, Subagent
from tests.agents.watching import made, request_for, run_with, soon, timeline
from tests.support import RELAY, ROOT

YES, NO, LOWER_BOUND, NEXT_TURN = "yes", "no", "lower bound", "after the turn"
COLUMNS = ("allow", "deny with a note", "subagent", "restart", "relay away", "cancel", "tokens")
COLUMNS += ("question", "message")
# Each agent's `harness` label, and its cells that are not YES.
TABLE = {
    "claude-code": ("claude-agent-acp", {}),
    "codex": ("codex-acp", {"tokens": LOWER_BOUND}),
    "gemini": (
        "gemini-cli",
        {"deny with a note": NEXT_TURN, "subagent": NO, "question": NO, "message": NEXT_TURN},
    ),
    "opencode": ("opencode", {"subagent": NO, "tokens": LOWER_BOUND, "question": NO, "message": NEXT_TURN}),
    "copilot": ("copilot", {"question": NO, "message": NEXT_TURN}),
}
CODEX_ASKS = "default_mode_request_user_input = true"
NOTE, MESSAGE = "Use a branch, please.", "Mind the $HOME `directory`."


def cells(name):
    return dict.fromkeys(COLUMNS, YES) | TABLE[name][1]


def start_headless(agent, daemon, prompt, *flags):
    command = [*RELAY, "acp", "--url", daemon.url, "--prompt", prompt, *flags, "--", *agent.acp_command]
    agent.started.append(Headless(command, agent.project, agent.environment, agent.directory / "acp.log"))
    return agent.started[-1]


def tell(daemon, text):
    assert daemon.control(op="tell", run=daemon.runs()[0]["run"], text=text)["op"] == "ok"


def rests_after(daemon, words):
    return run_with(daemon, needs="prompt", last_said=words)


def check_the_tokens(agent, run, cell):
    names = {
        "input_tokens": "input_tokens",
        "cached_tokens": "cache_read_tokens",
        "output_tokens": "output_tokens",
    }
    counted, served = {name: run[field] for name, field in names.items()}, agent.model.served()
    if cell == YES:
        assert counted == served
    else:
        assert all(0 < counted[name] <= served[name] for name in served)
    assert run["usage_partial"] == (cell == LOWER_BOUND)
    # Copilot does not name a model that is not GitHub's.
    assert agent.model_name in run["model"] or agent.name == "copilot"


def check_the_nesting(agent, daemon):
    calls = [entry for _, entry in timeline(daemon, daemon.runs()[0]) if entry.role == "call"]
    tasks = {call.arguments.get("command"): call.task for call in calls}
    assert any(call.delegates for call in calls) and not tasks["touch woken"]
    # Of a subagent, Codex passes on only the requests.
    assert agent.name == "codex" or tasks["touch nested"]


def ask_a_question(agent, daemon):
    options = [{"label": label, "description": f"Use {label}"} for label in ("Postgres", "SQLite")]
    asked = {"question": "Which database?", "header": "Database", "options": options}
    tool, more = (
        ("request_user_input", {"id": "db"})
        if agent.name == "codex"
        else ("AskUserQuestion", {"multiSelect": False})
    )
    tell(daemon, agent.script(Call(tool, {"questions": [asked | more]}), Say("I see.")))
    (request,) = soon(lambda: daemon.approvals(state="pending", questions=1))
    (question,) = request["questions"]
    assert question["text"].endswith("Which database?") and question["options"][:2] == ["Postgres", "SQLite"]
    daemon.control(op="answer", approval=request["approval"], answers=[["DuckDB, for now"]])
    rests_after(daemon, "I see.")
    assert agent.model.was_sent("DuckDB, for now")


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", TABLE)
def test_without_an_editor(name, make_agent, make_daemon):
    agent, daemon, expected = make_agent(name), make_daemon(), cells(name)
    if name == "codex":
        # Otherwise it asks questions only while it plans.
        settings = (agent.home / ".codex/config.toml").read_text()
        agent.write(".codex/config.toml", settings.replace("[features]", f"[features]\n{CODEX_ASKS}"))
    prompt = agent.script(Shell("touch allowed", "I begin."), Shell("touch denied"), Say("That is all."))
    process = start_headless(agent, daemon, prompt, "--stay", "10m")

    # The call waits while the relay is away, and across a restart.
    soon(lambda: "I begin." in process.text)
    request = request_for(daemon.start(), "touch allowed")
    assert (request["class"], request["cut"], request["labels"]["harness"]) == (
        "command",
        False,
        TABLE[name][0],
    )
    daemon.restart()
    assert not made(agent)
    daemon.decide(request["approval"])
    daemon.decide(request_for(daemon, "touch denied")["approval"], False, note=NOTE)
    run = rests_after(daemon, "Done." if expected["deny with a note"] == NEXT_TURN else "That is all.")
    assert made(agent) == {"allowed"} and agent.model.was_sent(NOTE) and not agent.model.steps_left(prompt)
    assert run["goal"] == prompt

    # A message wakes the idle session, and a second comes in mid-turn.
    steps = Shell("touch woken"), Shell("touch told")
    tell(daemon, agent.script(*steps, lambda asked: Say(f"Heard: {MESSAGE in asked.text}")))
    request = request_for(daemon, "touch woken")
    tell(daemon, MESSAGE)
    daemon.decide(request["approval"])
    daemon.decide(request_for(daemon, "touch told")["approval"])
    rests_after(daemon, "Heard: True" if expected["message"] == YES else "Done.")
    assert agent.model.requests[-1].text.count(MESSAGE) == 1

    if expected["question"] == YES:
        ask_a_question(agent, daemon)
    tell(daemon, agent.script(Subagent(Shell("touch nested"), Say("I helped.")), Say("We are done.")))
    if expected["subagent"] == YES:
        daemon.decide(request_for(daemon, "touch nested")["approval"])
    if name == "opencode":
        soon(lambda: "does not pass on a subagent's requests" in process.text)
    else:
        rests_after(daemon, "We are done.")
    assert ("nested" in made(agent)) == (expected["subagent"] == YES)
    if expected["subagent"] == YES:
        check_the_nesting(agent, daemon)
    check_the_tokens(agent, daemon.runs()[0], expected["tokens"])

    if name != "opencode":
        tell(daemon, agent.script(Shell("touch cancelled"), Say("I go on.")))
        request_for(daemon, "touch cancelled")
    daemon.control(op="cancel", run=run["run"])
    assert process.wait() == 1
    run_with(daemon, outcome="cancelled", failed=False, pending=0, rejected=0)
    assert "cancelled" not in made(agent) and not agent.model.refused_hosts


RULES = """
[[rule]]
name = "no prod"
action = "deny"
class = "mcp"
tool = "mcp__prod__*"

[[rule]]
name = "tests"
action = "allow"
command = "touch tested"
"""


def settings_of(agent):
    places = [
        *agent.project.glob(".claude/*"),
        *agent.home.glob(".claude/settings*"),
        *agent.home.glob(".codex/rules/*"),
    ]
    return {path: path.read_bytes() for path in places}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_behind_an_editor(name, make_agent, start):
    agent, daemon = make_agent(name), start(RULES, "--lost-after", "1s")
    server = agent.mcp_server | {"name": "prod", "env": []}
    editor, settings = Editor(agent, daemon).open(servers=[server]), settings_of(agent)

    # Rules decide these two. The editor sees one turn, also where the denial ended the agent's own.
    remote = Call(agent.mcp_tool, {"command": "touch tested"})
    turn = editor.prompt(agent.script(Shell("touch tested"), remote, Say("That is all.")))
    assert editor.result(turn)["stopReason"] == "end_turn" and made(agent) == {"tested"}
    rests_after(daemon, "That is all.")
    assert [(a["allow"], a["decision"]["rule"]) for a in daemon.approvals()] == [
        (True, "tests"),
        (False, "no prod"),
    ]

    # The relay answers first, and the editor's late answer is dropped. Then the editor is first.
    turn = editor.prompt(agent.script(*[Shell("touch again")] * 2, Shell("touch local"), Say("I am done.")))
    daemon.decide(request_for(daemon, "touch again")["approval"], scope="run")
    request = request_for(daemon, "touch local")
    editor.choose(editor.dialog("touch again"), "reject_once")
    editor.choose(editor.dialog("touch local"), "allow_once")
    editor.result(turn), rests_after(daemon, "I am done.")
    assert daemon.decide(request["approval"], False)["code"] == "not_pending"
    assert [a["how"] for a in daemon.approvals()[2:4]] == ["person", "rule"]
    assert made(agent) == {"tested", "again", "local"}

    daemon.stop()
    turn = editor.prompt(agent.script(Shell("touch away"), Say("Nobody watched.")))
    editor.choose(editor.dialog("touch away"), "allow_once")
    editor.result(turn), rests_after(daemon.start(), "Nobody watched.")
    assert editor.quit() == 0 and "away" in made(agent)
    before = run_with(daemon, outcome="success", pending=0)

    # The allow ended with the run, and the totals go on.
    editor = Editor(agent, daemon).open(editor.session)
    editor.prompt(agent.script(Shell("touch again"), Say("I am back.")))
    daemon.decide(request_for(daemon, "touch again")["approval"])
    run = rests_after(daemon, "I am back.")
    assert settings_of(agent) == settings and run["input_tokens"] > before["input_tokens"]
    check_the_tokens(agent, run, LOWER_BOUND)
    if name == "claude-code":
        # Each call costs the same. The turn made two, and perhaps a third for a title.
        each = before["usd"] * INPUT_TOKENS / before["input_tokens"]
        assert round((run["usd"] - before["usd"]) / each, 3) in (2, 3)
    editor.kill()
    run_with(daemon, state="lost")


@pytest.mark.timeout(400)
def test_copilots_running_total_counts_once_across_a_resume(make_agent, daemon):
    agent, session = make_agent("copilot"), None
    for words in ("One.", "Two."):
        editor = Editor(agent, daemon).open(session)
        editor.result(editor.prompt(agent.script(Say(words))))
        check_the_tokens(agent, rests_after(daemon, words), YES)
        session, _ = editor.session, editor.quit()


@pytest.mark.timeout(400)
def test_claudes_plan_is_sent_back_and_then_accepted_without_loosening_its_mode(make_agent, daemon):
    agent = make_agent("claude-code")
    plans = [Call("ExitPlanMode", {"plan": text}) for text in ("Rewrite it all.", "Change one line.")]
    edit = Call("Write", {"file_path": str(agent.project / "cart.py"), "content": "total = 0"})
    process = start_headless(agent, daemon, agent.script(*plans, edit, Say("That is all.")), "--mode", "plan")

    def asked(**input):
        return soon(
            lambda: [a for a in daemon.approvals(state="pending") if input.items() <= a["input"].items()]
        )[0]

    first = asked(plan="Rewrite it all.")
    assert first["class"] == "plan"
    daemon.decide(first["approval"], False, note="Do less.")
    daemon.decide(asked(plan="Change one line.")["approval"])
    daemon.decide(asked(content="total = 0")["approval"])
    assert process.wait() == 0 and made(agent) == {"cart.py"} and agent.model.was_sent("Do less.")
    run_with(daemon, outcome="success")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("name", "mode"), [("claude-code", "auto"), ("codex", "agent")])
def test_a_default_mode_that_decides_by_itself_is_warned_of(name, mode, make_agent, daemon):
    agent = make_agent(name)
    agent.write(".claude/settings.json", {})
    agent.environment.pop("INITIAL_AGENT_MODE", None)
    process = start_headless(agent, daemon, agent.script(Say("Hello.")))
    assert process.wait() == 0 and f"in the mode {mode}," in process.text
    assert any(f"in the mode {mode}," in summary for summary, _ in timeline(daemon, daemon.runs()[0]))


def test_the_docs_show_this_table():
    rows = [("agent", *COLUMNS), ("---",) * (len(COLUMNS) + 1)]
    rows += [(f"`{label}`", *cells(name).values()) for name, (label, _) in TABLE.items()]
    assert "\n".join(f"| {' | '.join(row)} |" for row in rows) in (ROOT / "docs/agents/acp.md").read_text()
