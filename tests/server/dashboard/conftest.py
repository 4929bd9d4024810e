import pytest
from playwright.sync_api import expect

from tests.server.dashboard.browser import LAPTOP, chromium
from tests.support import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


# No wider: while Playwright runs, its event loop keeps any other from starting in this thread.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens the page in a new profile. At the end no page may have thrown, or broken its security policy."""
    contexts, faults = [], []

    def note(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    def open_page(server, fragment="", prefix="", script=None, **options):
        contexts.append(browser.new_context(**{**LAPTOP, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note)
        if script:
            page.add_init_script(script)
        page.goto(f"http://127.0.0.1:{getattr(server, 'port', server)}{prefix}/{fragment}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
