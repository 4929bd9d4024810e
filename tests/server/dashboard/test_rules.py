"""Why a call waits, making rules from its card, and the Rules page."""

from playwright.sync_api import expect

from tests.server.dashboard.support import ALLOW, agent_asking, button, card, states
from tests.server.policy.support import DENY_PUSH, add_rule, decided_by_people, rules, spend
from tests.server.support import issue
from tests.support import ask, needs, until

pytestmark = needs("chromium")

SHOP = {"project": "shop"}


def test_a_card_says_why_it_waits_and_keeps_its_size_when_that_changes(start, visit):
    daemon = start("[[budget]]\ntokens = 100\n")
    agent = agent_asking(daemon, "r1", "mypy src | tail -3")
    shown = card(visit(daemon), "mypy src")
    expect(shown).to_contain_text("No rule has decided this call.")
    size = shown.bounding_box()
    add_rule(daemon, command="tail", chains=True)
    expect(shown).to_contain_text("No rule allows mypy src.")
    agent.publish(spend(200))
    expect(shown).to_contain_text("The run is over budget")
    assert shown.bounding_box() == size


def test_always_allow_adds_the_ticked_rules_and_they_decide_what_waits(daemon, visit):
    decided_by_people(daemon, ["mypy .", "!git commit --amend"], "past", **{"label.project": "shop"})
    agent = agent_asking(daemon, "r1", "mypy src && git commit -m x && rm -r out", SHOP)
    covered = agent_asking(daemon, "r2", "mypy tests", SHOP)
    agent_asking(daemon, "elsewhere", "mypy docs", {"project": "blog"})
    shown = card(visit(daemon), "rm -r out")
    button(shown, "Always allow…").click()
    expect(shown).to_contain_text("It would have covered 2 requests so far (1 waiting now).")
    expect(shown).to_contain_text("(1 denied or edited by a person)")
    expect(shown).to_contain_text("Take care: rm changes or deletes files.")
    assert [box.is_checked() for box in shown.get_by_role("checkbox").all()] == [True, False, False]

    shown.get_by_label("exactly the command rm -r out").check()
    button(shown, "8 hours").click()
    button(shown, "Allow and add 2 rules").click()
    agent.expect(op="decision", allow=True, how="person", scope="once")
    covered.expect(op="decision", allow=True, how="rule")
    expect(shown).to_contain_text("Added “mypy”, “rm -r out”.")
    made = rules(daemon)
    assert set(made) == {"mypy", "rm -r out"} and made["rm -r out"]["rule"]["exact"]
    assert all(rule["expires_at"] and rule["rule"]["labels"] == SHOP for rule in made.values())
    assert states(daemon)["elsewhere"] == "pending"


def test_the_chord_adds_rules_only_from_among_them(daemon, visit):
    first, second = (agent_asking(daemon, name, name) for name in ("mypy", "pytest"))
    page = visit(daemon)
    expect(card(page, "pytest")).to_be_visible()
    page.keyboard.type("jw")
    expect(page.get_by_role("checkbox")).to_be_checked()
    for key in ("Escape", ALLOW):
        page.keyboard.press(key)
    first.expect(op="decision", allow=True)
    expect(card(page, "pytest")).to_be_focused()
    page.keyboard.press("w")
    button(card(page, "pytest"), "Allow and add 1 rule").scroll_into_view_if_needed()
    page.keyboard.press(ALLOW)
    second.expect(op="decision", allow=True)
    assert {name: rule["rule"]["run"] for name, rule in until(lambda: rules(daemon)).items()} == {
        "pytest": "pytest"
    }


def test_a_card_says_where_no_rule_can_be_made_and_adds_none_once_it_is_denied(daemon, visit):
    agent = agent_asking(daemon, "r1", "mypy")
    agent.publish(ask("a2", "make > out"), ask("a3", "curl -u [masked]"))
    page = visit(daemon)
    button(card(page, "make > out"), "Always allow…").click()
    expect(page.get_by_role("region", name="Always allow")).to_contain_text("No rule can allow this")
    expect(card(page, "curl").get_by_role("button")).to_contain_text(["Allow", "Note", "Deny"])
    expect(card(page, "curl").get_by_role("button")).to_have_count(3)
    button(card(page, "mypy"), "Always allow…").click()
    page.get_by_role("checkbox").focus()
    daemon.decide(agent.asked, False)
    expect(card(page, "mypy")).to_contain_text("No rule was added.")
    page.keyboard.press(ALLOW)
    assert rules(daemon) == {}


def test_the_rules_page_lists_suggests_and_revokes(start, visit):
    daemon = start(DENY_PUSH)
    agent = decided_by_people(daemon, ["git status"] * 3 + ["rm x"] * 3)
    page = visit(daemon, "#/rules")
    listed = page.get_by_role("list", name="Rules in force").get_by_role("listitem")
    expect(listed).to_contain_text(["From the settings file"])
    expect(listed.get_by_role("button")).to_have_count(0)
    expect(page.get_by_text("would have saved 3 of 6 decisions")).to_be_visible()

    button(page, "7 days").click()
    for key in ("Space", "Enter"):
        button(page, "Add git status").press(key)
    assert set(rules(daemon)) == {"no push"}
    button(page, "Add git status").click()
    expect(listed.first).to_contain_text("Added by local")
    expect(listed.first).to_contain_text("ends in 6d 23h")
    agent.publish(ask("again", "git status -s"))
    expect(listed.first.get_by_role("link")).to_have_text("1 use")

    button(page, "Revoke git status").click()
    expect(listed).to_have_count(1)
    assert set(rules(daemon)) == {"no push"}


def test_a_viewer_sees_the_rules_and_no_button(start_daemon, visit):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "decide")
    add_rule(daemon, "<b>tests</b>")
    page = visit(daemon, f"#token={issue(daemon, 'view')}")
    page.get_by_role("link", name="Rules").click()
    expect(page.get_by_role("listitem").filter(has_text="<b>tests</b>")).to_be_visible()
    expect(page.get_by_role("listitem").get_by_role("button")).to_have_count(0)
