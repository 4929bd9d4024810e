"""Proposes the narrowest useful rules that would allow a call, for a person to choose from."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from relay.core import programs
from relay.core.call_reading import Reading
from relay.core.command_patterns import needs_every_word
from relay.core.paths import Path
from relay.core.rules import Case, Rule, in_words, parse_rule
from relay.dialects.facts import Asked
from relay.text import one_line

NAME_CHARS_MAX = 64
# A directory shallower than `/home/ada/shop` is unlikely to be a single project.
PROJECT_DEPTH_MIN = 3

_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
_HIDDEN_STEP = re.compile(r"(?:^|/)\.\w")
_HIDDEN_RISK = "hidden files hold settings and secrets"
# After these words comes the name of the program or script that really runs.
_PREFIXES = re.compile(
    r"python[\d.]* -m|(?:uv|poetry|pipenv|pdm|hatch|npm|pnpm|yarn|bun) run|(?:bundle|npm|pnpm) exec"
    r"|(?:npm|bun|mise) x|npx|bunx|uvx|pnpx"
)
# These programs are too broad to allow by name alone. The number is how many subcommand words a rule needs.
_SUBCOMMAND_WORDS = {
    **dict.fromkeys(("git", "npm", "pnpm", "yarn", "bun", "deno", "cargo", "go", "uv", "pip", "poetry"), 1),
    **dict.fromkeys(("make", "just", "task", "rake", "mvn", "gradle", "gradlew", "dotnet", "bundle"), 1),
    **dict.fromkeys(("docker", "podman", "kubectl", "helm", "terraform", "systemctl", "brew", "apt"), 1),
    **dict.fromkeys(("gh", "glab", "aws", "az", "gcloud"), 2),
}
_GROUPS = frozenset(
    {
        "compose",
        "tool",
        "cache",
        "container",
        "image",
        "volume",
        "system",
        "pip",
        "stash",
        "remote",
        "worktree",
    }
)
_TAKE_NO_SUBCOMMAND = programs.READERS | {"pytest", "mypy", "tsc", "eslint", "jest", "mkdir", "touch", "rg"}
_TAKE_NO_SUBCOMMAND |= {"tree", "sort", "uniq", "black", "prettier", "pyright"}
_RISKY_PROGRAMS = {
    "runs whatever it is given": programs.SHELLS
    | programs.INTERPRETERS
    | programs.LAUNCHERS
    | {"find", "fd"},
    "changes or deletes files": programs.FILE_CHANGERS | {"mkfs", "mount", "unzip"},
    "reaches any host": {"curl", "wget", "nc", "ncat", "socat", "telnet", "ftp"},
    "can start or steer agents": {"claude", "codex", "gemini", "copilot", "opencode", "relay"},
    "stops programs": {"kill", "pkill", "killall", "reboot", "shutdown"},
}
_RISKY_SUBCOMMANDS = frozenset(
    {"push", "publish", "deploy", "release", "apply", "merge", "api", "install", "uninstall", "dlx"}
    | {"rm", "rmi", "remove", "delete", "destroy", "drop", "prune", "clean", "clear", "reset", "down", "kill"}
    | {"checkout", "restore", "rebase", "config", "exec", "run", "eval", "stop"}
)
# Subcommands that are risky only for these programs: `git branch` takes -D, and `git add` is harmless.
_RISKY_STARTS = re.compile(
    r"git (?:branch|tag|switch|reflog)|(?:npm|pnpm|yarn|bun|uv|poetry|cargo) (?:i|add)"
)
_SETTINGS_ENDINGS = (".json", ".jsonc", ".toml", ".yaml", ".yml")


class Proposal(Struct, frozen=True):
    name: str
    # The `[[rule]]` keys that select calls. Those that select runs are left out.
    conditions: dict[str, Any]
    covers: str
    # Why the rule must never be suggested unasked. A risky proposal is as narrow as a rule can be.
    risk: str = ""


class Offer(Struct, frozen=True):
    proposals: list[Proposal]
    # Why the call would still reach a person with all the proposals added. Empty if they would allow it.
    shortfall: str = ""


def offer(rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str], run: str = "") -> Offer:
    """Propose a rule for each part of the call that no rule allows yet, where one is possible."""
    case = Case(rules, call, owner, labels, run)
    ruling = case.ruling()
    if ruling.action == "allow":
        return Offer([])
    nothing = Offer([], "The relay has no rule to propose for this request.")
    if ruling.rule:
        return Offer([], f"The rule {ruling.rule} applies to this call, and beats any rule that allows.")
    if "*" in call.tool or call.questions:
        return nothing
    found = _for_commands(case) if case.reading.runs else _for_tool(case.reading)
    proposals = list({proposal.covers: proposal for proposal in found}.values())
    try:
        added = [parse_rule({"name": one.name, "action": "allow", **one.conditions}) for one in proposals]
    except ValueError:
        return nothing
    with_them = Case([*rules, *added], call, owner, labels, run)
    if (ruling := with_them.ruling()).action == "allow":
        return Offer(proposals)
    parts = [] if case.reading.doubt else list(with_them.parts())
    if not (left := [part.source for part, rule, _ in parts if not rule]):
        # Every part has a rule, so something about the whole call is in the way.
        return Offer([], ruling.why) if ruling.why and (case.reading.runs or case.reading.doubt) else nothing
    used = [rule for _, rule, _ in parts]
    useful = [proposal for proposal, rule in zip(proposals, added, strict=True) if rule in used]
    return Offer(useful, f"No rule is offered for {in_words(left, 'or')}, so this call would wait again.")


def propose(
    rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str], run: str = ""
) -> list[Proposal]:
    """Return the proposals of `offer`, but only if together they would allow the call."""
    found = offer(rules, call, owner, labels, run)
    return [] if found.shortfall else found.proposals


def _for_commands(case: Case) -> Iterator[Proposal]:
    reading = case.reading
    tool = reading.call.tool if reading.foreign else None
    if isinstance(reading.chain, str) and not reading.flaw:
        yield from _for_words(reading.first_words, tool, programs.changes_the_shell(reading.first_words))
    for part, rule, after_cd in case.parts():
        if rule:
            continue
        if after_cd and part.texts[0] == "cd" and not part.texts[1].startswith(("/", "~")):
            yield from _for_words(["cd"], tool)
        else:
            yield from _for_words(part.texts, tool, needs_every_word(part))


def _for_words(words: list[str], tool: str | None, whole: bool = False) -> Iterator[Proposal]:
    count, risk = _prefix_length(words)
    if whole and not risk:
        risk = f"with other words, {one_line(words[0], 40)} could write a file or change later commands"
    if tool:
        risk = f"{one_line(tool, 80)} may run its commands anywhere"
    pattern = shlex.join(words if risk else words[:count])
    # A pattern has no way to match a literal `*`.
    if "*" not in pattern:
        conditions = {"command": [pattern], "chains": True}
        conditions |= ({"exact": True} if risk else {}) | ({"tool": tool} if tool else {})
        covers = f"exactly the command {pattern}" if risk else f"commands that begin with {pattern}"
        yield Proposal(one_line(pattern, NAME_CHARS_MAX), conditions, covers, risk)


def _prefix_length(words: list[str]) -> tuple[int, str]:
    """Return how many leading words say what the command does, and any risk in allowing that prefix."""
    for length in (2, 1):
        if len(words) > length and _PREFIXES.fullmatch(" ".join(words[:length])):
            if words[length].startswith("-"):
                return 0, f"{' '.join(words[:length])} runs whatever it is given"
            count, risk = _prefix_length(words[length : length + 4])
            return length + count, risk
    program, shown = programs.name_of(words[0]), one_line(words[0], 40)
    for risk, names in _RISKY_PROGRAMS.items():
        if program in names and program not in _SUBCOMMAND_WORDS:
            return 0, f"{shown} {risk}"
    if program == "cd":
        return 2, ""
    if program in programs.READERS and any(map(_HIDDEN_STEP.search, words[1:])):
        return 0, _HIDDEN_RISK
    wanted = 0 if program in _TAKE_NO_SUBCOMMAND else _SUBCOMMAND_WORDS.get(program, 1)
    wanted += bool(wanted and words[1:2] and words[1] in _GROUPS)
    count = 1
    while count <= wanted and count < len(words) and _SUBCOMMAND.fullmatch(words[count]):
        count += 1
    start = one_line(" ".join(words[:count]), 80)
    if (count <= wanted and program in _SUBCOMMAND_WORDS) or _PREFIXES.fullmatch(start):
        return 0, f"{start} can do much else"
    if program == "git" and words[1] != "push" and programs.runs_its_text(words[:count]):
        return 0, f"{start} has options that run any command"
    if _RISKY_STARTS.fullmatch(start) or not _RISKY_SUBCOMMANDS.isdisjoint(re.split(r"[ :_./-]", start)):
        return 0, f"{start} can do what is hard to undo"
    # As in `yarn node` or `poetry shell`.
    if programs.runs_its_text(["", *words[1:count]]):
        return 0, f"{start} runs whatever it is given"
    return count, ""


def _for_tool(reading: Reading) -> Iterator[Proposal]:
    call = reading.call
    conditions: dict[str, Any] = {"tool": call.tool}
    targets, risk = list[str](), ""
    if reading.paths:
        patterns = dict(map(_for_path, reading.paths))
        if any("*" in path.text for path in reading.paths):
            return
        conditions["path"], risk = list(patterns), max(patterns.values())
        targets += patterns
    if reading.hosts:
        conditions["host"] = list(dict.fromkeys(map(str, reading.hosts)))
        targets += conditions["host"]
    if not targets and _acts_widely(call.tool):
        risk = f"{one_line(call.tool, 80)} can do what is hard to undo"
    covers = f"{call.tool} calls for {', '.join(targets)}" if targets else f"every {call.tool} call"
    yield Proposal(one_line(" ".join([call.tool, *targets]), NAME_CHARS_MAX), conditions, covers, risk)


def _for_path(path: Path) -> tuple[str, str]:
    """Return a pattern and any risk: files of this type in and below its directory, or just this file."""
    directory, name = posixpath.split(path.text)
    if any(step.startswith(".") for step in (path.inner or path.text).split("/")):
        return path.text, _HIDDEN_RISK
    if path.inner is None and directory.count("/") < PROJECT_DEPTH_MIN:
        return path.text, "the file is in no project"
    ending = posixpath.splitext(name)[1]
    # `*` would also reach into hidden directories, where an agent's own permissions and hooks are kept.
    at_the_top = path.inner is not None and "/" not in path.inner
    alone = not ending or at_the_top or ending.lower() in _SETTINGS_ENDINGS
    return path.text if alone else f"{directory}/*{ending}", ""


def _acts_widely(tool: str) -> bool:
    words = set(re.findall(r"[a-z]+", re.sub(r"(?=[A-Z])", " ", tool[:200]).lower()))
    return bool(
        words & (_RISKY_SUBCOMMANDS | programs.SHELLS | {"shell", "execute", "evaluate", "sql", "python"})
    )
