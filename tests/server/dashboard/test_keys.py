"""An answer is always deliberate, and what a person is reading stays where it is."""

import os
import random
import time

import pytest
from playwright.sync_api import expect

from tests.server.dashboard.support import ALLOW, SEND, agent_asking, button, card, settled, states
from tests.support import ask, needs, until

pytestmark = needs("chromium")

SEEDS = range(int(os.environ.get("TYPING_SEEDS", 1)))
WORDS = [
    "ja",
    "a",
    "art",
    "rat",
    "Just",
    "take",
    "a minute",
    "and",
    "try",
    "that",
    "again",
    "n a",
    "x",
    "jw",
    "we",
]
BETWEEN_WORDS = ["Space", "Space", "Enter", "Shift+Enter", "Tab", "Shift+Tab", "Escape"]
RECORD_REQUESTS = """
    window.requests = [];
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (text) { requests.push(JSON.parse(text)); send.call(this, text); };
"""
# Each card's call, its run or how many it stands for, and its place.
PLACES = """cards => cards
    .map(card => [card.ariaLabel, card.getBoundingClientRect()])
    .filter(([, box]) => box.bottom > 54 && box.top < innerHeight)
    .map(([label, box]) => `${label} ${box.top} ${box.height}`)"""
# The requests that the marked card or row stands for, unless the end of its call is off the screen.
MARKED = """() => {
    const place = document.activeElement.closest(".open");
    const end = place?.closest(".card").querySelector(".request").getBoundingClientRect().bottom;
    const links = end > 54 && end <= innerHeight + 1 ? [...place.querySelectorAll("a[href*=approvals]")] : [];
    return links.map(link => Number(link.hash.split("/").pop()));
}"""


