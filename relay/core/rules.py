"""Rules: which requests are allowed, denied, or left to a person. Deny beats ask, and ask beats allow."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice, pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from relay.core import shell
from relay.core.matching import Patterns, Selector, check_name, fits, listed
from relay.dialects.facts import Asked, class_of
from relay.text import one_line
from relay.units import Duration
from relay.wire import Remark

Action = Literal["allow", "deny", "ask"]
Class = Literal["write", "command", "network", "mcp"]

COMMAND_FIELDS = ("command", "cmd", "argv")
# What may stand beside a command. Any other field, such as `env` or `args`, could change what it does.
BYSTANDERS = frozenset(
    {"description", "justification", "reason", "title", "call_id", "run_in_background"}
    | {"cwd", "workdir", "directory", "dir_path", "timeout", "timeout_ms", "timeout_seconds"}
)
# These may stand there when false. Elsewhere false can be the risk, as in `sandbox`.
HARMLESS_IF_FALSE = frozenset({"dangerouslyDisableSandbox", "with_escalated_permissions", "is_background"})
# Under these names, dialects pass on an input that is no object.
WRAPPERS = ("input", "arguments", "args")
FIELDS_MAX = 200
FIELD_NAME_CHARS_MAX = 64
# Other names that tools give a command: `commands`, `shell_cmd`, `CommandLine`, `script`.
_COMMAND_LIKE = re.compile(r"(?:^|[_-]|(?=[A-Z]))(?i:(?:command|cmd)(?:s|[_-]?line)?|argv|script)$")
_SHORT_FLAGS = re.compile(r"-[A-Za-z0-9]+")
# A longer word with one dash is taken for a name, as in `find -delete`.
CLUSTER_LETTERS_MAX = 3


class Rule(Selector, kw_only=True):
    name: str
    action: Action
    tool: Patterns | None = None
    class_: Class | Annotated[list[Class], Meta(min_length=1)] | None = field(default=None, name="class")
    command: Patterns | None = None
    exact: bool = False
    timeout: Duration | None = None
    note: Remark = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        if self.timeout and self.action != "ask":
            raise ValueError(f'{self.name} decides at once: only a rule with action = "ask" has a timeout')
        if self.exact and not (self.command and self.action == "allow"):
            raise ValueError(f'{self.name} is exact, which needs action = "allow" and a command')
        if self.action == "allow" and not any(
            (self.token, self.labels, self.tool, self.class_, self.command)
        ):
            raise ValueError(f"{self.name} would allow anyone anything: give it a token, tool or command")
        for command in listed(self.command):
            if flaw := shell.why_not_plain(command.replace("*", "x")):
                raise ValueError(
                    f"{self.name}: {command!r} has {flaw}: write the words of one command, "
                    "and several commands as a list"
                )
            if self.action == "allow" and command.lstrip().startswith("-"):
                raise ValueError(
                    f"{self.name}: {command!r} is no command: each item of the list is a whole one, "
                    'as in ["python -m pytest"]'
                )


class Ruling(Struct, frozen=True):
    """`rule` is None where no rule applies. Then `note` may say why an allow rule did not."""

    action: Action = "ask"
    rule: str | None = None
    note: str = ""
    timeout: float | None = None


def judge(rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str]) -> Ruling:
    reading = _Reading(call)
    found: dict[Action, list[Rule]] = {"deny": [], "ask": [], "allow": []}
    for rule in rules:
        if (
            _names(rule, call)
            and rule.selects(owner, labels)
            and (rule.command is None or reading.matches(rule))
        ):
            found[rule.action].append(rule)
    # Of several ask rules, the one with the least patience counts.
    found["ask"].sort(key=lambda rule: rule.timeout or float("inf"))
    for action, matching in found.items():
        for rule in matching:
            if action == "allow" and (doubt := reading.doubt()):
                return Ruling(note=f"{rule.name} does not apply: {doubt}")
            return Ruling(action, rule.name, rule.note, rule.timeout)
    return Ruling()


def _names(rule: Rule, call: Asked) -> bool:
    """A call's second name, and the class that goes with it, can only keep it from being allowed."""
    tools, classes = [call.tool], [call.category]
    if call.kind and rule.action != "allow":
        tools, classes = [*tools, call.kind], [*classes, class_of(call.kind)]
    return any(fits(rule.tool, tool) for tool in tools) and any(fits(rule.class_, one) for one in classes)


def command_of(call: Asked) -> str | None:
    """The command that a call would run. A list of arguments is quoted as for a shell."""
    for name in COMMAND_FIELDS:
        value = call.input.get(name)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            return shlex.join(value)
    return None


