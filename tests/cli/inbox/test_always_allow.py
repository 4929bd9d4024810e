from tests.cli.inbox.terminal import ALWAYS, DOWN, ESCAPE, NO, REACH, TICK, TIME, YES
from tests.server.dashboard.support import agent_asking
from tests.server.policy.support import add_rule, rules

SHOP = {"project": "shop"}


def test_the_ticked_rules_are_added_with_the_allow_and_decide_what_waits(daemon, open_inbox):
    agent = agent_asking(daemon, "r1", "mypy src | tail -3 && rm -r out", SHOP)
    covered = agent_asking(daemon, "r2", "mypy tests")
    inbox = open_inbox(daemon)
    inbox.sees("Ctrl-A always")
    add_rule(daemon, command="tail", chains=True)
    inbox.sees("No rule allows `mypy src` or `rm -r out`.")
    inbox.type(ALWAYS)
    inbox.sees("the project shop, with no time limit", "> [x] commands that begin with mypy", "add 1 rule")
    inbox.sees("[ ] exactly the command rm -r out", "Take care: rm changes or deletes files.")
    inbox.type(REACH + TIME + DOWN + TICK)
    inbox.press(YES, "all runs of the token local, for 1 hour", "(1 waiting now)", "allow and add 2 rules")
    agent.expect(op="decision", allow=True, how="person", scope="once")
    covered.expect(op="decision", allow=True, how="rule")
    inbox.sees("added the rules mypy, rm -r out")
    assert rules(daemon)["mypy"]["runs"] == "token local" and rules(daemon)["mypy"]["expires_at"]


def test_going_back_or_denying_adds_no_rule_and_a_card_says_why_none_can_be_made(daemon, open_inbox):
    commands = ("mypy", "pytest", "make > out", "curl -u [masked]")
    first, second, *_ = (agent_asking(daemon, f"r{n}", command) for n, command in enumerate(commands))
    inbox = open_inbox(daemon)
    inbox.sees("Ctrl-A always")
    inbox.type(ALWAYS)
    inbox.sees("Always allow for this run")
    inbox.type(ESCAPE)
    inbox.press(YES, "Ctrl-A always")
    first.expect(op="decision", allow=True)
    inbox.sees("command: pytest")
    inbox.type(ALWAYS)
    inbox.press(NO, "add 1 rule")
    second.expect(op="decision", allow=False)
    inbox.sees("make > out")
    inbox.type(ALWAYS)
    assert "Ctrl-Y" not in inbox.sees("No rule can allow this", "Esc back")
    inbox.type("\t")
    assert "Ctrl-A" not in inbox.sees("A secret in this call was masked")
    assert rules(daemon) == {}