class Sitting:
    """A person at the inbox, and the agents behind it. The page's clock moves only when it is told to."""

    def __init__(self, daemon, page, seed):
        self.daemon, self.page, self.random = daemon, page, random.Random(seed)
        self.agent = daemon.publisher()
        self.asked = 0
        self.meant = set()

    def pending(self):
        return self.daemon.approvals(state="pending")

    def catch_up(self):
        waiting = len(self.pending())
        until(lambda: self.page.title().startswith(f"({waiting}) " if waiting else "Inbox"))
        self.page.clock.run_for(self.random.choice([270, 600]))

    def requests_come_and_go(self):
        self.page.clock.run_for(300)
        being_read = self.page.locator(".card.open:has(.allow[aria-disabled=false])").evaluate_all(PLACES)
        if len(pending := self.pending()) > self.random.randrange(4, 12):
            self.agent.publish(settled(False, self.random.choice(pending)["id"]))
        else:
            self.asked += 1
            long = f"cat {self.asked}" + "\nmore" * 60
            command = self.random.choice([f"make {self.asked}", f"rm -rf {self.asked}", "make again", long])
            self.agent.publish(ask(f"a{self.asked}", command))
        self.catch_up()
        assert set(being_read) <= set(self.page.locator(".card").evaluate_all(PLACES))

    def type_prose(self):
        for word in self.random.sample(WORDS, 3):
            self.page.keyboard.type(word)
            self.page.keyboard.press(self.random.choice(BETWEEN_WORDS))
        self.return_to_the_inbox()

    def leave_the_focus_on_allow_and_type(self):
        pick = "(buttons, share) => buttons[Math.floor(share * buttons.length)]?.focus()"
        self.page.locator(".open [data-chord=allow]").evaluate_all(pick, self.random.random())
        self.page.keyboard.type(self.random.choice([" a\n", "\n a"]))

    def open_always_allow_and_type(self):
        self.page.keyboard.press("Escape")
        self.page.keyboard.type("jw")
        until(self.has_heard_back)
        # Tab and Space reach and tick its rules, and then Tab reaches the button that adds them.
        for control in self.page.locator(
            ".always:focus-within :is(input:not(:checked), [data-chord])"
        ).element_handles():
            self.page.clock.run_for(600)
            control.press("Space")
        self.type_prose()

    def scroll(self):
        self.page.evaluate("by => scrollBy(0, by)", self.random.randrange(-700, 700))

    def click_beside_the_answers(self):
        x, y = self.random.randrange(20, 900), self.random.randrange(60, 850)
        if not self.page.evaluate(
            "([x, y]) => !!document.elementFromPoint(x, y).closest('[data-chord]')", [x, y]
        ):
            self.page.mouse.click(x, y)
            self.return_to_the_inbox()

    def allow_on_purpose(self):
        """Once, so no rule may come of it."""
        choosing_rules = self.page.locator(".always:focus-within").count()
        for key in self.random.choice([["Escape"] * choosing_rules, ["Escape", "j"], ["Escape", "k"]]):
            self.page.keyboard.press(key)
        self.meant.update(self.page.evaluate(MARKED))
        self.page.keyboard.press(ALLOW)
        until(self.has_heard_back)

    def has_heard_back(self):
        self.page.clock.run_for(50)
        return not self.page.locator(".card .sent, .always :text('Looking for rules')").count()

    def return_to_the_inbox(self):
        self.page.evaluate("document.querySelector('dialog[open]')?.close(); location.hash = '#/'")
        until(lambda: "Inbox" in self.page.title())
        until(self.has_heard_back)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_prose_scroll_or_stray_click_answers_while_requests_come_and_go(daemon, visit, seed):
    page = visit(daemon, script=RECORD_REQUESTS)
    expect(page.get_by_text("Connect your first agent")).to_be_visible()
    page.clock.install()
    page.clock.pause_at(time.time() + 1)
    sitting = Sitting(daemon, page, seed)
    acts = [
        sitting.type_prose,
        sitting.leave_the_focus_on_allow_and_type,
        sitting.open_always_allow_and_type,
        sitting.scroll,
        sitting.click_beside_the_answers,
        sitting.allow_on_purpose,
    ]
    for _ in range(5):
        sitting.requests_come_and_go()
    for _ in range(5):
        for act in sitting.random.sample(acts, len(acts)):
            sitting.requests_come_and_go()
            before = page.evaluate("requests.length")
            sitting.meant.clear()
            act()
            sent = page.evaluate("requests")[before:]
            assert all(one.get("allow") and one["approval"] in sitting.meant for one in sent), act.__name__
    # The relay itself allows the repeats of a call that was allowed for its run.
    decided = (one for one in daemon.approvals() if one["decision"])
    allowed = {one["approval"] for one in decided if one["decision"]["rule"] != "for this run"}
    assert daemon.get("/v1/rules")["rules"] == []
    assert allowed and allowed <= {one["approval"] for one in page.evaluate("requests")}


def test_a_chord_a_card_clears_the_inbox_oldest_first_and_past_its_first_thirty(daemon, visit):
    agent = daemon.publisher()
    agent.publish(*(ask(f"a{n}", f"make {n}", scopes={"run": "every later make"}) for n in range(33)))
    page = visit(daemon)
    expect(card(page, "make 0")).to_contain_text("For this run covers every later make.")
    # With no card marked, a chord answers nothing. The harness has no scope for a task.
    for key in (ALLOW, "j", "t", ALLOW, "r", ALLOW):
        page.keyboard.press(key)
    page.keyboard.type("da bad idea\nand a second line")
    for key in (SEND, *[ALLOW] * 7, *"j" * 22, ALLOW):
        page.keyboard.press(key)
    decisions = [agent.expect(op="decision") for _ in range(11)]
    assert [decision["id"] for decision in decisions] == [f"a{n}" for n in (*range(10), 32)]
    assert [(decision["allow"], decision["scope"], decision["note"]) for decision in decisions] == [
        (True, "once", ""),
        (True, "run", ""),
        (False, "once", "a bad idea\nand a second line"),
        *[(True, "once", "")] * 8,
    ]


