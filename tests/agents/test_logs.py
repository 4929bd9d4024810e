"""What real agents log, sent with `relay send`, adds up to what the model served."""

import pytest

from tests.agents.script import Say, Shell, Subagent
from tests.support import until

JSON_OUTPUT = {
    "claude-code": ["--output-format", "stream-json", "--verbose"],
    "codex": ["--json"],
    "gemini": ["--output-format", "stream-json"],
    "opencode": ["--format", "json"],
}


def work(agent, *steps, flags=(), resume=None):
    """One process, of whose output the JSON lines are kept in a file."""
    prompt = agent.script(*steps, Say("All done."))
    process = agent.headless(prompt, *JSON_OUTPUT[agent.name], *flags, resume=resume)
    assert process.wait() == 0
    rows = [row + "\n" for row in process.text.split("\n") if row.startswith("{")]
    (path := agent.directory / f"output{len(agent.started)}.jsonl").write_text("".join(rows))
    return path


def imported(daemon, agent, *paths):
    """The runs that these files make, oldest first."""
    result = agent.relay("send", "--history", *paths, RELAY_URL=daemon.url)
    assert result.returncode == 0, result.stderr
    until(lambda: all(run["state"] == "ended" for run in daemon.runs()))
    runs = sorted(daemon.runs(), key=lambda run: run["last_at"])
    assert {(run["labels"]["harness"], run["outcome"], run["last_said"]) for run in runs} == {
        (agent.name, "success", "All done.")
    }
    return runs


def totals(runs):
    names = {
        "input_tokens": "input_tokens",
        "cached_tokens": "cache_read_tokens",
        "output_tokens": "output_tokens",
    }
    return {served: sum(run[name] for run in runs) for served, name in names.items()}


def test_claude_code_with_a_subagent_a_resume_and_a_fork(make_agent, model, start_daemon):
    agent, of_output, of_transcripts = make_agent("claude-code"), start_daemon(), start_daemon()
    first = work(agent, Shell("ls"), Subagent(Say("All is well.")))
    session = imported(of_output, agent, first)[0]["run"]
    later = [work(agent, resume=session), work(agent, resume=session, flags=["--fork-session"])]
    transcripts = agent.home / ".claude/projects"
    for runs in (imported(of_output, agent, *later), imported(of_transcripts, agent, transcripts)):
        assert totals(runs) == model.served()
        assert [run["model"] for run in runs] == [agent.model_name] * 2
    both = imported(of_output, agent, transcripts)
    assert totals(both) == model.served() and both[0]["goal"] == "Follow script 2."


def test_codex_with_a_resume_and_a_subagent(make_agent, model, start_daemon):
    agent, of_output, of_rollouts = make_agent("codex"), start_daemon(), start_daemon()
    (run,) = imported(of_output, agent, work(agent))
    assert totals([run]) == model.served() and not run["usage_partial"]
    resumed = work(agent, Subagent(Say("All is well.")), resume=run["run"])
    assert imported(of_output, agent, resumed)[0]["usage_partial"]
    for daemon in (of_rollouts, of_output):
        (run,) = imported(daemon, agent, agent.home / ".codex/sessions")
        assert totals([run]) == model.served()
        assert (run["goal"], run["model"]) == ("Follow script 1.", agent.model_name)


@pytest.mark.parametrize("name", ["gemini", "opencode"])
def test_the_output_of_one_process(name, make_agent, model, daemon):
    agent, whole = make_agent(name), name == "gemini"
    (run,) = imported(daemon, agent, work(agent, *[Subagent(Say("All is well."))] * whole))
    # OpenCode leaves out the call that makes a title.
    assert totals([run]) == model.served(side_calls=whole) and run["usage_partial"] != whole
    assert run["usd"] > 0
