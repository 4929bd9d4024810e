import pytest

from tests.core.support import rule, ruling

PROJECT = [rule("allow", path="/srv/shop/*"), rule("deny", path=[".env", ".git"])]


def edit(rules, path, **fields):
    return ruling(
        rules, tool="Edit", input={"file_path": path, "new_string": "/etc"}, category="write", **fields
    )


def patch(*headers):
    return "*** Begin Patch\n" + "".join(f"*** {header}\n+x\n" for header in headers) + "*** End Patch\n"


@pytest.mark.parametrize(
    ("action", "paths"),
    [
        (
            "allow",
            ["/srv/shop/a.py", "//srv/./shop//src/a..b", "/srv/shop/.gitignore", "/srv/shop/$id [1].tsx"],
        ),
        (
            "deny",
            ["/srv/shop/.env", "/srv/shop/api/.ENV", "/srv/shop/.git/hooks/x", "/srv/shop/.git", ".env"],
        ),
        ("deny", ["/srv/shop/a/../.env", "/srv/shop/.env/", "/srv/shop/.env ", "C:\\shop\\.git\\config"]),
        (
            "ask",
            ["/srv/shop-evil/a", "/srv/shop/../a", "/srv/shop/link/../a", "/SRV/shop/a", "/srv/shop", "a.py"],
        ),
        ("ask", ["~/a", "$HOME/a", "file:///srv/shop/a", "/srv/shop/a\0", "/srv/shop/..\\a", "", 7, None]),
        ("ask", ["/srv/shop/" + "a" * 2000, ["/srv/shop/a", "/etc/a"], "/srv/shop/[masked]"]),
    ],
)
def test_edits_are_allowed_within_the_project_but_not_to_its_secrets(action, paths):
    assert [edit(PROJECT, path).action for path in paths] == [action] * len(paths)


@pytest.mark.parametrize(
    "fields",
    [
        lambda path: {"source": "/srv/shop/a", "destination": path},
        lambda path: {"filePath": "/srv/shop/a", "edits": [{"notebook_path": path}]},
        lambda path: {"paths": ["/srv/shop/a", path]},
        lambda path: {"changes": {"/srv/shop/a": {}, path: {}}},
        lambda path: {"changes": {"/srv/shop/a": {"move_path": path}}},
        lambda path: {"command": patch("Add File: /srv/shop/a", f"Delete File: {path}")},
        lambda path: {"patchText": patch("Update File: /srv/shop/a", f"Move to: {path}")},
        lambda path: {"input": patch(f"Update File: {path}\r")},
    ],
)
def test_the_rule_must_hold_for_every_path_of_the_call(fields):
    paths = ("/srv/shop/b", "/etc/b", "/srv/shop/.env")
    found = [ruling(PROJECT, input=fields(path), category="write").action for path in paths]
    assert found == ["allow", "ask", "deny"]


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "rm x", "directory": "/srv/shop/a"},
        {"path": "/srv/shop/a", "pattern": "../../*"},
        {"path": "/srv/shop/a", "diff": "--- a/../b"},
        {"path": "/srv/shop/a", "more": [0] * 2000 + [{"path": "/etc/a"}]},
        {"paths": [f"/srv/shop/{n}" for n in range(100)] + ["/etc/a"]},
        {"query": "no path"},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_a_call_that_may_reach_other_files_is_not_allowed(fields):
    assert ruling([rule("allow", path="/srv/shop/*", chains=True)], input=fields).action == "ask"


def test_relative_paths_and_patterns_start_from_the_agents_directory():
    assert edit(PROJECT, "a.py", directory="/srv/shop").action == "allow"
    assert edit(PROJECT, "config", directory="/srv/shop/.git").action == "deny"
    assert ruling(PROJECT, input={"path": "a", "cwd": "/etc"}, directory="/srv/shop").action == "ask"
    for pattern in ("src/*", "./src/", "src/**/*.py"):
        rules = [rule("allow", path=pattern)]
        assert edit(rules, "/srv/shop/src/a.py", directory="/srv/shop").action == "allow"
        assert edit(rules, "./src/a.py").action == "allow"
        for directory in ("", "/", "/srv", "/srv/sh"):
            assert edit(rules, "/srv/shop/src/a.py", directory=directory).action == "ask"


def test_the_agents_own_directory_is_not_everywhere():
    rules = [rule("allow", path="./*")]
    found = [
        edit(rules, path, directory="/srv/shop").action for path in ("a", "/srv/shop/a", "/etc/a", "../a")
    ]
    assert found == ["allow", "allow", "ask", "ask"]


def test_a_path_that_a_deny_rule_cannot_judge_goes_to_a_person():
    rules = [rule("allow", tool="*"), rule("deny", "system", path=["/etc/*", "~/.ssh"])]
    for path in ("passwd", "/srv/link/../x", "~root/x", None):
        assert (
            edit(rules, path).why
            == "No rule can allow this: the rule system cannot tell which file is meant."
        )
    assert edit(rules, "/home/ada/.ssh/config").action == "deny"
    assert edit(rules, "/srv/etc/a").action == "allow"
    assert ruling(rules, "ls").action == "allow"


def test_only_a_rule_with_a_path_allows_a_patch_that_comes_as_a_command():
    assert (
        ruling([rule("allow", tool="*", chains=True)], patch("Add File: a"), category="write").action == "ask"
    )
    assert ruling(PROJECT, patch("Add File: /srv/shop/a"), category="command").action == "ask"


def test_an_mcp_tools_path_counts_only_for_a_rule_that_names_the_tool():
    call = {"tool": "mcp__prod__write", "input": {"path": "/srv/shop/a"}, "category": "mcp"}
    assert ruling(PROJECT, **call).why == "No rule allows mcp__prod__write for `/srv/shop/a`."
    assert ruling([rule("allow", tool="mcp__prod__*", path="/srv/shop/*")], **call).action == "allow"
