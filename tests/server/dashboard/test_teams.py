"""The page, for a token that is limited to some runs."""

from playwright.sync_api import expect

from relay.server.auth.tokens import TokenFile
from tests.server.dashboard.support import button, card
from tests.server.support import issue
from tests.support import ask, needs


@needs("chromium")
def test_a_limited_person_is_told_so_and_answers_their_own_team(start_daemon, visit):
    daemon = start_daemon(auth=True)
    token = TokenFile(daemon.data_dir).create("ada", "decide", runs_of=["web-*"])
    page = visit(daemon, f"#token={token}")
    expect(page.get_by_text("ada (runs of web-*)")).to_be_visible()
    for name in ("db-ci", "web-ci"):
        daemon.token = issue(daemon, "publish", name)
        (agent := daemon.publisher(name)).publish(ask("a1", f"make {name}"))
    button(card(page, "make web-ci"), "Allow").click()
    assert agent.expect(op="decision")["by"] == "ada"
    assert "db-ci" not in page.content()