def test_a_chord_acts_once_on_the_marked_card_and_not_from_a_note_or_behind_the_bar(daemon, visit):
    agents = [agent_asking(daemon, f"r{n}", f"make {n}") for n in range(8)]
    page = visit(daemon)
    first, second = card(page, "make 0"), card(page, "make 1")
    first.locator("pre").click()
    second.hover()
    expect(first).to_have_css("outline-style", "solid")
    expect(second).to_have_css("outline-style", "none")

    page.evaluate("scrollTo(0, document.querySelector('article pre').getBoundingClientRect().top - 20)")
    page.keyboard.press(ALLOW)
    expect(page.get_by_text("scroll until the marked request is on the screen")).to_be_visible()
    page.keyboard.press("d")
    expect(first.get_by_role("textbox")).to_be_focused()
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press(ALLOW)
    expect(page.get_by_text("press Escape before")).to_be_visible()
    assert set(states(daemon).values()) == {"pending"}

    # Enter bounces while Ctrl and Shift are down.
    page.keyboard.press("Escape")
    for key in ("Control", "Shift"):
        page.keyboard.down(key)
    for _ in range(3):
        page.keyboard.press("Enter")
    for key in ("Control", "Shift"):
        page.keyboard.up(key)
    agents[0].expect(op="decision", allow=True)
    expect(second).to_be_focused()
    assert states(daemon)["r1"] == "pending"


def test_a_long_call_stays_still_while_it_is_read_and_is_allowed_only_at_its_end(daemon, visit):
    first = agent_asking(daemon, "first", "echo first" + "\nmore" * 2000)
    command = "echo harmless" + "\n" * 9000 + "rm -rf ~"
    second = agent_asking(daemon, "second", command)
    agent_asking(daemon, "third", "echo third" + "\nmore" * 2000)
    page = visit(daemon)
    page.clock.install()
    expect(page.locator("article pre")).to_have_count(3)
    assert card(page, "harmless").locator("pre").text_content() == command
    page.keyboard.press("j")
    button(card(page, "echo first"), "Allow").scroll_into_view_if_needed()
    page.keyboard.press(ALLOW)
    first.expect(op="decision", allow=True)
    first.publish(settled())
    expect(card(page, "echo first")).to_contain_text("Confirmed by the agent")
    expect(page.get_by_text("9,001 lines")).to_be_in_viewport()
    place = card(page, "harmless").bounding_box()
    page.clock.run_for(5000)
    assert card(page, "harmless").bounding_box() == place

    page.keyboard.press(ALLOW)
    expect(page.get_by_text("Nothing was sent")).to_be_visible()
    assert states(daemon)["second"] == "pending"
    button(card(page, "harmless"), "Allow").scroll_into_view_if_needed()
    page.keyboard.press(ALLOW)
    second.expect(op="decision", allow=True)


def test_keys_on_one_row_of_a_group_are_for_that_row_and_so_is_its_note(daemon, visit):
    agents = [agent_asking(daemon, f"r{n}") for n in range(20)]
    page = visit(daemon)
    button(page, "Deny only r1").focus()
    page.keyboard.type(" a\ndnot in a production run")
    page.keyboard.press(SEND)
    assert agents[1].expect(op="decision", allow=False)["note"] == "not in a production run"
    page.keyboard.press(ALLOW)
    agents[2].expect(op="decision", allow=True)
    assert list(states(daemon).values()).count("pending") == 18

    for key in ("Escape", ALLOW):
        page.keyboard.press(key)
    assert {agent.expect(op="decision", allow=True)["note"] for agent in [agents[0], *agents[3:]]} == {""}


def test_the_last_row_of_a_large_group_is_reached_by_key_and_opens_its_own_run(daemon, visit):
    for n in range(20):
        agent_asking(daemon, f"r{n}")
    page = visit(daemon)
    expect(card(page, "20 identical requests")).to_be_visible()
    page.keyboard.type("j" + "n" * 20 + "o")
    until(lambda: page.evaluate("location.hash") == "#/runs/r19")
