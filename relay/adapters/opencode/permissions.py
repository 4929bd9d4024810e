"""Predicts from OpenCode's own rules whether it will ask about a call.

`opencode run` rejects a request the moment it is made, so the relay must ask first. A wrong prediction is
safe: OpenCode rejects a call that was missed, and its deny rules still apply to one that was allowed.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from relay.core import matching, shell
from relay.dialects.opencode import category_of, permission_of

# The argument that a tool's rules are matched against.
_SUBJECTS = {
    "webfetch": "url",
    "websearch": "query",
    "glob": "pattern",
    "grep": "pattern",
    "task": "subagent_type",
    "skill": "name",
}
# The commands whose arguments OpenCode treats as paths.
_TAKE_PATHS = ("cd", "rm", "cp", "mv", "mkdir", "touch", "chmod", "chown", "cat")
_PATCHED = re.compile(r"^\*\*\* (?:\w+ File|Move to): (.+)$", re.MULTILINE)


class Rule(Struct):
    permission: str
    pattern: str
    action: str


def will_ask(
    rules: Sequence[Rule], tool: str, args: dict[str, Any], directory: str, worktree: str
) -> list[str]:
    """Return the permissions that OpenCode will ask for, or none if it will deny any of them."""
    judged = [
        (name, _action(rules, name, subject)) for name, subject in _needs(tool, args, directory, worktree)
    ]
    if any(action == "deny" for _, action in judged):
        return []
    return list(dict.fromkeys(name for name, action in judged if action == "ask"))


def _needs(tool: str, args: dict[str, Any], directory: str, worktree: str) -> Iterator[tuple[str, str]]:
    commands = list(shell.commands_within(str(args.get("command", "")), depth=0)) if tool == "bash" else []
    named = [args[name] for name in ("filePath", "path", "workdir") if name in args]
    named += _PATCHED.findall(str(args.get("patchText", "")))
    named += [word for words in commands if words and words[0] in _TAKE_PATHS for word in words[1:]]
    paths = [os.path.normpath(os.path.join(directory, os.path.expanduser(str(path)))) for path in named]
    # Outside a repository, OpenCode's worktree is the root.
    project = [directory] if worktree == "/" else [directory, worktree]
    for path in paths if category_of(tool) != "mcp" else ():
        if all(os.path.commonpath([path, place]) != place for place in project):
            folder = path if os.path.isdir(path) else os.path.dirname(path)
            yield "external_directory", os.path.join(folder, "*")
    if tool == "bash":
        subjects = [" ".join(words) for words in commands if words[:1] != ["cd"]]
    elif permission_of(tool) in ("edit", "read"):
        subjects = [os.path.relpath(path, worktree) for path in paths]
    else:
        subjects = [str(args.get(_SUBJECTS.get(tool, ""), "*"))]
    if tool not in ("question", "invalid"):
        yield from ((permission_of(tool), subject) for subject in subjects)


def _action(rules: Sequence[Rule], permission: str, subject: str) -> str:
    """Return the action of the last rule that matches, or "ask" if none does."""
    fitting = (
        rule
        for rule in reversed(rules)
        if _fits(rule.permission, permission) and _fits(rule.pattern, subject)
    )
    return next((rule.action for rule in fitting), "ask")


def _fits(pattern: str, text: str) -> bool:
    """Match a pattern as OpenCode does, where `ls *` also matches a bare `ls`."""
    return matching.fits([pattern, pattern.removesuffix(" *")], text)
