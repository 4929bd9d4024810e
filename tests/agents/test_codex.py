"""What only Codex does. The other tests bypass its review of hooks, and this one goes through it."""

import pytest

from tests.agents.script import Say, Shell
from tests.agents.watching import connect, made, request_for, run_with


@pytest.mark.timeout(400)
def test_the_person_trusts_the_hooks_and_the_doctor_knows_whether_they_have(make_agent, daemon):
    agent = connect(make_agent("codex"), daemon)
    doctor = agent.relay("doctor")
    assert doctor.returncode == 1 and "Codex does not trust its hooks yet" in doctor.stdout

    ready, agent.ready, agent.terminal_command = agent.ready, r"2\. Trust all", lambda: ["codex"]
    terminal = agent.terminal()
    terminal.press("2")
    terminal.press("\r")
    terminal.expect(ready)
    terminal.enter(agent.script(Shell("touch trusted"), Say("That is all.")))
    daemon.decide(request_for(daemon, "touch trusted")["approval"])
    run_with(daemon, needs="prompt", last_said="That is all.")
    assert made(agent) == {"trusted"}

    # Connecting again changes nothing, so the trust stays.
    assert connect(agent, daemon).relay("doctor").returncode == 0
