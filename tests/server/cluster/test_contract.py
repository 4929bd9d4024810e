"""The single-node contract tests again, against a node of a cluster. A second node must end up the same."""

import pytest

from tests.server.api.test_approvals import *  # noqa: F403
from tests.server.api.test_http import *  # noqa: F403
from tests.server.api.test_publishing import *  # noqa: F403
from tests.server.api.test_watching import *  # noqa: F403
from tests.server.cluster.support import same_journals
from tests.support import needs

pytestmark = needs("nats-server")


@pytest.fixture
def start_daemon(start_node):
    started = []

    def start(*flags):
        started.append(start_node(*flags))
        return started[-1]

    yield start
    same_journals(*started, start_node())
