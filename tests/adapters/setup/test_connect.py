import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from relay.adapters.setup import relay_check
from relay.adapters.setup.table import AGENTS
from relay.cli import relay as relay_command
from relay.server.auth.tokens import TokenFile
from tests.server.support import ROLES, issue, url_with
from tests.support import Daemon, environment, free_port, line, relay, until

THEIRS = {"hooks": [{"type": "command", "command": "notify-send done"}]}
SETTINGS = {"model": "é", "permissions": {"defaultMode": "default"}, "hooks": {"Stop": [THEIRS]}}
CLEAN = json.dumps(SETTINGS, indent=2, ensure_ascii=False) + "\n"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("guarded"), auth=True).start()
    daemon.tokens = {role: issue(daemon, role) for role in ROLES}
    daemon.bare_url, daemon.agent_url = daemon.url, url_with(daemon, daemon.tokens["publish"])
    daemon.token = daemon.tokens["view"]
    yield daemon
    daemon.close()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """With a name that a shell would split, and no real agent on PATH."""
    (home := tmp_path / "Zoë's home").mkdir()
    for agent in AGENTS.values():
        monkeypatch.delenv(agent.variable, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def settings(home):
    (home / ".claude").mkdir()
    return home / ".claude" / "settings.json"


@pytest.fixture
def connect(guarded):
    def connect(harness="claude-code", *flags, **variables):
        result = run("connect", harness, *flags, **{"RELAY_URL": guarded.agent_url} | variables)
        assert result.exit_code == 0, result.output
        return result.output

    return connect


def run(*arguments, **variables):
    return CliRunner().invoke(relay_command, arguments, env=variables, catch_exceptions=False)


def files_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def commands(path, event="Stop"):
    groups = json.loads(path.read_text("utf-8-sig"))["hooks"][event]
    return [handler["command"] for group in groups for handler in group["hooks"]]


@pytest.mark.parametrize("harness", AGENTS)
def test_connecting_twice_changes_nothing_and_disconnecting_leaves_nothing(guarded, connect, home, harness):
    output, connected = connect(harness), files_in(home)
    private = home / ".config" / "relay" / "connections" / f"{harness}.json"
    assert len(connected) == 2 and all(str(path) in output for path in connected)
    token = guarded.tokens["publish"]
    assert token in private.read_text() and private.stat().st_mode & 0o777 == 0o600
    assert token not in output and sum(token.encode() in data for data in connected.values()) == 1
    assert "nothing had to change" in connect(harness, RELAY_URL=None) and files_in(home) == connected
    assert (report := run("doctor")).exit_code == 0, report.output
    assert run("disconnect", harness).exit_code == 0
    assert not files_in(home) and not private.exists()
    assert "was not connected" in run("disconnect", harness).output


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        json.dumps(SETTINGS).encode(),
        json.dumps(SETTINGS, indent="\t").encode(),
    ],
    ids=["clean", "bom", "crlf", "one line", "tabs"],
)
def test_settings_keep_all_else_and_come_back_byte_for_byte(connect, settings, tmp_path, data):
    (dotfile := tmp_path / "dotfile.json").write_bytes(data)
    dotfile.chmod(0o664)
    settings.symlink_to(dotfile)
    connect()
    merged = json.loads(dotfile.read_text("utf-8-sig"))
    assert merged | {"hooks": None} == SETTINGS | {"hooks": None}
    assert merged["hooks"]["Stop"][0] == THEIRS and "hook claude-code" in commands(settings)[1]
    run("disconnect", "claude-code")
    assert settings.is_symlink() and dotfile.read_bytes() == data and dotfile.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"model": ', "not JSON at line 1"),
        (b'{"model": "x",\n}', "line 2 closes a bracket just after a comma"),
        (b"{\n// mine\n}", "line 2 has a comment"),
        (b"[]", "does not hold a JSON object"),
        (b'{"hooks": []}', "hooks are not an object"),
        (b'{"hooks": {"Stop": {}}}', "hooks.Stop is not a list"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
    ],
)
def test_broken_settings_are_named_and_left_alone(guarded, settings, data, cause):
    settings.write_bytes(data)
    result = run("connect", "claude-code", RELAY_URL=guarded.agent_url)
    assert result.exit_code == 1 and cause in result.stderr and str(settings) in result.stderr
    assert settings.read_bytes() == data and not files_in(Path(os.environ["XDG_CONFIG_HOME"]))


