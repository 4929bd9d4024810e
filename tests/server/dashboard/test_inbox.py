import re

from playwright.sync_api import expect

from tests.server.dashboard.browser import PHONE
from tests.server.dashboard.support import agent_asking, button, card, settled, states, turn
from tests.support import ask, line, needs, until

pytestmark = needs("chromium")

RECORD_NOTIFICATIONS = """
    window.notified = [];
    document.hasFocus = () => false;
    window.Notification = class extends Notification {
        constructor(title, options) { super(title, options); notified.push([title, options.body]); }
    };
"""
CUT_OFF = """boxes => boxes
    .filter(box => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight)
    .map(box => box.textContent)"""


def test_a_request_arrives_is_allowed_and_is_confirmed(daemon, visit):
    page = visit(daemon)
    expect(page.get_by_text(f"export RELAY_URL=ws://127.0.0.1:{daemon.port}")).to_be_visible()
    agent = agent_asking(daemon, "r1", labels={"team": "billing"}, reason="it ships to customers")
    agent.publish(line(type="relay.run_started", goal="Ship the invoices"))
    shown = card(page, "make deploy")
    for words in ("r1", "Ship the invoices", "team billing", "it ships to customers", "waited"):
        expect(shown).to_contain_text(words)
    expect(page).to_have_title("(1) Inbox · relay")
    expect(button(shown, "Allow for this task")).to_have_count(0)
    expect(shown).to_contain_text("For this run covers this exact call")

    button(shown, "Allow").click()
    assert agent.expect(op="decision", approval=agent.asked, allow=True)["scope"] == "once"
    expect(shown.get_by_role("status")).to_have_text("Allowed by you Waiting for the agent to confirm")
    agent.publish(settled())
    expect(shown.get_by_role("status")).to_have_text("Allowed by you Confirmed by the agent")
    expect(page).to_have_title("Inbox · relay")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()


def test_a_phone_denies_with_a_note_and_learns_that_the_agent_is_offline(daemon, visit):
    agent = agent_asking(daemon, "r1")
    page = visit(daemon, f"#/approvals/{agent.asked}", **PHONE)
    shown = card(page, "make deploy")
    expect(shown).to_be_visible()
    agent.close()
    expect(shown).to_contain_text("agent offline")
    button(shown, "Note").tap()
    shown.get_by_label("Note for the agent").fill("not on a Friday")
    button(shown, "Deny").tap()
    expect(shown.get_by_role("status")).to_contain_text("Denied by you The agent is offline")
    assert daemon.publisher("r1").expect(op="decision", allow=False)["note"] == "not on a Friday"
    expect(shown.get_by_role("status")).to_contain_text("Waiting for the agent to confirm")


def test_an_edit_is_a_diff_and_a_cut_request_says_so(daemon, visit):
    edit = {
        "path": "a.py",
        "old_string": "x = 1\ny = 2\n",
        "new_string": "x = 1\ny = 3\n",
        "replace_all": True,
    }
    daemon.publisher().publish(
        line(type="relay.approval_requested", id="e", tool="edit", input=edit),
        ask("c", "git pu", cut=True),
        ask("m", "curl -u [masked]"),
    )
    page = visit(daemon)
    shown = card(page, "a.py")
    expect(shown.get_by_role("deletion")).to_have_text("- y = 2")
    expect(shown.get_by_role("insertion")).to_have_text("+ y = 3")
    expect(shown.locator(".field")).to_have_text("replace_alltrue")
    expect(card(page, "git pu")).to_contain_text("The harness cut this text short")
    expect(card(page, "curl")).to_contain_text("A secret in this call was masked")


