"""Installing as a tool from a git URL, as the README says. This downloads packages."""

import os
import re
import shlex
import subprocess

import pytest

from tests.agents.programs import PATH
from tests.support import ROOT, environment

pytestmark = pytest.mark.timeout(400)

COMMANDS = re.search(r"^(uv .*git\+URL) +# or: (.*)$", (ROOT / "README.md").read_text(), re.M).groups()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_installed_command_serves_the_dashboard_and_connects_an_agent(command, make_daemon, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git repository")
    places = {
        "UV_TOOL_DIR": tmp_path / "uv",
        "PIPX_HOME": tmp_path / "pipx",
        "PIPX_MAN_DIR": tmp_path / "man",
    }
    places |= dict.fromkeys(("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"), tmp_path / "bin")
    variables = environment(PATH=PATH, UV_PYTHON_DOWNLOADS="never", **places)
    install = shlex.split(command.replace("URL", ROOT.as_uri()))
    installed = subprocess.run(install, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert installed.returncode == 0, installed.stderr

    program = tmp_path / "bin/relay"
    daemon = make_daemon(program=[program]).start()
    links = re.findall(r'(?:src|href)="(?!data:|#)([^"]+)"', daemon.request("/")[2].decode())
    assert {daemon.request(f"/{link}")[0] for link in links} == {200}
    user = {
        "HOME": str(tmp_path),
        "PATH": os.pathsep.join([str(program.parent), PATH]),
        "RELAY_URL": daemon.url,
    }
    for agent in ("claude-code", "opencode"):
        subprocess.run([program, "connect", agent], cwd=tmp_path, env=user, check=True)
    assert f"{program.resolve()} hook claude-code" in (tmp_path / ".claude/settings.json").read_text()
