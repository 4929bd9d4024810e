"""The fleet, the history and the summary say what is so, stay live, and keep the reader's place."""

import re
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from bench import history
from relay.units import to_instant
from tests.server.dashboard.browser import PHONE
from tests.server.dashboard.support import agent_asking, button, settled
from tests.server.policy.support import ALLOW_PYTEST
from tests.support import Daemon, ask, line, needs, until

pytestmark = needs("chromium")
UUID = "7c1e5a52-3b0d-4f6e-9a41-d28f60b9c3e7"


def spend(tokens, **fields):
    return line(type="relay.usage", input_tokens=tokens, **fields)


def prompt(text):
    return line(type="relay.prompt", text=text)


def end(outcome="success"):
    return line(type="relay.run_ended", outcome=outcome)


def names(page):
    return page.get_by_role("table", name="Runs").get_by_role("link")


@pytest.fixture
def crowd(tmp_path):
    """130 ended runs, of which the oldest is the dearest, and the only one of its team."""
    with closing(Daemon(tmp_path)) as daemon:
        history.build(
            daemon.data_dir,
            130,
            lambda number: [spend(10, usd=1 if number else 250).encode(), end().encode()],
            lambda number: {"team": "web" if number else "billing"},
        )
        yield daemon.start()


def test_order_totals_and_labels_cover_all_runs_and_a_filter_holds_while_others_end(crowd, visit):
    page = visit(crowd, "#/fleet?sort=cost")
    expect(names(page).first).to_have_text("old0")
    expect(page.locator(".totals dd")).to_have_text(["130", "1.3K", "$379.00"])
    page.get_by_label("Filter by label").select_option("team=billing")
    expect(names(page)).to_have_text(["old0"])
    for number in range(205):
        with closing(crowd.publisher(f"other{number}")) as other:
            other.publish(end())
    crowd.publisher("new", **{"label.team": "billing"}).publish(end())
    expect(names(page)).to_have_text(["old0", "new"])


def test_filters_rows_and_position_survive_back_a_restart_and_a_reload(crowd, visit):
    page = visit(crowd, "#/fleet")
    button(page, "Ended").click()
    page.get_by_role("searchbox").press_sequentially("old")
    expect(page.get_by_role("table")).to_have_attribute("aria-busy", "false")
    button(page, "Show more runs").click()
    expect(names(page)).to_have_count(130)
    oldest = page.get_by_role("link", name="old0", exact=True)
    oldest.click()
    expect(page.get_by_role("heading", name="old0")).to_be_visible()
    for come_back in (page.go_back, crowd.restart, page.reload):
        come_back()
        expect(page.locator(".connection")).to_have_text("Live")
        expect(oldest).to_be_in_viewport()
    crowd.publisher("old-but-new").publish(end())
    button(page, "Paused while you read").click()
    expect(names(page).first).to_have_text("old-but-new")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.go_back()
    expect(button(page, "All")).to_have_attribute("aria-pressed", "true")


