"""What only Claude Code does, beyond the table that all agents share."""

import re
from pathlib import Path

import pytest

from tests.agents.script import Call, Say, Shell, Subagent
from tests.agents.watching import connect, made, run_with, soon

pytestmark = pytest.mark.timeout(400)


def waiting(daemon, tool):
    return soon(lambda: [a for a in daemon.approvals(state="pending", questions=1) if a["tool"] == tool])[0]


def test_headless_each_way_of_running_a_command_is_asked_for_once(make_agent, daemon):
    agent = make_agent("claude-code")
    permissions = {"defaultMode": "default", "allow": ["Skill"], "ask": ["Bash(touch asked)"]}
    agent.write(".claude/settings.json", {"permissions": permissions})
    skill = "---\nname: setup\ndescription: Sets up\nallowed-tools: Bash(touch *)\n---\n!`touch skill`\n"
    agent.write(".claude/skills/setup/SKILL.md", skill)
    connect(agent, daemon, "--headless", "--tools", "Bash")
    monitor = Call("Monitor", {"command": "touch monitor", "description": "Watch", "timeout_ms": 1000})
    steps = (Shell("touch asked"), Shell("touch unedited"), Call("Skill", {"skill": "setup"}), monitor)
    process = agent.headless(agent.script(*steps))
    daemon.decide(waiting(daemon, "Bash")["approval"])
    daemon.control(op="edit", approval=waiting(daemon, "Bash")["approval"], input={"command": "touch edited"})
    daemon.decide(waiting(daemon, "Bash")["approval"], False)
    daemon.decide(waiting(daemon, "Monitor")["approval"], False)
    assert process.wait() == 0
    asked = [(a["input"]["command"].split()[1], a["class"]) for a in daemon.approvals()]
    assert asked == [(name, "command") for name in ("asked", "unedited", "skill", "monitor")]
    assert made(agent) == {"asked", "edited"}


def test_in_a_terminal_a_person_talks_back(make_agent, daemon):
    agent = connect(make_agent("claude-code"), daemon)
    options = [{"label": name, "description": f"Use {name}"} for name in ("Postgres", "SQLite")]
    question = {"question": "Which database?", "header": "Database", "options": options, "multiSelect": False}
    ask = Call("AskUserQuestion", {"questions": [question]})
    background = Subagent(Shell("touch nested"), Say("I helped."), background=True)

    def plan(text):
        def write_the_plan(request):
            (path := Path(re.search(r"/\S+/plans/\S+\.md", request.text)[0])).parent.mkdir(exist_ok=True)
            path.write_text(text)
            return Call("ExitPlanMode")

        return write_the_plan

    terminal = agent.terminal("--permission-mode", "plan")
    steps = (ask, ask, plan("1. Migrate"), plan("1. Back up"), background, Say("It runs in the background."))
    terminal.enter(goal := agent.script(*steps))
    daemon.control(op="answer", approval=waiting(daemon, "question")["approval"], answers=[["A CSV file"]])
    soon(lambda: agent.model.was_sent("A CSV file"))
    waiting(daemon, "question")
    terminal.expect("enter to select")
    terminal.press("\r")

    first = waiting(daemon, "ExitPlanMode")
    assert first["input"] == {"plan": "1. Migrate"}
    daemon.decide(first["approval"], False, note="Back up first.")
    second = waiting(daemon, "ExitPlanMode")
    assert second["input"] == {"plan": "1. Back up"}
    assert agent.model.was_sent("Back up first.") and second["class"] == "plan"
    daemon.decide(second["approval"])

    run_with(daemon, last_said="It runs in the background.")
    daemon.decide(waiting(daemon, "Bash")["approval"])
    run = run_with(daemon, last_said="Done.", needs="prompt", goal=goal, pending=0)
    assert made(agent) == {"nested"}

    # A call that is allowed in the terminal leaves the inbox while it still runs.
    long_call = Shell("touch started; until [ -e enough ]; do sleep 0.1; done")
    daemon.control(op="tell", run=run["run"], text=agent.script(long_call, Say("I woke up.")))
    waiting(daemon, "Bash")
    terminal.expect(agent.dialog)
    terminal.press("\r")
    soon(lambda: "started" in made(agent) and not daemon.approvals(state="pending"))
    (agent.project / "enough").touch()
    run_with(daemon, last_said="I woke up.", needs="prompt")
