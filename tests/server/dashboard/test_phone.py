"""Signing a phone in with a QR code."""

import subprocess

from playwright.sync_api import expect

from tests.server.dashboard.browser import PHONE
from tests.server.support import issue
from tests.support import needs


@needs("chromium", "zbarimg")
def test_the_code_is_the_sign_in_link_at_an_address_that_a_phone_can_reach(start_daemon, visit, tmp_path):
    daemon = start_daemon(auth=True)
    token = issue(daemon, "decide")
    page = visit(daemon, f"#token={token}")
    page.clock.install()
    page.get_by_role("button", name="Sign in on a phone").click()
    dialog, code = page.get_by_role("dialog"), page.get_by_role("img", name="QR code")
    expect(dialog).to_contain_text("A phone cannot reach this address")
    dialog.get_by_role("textbox").fill(" laptop.example/relay ")
    dialog.get_by_role("button", name="Show the code").click()
    expect(code).to_be_visible()
    page.screenshot(path=tmp_path / "screen.png")
    scanned = subprocess.run(
        ["zbarimg", "-q", "--raw", tmp_path / "screen.png"], capture_output=True, text=True
    )
    address, _, fragment = scanned.stdout.strip().partition("#")
    assert (address, fragment) == ("https://laptop.example/relay/", f"token={token}")
    page.clock.fast_forward("01:01")
    expect(code).to_be_hidden()
    expect(visit(daemon, f"#{fragment}", **PHONE).get_by_text("Connect your first agent")).to_be_visible()
