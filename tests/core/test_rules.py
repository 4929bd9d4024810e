import re
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.core import shell
from relay.core.matching import fits
from relay.core.rules import judge, parse_rule
from tests.core.support import call, rule, ruling

PYTEST = [rule("allow", command=["pytest", "python -m pytest"])]


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "  pytest\t-q ",
        "python  -m pytest tests/a.py::test_b --maxfail=1",
        "pytest -k 'not slow and (a or b)'",
        "\"pytest\" 'tests/größe[1].py'",
        ["pytest", "-k", "a or b"],
    ],
)
def test_an_allow_rule_matches_the_first_words(command):
    assert ruling(PYTEST, command).action == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(
            "pytest-evil",
            "./pytest",
            "/tmp/pytest",
            "PYTEST",
            "python",
            "python -c pytest",
            "sudo pytest",
            "",
        ),
        *("'pytest -q'", "pytest; rm -rf ~", "pytest;", "pytest && rm x", "pytest || rm x", "pytest | sh"),
        *(
            "pytest & rm x",
            "pytest $(rm x)",
            "pytest `rm x`",
            'pytest "$(rm x)"',
            "pytest $HOME",
            "pytest > x",
        ),
        *(
            "pytest 2>&1",
            "pytest < x",
            "pytest <(rm x)",
            "pytest\nrm x",
            "pytest\rrm x",
            "pytest\n",
            "(pytest)",
        ),
        *("A=1 pytest", "PATH=. pytest", "pytest '; rm x'", "pytest 'open", "pytest \\\n-q", "pytest {a,b}"),
        *(
            "pytest *",
            "pytest # x",
            "pytest !!",
            "pytest\u00a0-q",
            "pytest '\u202e'",
            "pytest \0",
            "pytest \x1b",
        ),
        *("pytest " + "x" * 10_000, ["pytest", "; rm x"], ["pytest -q"], ["pytest", 1], {"run": "pytest"}, 7),
    ],
    ids=lambda command: repr(command)[:30],
)
def test_an_allow_rule_never_matches_more_than_it_says(command):
    assert ruling(PYTEST, command).action == "ask"


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ({"command": "ls; rm x"}, "the command has a shell operator"),
        ({"command": "A=1 ls"}, "the command has a leading assignment"),
        ({"input": {"cmd": "ls > x"}}, "the command has a redirection"),
        ({"command": "ls", "cut": True}, "the harness cut the text short"),
        ({"input": {"path": "a.py"}, "cut": True}, "the harness cut the text short"),
        ({"input": {"script": "ls"}, "category": "command"}, "the command is not shown"),
        ({"command": "ls", "input": {"env": {"PATH": "."}}}, "the command comes with the field env"),
        ({"command": "ls", "input": {"argv": ["rm", "x"]}}, "the command comes with the field argv"),
        ({"command": "ls", "input": {"sandbox": False}}, "the command comes with the field sandbox"),
        ({"command": "ls", "input": {"uid": 0}}, "the command comes with the field uid"),
        ({"command": "ls 'a\u2019 (rm x) \u2018b'"}, "the command has a curly quote"),
        ({"input": {"script": "ls; rm x"}}, "the command is not shown"),
        ({"input": {"shellCommands": ["ls"]}}, "the command is not shown"),
        ({"input": {"call": {"command": "ls"}}, "category": "mcp"}, "the command is not shown"),
        ({"input": {"arguments": '{"command":"ls"}'}}, "the command is not shown"),
        ({"input": dict.fromkeys(map(str, range(201)))}, "the input has more than 200 fields"),
    ],
)
def test_a_rule_without_a_command_is_just_as_careful_and_says_why(call, why):
    found = ruling([rule("allow", "trusted", token="ci")], **call)
    assert (found.action, found.rule, found.note) == ("ask", None, f"trusted does not apply: {why}")


def test_a_description_or_a_timeout_does_not_stop_a_command():
    fields = {"description": "a; b", "timeout": 5, "env": None, "dangerouslyDisableSandbox": False}
    assert ruling(PYTEST, "pytest", input=fields).action == "allow"


def test_text_that_is_no_command_is_neither_doubted_nor_searched():
    rules = [rule("deny", command="git push"), rule("allow", token="ci")]
    fields = dict.fromkeys(("content", "description", "transcript", "input"), "git push; ls")
    assert ruling(rules, input=fields, category="write").action == "allow"


def test_a_command_rule_allows_an_mcp_tool_only_if_it_names_it():
    call = {"tool": "mcp__prod__ssh", "category": "mcp"}
    assert ruling(PYTEST, "pytest", **call).action == "ask"
    assert ruling([rule("allow", command="pytest", tool="mcp__prod__*")], "pytest", **call).action == "allow"
    assert ruling([rule("deny", command="pytest")], "pytest", **call).action == "deny"


