"""Signing in, losing the daemon, sitting behind a proxy, and showing hostile text."""

import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

from playwright.sync_api import expect

from tests.server.dashboard.browser import PHONE
from tests.server.dashboard.support import agent_asking, button, card, settled
from tests.server.support import issue
from tests.support import ask, find_program, free_port, line, needs, relay, until

pytestmark = needs("chromium")

HIDDEN = "\u202e\u200b\x1b\x00\u2028\u00a0\U000e0041"
HOSTILE = f"<img src=x onerror=alert(1)></pre><script>alert(2)</script>\"'{HIDDEN}" + "W" * 150
PROXY = """
daemon off; master_process off; pid {home}/pid; error_log {home}/log; events {{}}
http {{
    access_log off;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    server {{
        listen 127.0.0.1:{port};
        proxy_http_version 1.1;
        location /tools/relay/ {{ {to} {host} {upgrade} }}
        location /no-host/ {{ {to} {upgrade} }}
        location /no-upgrade/ {{ {to} {host} }}
        location /login/ {{ {to} {host} {upgrade} auth_basic staff; auth_basic_user_file {home}/staff; }}
    }}
}}
"""


def guarded_with_a_request(start_daemon):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "publish")
    agent = daemon.publisher()
    agent.publish(ask("a1"))
    return daemon, agent


def test_a_link_signs_in_and_a_revoked_token_signs_out(start_daemon, visit):
    daemon, agent = guarded_with_a_request(start_daemon)
    token = issue(daemon, "decide")
    page = visit(daemon, "#/approvals/2")
    page.get_by_label("Token or sign-in link").wait_for()
    expect(page.get_by_text("--role decide --data-dir")).to_be_visible()
    page.evaluate("token => location.hash = `#token=${token}`", token)
    button(page, "Allow").click()
    assert agent.expect(op="decision")["by"] == "oncall"
    assert page.url.endswith("/#/approvals/2")
    expect(card(page, "make deploy")).to_contain_text("Allowed by you")
    colleague = relay("token", "create", "colleague", "--role", "decide", "--data-dir", daemon.data_dir)
    page.evaluate("token => location.hash = `#token=${token}`", colleague.stdout.decode().strip())
    expect(card(page, "make deploy")).to_contain_text("Allowed by oncall")
    page = visit(daemon, f"#token={token}")
    expect(page.get_by_role("banner")).to_contain_text("oncall")
    assert token not in page.url
    page.evaluate("location.hash = '#token=outdated'")
    expect(page.get_by_text("That link was not used")).to_be_visible()
    page.reload()
    expect(page.get_by_role("banner")).to_contain_text("oncall")
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_role("banner")).to_contain_text("oncall")
    assert relay("token", "revoke", "oncall", "--data-dir", daemon.data_dir).returncode == 0
    for tab in (page, other):
        expect(tab.get_by_role("alert")).to_have_text("The token oncall is revoked")
    assert token not in page.evaluate("JSON.stringify(localStorage)")


def test_a_pasted_view_token_keeps_the_place_and_sees_no_buttons(start_daemon, visit):
    daemon, _ = guarded_with_a_request(start_daemon)
    page = visit(daemon, "#/runs/r1")
    field = page.get_by_label("Token or sign-in link")
    for pasted, cause in (("nöpe", "neither a token"), ("nope", "not know"), (daemon.token, "may publish")):
        field.fill(pasted)
        field.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    field.fill(f" http://relay.example/#token={issue(daemon, 'view')} ")
    field.press("Enter")
    expect(card(page, "make deploy")).to_be_visible()
    expect(card(page, "make deploy").get_by_role("button")).to_have_count(0)
    expect(button(page, "Cancel…")).to_have_count(0)
    button(page, "Sign out").click()
    expect(field).to_be_visible()
    assert "make deploy" not in page.content()


