"""The fleet, a run, and the history."""

import json
import re

from playwright.sync_api import expect

from tests.server.dashboard.support import agent_asking, button, settled
from tests.support import SAMPLES, ask, line, needs, sample, until

pytestmark = needs("chromium")


def note(number):
    return line(type="relay.note", text=f"note {number}.")


def test_the_fleet_is_live_and_its_filters_are_in_the_url(daemon, visit):
    busy = daemon.publisher("busy", **{"label.team": "billing"})
    busy.publish(line(type="relay.usage", input_tokens=1000, output_tokens=500, usd=1.25), note(1))
    daemon.publisher("over", **{"label.team": "search"}).publish(
        line(type="relay.run_started", goal="Tune the index"), line(type="relay.run_ended", outcome="crashed")
    )
    agent_asking(daemon, "asking", labels={"team": "billing"})
    page = visit(daemon, "#/fleet")
    names, row = (
        page.get_by_role("table").get_by_role("link"),
        page.get_by_role("row").filter(has_text="busy"),
    )
    expect(names).to_have_text(["asking", "busy", "over"])
    expect(row).to_contain_text(re.compile(r"running.*note 1.*1\.5K.*\$1\.25"))
    expect(page.get_by_role("row").filter(has_text="over")).to_contain_text(re.compile("failed.*crashed"))
    busy.publish(line(type="relay.usage", input_tokens=500, usd=1), note(2))
    expect(row).to_contain_text(re.compile(r"note 2.*2K.*\$2\.25"))
    expect(page.locator(".totals dd")).to_have_text(["3", "2K", "$2.25"])
    expect(page.locator(".activity")).to_contain_text(re.compile(r"peak (0\.5|[1-9])"))

    page.get_by_label("Filter by label").select_option("team=billing")
    expect(names).to_have_text(["asking", "busy"])
    button(page, "Running 1").click()
    expect(names).to_have_text(["busy"])
    page.reload()
    expect(names).to_have_text(["busy"])
    page.get_by_role("link", name="Fleet").click()
    expect(names).to_have_count(3)
    page.keyboard.type("/the INDEX")
    expect(names).to_have_text(["over"])


def test_a_budget_that_cannot_apply_shows(start_daemon, visit, tmp_path):
    (config := tmp_path / "relay.toml").write_text("[[budget]]\ntokens = 100\n")
    daemon = start_daemon("--config", config)
    daemon.publisher("silent").publish(note(1))
    daemon.publisher("greedy").publish(line(type="relay.usage", input_tokens=1000))
    page = visit(daemon, "#/fleet")
    expect(page.get_by_role("row").filter(has_text="silent")).to_contain_text("budget unmetered")
    expect(page.get_by_role("row").filter(has_text="greedy")).to_contain_text("over budget")
    page.get_by_role("link", name="greedy").click()
    expect(page.get_by_text("1K of 100 tokens")).to_be_visible()
    daemon.publisher("greedy", "later").publish(ask("a"))
    expect(page.get_by_role("article")).to_contain_text("over budget")


def test_a_timeline_pairs_calls_and_sets_claims_apart_from_checks(daemon, visit):
    daemon.publisher("avatar").publish(*sample("avatar/02-edit-verified.jsonl"))
    daemon.publisher("spec").publish(*sample("speccoder/events.jsonl"))
    daemon.publisher("claude").publish(*sample("claude-code-hooks.jsonl"))
    page = visit(daemon, "#/runs/avatar")
    rows = page.get_by_role("region", name="Timeline").get_by_role("listitem")
    edit = rows.filter(has_text="str_replace: invoice/money.py")
    expect(edit).to_contain_text("edited invoice/money.py")
    edit.locator("summary").click()
    expect(edit.get_by_role("insertion")).to_contain_text('if "," in digits:')
    button(edit, "Raw JSON").click()
    expect(edit.locator(".raw")).to_contain_text(re.compile('"type": "tool_start".*"type": "tool_end"', re.S))
    expect(rows.filter(has_text="now reads")).to_contain_text("The model's own account")
    expect(rows.filter(has_text="Checked by the harness: passed")).to_have_count(1)
    expect(rows.filter(has_text="tokens in")).to_have_count(0)
    page.get_by_label("Every event").check()
    expect(rows.filter(has_text="1,696 tokens in")).to_have_count(1)

    with page.expect_download() as saving:
        button(page, "Download JSONL").click()
    assert saving.value.suggested_filename == "avatar.jsonl"
    assert saving.value.path().read_bytes() == (SAMPLES / "avatar/02-edit-verified.jsonl").read_bytes()

    page.evaluate("location.hash = '#/runs/spec'")
    tasks = page.get_by_role("region", name="Tasks")
    expect(tasks).to_contain_text(re.compile("T002: Write invoices.*verify passed.*mutation skipped.*T003"))
    expect(rows.filter(has_text="T002 verify failed")).to_contain_text("test result: FAILED")

    page.evaluate("location.hash = '#/runs/claude'")
    expect(rows.filter(has_text="Write:").locator("summary")).to_have_text(
        "Write: /home/dev/shop/shop/price.py"
    )


