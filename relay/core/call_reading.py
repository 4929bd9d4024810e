"""Extracts what rules match in a call: its command, paths and hosts. Each is computed at most once."""

import posixpath
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice

from relay.core import chains, paths, programs, shell, urls
from relay.core.chains import Part, Unsafe
from relay.core.command_patterns import Search
from relay.dialects.facts import PLAN, Asked, class_of
from relay.text import one_line

COMMAND_FIELDS = ("command", "cmd", "argv")
# Fields that an allowed command may come with. Any other, such as `env` or `args`, could change what it does.
HARMLESS_FIELDS = frozenset(
    {"description", "justification", "reason", "title", "call_id", "run_in_background"}
    | {"cwd", "workdir", "directory", "dir_path", "timeout", "timeout_ms", "timeout_seconds"}
)
# These are also harmless, but only when false. For other fields, such as `sandbox`, false can be the risk.
HARMLESS_IF_FALSE = frozenset({"dangerouslyDisableSandbox", "with_escalated_permissions", "is_background"})
# The fields in which dialects wrap an input that is not a JSON object.
WRAPPERS = ("input", "arguments", "args")
FIELDS_MAX = 200
NESTED_VALUES_MAX = 2000
FIELD_NAME_CHARS_MAX = 64
CDS_MAX = 3
CD_CHARS_MAX = 256
# Other names that tools give a command: `commands`, `shell_cmd`, `CommandLine`, `script`.
_COMMAND_LIKE = re.compile(r"(?:^|[_-]|(?=[A-Z]))(?i:(?:command|cmd)(?:s|[_-]?line)?|argv|script)$")
# `cd -`, `cd ~2` and the like go to a directory from the shell's history.
_REMEMBERED_PLACE = re.compile(r"[-+]|~[-+\d]|\Z")
_OTHER_SHELL = re.compile(r"powershell|pwsh|^(?:cmd|fish|nu)$", re.IGNORECASE)


def command_of(call: Asked) -> str | None:
    """The command that a call would run. A list of arguments is quoted as for a shell."""
    for name in COMMAND_FIELDS:
        value = call.input.get(name)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and all(isinstance(word, str) for word in value):
            return shlex.join(value)
    return None