def test_identical_requests_are_answered_together_or_singly(daemon, visit):
    agents = [agent_asking(daemon, f"r{n}", "pip install httpx") for n in range(3)]
    agent_asking(daemon, "other", "pip install httpx ")
    page = visit(daemon)
    group = card(page, "3 identical requests")
    button(group, "Deny only r1").click()
    agents[1].expect(op="decision", allow=False)
    button(group, "Allow all").click()
    for agent in agents[::2]:
        agent.expect(op="decision", approval=agent.asked, allow=True)
    expect(group.get_by_role("status")).to_contain_text("Allowed by you (2), Denied by you (1)")
    assert states(daemon)["other"] == "pending"


def test_a_phone_hides_nothing_that_sets_runs_apart(start_daemon, visit):
    daemon = start_daemon("--approval-timeout", "59m")
    name = "nightly-dependency-upgrade-of-the-checkout-service-"
    for n in range(10):
        labels = {"team": "payments", "host": f"builder-eu-west-{n}", "env": "staging" if n < 9 else "prod"}
        agent_asking(daemon, f"{name}{n}", labels=labels).close()
    agent_asking(daemon, f"{name}alone", "make other")
    page = visit(daemon, **PHONE)
    group = card(page, "10 identical requests")
    summary = ["team payments", "host 10 different", "env staging ×9", "env prod ×1"]  # noqa: RUF001
    expect(group.locator(".about .label")).to_have_count(4)
    assert sorted(group.locator(".about .label").all_text_contents()) == sorted(summary)
    expect(group.get_by_role("listitem").first).to_contain_text("builder-eu-west-0")
    expect(group.get_by_role("listitem").first).to_contain_text("offline")
    assert not page.locator("article :is(.run-link, .who, .label, .waiting-for)").evaluate_all(CUT_OFF)
    page.get_by_role("link", name="All runs").click()
    expect(page.get_by_role("table")).to_contain_text(f"{name}alone")
    assert not page.locator(".run-link, .labels").evaluate_all(CUT_OFF)


def test_a_large_request_that_fails_to_load_takes_no_answer_until_it_has(daemon, visit):
    page = visit(daemon)
    page.route("**/v1/dashboard/approvals/*", lambda route: route.abort(), times=1)
    agent = agent_asking(daemon, "r1", "x" * 9000)
    expect(button(page, "Load it again")).to_be_visible()
    expect(button(page, "Allow")).to_be_disabled()
    button(page, "Load it again").click()
    button(page, "Allow").click()
    agent.expect(op="decision", allow=True)


def test_a_card_on_the_screen_neither_moves_nor_gains_a_request_until_it_is_tidied(daemon, visit):
    above = agent_asking(daemon, "above", "make one")
    agent_asking(daemon, "growing", "make two")
    meant = agent_asking(daemon, "meant", "make three")
    page = visit(daemon)
    page.clock.install()
    allow = button(card(page, "meant"), "Allow")
    expect(allow).to_be_enabled()
    place = allow.bounding_box()

    daemon.decide(above.asked, False)
    above.publish(settled(False))
    for run, command in (("joins-above", "make two"), ("joins-here", "make three"), ("new", "make four")):
        agent_asking(daemon, run, command)
        expect(card(page, run)).to_have_count(1)
        # In all, long enough for the answered card to be due to leave.
        page.clock.fast_forward(4200)
    expect(card(page, "above").first.get_by_role("status")).to_contain_text("Denied by local")
    expect(allow).to_be_enabled()
    assert allow.bounding_box() == place

    page.mouse.click(place["x"] + 10, place["y"] + 10)
    meant.expect(op="decision", allow=True)
    assert states(daemon)["joins-here"] == "pending"
    button(page, "Tidy up").click()
    expect(card(page, "2 identical requests")).to_contain_text("make two")
    expect(card(page, "make one")).to_have_count(0)


def test_a_click_on_a_card_that_has_only_just_appeared_sends_nothing(daemon, visit):
    page = visit(daemon)
    expect(page.get_by_text("Connect your first agent")).to_be_visible()
    page.evaluate("""new MutationObserver((_, observer) => {
        const allow = document.querySelector(".allow");
        if (allow) { observer.disconnect(); allow.click(); }
    }).observe(document.body, {childList: true, subtree: true})""")
    agent_asking(daemon, "r1")
    expect(page.get_by_text("that card had just moved")).to_be_visible()
    assert states(daemon) == {"r1": "pending"}


