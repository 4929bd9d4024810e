import os

import pytest

from tests.agents.model import Model
from tests.agents.programs import AGENTS, MODULES

# avatar-harness needs a newer Python than the relay does, so it is tested only where one is named.
collect_ignore = [] if os.environ.get("AVATAR_PYTHON") else ["test_avatar.py"]


@pytest.fixture
def model():
    model = Model()
    yield model
    model.close()


@pytest.fixture
def make_agent(model, tmp_path_factory):
    """Makes an agent by its name. What it started ends with the test."""
    if not MODULES.exists():
        pytest.skip("needs the real agents: run `make install-agents`")
    made = []

    def make(name):
        made.append(AGENTS[name](tmp_path_factory.mktemp("a"), model))
        return made[-1]

    yield make
    for agent in made:
        agent.close()
