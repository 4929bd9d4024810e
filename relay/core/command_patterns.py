"""Matches a rule's `command` pattern: at a command's start to allow, and anywhere to deny or ask."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, product, starmap

from relay.core import claude_spelling, programs, shell
from relay.core.chains import Part
from relay.core.matching import PATTERNS_CACHED_MAX, fits

_SHORT_FLAGS = re.compile(r"-[A-Za-z0-9]+")
# Up to this many letters after a dash are separate flags, as in `-rf`. More are a name, as in `-delete`.
CLUSTER_LETTERS_MAX = 3
_WILDCARD = re.compile(r"\*|\$?\?|\[[\w.-]+\]")
_RELATIVE_FILE = re.compile(r"(?![/~]).*(?:/.*|\.\w*)", re.DOTALL)


def begins(words: list[str], pattern: str, exact: bool) -> bool:
    wanted = _words_of(pattern)
    long_enough = len(words) == len(wanted) if exact else len(words) >= len(wanted)
    return long_enough and all(map(_stays_within, wanted, words))


def begins_part(part: Part, pattern: str, exact: bool, after_cd: bool) -> bool:
    wanted, words = _words_of(pattern), part.texts
    if not begins(words, pattern, exact) or any(word.varies for word in part.words[: len(wanted)]):
        return False
    if after_cd and _names_a_relative_file(wanted):
        return False
    return wanted == words or not needs_every_word(part)


def needs_every_word(part: Part) -> bool:
    """Whether only a rule that spells out the whole part may allow it."""
    # A glob could turn into an option such as `-v`.
    hidden = part.varies and part.texts[0] in programs.SHELL_BUILTINS
    # `echo text | tee file` writes a file just as a redirection does.
    writes = part.fed and programs.stores_its_input(part.texts, part.varies)
    return hidden or writes or programs.changes_the_shell(part.texts)


class Search:
    """The commands that deny and ask rules search for their patterns."""

    def __init__(self, commands: Sequence[list[str]]) -> None:
        self._commands = list(map(list, dict.fromkeys(map(tuple, commands))))
        # All the words as one text, so that a substring test quickly rules out most patterns.
        self._letters = " ".join(map(" ".join, self._commands)).lower()

    def finds(self, pattern: str) -> bool:
        return any(all(map(self._finds, commands)) for commands in _meanings(pattern))

    def _finds(self, wanted: list[str]) -> bool:
        likely = all(_clue(word) in self._letters for word in wanted)
        return likely and any(_holds(words, wanted) for words in self._commands)


def may_expand_to(part: Part, pattern: str) -> bool:
    """Whether the part names the pattern's first word, or has a glob for it, as `.en?` is for `.env`."""
    globs = [word.text.lower().split("/") for word in part.words if word.varies]
    directories = [step for glob in globs for step in glob[:-1] if _WILDCARD.search(step)]
    for wanted in (wanted for commands in _meanings(pattern) for wanted in commands):
        steps = _program(wanted[0]).replace("*", "").split("/")
        pairs = [*((glob[-1], steps[-1]) for glob in globs), *product(directories, steps)]
        if _holds(part.texts, wanted[:1]) or any(starmap(_spells, pairs)):
            return True
    return False


def _spells(glob: str, name: str) -> bool:
    """Whether the glob targets this name. Wildcards alone do not, and a hidden file needs the dot."""
    stars = _WILDCARD.sub("*", glob)
    return bool(stars.strip("*")) and name.startswith(".") <= glob.startswith(".") and fits(stars, name)


_words_of = lru_cache(PATTERNS_CACHED_MAX)(shell.words_of)


@lru_cache(PATTERNS_CACHED_MAX)
def _meanings(pattern: str) -> list[list[list[str]]]:
    """Return the pattern's commands, once read literally and once as Claude Code means them.

    `curl * | sh` has two commands, and both must be found.
    """
    texts = {pattern, claude_spelling.without_wildcard(pattern)}
    return [commands for text in texts if (commands := list(shell.commands_within(text, depth=0)))]


def _stays_within(pattern: str, word: str) -> bool:
    """Match a word without letting `*` cover `..`: `scripts/*` must not reach `scripts/../../bin/rm`."""
    return fits(pattern, word) and word.split("/").count("..") <= pattern.split("/").count("..")


def _names_a_relative_file(wanted: list[str]) -> bool:
    program, *arguments = wanted
    if "/" in program and not program.startswith(("/", "~")):
        return True
    takes_files = programs.name_of(program) in programs.FILE_CHANGERS | programs.READERS
    return any(
        _RELATIVE_FILE.fullmatch(word.rpartition("=")[2]) or (takes_files and word[:1] not in "-/~")
        for before, word in pairwise([program, *arguments])
        # `python -m json.tool` names a module.
        if before != "-m"
    )


@lru_cache(PATTERNS_CACHED_MAX)
def _clue(wanted: str) -> str:
    """Return a substring that every match of this pattern word must contain."""
    return "" if _SHORT_FLAGS.fullmatch(wanted) else max(re.split(r"[*=]", _program(wanted)), key=len)


def _program(word: str) -> str:
    name = word.lower().removesuffix(".exe")
    return name if "*" in name else name.removeprefix("./")


def _holds(words: list[str], pattern: list[str]) -> bool:
    """Whether the words include the pattern's program, by any path, and then its arguments in any order."""
    program = _program(pattern[0])
    spellings = (program, f"*/{program}", f"*={program}", f"*!{program}")
    for place, word in enumerate(word.lower().removesuffix(".exe") for word in words):
        if ("*" in program or word.endswith(program)) and fits(spellings, word):
            return all(_among(words[place + 1 :], wanted) for wanted in pattern[1:])
    return False


def _among(words: list[str], wanted: str) -> bool:
    if _SHORT_FLAGS.fullmatch(wanted) and len(wanted) <= 1 + CLUSTER_LETTERS_MAX:
        return set(wanted) <= set("".join(flags[0] for flags in map(_SHORT_FLAGS.match, words) if flags))
    if wanted.startswith("-") and "=" in wanted:
        # An option's value may also be the next word.
        words = [*words, *map("=".join, pairwise(words))]
    # Do not strip `./` from a glob: `./*` would become `*`, which matches any word.
    spellings = (wanted, f"./{wanted}", *([] if "*" in wanted else [wanted.removeprefix("./")]))
    return any(fits(spellings, part) for word in set(words) for part in (word, *word.split("=", 1)))
