"""Questions, plans, edits, idle runs and messages on the page, and the drafts of all of them."""

from playwright.sync_api import expect

from tests.server.dashboard.browser import PHONE
from tests.server.dashboard.support import ALLOW, SEND, agent_asking, button, card, turn
from tests.support import ask, line, needs, until

pytestmark = needs("chromium")

READS = "It reads a message before its next step."
QUESTIONS = [
    {"text": "Which database?", "options": ["Postgres", "SQLite"], "descriptions": ["A server", "One file"]},
    {"text": "Which checks?", "options": ["lint", "types", "tests"], "multiple": True},
    {"text": "Which colour?", "options": ["red"]},
]


def plan(id, text):
    call = {"id": id, "tool": "ExitPlanMode", "class": "plan", "input": {"plan": text}}
    return line(type="relay.approval_requested", **call)


def test_questions_take_options_and_words_and_a_plan_is_shown_whole(daemon, visit):
    agent, long_plan = daemon.publisher(), "# Plan\n\n" + "A step.\n" * 1500 + "The last step."
    agent.publish(
        line(type="relay.question_asked", id="q", questions=QUESTIONS),
        plan("long", long_plan),
        plan("short", "Do less."),
    )
    page = visit(daemon, **PHONE)
    expect(page).to_have_title("(3) Inbox · relay")
    asking = card(page, "Which database?")
    for role, name in (("radio", "SQLite One file"), ("radio", "red"), ("checkbox", "tests")):
        asking.get_by_role(role, name=name).tap()
    asking.get_by_role("checkbox", name="lint").tap()
    page.reload()
    asking.get_by_role("group", name="checks").get_by_role("textbox").fill("a fuzzer")
    asking.get_by_role("group", name="colour").get_by_role("textbox").fill("blue\nor green")
    button(asking, "Answer").tap()
    answers = [["SQLite"], ["lint", "tests", "a fuzzer"], ["blue\nor green"]]
    assert agent.expect(op="answered")["answers"] == answers
    expect(asking.get_by_role("status")).to_contain_text("Answered by you")

    planning = card(page, "The last step.")
    assert planning.locator(".plan").text_content() == long_plan
    button(planning, "Remarks").tap()
    planning.get_by_label("Remarks on the plan").fill("Too long.")
    button(planning, "Send back").tap()
    assert agent.expect(op="decision", id="long", allow=False)["note"] == "Too long."
    button(card(page, "Do less."), "Accept the plan").tap()
    agent.expect(op="decision", id="short", allow=True)


def test_an_edit_is_seen_as_a_diff_before_it_is_sent_and_both_are_kept(daemon, visit):
    call = {"id": "a", "tool": "shell", "input": {"command": "cd a\nmake deploy\nls\nexit", "env": {"A": 1}}}
    labels = {"label.project": "shop"}
    agent = daemon.publisher("7c1e5a52-3b0d-4f6e-9a41-d28f60b9c3e7", **labels)
    agent.publish(
        line(type="relay.prompt", text="Fix the cart"),
        line(type="relay.approval_requested", **call, editable=["command", "env"], subagent="tester"),
        ask("fixed", "make fixed", caveat="It gets no note."),
    )
    page = visit(daemon)
    shown = card(page, "make deploy")
    expect(shown.locator("header")).to_contain_text("shopFix the cart")
    expect(shown).to_contain_text("subagent tester")
    expect(card(page, "make fixed")).to_contain_text("It gets no note.")
    expect(button(card(page, "make fixed"), "Edit")).to_have_count(0)

    page.keyboard.type("je")
    edited = "cd a\nmake test\nls\nexit 1"
    shown.get_by_label("Edit command").fill(edited)
    expect(shown.get_by_role("deletion")).to_have_text(["- make deploy", "- exit"])
    expect(shown.get_by_role("insertion")).to_have_text(["+ make test", "+ exit 1"])
    shown.get_by_label("Edit env").fill("{A: 2}")
    expect(shown.get_by_role("alert")).to_contain_text("env is not valid JSON")
    expect(button(shown, "Allow as edited")).to_be_disabled()
    shown.get_by_label("Edit env").fill('{"A": 2}')
    expect(button(shown, "Allow for this run")).to_be_disabled()
    for key in ("Escape", ALLOW):
        page.keyboard.press(key)
    assert agent.expect(op="edited")["input"] == {"command": edited, "env": {"A": 2}}
    expect(shown.get_by_role("status")).to_contain_text("Edited and allowed by you")

    shown.locator("header a[href*=approvals]").click()
    page.reload()
    expect(page.locator("article pre")).to_contain_text("make deploy")
    expect(page.get_by_role("insertion")).to_have_text(["+ make test", "+ exit 1", '+   "A": 2'])


