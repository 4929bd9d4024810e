"""The example, with the real avatar-harness. AVATAR_PYTHON names a Python that has it and this package."""

import os

import pytest

from tests.agents.processes import Headless
from tests.agents.watching import request_for, run_with, timeline
from tests.support import ROOT


@pytest.fixture
def session(daemon, tmp_path):
    command = [os.environ["AVATAR_PYTHON"], ROOT / "examples/avatar_session.py"]
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "RELAY_URL": daemon.url}
    yield (process := Headless(command, tmp_path, environment, tmp_path / "output.log"))
    print(process.text)
    process.kill()


@pytest.mark.parametrize("allow", [True, False])
def test_a_decision_reaches_the_call_across_a_restart(daemon, session, allow):
    request = request_for(daemon, "cat greeting.txt")
    daemon.restart().decide(request["approval"], allow)
    assert session.wait() == 0
    run = run_with(daemon, outcome="success", rejected=0)
    commands = [entry.arguments.get("command") for _, entry in timeline(daemon, run) if entry.role == "call"]
    assert ("cat greeting.txt" in commands) == allow
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", allow)]


def test_a_cancel_ends_the_run_as_cancelled(daemon, session):
    daemon.control(op="cancel", run=request_for(daemon, "cat greeting.txt")["run"])
    assert session.wait() == 0
    run_with(daemon, outcome="cancelled", failed=False, pending=0)
