"""Rules: which requests are allowed, denied, or left to a person. Deny beats ask, and ask beats allow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from relay.core import claude_spelling, command_patterns, paths, shell, urls
from relay.core.call_reading import Reading, changes_directory
from relay.core.chains import Part
from relay.core.matching import Pattern, Patterns, Selector, check_name, fits, listed
from relay.dialects.facts import PLAN, Asked, class_of
from relay.library_internals import problem_in
from relay.text import one_line
from relay.units import Duration, parse_finite
from relay.wire import Remark

Action = Literal["allow", "deny", "ask"]
Class = Literal["write", "command", "network", "mcp"]

# Limits for a rule added at run time. Rules in the settings file have none.
PATTERNS_MAX = 100
PATTERN_CHARS_MAX = 1000
PARTS_NAMED_MAX = 3
_ENCLOSED = re.compile(r"""'[^']*+'|"[^"]*+"|\([^()]*+\)""")


class Rule(Selector, kw_only=True):
    name: str
    action: Action
    # An exact run id, with no wildcards.
    run: Pattern | None = None
    tool: Patterns | None = None
    class_: Class | Annotated[list[Class], Meta(min_length=1)] | None = field(default=None, name="class")
    command: Patterns | None = None
    exact: bool = False
    chains: bool = False
    path: Patterns | None = None
    host: Patterns | None = None
    timeout: Duration | None = None
    note: Remark = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name(self.name)
        allows = self.action == "allow"
        if self.timeout and self.action != "ask":
            raise ValueError(f'{self.name} decides at once: only a rule with action = "ask" has a timeout')
        if self.exact and not (self.command and allows):
            raise ValueError(f'{self.name} is exact, which needs action = "allow" and a command')
        targets = self.path or self.host
        if allows and not any(
            (self.token, self.labels, self.run, self.tool, self.class_, self.command, targets)
        ):
            raise ValueError(f"{self.name} would allow anyone anything: give it a token, tool or command")
        if self.command and targets:
            raise ValueError(
                f"{self.name} would match nothing: path and host are for tools that edit, read or fetch, "
                "so give command a rule of its own"
            )
        try:
            for command in listed(self.command):
                _check_command(command, allows)
            for path in listed(self.path):
                paths.check_pattern(path, allows)
            for host in listed(self.host):
                urls.check_pattern(host, allows)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def warnings(self) -> list[str]:
        """Return warnings for a rule that is valid, but probably does not do what was meant."""
        advice = list(map(claude_spelling.advice_on_typo, listed(self.tool)))
        for key in ("token", "tool", "command", "path"):
            advice += (_advice_on_list(key, pattern) for pattern in listed(getattr(self, key)))
        if self.action == "allow":
            advice += map(claude_spelling.advice_on_tool, listed(self.tool))
            advice += map(claude_spelling.advice_on_command, listed(self.command))
        return [f"rule {self.name}: {one_line(text, 500)}" for text in advice if text]


class Ruling(Struct, frozen=True):
    """What the rules say about a call.

    `rule` is None if no rule applies. `note` may then say why an allow rule did not.
    """

    action: Action = "ask"
    rule: str | None = None
    note: str = ""
    timeout: float | None = None
    # Why a person is asked, in a sentence for that person.
    why: str = ""
    # Every rule that the allow needed. A chain may need several.
    rules: tuple[str, ...] = ()


def parse_rule(fields: Mapping[str, Any]) -> Rule:
    """Build a rule from the keys of a `[[rule]]` table. Raises `ValueError` with a message for the user."""
    labels = fields.get("labels")
    values = [*fields.values(), *([*labels, *labels.values()] if isinstance(labels, dict) else ())]
    if sum(len(listed(value)) for value in values) > PATTERNS_MAX:
        raise ValueError(f"the rule has more than {PATTERNS_MAX} values: make it several rules")
    texts = (text for value in values if value is not fields.get("note") for text in listed(value))
    if any(isinstance(text, str) and len(text) > PATTERN_CHARS_MAX for text in texts):
        raise ValueError(f"the rule has a pattern of more than {PATTERN_CHARS_MAX:,} characters")
    try:
        return msgspec.convert(fields, Rule, dec_hook=parse_finite)
    except msgspec.ValidationError as error:
        problem = problem_in(error)
        text = f"unknown key {problem.unknown_field}" if problem.unknown_field else problem.text
        raise ValueError(one_line(f"{problem.path}: {text}" if problem.path else text, 500)) from None


def judge(rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str], run: str = "") -> Ruling:
    return Case(rules, call, owner, labels, run).ruling()