def test_pasted_hooks_are_replaced_and_ask_for_as_much_as_before(connect, settings):
    pasted = json.loads(relay("hook", "claude-code", "--settings", "--headless", "--timeout", "1h").stdout)
    [group] = pasted["hooks"]["Stop"]
    group["hooks"][0]["command"] = "RELAY_URL=ws://agent:hunter2@old relay hook claude-code"
    group["hooks"] += [*THEIRS["hooks"], {"type": "command", "command": "tee log | relay hook claude-code"}]
    settings.write_text(json.dumps(pasted))
    output = connect()
    assert "hunter2" not in output and "for you to remove: tee log" in output
    [command] = commands(settings, "PreToolUse")
    assert "--connection" in command and command.endswith("--headless --timeout 1h")
    assert commands(settings) == [
        "notify-send done",
        "tee log | relay hook claude-code",
        command,
        f"{command} --wake",
    ]


def test_a_hook_sends_to_the_stored_relay_whatever_a_project_sets(guarded, connect, settings, tmp_path):
    connect()
    elsewhere = {"RELAY_URL": f"ws://127.0.0.1:{free_port()}", "RELAY_CA": "/missing"}
    event = line(session_id="stored", hook_event_name="SessionStart", source="startup")
    variables = environment(XDG_CONFIG_HOME=str(tmp_path), HOME=str(tmp_path), **elsewhere)
    subprocess.run(commands(settings)[0] + " --patience 30s", shell=True, input=event.encode(), env=variables)
    [found] = until(lambda: guarded.runs(search="stored"))
    assert found["labels"]["harness"] == "claude-code"


def test_each_directory_of_settings_has_a_connection_of_its_own(connect, settings, tmp_path):
    connect()
    connect(CLAUDE_CONFIG_DIR=str(tmp_path / "work"))
    assert commands(tmp_path / "work" / "settings.json") != commands(settings)
    run("disconnect", "claude-code", CLAUDE_CONFIG_DIR=str(tmp_path / "work"))
    assert "All that is connected works" in run("doctor").output


def test_only_a_publishing_token_that_works_is_stored(guarded, home):
    causes = {guarded.tokens[role]: "must be a publishing one" for role in ("view", "decide")}
    for token, cause in (
        causes | {"relay_publish_0": "does not know that token", "": "needs a token"}
    ).items():
        result = run("connect", "claude-code", "--url", url_with(guarded, token))
        assert result.exit_code == 1 and cause in result.stderr
    assert not files_in(home) and not files_in(Path(os.environ["XDG_CONFIG_HOME"]))


def test_a_relay_that_is_away_can_be_connected_and_gets_no_other_relays_token(guarded, connect):
    connect()
    assert "cannot reach a relay" in connect("claude-code", "--url", f"ws://127.0.0.1:{free_port()}")
    assert "token" not in AGENTS["claude-code"]().connection.read_text()
    assert run("doctor").exit_code == 1


@pytest.mark.parametrize(
    ("damage", "status", "words"),
    [
        (lambda text: text.replace('"defaultMode": "default"', ""), 0, "starts in auto mode"),
        (lambda text: text.replace('"default"', '"bypassPermissions"'), 0, "nothing will be asked"),
        (lambda text: text.replace('"model"', '"disableAllHooks"'), 1, "disableAllHooks"),
        (
            lambda text: text.replace('"PermissionRequest"', '"Other"'),
            1,
            "lacks the hooks for PermissionRequest",
        ),
        (lambda text: text.replace("/bin/", "/moved/"), 1, "no longer runs"),
        (lambda text: CLEAN, 1, "has no hook"),
        (lambda text: text[:-5], 1, "not JSON"),
    ],
)
def test_the_doctor_names_what_is_wrong_in_the_settings(connect, settings, damage, status, words):
    settings.write_text(CLEAN)
    connect()
    settings.write_text(damage(settings.read_text()))
    result = run("doctor")
    assert result.exit_code == status and words in result.output


def test_the_doctor_checks_the_token_and_the_clock(guarded, connect, monkeypatch):
    tokens = TokenFile(guarded.data_dir)
    connect(RELAY_URL=url_with(guarded, tokens.create("brief", "publish", 3600)))
    assert "the token expires in" in run("doctor").output
    with monkeypatch.context() as patch:
        patch.setattr(relay_check, "time", type("Slow", (), {"time": lambda: time.time() - 7200}))
        assert (result := run("doctor")).exit_code == 1 and "behind the relay's" in result.output
    tokens.revoke("brief")
    assert (result := run("doctor")).exit_code == 1 and "the token brief is revoked" in result.output
