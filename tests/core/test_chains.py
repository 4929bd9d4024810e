import tracemalloc

import pytest

from relay.core import chains, command_patterns
from relay.core.matching import PATTERNS_CACHED_MAX
from tests.core.support import rule, ruling

EVERYDAY = ["cd", "pytest", "tail", "grep", "ls", "echo", "git add", "git commit", "cat", "find"]
RULES = [rule("allow", command=EVERYDAY, chains=True)]
ANYTHING = [rule("allow", token="ci", chains=True)]


def message(body, after=""):
    return f"git commit -m \"$(cat <<'EOF'\n{body}\nEOF\n)\"{after}"


def short(value):
    return repr(value)[:40]


@pytest.mark.parametrize(
    "command",
    [
        *("cd api && pytest -q 2>&1 | tail -20", "pytest || echo failed; ls", "pytest;", "ls\n\nls\n"),
        *("pytest >/dev/null 2>&1", "pytest>/dev/null", "pytest &>/dev/null && ls", "pytest </dev/null"),
        *(
            'grep "a\\|b" x',
            "grep -E '^(a|b)$' x",
            'grep "a$" x',
            'ls "C:\\Users\\ada"',
            'echo "\\"a\\" \\$1"',
        ),
        *("ls *.py src/?/[a-z]*", 'pytest; echo "exit $?" $?', "ls my\\ file", "find . \\( -name a \\)"),
        *("pytest \\\n  -q", "# Run the tests\npytest", "pytest &&\n  ls", "echo '; rm x' '$(rm x)'"),
        *("git commit -m 'Fix it\n\nIt\u2019s a > b.'", "git commit -F - <<'EOF'\nIt's $(x) :)\nEOF\nls"),
        *(message('fix(cart): don\'t `round`\n\nAs "$total" (#12) <a@b.c>', " && ls"), "echo HEAD@{1} {}"),
        *("bash -lc 'cd api && pytest 2>&1'", "/bin/zsh -lc pytest", ["bash", "-lc", "pytest | tail"]),
        *("ls | grep python", 'grep "a|b" Makefile make'),
    ],
    ids=short,
)
def test_what_is_harmless_and_common_is_allowed(command):
    assert ruling(RULES, command).action == "allow"
    assert ruling([rule("allow", command=EVERYDAY)], command).action == "ask"


@pytest.mark.parametrize(
    ("command", "what"),
    [
        *((text, "a substitution") for text in ("ls $(x)", "ls `x`", 'ls "$(x)"', "ls $HOME", 'ls "${x}"')),
        *(
            (text, "a substitution")
            for text in ("ls $'\\x41'", 'ls "$?[PATH=0]"', "ls $?:h", 'ls "$\\\n(x)"')
        ),
        *((text, "a redirection") for text in ("ls > x", "ls >/dev/null/x", "ls >/dev/nullx", "ls 2>&1x")),
        *((text, "a redirection") for text in ("ls < x", "ls <(x)", "ls >&x", "ls 12>/dev/null", "ls &>x")),
        ("ls &>/dev/null rm x", "a word after a redirection"),
        ("ls >/dev/null -R", "a word after a redirection"),
        ("ls & ls", "a background job"),
        ("ls |& ls", "a background job"),
        ("ls && A=1 ls", "a leading assignment"),
        ("PATH=.; ls", "a leading assignment"),
        ("l? x", "a program whose name the shell works out"),
        ("(ls)", "an unquoted ("),
        ("ls *(e:x:)", "an unquoted ("),
        ("ls {a,b}", "an unquoted {"),
        ("ls # ; x", "a comment"),
        ("ls 'a'#; x", "an unquoted #"),
        ("ls 'open", "an unclosed quote"),
        ('ls "open', "an unclosed quote"),
        ("ls\n\\x", "a backslash"),
        ("l\\\ns", "a backslash"),
        ("ls;\u00a0ls", "an invisible character"),
        ("ls\r\nls", "an invisible character"),
        *((text, "a syntax error") for text in ("ls &&", "ls | | ls", "; ls", "ls ;; ls")),
        ("if ls; then ls; fi", "syntax that rules do not read (if statement)"),
        ("export PATH; ls", "syntax that rules do not read (declaration command)"),
        ("cat <<EOF\n$(x)\nEOF", "a here-document that is not plain text"),
        ("cat <<'EOF' > x\na\nEOF", "a here-document that is not plain text"),
        (message("a\nEOF\nrm x"), "a here-document whose end is in doubt"),
        (message('EOF)"; rm x; "'), "a here-document whose end is in doubt"),
        (message("E\\\nOF\nrm x"), "a here-document whose end is in doubt"),
        (message("'(' )\"; rm x; \""), "a stray parenthesis beside a here-document"),
        (message("it's", " -m ')\"; rm x; \"'"), "a stray parenthesis beside a here-document"),
        ("bash -lc 'ls > x'", "a redirection"),
        (["ls", "&&", "ls"], "a shell operator"),
        *(
            (f"{cd}; ls", "a cd to a place that it does not spell out")
            for cd in ("cd", "cd -", "cd *", "cd a b")
        ),
        ("cd a;" * 4, "more than 3 changes of directory"),
        ("ls;" * 51, "more than 50 parts"),
    ],
    ids=short,
)
def test_all_other_syntax_goes_to_a_person_with_the_reason(command, what):
    found = ruling(ANYTHING, command)
    assert (found.action, found.why) == ("ask", f"No rule can allow this: the command has {what}.")


