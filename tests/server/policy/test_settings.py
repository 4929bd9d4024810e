import re
import subprocess
import sys

import pytest

from relay.core.matching import listed
from relay.server import settings
from relay.server.auth.tokens import TokenFile
from tests.core.support import ruling
from tests.support import ROOT, relay

RULE = '[[rule]]\nname = "a"\n'
SECRET_FOR_NAME = f'token = "relay_publish_{"0" * 48}hunter2"'
HOOK = '[[notify]]\nname = "n"\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (RULE + 'action = "alow"', "rule 1, action: 'alow' is not one of allow, deny, ask"),
        (
            HOOK + 'events = ["lost", "fail"]',
            "events 2: 'fail' is not one of approval, idle, finished, lost, failed, budget",
        ),
        (RULE + 'action = "deny"\ncomand = "rm"', "comand"),
        (RULE + 'action = "allow"', "would allow anyone anything"),
        (RULE + 'action = "allow"\ncommand = []', "command"),
        (RULE + 'action = "allow"\ncommand = " "', "has no words"),
        (RULE + 'action = "deny"\ncommand = "curl | sh"', "has a shell operator"),
        (RULE + 'action = "allow"\ncommand = ["python", "-m", "pytest"]', "'-m' is no command"),
        (RULE + f'action = "deny"\n{SECRET_FOR_NAME}', "not the secret"),
        (f"[[budget]]\nusd = 1\n{SECRET_FOR_NAME}", "not the secret"),
        (RULE + 'action = "deny"\nclass = "writes"', "writes"),
        (RULE + 'action = "deny"\ntimeout = "1m"', "has a timeout"),
        (RULE + 'action = "deny"\ncommand = "rm"\nexact = true', "is exact"),
        (RULE + 'action = "ask"\ntimeout = "soon"', "'soon' is not a duration"),
        (2 * (RULE + 'action = "ask"\n'), "2 [[rule]] tables are named a"),
        ('[[rule]]\naction = "deny"', "name"),
        ('[[rule]]\nname = ""\naction = "deny"', "name must be 1 to 64 characters"),
        ('[[budget]]\naction = "cancel"', "a budget needs a limit"),
        ("[[budget]]\nusd = -1", "usd"),
        ("[[budget]]\nusd = nan", "usd"),
        ("[[price]]\ninput = 3", "output"),
        (HOOK, "needs either url"),
        (HOOK + 'webhook = "http://127.0.0.1/hunter2"', "needs a secret"),
        (HOOK + 'webhook = "127.0.0.1/hunter2"\nsecret = "hunter2"', "webhook must be an address"),
        (HOOK + 'url = "nfty://me:hunter2@127.0.0.1/x"', "none that Apprise knows"),
        ('public_url = "https://me:hunter2@relay.example.com"', "with no token"),
        ('public_url = "relay.example.com"', "public_url must be an address"),
    ],
)
def test_a_mistake_is_refused_by_its_cause_and_shows_no_secret(config, caplog, capfd, text, complaint):
    with pytest.raises(settings.SettingsError) as refusal:
        settings.load({}, {}, config(text))
    assert complaint in str(refusal.value)
    assert "hunter2" not in str(refusal.value) + caplog.text + capfd.readouterr().err


def test_one_table_needs_no_double_brackets(config):
    single, double = (
        settings.load({}, {}, config(f"{head}\nusd = 5")) for head in ("[budget]", "[[budget]]")
    )
    assert listed(single.budget) == listed(double.budget) != []


def test_a_name_may_be_any_line_of_text(config):
    name = "Zoe\u0308's rule: no `rm` 🚫"
    assert settings.load({}, {}, config(f'[rule]\nname = "{name}"\naction = "deny"')).rule.name == name


def test_check_warns_of_an_allow_rule_in_claude_codes_spelling(config):
    result = relay(
        "serve", "--check", "--config", config(RULE + 'action = "allow"\ncommand = "git status:*"')
    )
    assert result.returncode == 0
    assert re.fullmatch(rb'Warning: rule a: .* write "git status"\n', result.stderr)


def test_check_warns_of_each_table_whose_token_fits_no_publishing_token(config, tmp_path):
    for name, role in (("ci-1", "publish"), ("ada", "decide")):
        TokenFile(tmp_path).create(name, role)
    text = RULE + 'action = "deny"\ntoken = ["ci-*", "ada"]\n[[budget]]\nusd = 1\ntoken = "ci"\n'
    result = relay("serve", "--check", "--data-dir", tmp_path, "--config", config(text))
    warned = re.findall(rb"Warning: (.*): no publish token fits '(.*)'", result.stderr)
    assert result.returncode == 0 and warned == [(b"rule a", b"ada"), (b"budget", b"ci")]


@pytest.mark.parametrize(
    "pages", [("howto/policy.md", "howto/budgets.md", "howto/notifications.md"), ("reference/rules.md",)]
)
def test_every_example_in_the_manual_loads(config, pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert len(examples) >= 4
    for example in examples:
        assert settings.load({}, {}, config(example)) != settings.load({}, {}, None)


def test_a_daemon_that_notifies_nobody_loads_no_library_for_it():
    check = "import sys, relay.server.daemon; assert not {'apprise', 'requests'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.parametrize("page", ["howto/policy.md", "reference/rules.md"])
def test_the_manuals_rule_against_force_pushes_stops_each_way_to_force(config, page):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]
    rules = settings.load({}, {}, config(example)).rule
    for words in ("origin +main", "origin '+HEAD:main'", "-uf origin", "--force-with-lease", "--mirror"):
        assert ruling(rules, f"git push {words}").rule == "no force push"
    assert ruling(rules, "git push -u origin c++ --follow-tags").rule is None