def test_the_page_says_that_it_is_stale_and_carries_on_after_a_restart(daemon, visit):
    agent_asking(daemon, "kept", "make one")
    page, run_page = visit(daemon), visit(daemon, "#/runs/kept")
    button(page, "Note").click()
    page.get_by_label("Note for the agent").fill("typed before the crash")
    expect(run_page.locator(".story")).to_have_text("Asked Waiting")
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("out of reach")
    expect(button(page, "Deny")).to_be_disabled()

    daemon.start()
    agent = daemon.publisher("kept")
    agent.publish(line(type="relay.note", text="back again"))
    button(card(page, "make one"), "Deny").click()
    assert agent.expect(op="decision", allow=False)["note"] == "typed before the crash"
    expect(page.get_by_role("alert")).to_be_empty()
    expect(run_page.get_by_role("listitem")).to_contain_text(["Denied by local", "back again"])


def test_a_card_from_another_journal_is_replaced_though_its_number_is_the_same(daemon, visit):
    old = agent_asking(daemon, "r1", "make harmless")
    page = visit(daemon)
    button(page, "Allow").hover()
    daemon.kill()
    shutil.rmtree(daemon.data_dir)
    daemon.start()
    assert agent_asking(daemon, "r1", "rm -rf /").asked == old.asked
    expect(page.locator("article pre")).to_have_text(["rm -rf /"])


@contextmanager
def proxy_for(daemon, home):
    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    port, config = free_port(), home / "nginx.conf"
    directives = {
        "to": f"proxy_pass http://127.0.0.1:{daemon.port}/;",
        "host": "proxy_set_header Host $http_host;",
        "upgrade": "proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;",
    }
    config.write_text(PROXY.format(home=home, port=port, **directives))
    (home / "staff").write_text("staff:{PLAIN}password\n")
    with subprocess.Popen([find_program("nginx"), "-e", home / "log", "-c", config]) as proxy:
        try:
            until(listens)
            yield port
        finally:
            proxy.kill()


@needs("nginx")
def test_the_page_works_behind_a_proxy_under_a_prefix(daemon, visit, tmp_path):
    with proxy_for(daemon, tmp_path) as port:
        page = visit(port, prefix="/tools/relay")
        expect(page.get_by_text(f"RELAY_URL=ws://127.0.0.1:{port}/tools/relay")).to_be_visible()
        agent = agent_asking(daemon, "r1")
        button(page, "Allow").click()
        agent.expect(op="decision", allow=True)
        page.get_by_role("link", name="r1").click()
        expect(page.locator(".story")).to_contain_text("Allowed by local")


@needs("nginx")
def test_a_proxy_may_have_a_login_and_is_named_where_it_passes_too_little(start_daemon, visit, tmp_path):
    daemon, agent = guarded_with_a_request(start_daemon)
    link = f"#token={issue(daemon, 'decide')}"
    with proxy_for(daemon, tmp_path) as port:
        blank, deaf = visit(port, link, "/no-host"), visit(port, link, "/no-upgrade")
        page = visit(port, link, "/login", http_credentials={"username": "staff", "password": "password"})
        button(page, "Allow").click()
        agent.expect(op="decision", by="oncall")
        expect(blank.get_by_text("have it pass the Host header")).to_be_visible()
        expect(deaf.get_by_role("alert")).to_contain_text("must pass the Upgrade")


def test_what_a_stopped_daemon_was_sent_may_take_effect_and_a_stale_page_sends_nothing(daemon, visit):
    agent_asking(daemon, "first", "make one")
    agent = agent_asking(daemon, "second", "make two")
    page = visit(daemon)
    page.clock.install()
    button(card(page, "make one"), "Allow").click()
    expect(card(page, "make one")).to_contain_text("Allowed by you")
    run_page = page.context.new_page()
    run_page.goto(f"{page.url}#/runs/first")
    button(run_page, "Cancel…").click()
    page.bring_to_front()

    daemon.process.send_signal(signal.SIGSTOP)
    button(card(page, "make two"), "Allow").click()
    page.clock.fast_forward(25_000)
    expect(card(page, "make two")).to_contain_text("Your answer was sent, and it may still take effect")
    expect(run_page.get_by_role("alert")).to_contain_text("out of reach")
    button(run_page, "Cancel run").click(force=True)
    expect(run_page.get_by_role("status").last).to_contain_text("Nothing was sent")

    daemon.process.send_signal(signal.SIGCONT)
    agent.expect(op="decision", allow=True)
    expect(card(page, "make two")).to_contain_text("Allowed by you")
    expect(run_page.get_by_role("alert")).to_be_empty()
    assert not daemon.run("first")["cancelled"]