@pytest.mark.parametrize(
    "command",
    [
        *("ssh host 'ls; rm x'", "ssh host ls *", "ssh host ls\\;rm", "/usr/bin/ssh host 'a | b' 2>&1"),
        *("ls && sh -c 'ls; rm x'", "bash -c \"bash -c 'ls; rm x'\"", "./bash -c 'ls; ls'", "eval 'a; b'"),
        *(
            "docker exec web run 'a; b'",
            "uv run bash -c 'a; b'",
            "make test 'A=$(shell x)'",
            "npm test -- 'a;b'",
        ),
        *("git rebase -x 'a; b'", "git -c 'alias.x=!a;b' x", "git fetch '--upload-pack=a;b'", "watch 'a; b'"),
        *("find . -exec x {} \\;", "tar '--to-command=a;b' -xf x", "python3.12 -c 'a; b'", "sudo ls *"),
        *(
            "echo x | sh",
            "echo x | python3",
            "echo push | xargs git",
            "echo x | env bash",
            "echo x | ssh host",
        ),
        *("echo x | sed e", "echo .shell x | sqlite3", "python <<'EOF'\nx\nEOF", "echo x |\n sh"),
    ],
)
def test_a_program_that_may_run_its_text_gets_only_plain_words_and_no_input(command):
    found = ruling(ANYTHING, command)
    assert found.action == "ask" and "which may run" in found.why


@pytest.mark.parametrize(
    "command",
    [
        *("ssh host uptime 2>&1 | tail -1", "make test 2>&1 | sed -n '1,20p'", "cat x | python -m json.tool"),
        *("python -m pytest -k 'a|b' tests/*.py", "git grep 'a\\|b' . | sed 's/a/b/g'"),
        *("printf '%s\\n' a | cat", "test -f x && command -v x"),
    ],
)
def test_such_a_program_is_still_allowed_where_it_has_nothing_to_run(command):
    assert ruling(ANYTHING, command).action == "allow"


@pytest.mark.parametrize(
    "part",
    [
        *("printf -v PATH .", "printf %d PATH=0", "test -v 'a[$(x)]'", "test *", "read PATH", "alias ls=x"),
        *("hash -p x ls", "trap x EXIT", "source x", "command cd x", "set -k", "let PATH=0"),
    ],
)
def test_a_builtin_that_changes_later_commands_needs_a_rule_with_all_its_words(part):
    loose = rule("allow", command=[part.split()[0], "ls"], chains=True)
    assert ruling([*ANYTHING, loose], f"{part}; ls").action == "ask"


@pytest.mark.parametrize("part", ["tee log", "sort -ro log", "uniq - log", "git apply", "x -c /dev/stdin"])
def test_a_pipe_writes_a_file_only_by_a_rule_with_all_its_words(part):
    loose = rule("allow", command=[part.split()[0], "echo"], chains=True)
    assert "a rule must give every word" in ruling([*ANYTHING, loose], f"echo x | {part}").why
    assert ruling([loose, rule("allow", command=part, chains=True)], f"echo x | {part}").action == "allow"


def test_a_rule_may_spell_out_such_a_builtin():
    rules = [rule("allow", command=["source .venv/bin/activate", "pytest"], chains=True)]
    assert ruling(rules, "source .venv/bin/activate && pytest").action == "allow"
    assert ruling(rules, "source .venv/bin/activate x && pytest").action == "ask"


def test_each_part_needs_a_rule_for_chains_and_the_ruling_names_them():
    rules = [
        rule("allow", name, command=name, chains=name != "make") for name in ("cd", "ls", "tail", "make")
    ]
    found = ruling(rules, "cd x && ls | tail; ls")
    assert (found.action, found.rule, found.rules) == ("allow", "ls", ("ls", "tail", "cd"))
    assert ruling(rules, "ls && npm publish | wc -l").why == "No rule allows `npm publish` or `wc -l`."
    assert ruling(rules, "ls && make").why == "No rule allows `make` here: the rule make lacks chains = true."
    assert ruling(rules, "ls && wc").note == "ls is not enough. No rule allows `wc`."
    assert ruling(rules, "a; b; c; d; e").why == "No rule allows `a`, `b`, `c` or 2 more."


def test_a_rule_for_other_runs_or_tools_allows_no_part():
    for other in ({"token": "dev"}, {"tool": "Bash"}, {"run": "r2"}, {"labels": {"a": "b"}}):
        assert ruling([*RULES, rule("allow", command="rm", chains=True, **other)], "ls; rm x").action == "ask"