def test_a_row_is_titled_by_project_and_goal_and_marks_what_is_not_exact(start_daemon, visit, tmp_path):
    settings = '[price]\nmodel = "big"\ninput = 1\noutput = 1\n[budget]\ntokens = 1000000\nusd = 99999\n'
    (config := tmp_path / "relay.toml").write_text(settings)
    daemon = start_daemon("--config", config)
    daemon.publisher(UUID, **{"label.project": "shop", "label.team": "billing"}).publish(
        *(prompt("Fix the invoices"), spend(1_030_000, model="big", partial=True)),
        *(prompt("Now the rounding"), line(type="relay.turn_ended")),
    )
    daemon.publisher("broke").publish(spend(1_000_001), end("crashed"))
    daemon.publisher("dropped").publish(spend(1, usd=12_345.68), end("cancelled"))
    page = visit(daemon, "#/fleet")
    row = page.get_by_role("row").filter(has_text="Fix the invoices")
    expect(row).to_contain_text(re.compile(r"idle.*needs a prompt.*big.*1\.03M\+.*~\$1\.03\+"))
    expect(page.locator(".totals")).to_contain_text("partial figures for 1 run, no price for 1 run")
    assert page.get_by_role("cell", name="$12,345.68").bounding_box()["height"] < 24
    for choice, name in (
        ("Failed", "broke"),
        ("Idle 1", "shop Fix the invoices"),
        ("Cancelled", "dropped"),
        ("Needs you 1", "shop Fix the invoices"),
    ):
        button(page, choice).click()
        expect(names(page)).to_have_text([name])
    button(page, "Running 0").click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    button(page, "All").click()
    for words, name in (("crashed", "broke"), ("rounding fix team=billing", "shop Fix the invoices")):
        page.get_by_role("searchbox").fill(words)
        expect(names(page)).to_have_text([name])
    names(page).click()
    expect(page.get_by_text("1.03M of 1M tokens")).to_be_visible()
    page.evaluate("location.hash = '#/runs/broke'")
    expect(page.get_by_text("1,000,001 of 1,000,000 tokens, a price is missing")).to_be_visible()


def test_a_search_of_the_history_is_live_and_leads_to_the_call_and_its_result(daemon, visit):
    agent = daemon.publisher()
    call = line(type="relay.tool_call", id="c", tool="shell", input={"command": "git push"})
    agent.publish(
        *(line(type="relay.note", text=f"note {n}") for n in range(200)), call, ask("a1", "git push")
    )
    page = visit(daemon, "#/history?search=push")
    expect(page.get_by_text("No decision matches")).to_be_visible()
    daemon.decide(daemon.approvals()[0]["approval"])
    agent.publish(settled())
    row = page.get_by_role("row").filter(has_text="git push")
    expect(row).to_contain_text("Allowed by localRunning")
    agent.publish(
        *[line(type="relay.note", text="later")] * 400, line(type="relay.tool_result", id="c", ok=False)
    )
    expect(row).to_contain_text("Ran and failed")
    row.get_by_role("link", name="Show in the run").click()
    expect(page.locator("li[aria-current]")).to_contain_text("git push")
    expect(page.locator("li[aria-current]")).to_be_in_viewport()


def test_the_historys_filters_go_by_the_verdict_that_a_row_shows(daemon, visit):
    gave_up = line(type="relay.approval_settled", id="a1", allowed=False, by="the agent")
    agent_asking(daemon, "slow", "make late").publish(gave_up)
    overruled = agent_asking(daemon, "overruled", "make allowed")
    daemon.decide(overruled.asked)
    overruled.publish(settled(False))
    page = visit(daemon, "#/history?show=unanswered")
    expect(page.locator(".history .call > a")).to_have_text(["shell: make late"])
    expect(page.locator(".history .pill")).to_have_text(["Not answered"])
    button(page, "Allowed").click()
    expect(page.locator(".history .call > a")).to_have_text(["shell: make allowed"])
    button(page, "Denied").click()
    expect(page.get_by_text("No decision matches")).to_be_visible()


