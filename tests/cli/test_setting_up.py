"""What a newcomer meets first: the list of commands, completion, and the user service."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from relay.cli import MODULES, TASKS
from tests.server.support import fetch, running
from tests.support import PATIENCE_SECONDS, RELAY, ROOT, environment, free_port, needs, relay, until

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def test_the_help_lists_each_command_once_under_its_task_and_so_do_the_docs():
    commands, text = (
        sorted(name for names in MODULES.values() for name in names),
        relay("--help").stdout.decode(),
    )
    assert sorted(re.findall(r"(?m)^  ([a-z]+)  +[A-Z]", text)) == commands
    assert all(f"\n{task}:\n" in text for task in TASKS) and "..." not in text.partition("\n")[2]
    page = ROOT / "docs/reference/commands.md"
    assert [name for name in commands if f"`relay {name}" not in page.read_text()] == []


@needs("zsh", "fish")
@pytest.mark.parametrize(
    ("shell", "loading"),
    [
        ("bash --norc", 'eval "$(relay completion bash)"'),
        ("zsh -f", 'autoload compinit; compinit -u -D; eval "$(relay completion zsh)"'),
        ("fish --no-config", "relay completion fish | source"),
    ],
)
def test_a_shell_completes_commands_and_their_choices(shell, loading, tmp_path):
    env = environment(PATH=PATH, HOME=str(tmp_path), TERM="xterm")
    with pexpect.spawn(shell, env=env, cwd=tmp_path, timeout=PATIENCE_SECONDS) as terminal:
        terminal.sendline(f"{loading}; echo load''ed")
        terminal.expect("loaded")
        terminal.send("relay disconnect openc\t\x01echo \x05 > line\r")
        until(lambda: terminal.expect([".+", pexpect.TIMEOUT], 0.1) and (tmp_path / "line").exists())
        assert until((tmp_path / "line").read_text).split() == ["relay", "disconnect", "opencode"]


@needs("systemd-analyze")
def test_the_user_service_is_installed_with_first_tokens_and_its_command_serves(tmp_path):
    """Tests boot no systemd. A stand-in for systemctl takes notes, and the unit's command is run by hand."""
    home, calls, port = tmp_path / 'Zoë "100%" home', tmp_path / "calls", free_port()
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {calls}\n')
    (tmp_path / "systemctl").chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:{PATH}",
        "XDG_CONFIG_HOME": str(home),
        "XDG_STATE_HOME": f"{home}/state",
    }
    piped = relay("service", "install", **variables)
    assert b"no tokens yet" in piped.stdout and "--user enable relay.service" in calls.read_text()
    with (home / "relay/relay.toml").open("a") as file:
        file.write(f'listen = "127.0.0.1:{port}"\n')
    shown = pexpect.run(shlex.join([*RELAY, "service", "install"]), env=environment(**variables)).decode()
    token = re.search(rf"http://127.0.0.1:{port}/#token=(\S+)", shown)[1]

    unit = home / "systemd/user/relay.service"
    (tmp_path / "relay.service").write_text(text := unit.read_text())
    analysis = ["systemd-analyze", "--user", "verify", tmp_path / "relay.service"]
    verified = subprocess.run(analysis, env=environment(XDG_RUNTIME_DIR=str(tmp_path)), capture_output=True)
    assert verified.returncode == 0 and b"relay.service" not in verified.stderr, verified.stderr
    given, command = (re.search(rf"(?m)^{key}=(.*)", text)[1] for key in ("Environment", "ExecStart"))
    with running("env", "-i", *shlex.split(f"{given} {command}".replace("%%", "%")), log=tmp_path / "log"):
        until(lambda: fetch(f"http://127.0.0.1:{port}/readyz"))
        assert relay("runs", RELAY_URL=f"ws://x:{token}@127.0.0.1:{port}").returncode == 0

    assert relay("service", "remove", **variables).returncode == 0
    assert not unit.exists() and (home / "state/relay").is_dir() and "disable --now" in calls.read_text()


def test_without_systemd_the_service_says_what_to_do_and_writes_nothing(tmp_path):
    result = relay("service", "install", PATH=str(tmp_path), XDG_CONFIG_HOME=str(tmp_path))
    assert result.returncode == 1 and b"run relay serve" in result.stderr and list(tmp_path.iterdir()) == []
