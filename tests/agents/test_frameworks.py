"""The examples for Python frameworks, with the real packages."""

import sys
from importlib.util import find_spec

import pytest

from tests.agents.processes import Headless
from tests.agents.programs import KEY
from tests.agents.script import Call, Say
from tests.support import ROOT, until

EXAMPLES = {
    "openai_agents_run.py": ("agents", "shell"),
    "claude_agent_sdk_run.py": ("claude_agent_sdk", "Bash"),
}


@pytest.fixture(params=EXAMPLES)
def example(request, make_agent, model, daemon):
    """Starts the example on some commands, and returns its process and its folder."""
    package, tool = EXAMPLES[request.param]
    # Claude Code's home and settings serve the SDK too.
    agent = make_agent("claude-code")
    if not find_spec(package):
        pytest.skip(f"needs the package {package}: run `make test-agents`")
    variables = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": KEY, "RELAY_URL": daemon.url}
    environment = agent.environment | variables | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}

    def start(*commands):
        calls = [Call(tool, {"command": command}, "I will try this.") for command in commands]
        command = [
            sys.executable,
            str(ROOT / "examples" / request.param),
            model.script(*calls, Say("All done.")),
        ]
        agent.started.append(Headless(command, agent.project, environment, agent.directory / "example.log"))
        return agent.started[-1], agent.project

    return start


def pending(daemon):
    return until(lambda: daemon.approvals(state="pending"), 120)[0]


def test_an_example_asks_counts_and_has_a_timeline(example, model, daemon):
    process, project = example("touch allowed", "touch denied")
    daemon.decide(pending(daemon)["approval"])
    daemon.decide(pending(daemon)["approval"], allow=False, note="Use a branch.")
    assert process.wait() == 0 and "All done." in process.text
    assert (project / "allowed").exists() and not (project / "denied").exists()
    assert model.was_sent("Use a branch.") and not model.refused_hosts
    (run,) = daemon.runs()
    counts = (run["input_tokens"], run["cache_read_tokens"], run["output_tokens"])
    assert counts == tuple(model.served().values()) and run["usd"] > 0
    assert (run["goal"], run["outcome"], run["last_said"]) == ("Follow script 1.", "success", "All done.")
    events = [record["event"] for record in daemon.records(kind="event")]
    steps = [(e["type"], e.get("ok")) for e in events if e["type"].startswith(("relay.said", "relay.tool"))]
    said, call = ("relay.said", None), ("relay.tool_call", None)
    assert steps == [said, call, ("relay.tool_result", True), said, call, ("relay.tool_result", False), said]


def test_an_example_stops_when_it_is_cancelled(example, daemon):
    process, project = example("touch first", "touch second")
    run = pending(daemon)["run"]
    daemon.control(op="cancel", run=run)
    assert process.wait() == 0
    assert daemon.run(run)["outcome"] == "cancelled" and not list(project.glob("[fs]*"))
