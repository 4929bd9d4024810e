import termios

from tests.cli.inbox.terminal import APART, CLEAR, EDIT, NO, PAGE_DOWN, QUIT, REACH, YES, pasted
from tests.cli.test_talking_back import agent_idle, agent_unsure
from tests.server.dashboard.support import agent_asking, settled
from tests.server.support import issue
from tests.support import PATIENCE_SECONDS, line


def test_calls_are_answered_oldest_first_and_identical_ones_together(daemon, open_inbox):
    first = agent_asking(daemon, "first", "ls \x1b[2K\u202e\rrm", scopes={"run": "every later ls"})
    alike = [agent_asking(daemon, f"alike{n}", "make") for n in range(2)]
    inbox = open_inbox(daemon)
    inbox.sees("3 waiting: 3 calls", "ls <U+001B>[2K<U+202E><U+000D>rm", "Ctrl-R for this run")
    inbox.type(REACH)
    inbox.press(YES, "covers every later ls", "Ctrl-Y allow for this run")
    assert first.expect(op="decision", allow=True)["scope"] == "run"
    first.publish(settled())
    inbox.sees(f"allowed {first.asked}: confirmed by the agent", "Ctrl-Y allow all 2")

    late = agent_asking(daemon, "late", "make")
    inbox.type("not now,\rand not like that")
    inbox.press(NO, "3 waiting", "like that", "deny all 2")
    for agent in alike:
        assert agent.expect(op="decision", allow=False)["note"] == "not now,\nand not like that"
    assert "like that" not in inbox.sees("run late", "1 waiting")
    inbox.type("half a thought" + QUIT)
    inbox.sees(f"your draft for {late.asked}: half a thought")
    assert inbox.process.wait(PATIENCE_SECONDS) == 0
    assert termios.tcgetattr(inbox.device)[3] & termios.ECHO


def test_an_edit_a_plan_a_question_and_idle_runs_wait_in_one_inbox(daemon, open_inbox):
    idle, deaf = agent_idle(daemon), agent_idle(daemon, "deaf", "All done.", takes="")
    call, unsure = agent_asking(daemon, "call", editable=["command"]), agent_unsure(daemon)
    plan = {"type": "relay.approval_requested", "id": "p", "tool": "ExitPlanMode", "class": "plan"}
    (planner := daemon.publisher("planner")).publish(line(**plan, input={"plan": "1. Test\n2. Ship"}))
    inbox = open_inbox(daemon)
    inbox.sees("5 waiting: 1 call, 2 idle runs, 1 plan, 1 question", "Ctrl-E edit")
    assert len(daemon.runs(needs="any")) == daemon.metric("relay_runs_needing") == 5

    inbox.type(EDIT + CLEAR + "make staging")
    inbox.press(YES, "- make deploy", "+ make staging")
    inbox.press(YES, "Ctrl-Y again")
    assert call.expect(op="edited")["input"] == {"command": "make staging"}

    inbox.press(YES, "1: Postgres (a server)")
    inbox.sees("Type it in the box first")
    inbox.type("2")
    inbox.press(YES, "Answer 1 of 2: SQLite")
    inbox.sees("Which checks?")
    inbox.type("3, 1")
    inbox.press(YES, "Answer 2 of 2: tests, lint")
    assert unsure.expect(op="answered")["answers"] == [["SQLite"], ["tests", "lint"]]

    inbox.sees("2. Ship", "Ctrl-Y accept")
    inbox.type("Ship last")
    inbox.press(NO, "Ship last", "Ctrl-N send back")
    assert planner.expect(op="decision", allow=False)["note"] == "Ship last"

    inbox.sees("said: Shall I push?")
    inbox.type(pasted("Yes.\rUse $(a new branch)."))
    inbox.press(YES, "a new branch")
    message = idle.expect(op="message", text="Yes.\nUse $(a new branch).")
    inbox.sees("2 idle runs (1 replied to)", "replied to idle: the agent has not read it yet")
    idle.publish(line(type="relay.message_delivered", message=message["seq"]))
    inbox.press(NO, "replied to idle: the agent has it", "All done.", "takes no messages")
    inbox.sees("Nothing waits", "dismissed deaf")
    assert daemon.runs(needs="any") == []
    failure = line(type="relay.turn_ended", failed=True, error="out of credit")
    deaf.publish(line(type="relay.said", text="One more thing."), failure)
    inbox.sees("1 waiting", "One more thing.", "error: out of credit")


def test_a_run_whose_reply_is_never_confirmed_comes_back(start_daemon, open_inbox):
    daemon = start_daemon("--message-timeout", "3s")
    agent_idle(daemon)
    inbox = open_inbox(daemon)
    inbox.sees("Shall I push?")
    daemon.control(op="tell", run="idle", text="Yes, do.")
    inbox.sees("1 waiting: 1 idle run", "never confirmed its last message: Yes, do.", "Ctrl-Y send")


def test_the_inbox_outlasts_a_restart_keeps_drafts_and_says_who_answered_first(daemon, open_inbox):
    agent_asking(daemon, "unlabelled", "make other")
    agents = [agent_asking(daemon, f"r{n}", labels={"team": "a"}) for n in range(2)]
    inbox = open_inbox(daemon, "--label", "team=a")
    inbox.sees("2 waiting", "Ctrl-O one by one")
    inbox.type(APART + "my note\t")
    inbox.wait(lambda: "run r1" in inbox.text and "run r0" not in inbox.text and "my note" not in inbox.text)
    inbox.type("\t")
    inbox.sees("run r0", "my note")
    daemon.kill()
    inbox.wait(lambda: "Not up to date" in inbox.text and "Ctrl-Y" not in inbox.text)
    daemon.start()
    daemon.decide(agents[0].asked, False)
    inbox.sees(f"{agents[0].asked} was denied by local", "run r0", "my note")
    inbox.type("\t")
    inbox.press(YES, "run r1", "Your draft: my note")
    inbox.sees(f"allowed {agents[1].asked}: the agent is offline")


def test_a_request_cannot_reach_the_margin_or_be_allowed_unseen_unsaid(daemon, open_inbox):
    posing = "7  pending  shell  run other"
    agent = agent_asking(daemon, "r1", "ls" + "\n" * 15 + "\t界" * 30 + " " * 200 + posing + "; rm -rf ~")
    inbox = open_inbox(daemon)
    inbox.press(YES, "command: ls", "lines 1 to 11 of 22")
    assert "rm -rf" not in inbox.sees("You have not seen 11 lines")
    inbox.type(PAGE_DOWN)
    rows = inbox.sees("lines 12 to 22 of 22").split("\n")[3:14]
    assert all(row.startswith(("  │", "  ┆")) for row in rows) and posing in "".join(row[4:] for row in rows)
    inbox.press(NO)
    assert not agent.expect(op="decision")["allow"]


def test_the_inbox_needs_a_terminal_and_a_token_that_may_decide(start_daemon, open_inbox):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "decide")
    refused = daemon.cli("inbox", input=b"a\n")
    assert refused.returncode == 2 and b"needs a terminal" in refused.stderr
    daemon.token = issue(daemon, "view")
    open_inbox(daemon, "--url", daemon.url).sees("may view, not decide")


def test_identical_calls_say_in_which_directory_each_would_run(daemon, open_inbox):
    for name in ("shop", "blog"):
        agent_asking(daemon, name, "rm -r build", directory=f"/srv/{name}")
    assert "in /srv/blog" in open_inbox(daemon).sees("in: /srv/shop", "allow all 2")
