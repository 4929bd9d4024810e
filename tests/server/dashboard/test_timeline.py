"""A run's timeline: one row for each call, and ways to find a moment."""

import json
import re

from playwright.sync_api import expect

from tests.server.dashboard.support import button, settled
from tests.support import ask, line, needs, sample

pytestmark = needs("chromium")


def hook(name, command, **fields):
    call = {"tool_name": "Bash", "tool_input": {"command": command}}
    return json.dumps({"hook_event_name": name, "session_id": "s", **call, **fields})


def step(type, **fields):
    return line(type=f"relay.{type}", **fields)


def notes(numbers):
    return [step("note", text=f"note {number}.") for number in numbers]


def rows(page, text):
    return page.get_by_role("region", name="Timeline").get_by_role("listitem").filter(has_text=text)


def newest(daemon):
    return daemon.approvals(questions=1)[-1]["approval"]


def test_a_call_is_one_row_that_tells_its_steps_in_order(daemon, visit):
    agent = daemon.publisher()
    agent.publish(hook("PreToolUse", "make a", tool_use_id="1"), hook("PermissionRequest", "make a"))
    page = visit(daemon, "#/runs/r1")
    expect(rows(page, "make a").locator(".story")).to_have_text("Asked Waiting")
    daemon.decide(newest(daemon))
    expect(rows(page, "make a")).to_contain_text("Running")
    agent.publish(hook("PostToolUseFailure", "make a", tool_use_id="1", error="no rule"))
    agent.publish(hook("PreToolUse", "make b", tool_use_id="2"), hook("PermissionRequest", "make b"))
    daemon.decide(newest(daemon), False, note="not today")
    agent.publish(settled(False, daemon.approvals()[-1]["id"]))
    expect(rows(page, "make a")).to_contain_text(re.compile("Asked Allowed by local.* Failed.*no rule"))
    expect(rows(page, "make b")).to_contain_text(re.compile("Asked Denied by local.* Did not runnot today"))
    expect(rows(page, "call-")).to_have_count(0)

    refusal = {"status": "failed", "error": json.dumps({"error": {"code": 429, "message": "Slow down."}})}
    daemon.publisher("codex", dialect="codex").publish(
        line(hook_event_name="PostModelRequest", session_id="s", **refusal), step("usage", usd=0.0029)
    )
    page.evaluate("location.hash = '#/runs/codex'")
    expect(rows(page, "the model's request failed: Slow down.")).to_be_visible()
    expect(page.locator(".stat").last).to_have_text("Cost$0.0029")

    daemon.publisher("avatar").publish(*sample("avatar/05-remember-grant-two-repl-goals.jsonl"))
    page.evaluate("location.hash = '#/runs/avatar'")
    expect(rows(page, "exit=1").first).to_have_class(re.compile("is-bad"))


def test_words_edits_questions_and_subagents_have_their_places(daemon, visit):
    agent = daemon.publisher(takes="messages")
    agent.publish(step("prompt", text="Ship it"), ask("a1", "make prod", editable=["command"]))
    daemon.control(op="edit", approval=newest(daemon), input={"command": "make staging"})
    agent.publish(step("question_asked", id="q", questions=[{"text": "Which database?"}]))
    daemon.control(op="answer", approval=newest(daemon), answers=[["SQLite"]])
    told = daemon.control(op="tell", run="r1", text="Use a branch")
    inside = {"task": "helper", "parent": "d"}
    agent.publish(
        *(step("message_delivered", message=told["seq"]), step("tool_call", id="d", tool="delegate")),
        *(step("said", text="Meanwhile I wait"), step("tool_call", id="c", tool="grep", **inside)),
        *notes(range(170)),
        *(step("tool_result", id="d", ok=False), step("note", text="long " * 100 + "end")),
        *(line(type="mystery", size=7), b"not JSON"),
    )
    page = visit(daemon, "#/runs/r1?at=1")
    expect(rows(page, "delegate").get_by_role("listitem")).to_have_text([re.compile("grep")])
    expect(rows(page, "Which database?")).to_contain_text(re.compile("Answered by local.*SQLite"))
    expect(rows(page, "Use a branch")).to_contain_text("Message from local, the agent has it")
    expect(rows(page, "make staging")).to_contain_text("in place of shell: make prod")
    rows(page, "make staging").locator("summary").click()
    expect(rows(page, "make staging").locator("pre")).to_have_text(["make prod", "make staging"])
    button(page, "Newest").click()
    expect(rows(page, "mystery")).to_contain_text('"size":7')
    expect(rows(page, "delegate").locator(".pill.bad")).to_have_count(1)
    assert rows(page, "long long").text_content().count("long") == 100
    with page.expect_download():
        button(page, "Download JSONL").click()
    expect(page.get_by_text("The file lacks 1 rejected line")).to_be_visible()


def test_a_search_finds_a_row_far_back_and_the_place_and_the_runs_state_stay_true(daemon, visit):
    agent = daemon.publisher()
    agent.publish(*notes(range(200)), step("note", text="Force\nPUSHED the branch"), *notes(range(200, 1200)))
    page = visit(daemon, "#/runs/r1")
    expect(page.locator(".day")).to_have_text(re.compile(r"\w{3}, \w{3} \d+, \d{4}"))
    page.get_by_role("searchbox").fill('branch "force pushed"')
    page.get_by_role("navigation", name="Matches").get_by_role("link").click()
    found = rows(page, "PUSHED")
    expect(found).to_be_in_viewport()
    assert found.get_by_role("link").get_attribute("href") == "#/runs/r1?at=202"

    page.get_by_role("group", name="Events").evaluate("box => box.scrollTop += 1500")
    expect(found).not_to_be_in_viewport()
    reading = page.get_by_text("note 248.")
    expect(reading).to_be_in_viewport()
    page.get_by_label("Every event").check()
    page.get_by_role("link", name="In the history").click()
    expect(page.get_by_role("heading", name="History")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Every event")).to_be_checked()
    expect(reading).to_be_in_viewport()

    daemon.control(op="cancel", run="r1")
    agent.publish(step("run_ended", outcome="cancelled"))
    expect(page.locator(".title .state")).to_have_text("cancelled")
    daemon.kill()
    expect(page.locator(".connection")).to_have_text("Stale")
    daemon.start()
    expect(page.locator(".connection")).to_have_text("Live")
    assert page.locator(".title .state").text_content() == "cancelled"
    expect(reading).to_be_in_viewport()
    button(page, "Newest").click()
    expect(rows(page, "ended: cancelled")).to_be_in_viewport()
    expect(button(page, "Newest")).to_have_count(0)
