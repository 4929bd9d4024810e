import json

import pytest
from click.testing import CliRunner

from relay.cli import logins
from relay.cli import relay as relay_command
from relay.cli.connecting import find_address
from tests.server.support import ROLES, Terminal, issue, url_with
from tests.support import Daemon, Publisher, ask


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("guarded"), auth=True).start()
    daemon.tokens = {role: issue(daemon, role) for role in ROLES}
    daemon.bare_url, daemon.agent_url = daemon.url, url_with(daemon, daemon.tokens["publish"])
    daemon.token = daemon.tokens["view"]
    yield daemon
    daemon.close()


@pytest.fixture
def waiting(guarded, request):
    """An agent, and the number of the approval that it waits for."""
    run = f"run-{abs(hash(request.node.name))}"
    agent = Publisher(f"{guarded.agent_url}/v1/publish?run={run}")
    agent.publish(ask("a1"))
    yield agent, guarded.approvals(run=run)[0]["approval"]
    agent.close()


def run(*arguments, input=None, **variables):
    return CliRunner().invoke(relay_command, list(map(str, arguments)), input=input, env=variables)


def test_an_agents_url_cannot_read_or_decide_and_the_refusal_says_to_log_in(guarded, waiting):
    for command in (["runs"], ["approve", waiting[1]]):
        result = run(*command, RELAY_URL=guarded.agent_url)
        assert result.exit_code == 1 and "relay login" in result.stderr
        assert guarded.tokens["publish"] not in result.stderr


def test_a_login_serves_the_person_while_relay_url_still_serves_the_agent(guarded, monkeypatch):
    assert "as auditor" in run("login", guarded.bare_url, input=f"{guarded.tokens['view']}\r\n").stdout
    assert logins.path().stat().st_mode & 0o077 == 0
    assert run("runs", "--json").exit_code == 0
    monkeypatch.setenv("RELAY_URL", guarded.agent_url)
    assert run("runs", "--json").exit_code == 0
    assert find_address(None, "publish").token == guarded.tokens["publish"]
    assert run("runs", "--url", guarded.agent_url).exit_code == 1
    assert run("logout", guarded.bare_url).stdout == "signed out\n"
    assert run("runs").exit_code == 1 and not logins.path().exists()


def test_a_deciding_token_is_not_saved_but_asked_for(guarded, waiting):
    (agent, number), secret = waiting, guarded.tokens["decide"]
    assert run("login", f"http://127.0.0.1:{guarded.port}/#token={secret}").exit_code == 0
    assert secret[-48:] not in logins.path().read_text()
    assert json.loads(run("approvals", "--json").stdout)
    unattended = run("approve", number)
    assert unattended.exit_code == 1 and "relay login" in unattended.stderr
    with Terminal("approve", number, RELAY_URL=guarded.agent_url) as terminal:
        terminal.expect("Deciding token")
        terminal.type(secret)
        assert terminal.finish() == 0
        assert secret not in terminal.screen
    assert agent.expect(op="decision")["by"] == "oncall"
    assert secret[-48:] not in logins.path().read_text()


def test_a_deciding_token_is_saved_on_request(guarded, waiting):
    agent, number = waiting
    with Terminal("login", "--save", RELAY_URL=guarded.agent_url) as terminal:
        terminal.expect("Token for")
        terminal.type(guarded.tokens["decide"])
        assert terminal.finish() == 0
    assert run("deny", number, RELAY_URL=guarded.agent_url).exit_code == 0
    assert agent.expect(op="decision")["allow"] is False


def test_a_deciding_token_in_relay_url_beats_a_login_that_only_views(guarded, waiting):
    run("login", guarded.bare_url, input=guarded.tokens["view"])
    assert run("approve", waiting[1], RELAY_URL=url_with(guarded, guarded.tokens["decide"])).exit_code == 0


def test_a_saved_token_goes_to_no_other_relay_and_to_no_publisher(guarded):
    run("login", guarded.bare_url, "--save", input=guarded.tokens["decide"])
    assert find_address("ws://127.0.0.1:1", "view").token is None
    assert find_address(guarded.bare_url, "publish").token is None
    assert str(find_address(f"ws://127.0.0.1:1,{guarded.bare_url}", "view")) == guarded.bare_url


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("publish", "may publish, not view"),
        ("wrong", "does not know"),
        ("", "no token"),
        ("a b", "not a token"),
    ],
)
def test_a_token_that_cannot_sign_in_is_explained_and_not_saved(guarded, given, said):
    result = run("login", guarded.bare_url, input=guarded.tokens.get(given, given))
    assert result.exit_code == 1 and said in result.stderr
    assert not logins.path().exists()


def test_a_damaged_login_file_is_named_and_logout_clears_it(guarded):
    logins.path().parent.mkdir(parents=True)
    logins.path().write_text("[")
    assert "logins.json is damaged" in run("runs", "--url", guarded.bare_url).stderr
    assert run("logout").exit_code == 0 and not logins.path().exists()


def test_nothing_is_asked_for_under_no_auth(daemon):
    daemon.publisher().publish(ask("a1"))
    with Terminal("approve", daemon.approvals()[0]["approval"], RELAY_URL=daemon.url) as terminal:
        assert terminal.finish() == 0, terminal.screen
    assert "as local" in run("login", daemon.url).stdout
