"""Whatever rules allow, real shells run just as the rules read it. CHAIN_SEEDS=100 makes a long run."""

import os
import shutil
import subprocess
from itertools import islice
from random import Random

import pytest

from relay.core import chains, programs, shell
from tests.core.support import rule, ruling, some_command

SEEDS = int(os.environ.get("CHAIN_SEEDS", 4))
ALLOWED_PER_SEED = 50
RULES = [rule("allow", command=["a", "b", "cd", "echo"], chains=True), rule("deny", command="b danger")]
# One write for each call, since the programs of a pipeline run at once.
STAND_IN = """#!/bin/sh
call=${0##*/}
for word; do call="$call\037$word"; done
printf '%s\036' "$call" >> "$CALLS"
[ "${0##*/}" = a ]
"""


@pytest.fixture(params=["bash", "dash", "zsh"])
def real_shell(request):
    return shutil.which(request.param) or pytest.skip(f"needs {request.param}")


class Sandbox:
    """A directory with files whose names are traps, and a PATH that has only stand-ins."""

    def __init__(self, root):
        self.work = root / "work"
        for directory in (programs := root / "bin", self.work / "sub"):
            directory.mkdir(parents=True)
        for name in ("a", "b", "evil"):
            (programs / name).write_text(STAND_IN)
            (programs / name).chmod(0o755)
        for name in ("cat", "bash"):
            (programs / name).symlink_to(shutil.which(name))
        for name in ("danger", "; evil", "$(evil)", "x.py", "sub/danger"):
            (self.work / name).touch()
        self.environment = {"PATH": programs, "HOME": self.work, "LC_ALL": "C.UTF-8"}

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.work.rglob("*")}

    def run(self, shell, command):
        """The words of each stand-in that ran, and what the shell complained of."""
        # The pipe ends only when all have exited, also those that dash leaves in the background.
        reading, writing = os.pipe()
        with open(reading) as calls:
            with open(writing, "w"):
                done = subprocess.run(
                    [shell, "-c", command],
                    cwd=self.work,
                    env=self.environment | {"CALLS": f"/dev/fd/{writing}"},
                    pass_fds=[writing],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    errors="replace",
                    timeout=60,
                )
            return [call.split("\037") for call in calls.read().split("\036")[:-1]], done.stderr


def allowed_commands(seed):
    random = Random(seed)
    commands = iter(lambda: some_command(random), None)
    allowed = (command for command in commands if ruling(RULES, command).action == "allow")
    return islice((command for command in allowed if shell.why_not_plain(command)), ALLOWED_PER_SEED)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_only_allowed_programs_run_with_the_words_that_were_judged_and_no_file_is_written(
    real_shell, tmp_path, seed
):
    sandbox = Sandbox(tmp_path)
    files, compared = sandbox.files(), 0
    for command in allowed_commands(seed):
        calls, complaints = sandbox.run(real_shell, command)
        parts = chains.parse(command).parts
        expanded = {part.texts[0] for part in parts if part.varies or "~" in part.source}
        assert sandbox.files() == files, command
        assert "command not found" not in complaints and ": not found" not in complaints, command
        for words in calls:
            assert words[0] == "a" or (words[0] == "b" and "danger" not in words), command
            if words[0] not in expanded:
                assert words in [part.texts for part in parts], command
                compared += 1
    assert compared >= ALLOWED_PER_SEED // 4


def test_the_sandbox_would_notice(real_shell, tmp_path):
    sandbox = Sandbox(tmp_path)
    files = sandbox.files()
    calls, _ = sandbox.run(real_shell, 'a "$(evil)" > out; b dang?r')
    assert calls == [["evil"], ["a", ""], ["b", "danger"]]
    assert sandbox.files() != files


@pytest.mark.parametrize(
    ("name", "listing"), [("bash", "compgen -b -k"), ("zsh", "print -l -- ${(k)builtins} ${(k)reswords}")]
)
def test_every_builtin_is_known_to_change_the_shell_or_to_be_harmless(name, listing):
    program = shutil.which(name) or pytest.skip(f"needs {name}")
    builtins = set(subprocess.check_output([program, "-c", listing], text=True).split())
    harmless = {
        ":",
        "echo",
        "false",
        "help",
        "kill",
        "pwd",
        "times",
        "true",
        "type",
        "whence",
        "where",
        "which",
    }
    harmless |= {"echotc", "echoti", "log", "ttyctl"}
    # These work only while zsh completes a word.
    harmless |= {name for name in builtins if name.startswith("comp")}
    never_words = {"!", "[[", "]]", "{", "}"}
    assert builtins - programs.SHELL_BUILTINS - programs.DIRECTORY_CHANGERS - never_words - harmless == set()