def test_an_idle_run_shows_its_last_words_and_takes_a_reply_or_a_dismissal(daemon, visit):
    agent, deaf = daemon.publisher("talks", takes="messages"), daemon.publisher("deaf")
    agent.publish(line(type="relay.attached", reads_messages=READS), *turn("Fix it", "Shall I push?"))
    deaf.publish(*turn("Look", "Nothing to do."))
    agent_asking(daemon, "asks")
    page = visit(daemon)
    expect(page).to_have_title("(3) Inbox · relay")
    assert len(daemon.runs(needs="any")) == 3
    expect(page.get_by_role("article")).to_contain_text(["make deploy", READS, "It takes no messages"])

    page.keyboard.type("jjmYes.\nUse a new branch.")
    page.keyboard.press(SEND)
    message = agent.expect(op="message", text="Yes.\nUse a new branch.")
    expect(card(page, "Shall I push?").locator(".message .pill")).to_have_text("sent")
    expect(page.get_by_label("Reply to the agent")).to_be_empty()
    agent.publish(line(type="relay.message_delivered", message=message["seq"]))
    expect(card(page, "Shall I push?").get_by_role("status")).to_contain_text("back to workarrived")

    page.keyboard.type("x \n")
    assert daemon.run("deaf")["needs"] == "prompt"
    page.keyboard.press(SEND)
    expect(card(page, "Nothing to do.")).to_contain_text("Dismissed until it next speaks")
    expect(page).to_have_title("(1) Inbox · relay")
    deaf.publish(*turn("Look again", "Found it."))
    expect(card(page, "Found it.")).to_be_visible()

    agent.publish(*turn("Go on", "Anything else?"))
    again = card(page, "Anything else?")
    again.get_by_role("textbox").fill("One more thing.")
    agent.publish(line(type="relay.prompt", text="typed in its terminal"))
    expect(again).to_contain_text("It went back to work")
    button(again, "Send").click()
    agent.expect(op="message", text="One more thing.")

    page.evaluate("location.hash = '#/runs/talks'")
    messages = page.get_by_role("region", name="Messages")
    messages.get_by_label("Message to the agent").fill("And stop.")
    button(messages, "Send").click()
    agent.expect(op="message", text="And stop.")
    agent.publish(line(type="relay.run_ended"))
    expect(messages.locator(".pill")).to_have_text(["not confirmed", "not confirmed", "arrived"])


def test_an_idle_card_says_why_the_turn_failed_until_a_later_turn_ends_well(daemon, visit):
    agent, error = daemon.publisher(), "<b>429</b>: out of credit"
    agent.publish(*turn("Fix it", "Looking.")[:2], line(type="relay.turn_ended", failed=True, error=error))
    page = visit(daemon)
    expect(card(page, "Looking.")).to_contain_text(f"The turn failed: {error}")
    agent.publish(*turn("Try again", "Fixed."))
    expect(card(page, "Fixed.")).to_be_visible()
    expect(card(page, "Fixed.")).not_to_contain_text("failed")


def test_a_draft_outlives_a_merge_a_reload_and_being_beaten_and_is_never_cut(daemon, visit):
    first = agent_asking(daemon, "first")
    page = visit(daemon)
    expect(button(page, "Allow")).to_be_enabled()
    page.keyboard.type("jdone\ntwo")
    second = agent_asking(daemon, "second")
    expect(page.get_by_role("article")).to_have_count(2)
    for key in ("Escape", "c", "o"):
        page.keyboard.press(key)
    note = page.get_by_label("Note for the agent")
    expect(page.get_by_text("Timeline")).to_be_visible()
    page.go_back()
    page.reload()
    expect(note).to_have_value("one\ntwo")

    note.fill("\N{GRINNING FACE}" * 10_001)
    expect(page.get_by_text("1 character too long")).to_be_visible()
    expect(button(card(page, "first"), "Deny")).to_be_disabled()
    note.fill("wait ")
    daemon.decide(first.asked, True)
    expect(card(page, "first")).to_contain_text("Allowed by local")
    page.keyboard.type("just a moment")
    button(page, "Tidy up").click()
    expect(page.get_by_text("1 draft that you did not send")).to_be_visible()
    expect(page.get_by_text("wait just a moment")).to_be_visible()

    button(page, "Deny").click()
    assert second.expect(op="decision")["note"] == ""
    button(page, "Discard").click()
    until(lambda: ":drafts" not in page.evaluate("Object.keys(localStorage).join()"))