def test_whoever_answers_second_is_told_who_was_first(daemon, visit):
    agent = agent_asking(daemon, "r1")
    page = visit(daemon, "#/fleet")

    def lose_the_race(socket):
        assert daemon.decide(agent.asked, False)["op"] == "ok"
        socket.connect_to_server()

    page.route_web_socket(re.compile("/v1/control"), lose_the_race)
    page.reload()
    page.get_by_role("link", name="Inbox").click()
    button(page, "Allow").click()
    expect(card(page, "make deploy")).to_contain_text("Denied by local, who answered first")


def test_a_deadline_counts_down_on_the_card(start_daemon, visit):
    daemon = start_daemon("--approval-timeout", "10m")
    agent_asking(daemon, "r1")
    expect(card(visit(daemon), "make deploy")).to_contain_text(re.compile(r"denied in \d+m \d+s"))


def test_a_long_inbox_shows_its_oldest_and_offers_the_rest(daemon, visit):
    daemon.publisher().publish(*(ask(f"a{n}", f"make {n}") for n in range(45)))
    page = visit(daemon)
    expect(page).to_have_title("(45) Inbox · relay")
    button(page, "Show more: 15 waiting").click()
    expect(page.locator("article pre")).to_have_text([f"make {n}" for n in range(45)])


def test_identical_calls_say_in_which_directory_each_would_run(daemon, visit):
    for name in ("shop", "blog"):
        agent_asking(daemon, name, "rm -r build", directory=f"/srv/{name}")
    rows = card(visit(daemon), "2 identical requests").get_by_role("listitem")
    expect(rows).to_contain_text(["in /srv/shop", "in /srv/blog"])


def test_a_large_group_lists_its_runs_on_request_and_answers_them_all(daemon, visit):
    daemon.publisher().publish(*(ask(f"a{n}") for n in range(40)))
    group = card(visit(daemon), "40 identical requests")
    button(group, "List the other 32").click()
    expect(group.get_by_role("listitem")).to_have_count(40)
    button(group, "Allow all").click()
    until(lambda: len(daemon.approvals(state="decided")) == 40)


def test_a_request_that_closed_while_the_tab_was_hidden_no_longer_waits(daemon, visit):
    agent = agent_asking(daemon, "r1")
    page = visit(daemon)
    page.clock.install()
    # So that the page's timers are all the test's.
    page.reload()
    expect(button(page, "Allow")).to_be_enabled()
    # A hidden tab gets no frames.
    page.evaluate("() => { window.held = []; window.requestAnimationFrame = draw => held.push(draw); }")
    agent.publish(settled())
    expect(page).to_have_title("Inbox · relay")
    page.clock.run_for(13_000)
    page.evaluate("held.forEach(draw => draw())")
    assert not page.get_by_role("article").count()


def test_a_new_request_notifies_whoever_asked_for_that(daemon, visit):
    agent_asking(daemon, "old", "make old")
    page = visit(daemon, script=RECORD_NOTIFICATIONS, permissions=["notifications"])
    button(page, "Notify me of requests").click()
    expect(button(page, "Notify me of requests")).to_have_attribute("aria-pressed", "true")
    expect(card(page, "make old")).to_be_visible()
    agent_asking(daemon, "r1", "make \u202enew")
    assert until(lambda: page.evaluate("notified")) == [["r1 asks for approval", "shell: make <U+202E>new"]]
    page.clock.install()
    idle = daemon.publisher("r2", **{"label.project": "shop", "label.host": "laptop"})
    idle.publish(*turn("Fix the cart", "It is fixed."))
    page.clock.run_for(3000)
    until(lambda: page.evaluate("notified.length") == 2)
    assert page.evaluate("notified[1]") == ["shop on laptop waits for a prompt", "Fix the cart\nIt is fixed."]