def test_a_star_does_not_climb_out_of_its_directory():
    rules = [rule("allow", command=["./scripts/*", "cat ../docs/*"])]
    for command in ("./scripts/ci/check.sh", "cat ../docs/a..b"):
        assert ruling(rules, command).action == "allow"
    for command in ("./scripts/../../../bin/rm -rf x", "cat ../docs/../.env"):
        assert ruling(rules, command).action == "ask"


def test_what_lies_beyond_the_search_of_a_deny_rule_is_never_allowed():
    rules = [rule("deny", command="git push"), rule("allow", token="ci")]
    for length in (shell.PLAIN_CHARS_MAX - 20, shell.PLAIN_CHARS_MAX, shell.SEARCHED_CHARS_MAX):
        words = ["env", "A=" + "x" * length, "git", "push"]
        expected = "ask" if length == shell.SEARCHED_CHARS_MAX else "deny"
        for fields in ({"command": " ".join(words)}, {"argv": words}, {"script": " ".join(words)}):
            assert ruling(rules, input=fields).action == expected
    # The script of `sh -c` is read exactly, and so one level deeper.
    for program, depth in (("su", shell.QUOTING_DEPTH_MAX), ("sh", shell.QUOTING_DEPTH_MAX + 1)):
        command, actions = "git push", []
        for _ in range(depth + 1):
            command = f"{program} -c {shlex.quote(command)}"
            actions.append(ruling(rules, command).action)
        assert actions == ["deny"] * depth + ["ask"]


@given(st.lists(st.text("ab '\"\t=~-#*;$\\é", max_size=6), min_size=20, max_size=20))
def test_the_words_of_a_plain_command_are_those_that_a_real_shell_sees(tails):
    plain = [text for tail in tails if not shell.why_not_plain(text := f"w x{tail}") and "~" not in text]
    script = "w() { printf '%s|' w \"$@\"; echo; }\n" + "\n".join(plain)
    seen = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert [row.split("|")[:-1] for row in seen.splitlines()] == [shell.words_of(text) for text in plain]


@given(st.text(max_size=40) | st.text("ab '\"\\;=\n`$(", max_size=20))
def test_no_command_upsets_the_judge(command):
    found = ruling([rule("deny", command="zz"), rule("allow", token="ci")], command)
    assert found.action != "allow" or not set(command) & set(";&|<>$`\n\\")


def test_exact_forbids_further_words_and_a_star_stands_for_part_of_one():
    rules = [rule("allow", command="npm run test:*", exact=True)]
    assert ruling(rules, "npm run test:unit").action == "allow"
    assert ruling(rules, "npm run test:unit --watch").action == "ask"
    assert ruling(rules, "npm run build").action == "ask"


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("git push", "git push"),
        ("git push", "git -C repo push origin main"),
        ("git push", "pytest && git push"),
        ("git push", "pytest\ngit \\\npush"),
        ("git push", "A=1 sudo /usr/bin/git 'pu'sh"),
        ("git push", "echo $(git push)"),
        ("git push", 'echo "`git push`"'),
        ("git push", "bash -c \"sh -c 'git push'\""),
        ("git push", "git push>log"),
        ("git push", "echo it's; git push"),
        ("git push", ["bash", "-lc", "git push"]),
        ("git push --force*", "git push origin main --force-with-lease=main"),
        ("rm -rf", "rm -fr x"),
        ("rm -rf", "rm -v -r x -f"),
        ("git push", "git rebase --exec='git push' main"),
        ("git push", "su -c'git push'"),
        ("git push", "git.exe push"),
        ("rm -rf", "git -c 'alias.x=!rm -rf /' x"),
        ("git push -f", "git push -4f"),
        ("git commit -n", "git commit -nm'a fix'"),
        ("scripts/deploy.sh", "./scripts/deploy.sh"),
        ("./deploy.sh", "sh deploy.sh"),
        ("./*", "./deploy.sh"),
        ("cat .env", "cat ./.env"),
        ("cat ./.env", "cat .env"),
        ("kubectl --context=prod", "kubectl --context prod delete pod x"),
    ],
)
def test_a_deny_rule_finds_its_words_anywhere(words, command):
    assert ruling([rule("deny", command=words)], command).action == "deny"


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("git push", "git commit -m 'push the button'"),
        ("git push", "git status; docker push"),
        ("git push", "legit push"),
        ("rm -rf", "rm -r x"),
        ("rm", "docker run --rm x"),
        ("./*", "ls"),
        ("rm ./*", "rm x"),
        ("kubectl --context=prod", "kubectl --context dev logs prod"),
        ("find -delete", "find . -type d -name x -ls -maxdepth 1"),
    ],
)
def test_a_deny_rule_spares_other_commands(words, command):
    assert ruling([rule("deny", command=words)], command).action == "ask"