class _Guard(Struct):
    """The patterns that a deny or ask rule looks for in a call whose tool it matches."""

    rule: Rule
    commands: list[str]
    paths: list[str]
    hosts: list[str]


class Case:
    """Judges one call against the rules that apply to its run and its tool."""

    def __init__(
        self, rules: Sequence[Rule], call: Asked, owner: str, labels: Mapping[str, str], run: str = ""
    ) -> None:
        self.reading = Reading(call)
        own = [rule for rule in rules if rule.run in (None, run) and rule.selects(owner, labels)]
        self._allowing = [rule for rule in own if rule.action == "allow" and self._may_allow(rule)]
        self._guards = [guard for rule in own if rule.action != "allow" for guard in _guards(rule, call)]

    def ruling(self) -> Ruling:
        if self.reading.call.questions:
            return Ruling()
        if stopping := [guard.rule for guard in self._guards if self._stops(guard)]:
            # Deny rules come first, and then the ask rule with the shortest timeout.
            rule = min(stopping, key=lambda rule: (rule.action != "deny", rule.timeout or float("inf")))
            why = f"The rule {rule.name} asks for a person." if rule.action == "ask" else ""
            return Ruling(rule.action, rule.name, rule.note, rule.timeout, why)
        reading = self.reading
        fitting = [rule for rule in self._allowing if self._fits_whole(rule)]
        doubt = reading.doubt or self._unresolved()
        if not doubt and (used := self._allowed_by(fitting)):
            names = tuple(dict.fromkeys(rule.name for rule in used))
            return Ruling("allow", names[0], next((rule.note for rule in used if rule.note), ""), rules=names)
        if not doubt and reading.runs and (reading.flaw or isinstance(reading.chain, list)):
            doubt = self._unsafe_chain()
        why = f"No rule can allow this: {doubt}." if doubt else self._what_is_missing()
        note = ""
        if fitting and (doubt or not fitting[0].chains):
            note = f"{fitting[0].name} does not apply: {doubt or f'the command has {reading.flaw}'}"
        elif fitting:
            note = f"{fitting[0].name} is not enough. {why}"
        return Ruling(note=note, why="" if reading.call.category == PLAN else why)

    def parts(self) -> Iterator[tuple[Part, Rule | None, bool]]:
        """Yield each part of a chain, the rule that allows it if any, and whether it follows a `cd`."""
        after_cd = False
        for part in self.reading.chain if isinstance(self.reading.chain, list) else ():
            allowing = (rule for rule in self._allowing if rule.chains and _fits_part(rule, part, after_cd))
            yield part, next(allowing, None), after_cd
            after_cd |= changes_directory(part)

    def _may_allow(self, rule: Rule) -> bool:
        call = self.reading.call
        if (
            self.reading.foreign
            and (rule.command or rule.path or rule.host)
            and not (rule.tool or rule.class_)
        ):
            return False
        return fits(rule.tool, call.tool) and fits(rule.class_, call.category)

    def _stops(self, guard: _Guard) -> bool:
        reading = self.reading
        return (
            (not guard.commands or any(map(reading.search.finds, guard.commands)))
            and (not guard.paths or any(paths.stops(guard.paths, path) for path in reading.paths))
            and (not guard.hosts or any(urls.stops(guard.hosts, host) for host in reading.hosts))
        )

    def _unresolved(self) -> str | None:
        """Return why a deny or ask rule cannot judge a path or host. No rule may then allow the call."""
        for guard in self._guards:
            if guard.paths and any(paths.may_hide(guard.paths, path) for path in self.reading.paths):
                return f"the rule {guard.rule.name} cannot tell which file is meant"
            if guard.hosts and not all(host.clear for host in self.reading.hosts):
                return f"the rule {guard.rule.name} cannot tell which host is meant"
        return None

    def _fits_whole(self, rule: Rule) -> bool:
        reading = self.reading
        if rule.command:
            words = reading.first_words
            return any(
                command_patterns.begins(words, pattern, rule.exact) for pattern in listed(rule.command)
            )
        if rule.path and not (
            reading.paths and all(paths.allows(listed(rule.path), p) for p in reading.paths)
        ):
            return False
        if rule.host and not (
            reading.hosts and all(urls.allows(listed(rule.host), h) for h in reading.hosts)
        ):
            return False
        # A command can reach any file or host, whatever its other fields name.
        return not (reading.runs and (rule.path or rule.host))

    def _allowed_by(self, fitting: list[Rule]) -> list[Rule]:
        reading = self.reading
        if reading.is_patch:
            return [rule for rule in fitting if rule.path][:1]
        if fitting and not reading.flaw:
            return fitting[:1]
        if not (reading.runs and any(rule.chains for rule in self._allowing)):
            return []
        # Put `cd` parts last: the journal names the first rule, and a rule for `cd` says the least.
        parts = sorted(self.parts(), key=lambda judged: changes_directory(judged[0]))
        used = [rule for _, rule, _ in parts if rule]
        return used if len(used) == len(parts) and not self._unsafe_chain() else []

    def _unsafe_chain(self) -> str | None:
        if isinstance(chain := self.reading.chain, str):
            return f"the command has {chain}"
        varying = [part for part in chain if part.varies]
        for guard in self._guards:
            for pattern in guard.commands:
                if any(command_patterns.may_expand_to(part, pattern) for part in varying):
                    return f"a glob or $? could turn into what the rule {guard.rule.name} looks for"
                if self.reading.search_after_cd.finds(pattern):
                    return f"a cd could lead to what the rule {guard.rule.name} looks for"
        return None

    def _what_is_missing(self) -> str:
        reading = self.reading
        if not reading.runs:
            targets = [path.text for path in reading.paths] + list(map(str, reading.hosts))
            place = f" for {in_words(named, 'and')}" if (named := list(filter(None, targets))) else ""
            return f"No rule allows {one_line(reading.call.tool, 80)}{place}."
        missing = [(part, after_cd) for part, rule, after_cd in self.parts() if not rule]
        sources = [part.source for part, _ in missing] or [reading.command or ""]
        why = f"No rule allows {in_words(sources, 'or')}"
        for part, after_cd in missing:
            for rule in self._allowing:
                if _fits_part(rule, part, after_cd):
                    return f"{why} here: the rule {rule.name} lacks chains = true."
                if command_patterns.needs_every_word(part):
                    return f"{why} here: a rule must give every word of this {one_line(part.texts[0], 40)}."
                if after_cd and _fits_part(rule, part, False):
                    return f"{why} here: after a cd, the rule {rule.name} would mean another file."
        return f"{why}."


