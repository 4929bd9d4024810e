import pytest

from tests.agents.programs import AGENTS
from tests.agents.script import Say, Subagent


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_follows_a_script(name, make_agent, model):
    agent = make_agent(name)
    run = agent.headless(agent.script(Subagent(Say("All is well.")), Say("That is all.")))
    assert run.wait() == 0
    assert "That is all." in run.text and model.was_sent("All is well.")
    assert not model.refused_hosts