@pytest.mark.parametrize(
    "fields",
    [
        *({"cut": True}, {"category": "mcp"}, {"tool": "PowerShell"}, {"input": {"env": {"PATH": "."}}}),
        *({"input": {"description": "[masked]"}}, {"category": "plan"}, {"questions": 1}),
    ],
    ids=str,
)
def test_what_keeps_a_plain_command_from_being_allowed_keeps_a_chain_too(fields):
    assert ruling(RULES, "ls | tail", **fields).action == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "ls && git commit --no-verify",
        "ls | git commit --no-'verify' 2>&1",
        message("a").replace("-m", "-m x").replace("\na\n", "\n--no-verify\n"),
        "cat <<'EOF'\nit's\nEOF\ngit commit --no-verify -m 'x'",
        "bash -lc 'git commit \"--no-\"verify 2>&1'",
    ],
    ids=short,
)
def test_a_deny_rule_finds_any_part(command):
    assert ruling([*RULES, rule("deny", command="git commit --no-verify")], command).action == "deny"


def test_a_glob_goes_to_a_person_if_a_deny_or_ask_rule_names_its_program_or_it_could_spell_one():
    for action in ("deny", "ask"):
        rules = [*RULES, rule(action, "careful", command=["find -delete", ".env"])]
        for command in ("find *", "ls; find . -name x -del*", "bash -c 'find *'", "cat .en?", "cat a/.*"):
            found = ruling(rules, command)
            assert (found.action, found.rule) == ("ask", None)
            assert "a glob or $? could turn into what the rule careful looks for" in found.why
        for command in ("find . -name '*.py' | tail", "ls * && find .", "cat *.py"):
            assert ruling(rules, command).action == "allow"


def test_a_glob_in_a_directory_could_spell_what_a_rule_looks_for_too():
    rules = [*RULES, rule("deny", command=["*.ssh/*", "/srv/keys/*.pem"])]
    for command in ("cat ~/.ss*/id_rsa", "cat ~/.*/id_rsa", "cat /srv/k[e]ys/a.pem"):
        assert "a glob or $? could turn into" in ruling(rules, command).why
    for command in ("cat */*.py", "cat /srv/shop/*.py", "cat test*/a.py"):
        assert ruling(rules, command).action == "allow"


def test_a_glob_never_stands_for_a_word_of_the_rule():
    rules = [rule("allow", command=["cat docs/*", "git status"], chains=True)]
    assert ruling(rules, "cat docs/a *.md").action == "allow"
    for command in ("cat docs/.?/.env", "git statu?", "cat docs/$?"):
        assert ruling(rules, command).action == "ask"


@pytest.mark.parametrize(
    "words", ["./scripts/ci", "bin/test", "python manage.py", "rm -r build", "x --in=a/b"]
)
def test_after_a_cd_a_relative_file_in_a_rule_is_another_file(words):
    rules = [*RULES, rule("allow", "mine", command=words, chains=True)]
    assert ruling(rules, f"{words} && cd /tmp").action == "allow"
    assert "after a cd, the rule mine would mean another file" in ruling(rules, f"cd /tmp && {words}").why


def test_a_cd_does_not_hide_a_path_from_a_deny_rule():
    rules = [*RULES, rule("deny", command=["cat secrets/*", "cat /etc/shadow", "cat *.ssh/*"])]
    hidden = (
        "cd secrets; cat k",
        "cd /; cd etc; cat shadow",
        "cd x; cd ~/.ssh; cat k",
        "cd x; cd secrets; cat k",
    )
    for command in (*hidden, "cd a && cat ../secrets/k"):
        assert "a cd could lead to" in ruling(rules, command).why
    assert ruling(rules, "cd docs && cat k").action == "allow"


@pytest.mark.parametrize(
    "unit", ["a|", ")", "a=(", "<<a\n", "a ", "'", '"$(', "a <<'E'\nx\nE\n", "\\\n", "a 2>&1"]
)
@pytest.mark.parametrize("length", [10_000, 1_000_000])
def test_the_grammar_never_sees_what_would_take_it_long(monkeypatch, unit, length):
    seen = []
    monkeypatch.setattr(chains, "_check_grammar", lambda command, parts: seen.append(command))
    assert ruling(RULES, "x" + unit * ((length - 2) // len(unit)) + "'").action == "ask"
    assert not seen


def test_judging_a_hostile_command_takes_little_memory():
    rules = [*RULES, rule("deny", command="cat secrets/*")]
    command = f"cd {'a/' * 127};" * 3 + "cat " + " ".join(f"w{n}" for n in range(490))
    tracemalloc.start()
    try:
        assert ruling(rules, command).action == "allow"
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_patterns_that_come_and_go_are_not_all_remembered():
    for n in range(PATTERNS_CACHED_MAX + 10):
        command_patterns.begins(["a"], f"a{n}", False)
        command_patterns.Search([["a"]]).finds(f"a{n}")
    caches = [value for value in vars(command_patterns).values() if hasattr(value, "cache_info")]
    assert {cache.cache_info().currsize for cache in caches} == {PATTERNS_CACHED_MAX}