def _check_command(command: str, allows: bool) -> None:
    if flaw := shell.why_not_plain(command.replace("*", "x")):
        meaning = claude_spelling.meaning_of(command)
        remedy = "write the words of one command, and several commands as a list"
        if meaning and meaning.command:
            remedy = f'write "{claude_spelling.without_wildcard(meaning.command)}"'
        raise ValueError(f"{command!r} has {flaw}: {remedy}")
    if allows and command.lstrip().startswith("-"):
        raise ValueError(
            f'{command!r} is no command: each item of the list is a whole one, as in ["python -m pytest"]'
        )


def _advice_on_list(key: str, pattern: str) -> str | None:
    """Warn of a list that was written as one string, such as `Edit, Write` or `Edit|Write`."""
    if not re.search(r", |\|" if key == "command" else "[,|]", _ENCLOSED.sub("", pattern)):
        return None
    return f'{key} = "{pattern}" is read as one pattern: for several, give each as an item of a list'


def _guards(rule: Rule, call: Asked) -> Iterator[_Guard]:
    """Yield the rule's guards for this call. Unlike allow rules, these also match the call's `kind`."""
    tools = [call.tool, call.kind] if call.kind else [call.tool]
    if not (fits(rule.class_, call.category) or (call.kind and fits(rule.class_, class_of(call.kind)))):
        return
    if any(fits(rule.tool, tool) for tool in tools):
        yield _Guard(rule, listed(rule.command), listed(rule.path), listed(rule.host))
        return
    texts = [value for value in call.input.values() if isinstance(value, str)]
    for meant in filter(None, map(claude_spelling.meaning_of, listed(rule.tool))):
        valued = meant.value is None or any(fits(meant.value, text) for text in texts)
        if valued and any(fits(meant.tools, tool) for tool in tools):
            commands, files = listed(rule.command or meant.command), listed(rule.path or meant.path)
            yield _Guard(rule, commands, files, listed(rule.host or meant.host))


def _fits_part(rule: Rule, part: Part, after_cd: bool) -> bool:
    if not rule.command:
        return not (rule.path or rule.host or command_patterns.needs_every_word(part))
    return any(command_patterns.begins_part(part, one, rule.exact, after_cd) for one in listed(rule.command))


def in_words(texts: list[str], joint: str) -> str:
    named = [f"`{one_line(text, 60)}`" for text in dict.fromkeys(texts)]
    if len(named) > PARTS_NAMED_MAX + 1:
        named[PARTS_NAMED_MAX:] = [f"{len(named) - PARTS_NAMED_MAX} more"]
    *others, last = named
    return f"{', '.join(others)} {joint} {last}" if others else last