def test_a_timeline_joins_deltas_as_they_come_and_its_run_can_be_cancelled(daemon, visit):
    agent = daemon.publisher("a:1")
    agent.publish(*(line(type="model_update", delta=f"{n} ") for n in range(400)))
    page = visit(daemon, "#/runs/a%3A1")
    expect(page.locator(".prose")).to_have_text(" ".join(map(str, range(400))))
    agent.publish(line(type="model_update", delta="and more"), b"not JSON")
    expect(page.locator(".prose")).to_contain_text("398 399 and more")
    expect(page.get_by_text("Line 402 was rejected")).to_be_visible()

    button(page, "Cancel…").click()
    page.get_by_label("Reason").fill("wrong branch")
    button(page, "Cancel run").click()
    assert agent.expect(op="cancel")["reason"] == "wrong branch"
    expect(page.get_by_text("Asked to stop by local")).to_be_visible()
    agent.close()
    button(page, "End…").click()
    button(page, "End run").click()
    expect(page.locator(".title")).to_contain_text("ended")


def test_a_long_timeline_opens_at_its_end_and_slides_back_without_losing_the_place(daemon, visit):
    agent = daemon.publisher()
    agent.publish(*map(note, range(1300)))
    page = visit(daemon, "#/runs/r1")
    scroller = page.get_by_role("group", name="Events")
    expect(page.get_by_text("note 1299.")).to_be_in_viewport()

    def numbers():
        return [int(number) for number in re.findall(r"note (\d+)\.", scroller.text_content())]

    while oldest := numbers()[0]:
        scroller.evaluate("box => box.scrollTop = 0")
        until(lambda oldest=oldest: numbers()[0] < oldest)
        expect(page.get_by_text(f"note {oldest}.")).to_be_in_viewport()
    held = numbers()
    assert held == list(range(len(held))) and len(held) <= 900

    scroller.evaluate("box => box.scrollTop = box.scrollHeight")
    until(lambda: numbers()[-1] > held[-1])
    held = numbers()
    assert held == list(range(held[0], held[-1] + 1))
    button(page, "Newest").click()
    expect(page.get_by_text("note 1299.")).to_be_in_viewport()
    agent.publish(*map(note, range(1300, 3000)))
    expect(page.get_by_text("note 2999.")).to_be_in_viewport()
    held = numbers()
    assert held == list(range(held[0], 3000)) and len(held) <= 900


def test_rows_that_slide_out_of_a_followed_timeline_leave_memory(daemon, visit):
    agent = daemon.publisher()
    agent.publish(note(0))
    page = visit(daemon, "#/runs/r1")
    devtools, held = page.context.new_cdp_session(page), []
    # In small steps, since a leak would keep a few rows of each render.
    for start in range(0, 3600, 30):
        agent.publish(*map(note, range(start + 1, start + 31)))
        page.wait_for_function("text => document.body.textContent.includes(text)", arg=f"note {start + 30}.")
        expect(page.get_by_text(f"note {start + 30}.")).to_be_in_viewport()
        if start in (1890, 3570):
            devtools.send("HeapProfiler.collectGarbage")
            held.append(devtools.send("Memory.getDOMCounters")["nodes"])
    assert held[1] < 1.1 * held[0]


def test_the_history_says_who_decided_and_what_the_harness_then_did(daemon, visit):
    daemon.publisher("granted").publish(*sample("avatar/05-remember-grant-two-repl-goals.jsonl"))
    denied, overruled = (
        agent_asking(daemon, "denied", "git push -f"),
        agent_asking(daemon, "overruled", "make x"),
    )
    agent_asking(daemon, "gone", "make y").publish(line(type="relay.run_ended"))
    agent_asking(daemon, "still-waits")
    daemon.decide(denied.asked, False, note="open a pull request")
    daemon.decide(overruled.asked, True)
    overruled.publish(settled(False))
    page = visit(daemon, "#/history")
    rows = page.get_by_role("row")
    expect(rows.filter(has_text="make x")).to_contain_text("Allowed by localBut the harness denied it")
    expect(rows.filter(has_text="make y")).to_contain_text("Not answered")
    expect(rows.filter(has_text="pytest -v")).to_contain_text("Allowed by an earlier, wider approval")
    expect(rows.filter(has_text="still-waits")).to_have_count(0)
    denied.publish(settled(False))
    expect(rows.filter(has_text="git push")).to_contain_text("Denied by localopen a pull requestDid not run")

    button(page, "By grant").click()
    expect(rows.locator(".then > span")).to_have_text(["Ran and finished"] * 2)
    button(page, "All").click()
    page.get_by_role("searchbox").fill("PUSH local")
    expect(rows.locator(".call > a")).to_have_text(["shell: git push -f"])
    page.get_by_role("link", name="git push").click()
    expect(page.get_by_role("heading", name=f"Approval {denied.asked}")).to_be_visible()
    expect(page.get_by_text("open a pull request")).to_be_visible()


def test_a_url_that_leads_nowhere_says_so(daemon, visit):
    page = visit(daemon)
    places = {"runs/nope": "run", "approvals/99": "approval", "runs/a b": "run", "approvals/x": "approval"}
    for place, noun in (places | {"constructor": "page"}).items():
        page.evaluate(f"location.hash = {json.dumps(f'#/{place}')}")
        expect(page.get_by_role("heading", name=f"No such {noun}")).to_be_visible()
    page.evaluate("location.hash = '#/runs/late'")
    expect(page.get_by_role("heading", name="No such run")).to_be_visible()
    daemon.publisher("late").publish(note(1))
    expect(page.get_by_text("note 1.")).to_be_visible()