class Reading:
    def __init__(self, call: Asked) -> None:
        self.call = call
        self.command = command_of(call)
        self._named = [name for name in COMMAND_FIELDS if name in call.input]
        # Codex gives the text of an edit as a `command`.
        self.is_patch = call.category == "write" and paths.is_patch(self.command)
        self.runs = self.command is not None and not self.is_patch
        # An MCP tool's command, path or address could mean anything. Not every ACP agent marks its MCP calls,
        # so an ACP command also counts as foreign unless the call's class is `command`.
        self.foreign = "mcp" in (call.category, class_of(call.kind)) or bool(
            call.kind and self.runs and call.category != "command"
        )

    @cached_property
    def doubt(self) -> str | None:
        """Why no rule may allow this call, whatever the syntax of its command."""
        call = self.call
        if call.category == PLAN:
            return "only a person accepts a plan"
        if call.cut:
            return "the harness cut the text short"
        if call.masked:
            return "a part of the text is masked"
        if len(self._fields) > FIELDS_MAX:
            return f"the input has more than {FIELDS_MAX} fields"
        if self.command is None:
            wrapped = not call.category and any(_as_text(call.input.get(name)) for name in WRAPPERS)
            runs = self._named or call.category == "command" or wrapped or self._command_like
            return "the command is not shown" if runs else None
        for name, value in call.input.items():
            unset = value in (None, "", [], {}) or (value is False and name in HARMLESS_IF_FALSE)
            if not unset and name != self._named[0] and name not in HARMLESS_FIELDS:
                return f"the command comes with the field {one_line(name, 40)}"
        return None

    @cached_property
    def flaw(self) -> str | None:
        """What keeps the command from being one plain command, or None."""
        return None if self.command is None else shell.why_not_plain(self.command)

    @cached_property
    def first_words(self) -> list[str]:
        """The first command's words, so that a rule matches `pytest; ls` and can say why it refuses."""
        return next(shell.commands_within(self.command or "", depth=0), [])

    @cached_property
    def chain(self) -> list[Part] | str:
        """The command's parts, or a text that names the syntax which keeps rules from allowing it."""
        try:
            return self._parts()
        except Unsafe as unsafe:
            return str(unsafe)

    @cached_property
    def search(self) -> Search:
        call = self.call
        texts = [text for text in map(_as_text, self._command_like) if text and text != self.command]
        if self.command is not None:
            texts.insert(0, f"{self.command} {_as_text(call.input.get('args'))}")
        text = "\n".join(texts)
        # Some ACP agents give an MCP tool's command as the label.
        labelled = call.category != "write" and (call.category != "mcp" or call.kind)
        if not text and call.cut and labelled:
            # A request that was cut has only a label, which may still show enough to deny it.
            text = ";".join(value for value in (call.reason, *call.input.values()) if isinstance(value, str))
        commands = list(shell.commands_within(text))
        # An apostrophe in a here-document confuses `commands_within`, so search the parsed words too.
        if self.runs and isinstance(self.chain, list):
            for part in self.chain:
                commands += [part.texts, *shell.commands_within(shlex.join(part.texts))]
        return Search(commands)

    @cached_property
    def search_after_cd(self) -> Search:
        """The commands with each word also resolved against every directory that a `cd` may lead to.

        Any `cd` may fail, so every combination of them is tried.
        """
        places, commands = list[str](), []
        for part in self.chain if isinstance(self.chain, list) else ():
            for place in places:
                commands.append([way for word in part.texts for way in (word, _from(place, word))])
            if changes_directory(part):
                places += [_from(place, part.texts[1]) for place in ("", *places)]
        return Search(commands)

    @cached_property
    def paths(self) -> list[paths.Path]:
        named = paths.named_in(self._nested, self.call.directory)
        untold = self._too_nested or self.call.cut or (self.call.category == "write" and not named)
        return [*named, paths.UNKNOWN] if untold else named

    @cached_property
    def hosts(self) -> list[urls.Host]:
        named = urls.named_in(self._nested, self.call.category == "network")
        return [*named, urls.UNKNOWN] if self._too_nested else named

    def _parts(self) -> list[Part]:
        if _OTHER_SHELL.search(self.call.tool):
            raise Unsafe(self.flaw or "the syntax of another shell")
        chain = chains.parse(self.command or "")
        # A harness may run a list of words directly, or join them for a shell, so only plain words are safe.
        if self.flaw and not chain.wrapped and not isinstance(self.call.input[self._named[0]], str):
            raise Unsafe(self.flaw)
        for part in chain.parts:
            _check_second_shell(part)
        moves = [part for part in chain.parts if changes_directory(part)]
        if len(moves) > CDS_MAX:
            raise Unsafe(f"more than {CDS_MAX} changes of directory")
        for part in moves:
            place = part.texts[-1]
            if (
                len(part.words) != 2
                or part.varies
                or _REMEMBERED_PLACE.match(place)
                or len(place) > CD_CHARS_MAX
            ):
                raise Unsafe(f"a {part.texts[0]} to a place that it does not spell out")
        return chain.parts

    @cached_property
    def _fields(self) -> list[tuple[str, object]]:
        return list(islice(_fields_of(self.call.input), FIELDS_MAX + 1))

    @cached_property
    def _command_like(self) -> list[object]:
        return [v for name, v in self._fields if v and _COMMAND_LIKE.search(name[-FIELD_NAME_CHARS_MAX:])]

    @cached_property
    def _nested(self) -> list[tuple[str, object]]:
        return list(islice(_values_within(self.call.input), NESTED_VALUES_MAX + 1))

    @property
    def _too_nested(self) -> bool:
        return len(self._nested) > NESTED_VALUES_MAX


def changes_directory(part: Part) -> bool:
    return part.words[0].text in programs.DIRECTORY_CHANGERS


def _check_second_shell(part: Part) -> None:
    """Require plain arguments for a program that may pass them to a second shell.

    Quotes protect text only from the first shell.
    """
    if not programs.runs_its_text(part.texts):
        return
    program = one_line(part.texts[0], 40)
    if part.fed:
        raise Unsafe(f"input for {program}, which may run it")
    if flaw := "a glob or $?" if part.varies else shell.why_not_plain(part.source):
        raise Unsafe(f"{flaw} in the arguments of {program}, which may run them")


def _from(place: str, word: str) -> str:
    return word if word.startswith("~") else posixpath.normpath(posixpath.join(place, word))


def _fields_of(fields: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield the fields, and those one level down, where a tool that calls another keeps its arguments."""
    yield from fields.items()
    for value in fields.values():
        if isinstance(value, dict):
            yield from value.items()


def _values_within(fields: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Yield every value at any depth, with the name of the nearest field that contains it."""
    containers = deque[tuple[str, dict[str, object] | list[object]]]([("", fields)])
    while containers:
        outer, container = containers.popleft()
        for name, value in (
            container.items() if isinstance(container, dict) else ((outer, v) for v in container)
        ):
            yield name[-FIELD_NAME_CHARS_MAX:], value
            if isinstance(value, dict | list):
                containers.append((name, value))


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return shlex.join(word for word in value[: shell.SEARCHED_CHARS_MAX] if isinstance(word, str))
    return value if isinstance(value, str) else ""