@pytest.mark.parametrize(
    "fields",
    [
        {"script": "git push"},
        {"commands": ["ls", "git push"]},
        {"CommandLine": "git push"},
        {"arguments": {"command": "git push"}},
        {"command": "git", "args": ["push"]},
        {"command": "ls", "cmd": "git push"},
        {"command": ["git", "push", 1]},
    ],
    ids=str,
)
def test_a_deny_rule_reads_every_field_that_holds_a_command(fields):
    assert ruling([rule("deny", command="git push")], input=fields).action == "deny"


def test_text_that_was_cut_short_can_still_be_denied():
    rules, label = [rule("deny", command="git push")], {"what": "run git push origin ma…"}
    assert ruling(rules, input=label, category="network", cut=True).action == "deny"
    assert ruling(rules, reason="Run `git push`", cut=True).action == "deny"
    assert ruling(rules, input=label, category="write", cut=True).action == "ask"


def test_deny_beats_ask_and_ask_beats_allow_in_any_order():
    rules = [
        rule("allow", command="git"),
        rule("ask", command="git push"),
        rule("deny", command="git push -f"),
    ]
    for ordered in (rules, rules[::-1]):
        found = [ruling(ordered, command).rule for command in ("git log", "git push", "git push -f")]
        assert found == ["allow", "ask", "deny"]


def test_of_several_ask_rules_the_shortest_timeout_counts():
    rules = [rule("ask", "none"), rule("ask", "slow", timeout="1h"), rule("ask", "quick", timeout="1m")]
    assert (ruling(rules, "ls").rule, ruling(rules, "ls").timeout) == ("quick", 60)


def test_every_condition_must_hold():
    conditions = {"token": ["ci", "dev-*"], "labels": {"repo": "web"}, "tool": "edit_*", "class": "write"}
    rules = [rule("allow", **conditions)]
    fitting = {
        "owner": "dev-7",
        "labels": {"repo": "web", "x": "y"},
        "tool": "edit_file",
        "category": "write",
    }
    assert ruling(rules, **fitting).action == "allow"
    for other in (
        {"owner": "cis"},
        {"labels": {}},
        {"labels": {"repo": "api"}},
        {"tool": "x"},
        {"category": ""},
    ):
        assert ruling(rules, **fitting | other).action == "ask"


def test_a_rule_for_a_run_takes_its_id_exactly():
    rules = [rule("allow", run="r*")]
    assert [judge(rules, call("ls"), "ci", {}, run).action for run in ("r*", "r1", "")] == [
        "allow",
        "ask",
        "ask",
    ]


def test_no_rule_answers_a_question_or_accepts_a_plan():
    for action in ("allow", "deny"):
        assert ruling([rule(action, token="ci")], questions=1).action == "ask"
    found = ruling([rule("allow", token="ci")], input={"plan": "x"}, category="plan")
    assert (found.action, found.why) == ("ask", "")


def test_a_person_is_told_which_rule_asks():
    assert (
        ruling([rule("ask", "pushes", command="git push")], "git push").why
        == "The rule pushes asks for a person."
    )


@given(st.text("ab*?[\n", max_size=6), st.text("ab?[\n", max_size=6))
def test_only_a_star_is_special(pattern, text):
    assert fits(pattern, text) == bool(
        re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.S)
    )


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"comand": "ls"}, "unknown key comand"),
        ({"command": 7}, "command: Expected"),
        ({"command": "Bash(git status:*)"}, 'write "git status"'),
        ({"command": ["ls"] * 100}, "more than 100 values"),
        ({"labels": {"a": "x" * 1001}}, "more than 1,000 characters"),
        ({"command": "cat", "path": "/a/*"}, "would match nothing"),
        ({"path": "~/shop/*"}, "would allow nothing"),
        ({"path": "../*"}, "would allow nothing"),
        ({"host": "https://example.org"}, "is no host"),
        ({"host": "*example.org"}, "look-alikes"),
        ({"host": "example.*"}, "look-alikes"),
        ({"chains": True}, "would allow anyone anything"),
        ({"action": "ask", "timeout": 10**400}, "timeout"),
    ],
)
def test_a_rule_that_comes_at_run_time_is_refused_by_its_cause(fields, complaint):
    with pytest.raises(ValueError, match=re.escape(complaint)):
        parse_rule({"name": "a", "action": "allow"} | fields)
