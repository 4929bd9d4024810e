"""Reads a command in two ways: strictly for allow rules, and loosely for deny and ask rules.

Neither is a shell parser. The strict reading accepts only text whose words are the same in every shell.
"""

import re
from collections.abc import Iterator

from relay.text import visible

PLAIN_CHARS_MAX = 10_000
SEARCHED_CHARS_MAX = 20_000
QUOTING_DEPTH_MAX = 3
# Deny rules must search the whole of any command that a rule could allow.
assert PLAIN_CHARS_MAX <= SEARCHED_CHARS_MAX

# Refused inside quotes too: `ssh`, `sh -c` and their like hand their arguments to a second shell.
_NEVER_PLAIN = {
    "a newline": re.compile(r"[\n\r]"),
    "a substitution": re.compile(r"[$`]"),
    "a redirection": re.compile(r"[<>]"),
    "a shell operator": re.compile(r"[;&|]"),
    "a backslash": re.compile(r"\\"),
    # PowerShell ends a string at these, and runs what follows in parentheses.
    "a curly quote": re.compile("[\u2018-\u201e]"),
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_SPECIAL_UNQUOTED = re.compile(r"[^\w \t@%+=:,./~^-]")
_PIECE = re.compile(r"""\\(.)|'([^']*)'|"((?:[^"\\]|\\.)*+)\"""", re.DOTALL)
_TOKEN = re.compile(rf"""(?P<word>(?:[^\s;&|()`<>'"\\]++|{_PIECE.pattern})++)|[;&|()`\n]""", re.DOTALL)
_BOUNDARY = re.compile(r"[\s;&|()`]")
_GLUED_OPTION = re.compile(r"^-[A-Za-z]")


def why_not_plain(command: str) -> str | None:
    """Return what could make a shell run more than the command's plain words, or None."""
    if len(command) > PLAIN_CHARS_MAX:
        return f"more than {PLAIN_CHARS_MAX:,} characters"
    for what, pattern in _NEVER_PLAIN.items():
        if pattern.search(command):
            return what
    if visible(command) != command:
        return "an invisible character"
    if special := _SPECIAL_UNQUOTED.search(_QUOTED.sub("q", command)):
        return "an unclosed quote" if special[0] in "'\"" else f"an unquoted {special[0]}"
    if not command.strip():
        return "no words"
    if _too_deep(command, QUOTING_DEPTH_MAX):
        return f"quotes more than {QUOTING_DEPTH_MAX} deep"
    return "a leading assignment" if "=" in words_of(command)[0] else None


def words_of(command: str) -> list[str]:
    """Return the words of one simple command, without their quotes."""
    return [_unquote(token["word"]) for token in _TOKEN.finditer(command) if token["word"]]


def commands_within(text: str, depth: int = QUOTING_DEPTH_MAX) -> Iterator[list[str]]:
    """Yield the words of every possible command: each part between operators, and each quoted string."""
    words: list[str] = []
    for token in _TOKEN.finditer(text[:SEARCHED_CHARS_MAX].replace("\\\n", "") + ";"):
        if token["word"]:
            words.append(word := _unquote(token["word"]))
            if depth and _BOUNDARY.search(word):
                # Separate an option from its value, as in `su -c'git push'`.
                yield from commands_within(_GLUED_OPTION.sub(r"\g<0> ", word), depth - 1)
        elif words:
            yield words
            words = []
    if words:
        yield words


def _too_deep(text: str, depth: int) -> bool:
    """Whether quotes nest deeper than `commands_within` searches."""
    return any(not depth or _too_deep(word, depth - 1) for word in words_of(text) if _BOUNDARY.search(word))


def _unquote(word: str) -> str:
    return _PIECE.sub(lambda piece: piece[1] or piece[2] or re.sub(r'\\(["\\])', r"\1", piece[3] or ""), word)