class _Reading:
    """A call's command, parsed at most once however many rules look at it."""

    def __init__(self, call: Asked) -> None:
        self._call = call
        self._command = command_of(call)

    def matches(self, rule: Rule) -> bool:
        patterns = map(_words_of_pattern, listed(rule.command))
        if rule.action == "allow":
            # An MCP tool's `command` may run anywhere, or mean something else, so the rule must name it.
            # Not every ACP agent says which calls are those, so of its calls only a shell's goes without.
            call = self._call
            elsewhere = "mcp" in (call.category, class_of(call.kind)) or (
                call.kind and call.category != "command"
            )
            meant = not elsewhere or rule.tool or rule.class_
            return bool(meant) and any(_begins(self._words, pattern, rule.exact) for pattern in patterns)
        likely = (words for words in patterns if all(_clue(word) in self._letters for word in words))
        return any(_holds(words, pattern) for pattern in likely for words in self._commands)

    def doubt(self) -> str | None:
        """Why no rule may allow this call."""
        call = self._call
        named = [name for name in COMMAND_FIELDS if name in call.input]
        if call.cut:
            return "the harness cut the text short"
        if call.masked:
            return "a part of the text is masked"
        if len(self._fields) > FIELDS_MAX:
            return f"the input has more than {FIELDS_MAX} fields"
        if self._command is None:
            wrapped = not call.category and any(_as_text(call.input.get(name)) for name in WRAPPERS)
            runs = named or call.category == "command" or wrapped or self._command_like
            return "the command is not shown" if runs else None
        if flaw := shell.why_not_plain(self._command):
            return f"the command has {flaw}"
        for name, value in call.input.items():
            unset = value in (None, "", [], {}) or (value is False and name in HARMLESS_IF_FALSE)
            if not unset and name != named[0] and name not in BYSTANDERS:
                return f"the command comes with the field {one_line(name, 40)}"
        return None

    @cached_property
    def _fields(self) -> list[tuple[str, object]]:
        return list(islice(_fields_of(self._call.input), FIELDS_MAX + 1))

    @cached_property
    def _command_like(self) -> list[object]:
        return [v for name, v in self._fields if v and _COMMAND_LIKE.search(name[-FIELD_NAME_CHARS_MAX:])]

    @cached_property
    def _words(self) -> list[str]:
        """Of the first command alone, so that `pytest; ls` is found and then refused with a reason."""
        return next(shell.commands_within(self._command or "", depth=0), [])

    @cached_property
    def _commands(self) -> list[list[str]]:
        call = self._call
        texts = [text for text in map(_as_text, self._command_like) if text and text != self._command]
        if self._command is not None:
            texts.insert(0, f"{self._command} {_as_text(call.input.get('args'))}")
        text = "\n".join(texts)
        # Some ACP agents give an MCP tool's command as the label.
        labelled = call.category != "write" and (call.category != "mcp" or call.kind)
        if not text and call.cut and labelled:
            # A shortened request has only a label, which may still show enough to deny it.
            text = ";".join(value for value in (call.reason, *call.input.values()) if isinstance(value, str))
        return list(map(list, dict.fromkeys(map(tuple, shell.commands_within(text)))))

    @cached_property
    def _letters(self) -> str:
        """All the words as one text, which rules out most patterns at a glance."""
        return " ".join(map(" ".join, self._commands)).lower()


_words_of_pattern = cache(shell.words_of)


def _fields_of(fields: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """With those of the objects directly within, where a tool that calls another keeps its arguments."""
    yield from fields.items()
    for value in fields.values():
        if isinstance(value, dict):
            yield from value.items()


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return shlex.join(word for word in value[: shell.SEARCHED_CHARS_MAX] if isinstance(word, str))
    return value if isinstance(value, str) else ""


def _begins(words: list[str], pattern: list[str], exact: bool) -> bool:
    long_enough = len(words) == len(pattern) if exact else len(words) >= len(pattern)
    return long_enough and all(map(_stays_within, pattern, words))


def _stays_within(pattern: str, word: str) -> bool:
    """`scripts/*` must not reach `scripts/../../bin/rm`."""
    return fits(pattern, word) and word.split("/").count("..") <= pattern.split("/").count("..")


@cache
def _clue(wanted: str) -> str:
    """Text that every match of this word of a pattern holds."""
    return "" if _SHORT_FLAGS.fullmatch(wanted) else max(re.split(r"[*=]", _program(wanted)), key=len)


def _program(word: str) -> str:
    name = word.lower().removesuffix(".exe")
    return name if "*" in name else name.removeprefix("./")


def _holds(words: list[str], pattern: list[str]) -> bool:
    """Whether the program is among the words, by any path, with the rest after it in any order."""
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
    # Not `./*`, which would then stand for any word.
    spellings = (wanted, f"./{wanted}", *([] if "*" in wanted else [wanted.removeprefix("./")]))
    return any(fits(spellings, part) for word in set(words) for part in (word, *word.split("=", 1)))