def test_a_narrow_phone_has_the_name_and_targets_for_a_thumb(start_daemon, visit):
    daemon, agent = guarded_with_a_request(start_daemon)
    agent.publish(ask("a2"), ask("a3", "make other", editable=["command"]))
    narrow = PHONE | {"viewport": {"width": 360, "height": 740}}
    page = visit(daemon, f"#token={issue(daemon, 'decide')}", **narrow)
    expect(page.get_by_role("article")).to_have_count(2)
    button(page, "Menu").tap()
    expect(page.get_by_text("oncall")).to_be_in_viewport(ratio=1)
    boxes = page.locator(":is(.bar, article) button:visible").evaluate_all(
        "buttons => buttons.map(button => button.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) > 15 and all(min(box["width"], box["height"]) >= 44 for box in boxes)
    assert max(box["right"] for box in boxes) <= page.evaluate("document.documentElement.scrollWidth") == 360


def test_hostile_text_in_every_field_stays_visible_text_on_a_phone(daemon, visit):
    bad, long_id = HOSTILE, ("W" * 15 + "_") * 8
    call = {
        "tool": bad,
        "reason": bad,
        "task": bad,
        "class": bad,
        "scopes": {"run": bad, "task": bad, bad: bad},
    }
    call["input"] = {"command": bad, bad: {bad: bad}, "path": bad, "old": bad, "new": f"{bad}!"}
    labels = {f"label.{'k' * 128}": bad, "label.__proto__": bad}
    agent = daemon.publisher(long_id, **labels)
    agent.publish(
        line(type="agent_start", goal=bad),
        line(type="tool_start", tool=bad, call_id=bad, input=call["input"]),
        line(type="tool_end", tool=bad, call_id=bad, success=False, summary=bad, content=bad),
        line(type="model_update", delta=bad),
        line(type="verification_end", passed=False, summary=bad, next_action=bad),
        line(type="task.started", feature=bad, task=bad, title=bad),
        line(type="stage.finished", task=bad, stage=bad, state=bad, detail=bad, tail=[bad]),
        line(type=bad),
        bad.replace("\x00", ""),
        *(line(type="relay.approval_requested", id=f"{n}{bad}", **call) for n in range(4)),
        line(type="relay.approval_requested", id="alone", **call | {"reason": f"alone {bad}"}),
        line(type="relay.approval_settled", id=f"0{bad}", allowed=True, by=bad),
    )
    daemon.publisher("over", **labels).publish(line(type="relay.run_ended", outcome=bad))
    decided = daemon.approvals(state="pending")[0]["approval"]
    daemon.decide(decided, False, note=bad)

    page = visit(daemon, **PHONE, color_scheme="dark")
    page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))
    alerts = []
    views = {"": "Inbox", "fleet": "Fleet", "history": "History", f"approvals/{decided}": "Approval"}
    views |= {"summary": "The last 24 hours"}
    for place, heading in (views | {f"runs/{long_id}": long_id}).items():
        page.evaluate("place => location.hash = `#/${place}`", place)
        expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
        expect(page.get_by_role("main")).to_contain_text("<img src=x onerror=alert(1)>")
        if place.startswith("runs"):
            page.locator(".timeline summary").first.click()
            button(page.locator("li.call").first, "Raw JSON").click()
            expect(page.locator(".raw")).to_contain_text("tool_end")
        expect(page.locator("mark").first).to_contain_text("<U+202E><U+200B><U+001B><U+0000><U+2028><U+00A0>")
        assert not set(HIDDEN) & set(page.locator("html").text_content())
        assert not page.locator("main :is(img, script)").count()
        assert page.evaluate("[document.documentElement.scrollWidth, innerWidth]") == [390, 390], place
    assert not alerts


def test_the_browser_itself_refuses_markup_from_a_string_and_the_theme_can_be_chosen(daemon, visit):
    agent = agent_asking(daemon, "r1")
    agent.publish(settled())
    page = visit(daemon, color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(13, 15, 19)")
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 249)")
    other = page.context.new_page()
    other.goto(page.url)
    attempt = "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } }"
    assert other.evaluate(attempt) == "TypeError"
