"""Reads Claude Code's spelling of permissions, such as `Bash(git push:*)`, which people copy into rules.

Deny and ask rules also match what Claude Code would mean. Allow rules are read only literally, because `npm
run test:*` is a valid pattern of our own.
"""

import re

from msgspec import Struct

_SPECIFIED = re.compile(r"\s*([\w*-]+)\((.*)\)\s*", re.DOTALL)
_MCP_SERVER = re.compile(r"mcp__(?:(?!__)[^*()])+")
_WILDCARD = re.compile(r"(?<=\S)(?::| )\*\s*\Z")
_SHELL_TOOLS = ("Bash", "PowerShell")
_EDITING_TOOLS = ["Edit", "Write", "MultiEdit", "NotebookEdit"]
_READING_TOOLS = ["Read", "Grep", "Glob"]


class Meaning(Struct):
    """The conditions that one entry of Claude Code's settings stands for."""

    tools: list[str]
    command: str | None = None
    path: str | None = None
    host: str | None = None
    # For other tools, as in `Agent(Explore)`: a pattern that some field of the input must match.
    value: str | None = None


def meaning_of(tool: str) -> Meaning | None:
    """Return what a rule's `tool` means to Claude Code, or None if it means the same as here."""
    if _MCP_SERVER.fullmatch(tool):
        return Meaning([f"{tool}__*"])
    if not (specified := _SPECIFIED.fullmatch(tool)):
        return None
    name, detail = specified[1], specified[2].strip()
    if detail in ("", "*", ":*"):
        return Meaning([name])
    if name in _SHELL_TOOLS:
        return Meaning([name], command=detail)
    if name in _EDITING_TOOLS or name in _READING_TOOLS:
        # In Claude Code, `/x` is relative to the project, and `//x` is absolute.
        path = detail[1:] if detail.startswith("/") else detail
        return Meaning({"Edit": _EDITING_TOOLS, "Read": _READING_TOOLS}.get(name, [name]), path=path or "*")
    if detail.startswith("domain:"):
        return Meaning([name], host=detail.removeprefix("domain:").strip())
    return Meaning([name], value=_WILDCARD.sub("*", detail))


def without_wildcard(command: str) -> str:
    """Strip a trailing `:*` or ` *`, which to Claude Code means "with any further words, or none"."""
    return _WILDCARD.sub("", command)


def advice_on_typo(tool: str) -> str | None:
    """Warn of a near miss, such as `Bash (git push:*)`, which matches nothing in either spelling."""
    if meaning_of(tool) or not re.search(r"[()]|:\*", tool):
        return None
    return f'tool = "{tool}" is probably no tool\'s name: give the name alone, and the words as command'


def advice_on_tool(tool: str) -> str | None:
    """Say what an allow rule should have instead of Claude Code's spelling."""
    if not (meaning := meaning_of(tool)):
        return None
    keys = {
        "tool": meaning.tools[0],
        "command": meaning.command and without_wildcard(meaning.command),
        "path": meaning.path,
        "host": meaning.host,
    }
    instead = " and ".join(f'{key} = "{value}"' for key, value in keys.items() if value)
    advice = "no allow rule can say that" if meaning.value else f"write {instead}"
    return f'tool = "{tool}" is Claude Code\'s spelling, and allows nothing here: {advice}'


def advice_on_command(command: str) -> str | None:
    if not command.rstrip().endswith(":*"):
        return None
    start = without_wildcard(command)
    return (
        f'command = "{command}" allows only a last word with that colon, as in "{start}:x": '
        f'for what Claude Code means by it, write "{start}"'
    )