def test_the_summary_tells_what_happened_since_the_person_left(start_daemon, visit, tmp_path):
    (config := tmp_path / "relay.toml").write_text(ALLOW_PYTEST.replace('"ci"', '"local"'))
    daemon = start_daemon("--config", config)

    def hours_ago(hours):
        return to_instant(time.time() - hours * 3600)

    daemon.publisher("before", history=1).publish(spend(1, usd=100, ts=hours_ago(20)), end("error"))
    daemon.publisher("across", history=1, **{"label.project": "api"}).publish(
        spend(500, usd=50, model="a", ts=hours_ago(20)), spend(2000, usd=2, model="a", ts=hours_ago(2)), end()
    )
    daemon.publisher("broke", **{"label.project": "web"}).publish(
        spend(1000, usd=1, model="b"), end("crashed")
    )
    agent_asking(daemon, "ruled", "pytest -q")
    agent_asking(daemon, "gave-up", "make late").publish(settled(None))
    waiting = agent_asking(daemon, "waits")
    script = f"localStorage['relay:1:/:seen'] ??= {round((time.time() - 8 * 3600) * 1000)}"
    page = visit(daemon, script=script, **PHONE | {"viewport": {"width": 360, "height": 780}})
    page.get_by_role("link", name=re.compile("Since you left 2 runs ended, and 1 failed")).tap()
    expect(page.get_by_role("heading", name="Since you left")).to_be_visible()
    for title, name in (("Needs you", "waits"), ("Failed", "broke"), ("Finished", "across")):
        expect(page.get_by_role("table", name=title).get_by_role("link")).to_have_text([name])
    expect(page.get_by_role("region", name="Decided by rules")).to_contain_text("Allowed by rule tests1 call")
    expect(page.get_by_role("region", name="Nobody answered")).to_contain_text("gave-up shell: make late")
    figures, legend = page.locator(".spending dd"), page.locator(".chart tbody tr")
    expect(figures).to_have_text(["$3.00", "3K", "5"])
    expect(legend).to_have_text(["api2K$2.00", "web1K$1.00"])
    expect(page.get_by_role("img", name=re.compile(r": \$2\.00$"))).to_have_count(1)
    button(page, "Model").click()
    waiting.publish(spend(1, usd=4, model="b"))
    expect(legend).to_have_text(["b1K$5.00", "a2K$2.00"])
    button(page, "7 days").click()
    expect(figures.first).to_have_text("$157.00")
    for place, landmark in (
        ("summary", ".chart"),
        ("fleet", ".fleet"),
        ("history", ".history"),
        ("runs/ruled", ".story"),
    ):
        page.evaluate(f"location.hash = '#/{place}'")
        expect(page.locator(landmark).first).to_be_visible()
        until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360, 2)
        for tab in page.get_by_role("navigation", name="Views").get_by_role("link").all():
            expect(tab).to_be_in_viewport(ratio=0.99)


def test_a_failed_run_says_why_and_its_last_words_do_not_pose_as_the_cause(daemon, visit):
    def hook(name, **fields):
        return line(hook_event_name=name, session_id="s", **fields)

    said = line(type="relay.said", text="All is well")
    daemon.publisher("mute").publish(said, end("crashed"))
    agent = daemon.publisher(UUID, **{"label.project": "shop"})
    agent.publish(prompt("Fix the cart"), said, hook("StopFailure", error="rate_limit"))
    page = visit(daemon, "#/fleet")
    rows = page.locator(".doing")
    expect(rows).to_have_text(
        ["needs a promptturn failed: rate_limit", "crashed, after it said: All is well"]
    )
    agent.publish(prompt("Again"), line(type="relay.turn_ended"))
    expect(rows.first).to_have_text("needs a promptAll is well")
    agent.publish(hook("StopFailure", error="billing_error"), hook("SessionEnd", reason="other"))
    page.get_by_role("searchbox").fill("billing_error")
    expect(names(page)).to_have_text(["shop Fix the cart"])
    names(page).click()
    expect(page.locator(".facts").first).to_contain_text("turn failed: billing_error")
    expect(page).to_have_title("shop: Fix the cart · relay")


def test_a_call_is_not_said_to_run_after_the_next_prompt_or_once_its_run_is_lost(start_daemon, visit):
    daemon = start_daemon("--lost-after", "1s")
    agent = daemon.publisher()
    for id in ("first", "second"):
        call = line(type="relay.tool_call", id=id, tool="shell", input={"command": id})
        agent.publish(prompt("Go on"), call, ask(id, id))
        daemon.decide(daemon.approvals()[-1]["approval"])
        agent.publish(settled(id=id))
    page = visit(daemon, "#/history")
    expect(page.locator(".then > span")).to_have_text(["Running", "Confirmed by the agent"])
    agent.close()
    expect(page.locator(".then > span")).to_have_text(["Confirmed by the agent"] * 2)
    page.get_by_role("link", name="Show in the run").first.click()
    expect(page.locator(".story > :last-child")).to_have_text(["No result reported"] * 2)
