import re

import pytest

from relay.server import settings
from tests.core.support import ruling
from tests.support import ROOT

FILE = ROOT / "deploy/starter-rules.toml"
RULES = settings.load({}, {}, FILE).rule


@pytest.mark.parametrize(
    ("action", "commands"),
    [
        (
            "allow",
            ["cd api && pytest -q 2>&1 | tail -20", "cargo build 2>&1", "git add -A && git commit -m 'x'"],
        ),
        ("allow", ["find . -name '*.py' | sort | uniq -c", "wc -l src/*.py", "go test ./... -count=1"]),
        (
            "ask",
            ["find . -delete", "find . -exec rm {} +", "sort -ro x y", "sort --out=x", "uniq a b", "find *"],
        ),
        ("ask", ["git diff --output=x", "git commit -anm x", "git branch -D x", "git push", "rg --pre=sh x"]),
        ("ask", ["cat .env", "cat api/.en*", "cd ~/.ssh && cat key", "make test deploy", "go test -exec=x"]),
        ("ask", ["grep -r KEY ~/.ssh", "cat ~/.ss*/id_rsa"]),
        (
            "deny",
            ["git push -f", "git push origin +main", "git push --mirror", "git push --force-with-lease"],
        ),
    ],
)
def test_they_decide_everyday_commands_and_no_risky_ones(action, commands):
    assert [ruling(RULES, command).action for command in commands] == [action] * len(commands)


def test_they_load_after_the_sample_settings_with_their_examples_switched_on(config):
    text = (ROOT / "deploy/relay.toml").read_text() + re.sub(r"(?m)^#(?=\S)", "", FILE.read_text())
    chosen = settings.load({}, {}, config(text))
    assert chosen.warnings() == []
    edits = [{"file_path": f"/home/ada/shop/{name}"} for name in ("a.py", ".env", ".git/config")]
    assert [ruling(chosen.rule, input=edit, category="write").action for edit in edits] == [
        "allow",
        "ask",
        "ask",
    ]
