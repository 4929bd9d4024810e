"""Erases secrets from the content of records and entities, but keeps everything that state depends on."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct, json
from msgspec.structs import asdict, astuple, replace

from relay import wire
from relay.core import calls, redacted
from relay.core.ledger import facts_of
from relay.dialects.decoding import event_of
from relay.dialects.facts import Asked, Fact, Usage
from relay.journal.redaction.chunks import Parts
from relay.journal.redaction.secrets import Place, Secrets, erase
from relay.text import SUMMARY_CHARS_MAX, keep_apart

Value = TypeVar("Value")

# The fields of records, entities and facts that identify something, and are never erased. Every other field
# is content.
NAMES = frozenset(
    {"id", "run", "stream", "task", "subagent", "subagents", "key", "thread", "session", "attempt"}
    | {"kind", "type", "dialect", "category", "state", "scope", "how", "by", "owner", "takes", "changed"}
    | {"model", "models", "meters", "counters", "log", "marks", "last", "digest", "fingerprint", "repeats"}
    | {"name", "at", "started_at", "last_at", "ended_at", "closed_at", "began_at"}
    | {"expires_at", "delivered_at", "idle_since", "used_at", "hour", "hours", "rules", "owners"}
)
_RULE_NAMES = ("name", "action", "run", "token")
# In valid JSON, each match is one whole string or number.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')


class _Change(Struct):
    """A JSON string or number in an event, and its replacement."""

    start: int
    end: int
    new: str
    places: list[Place]


class Eraser:
    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        # How many times each secret was erased, by the secret's number.
        self.erased: Counter[int] = Counter()
        # The names of the rules whose conditions were changed.
        self.rules: set[str] = set()

    def record(self, line: bytes, parts: Parts) -> bytes:
        """Return the record with its secrets erased, or `line` itself if it has none.

        `parts` are this record's pieces of secrets that were streamed over several events.
        """
        if not parts and not (self.secrets.may_be_in(line) and self.secrets.find(line.decode())):
            return line
        record = wire.decode_record(line)
        if isinstance(record, wire.EventRecord):
            return self._event_record(line, record, parts)
        if (new := self.value(record, cut=False)) == record:
            return line
        if isinstance(record, wire.RejectedRecord):
            new = replace(new, redacted=record.redacted or redacted.original_of(record.line.encode()))
        return wire.encode(new)[:-1]

    def value(self, old: Value, cut: bool = True) -> Value:
        """Erase secrets from any value. With `cut`, a long text may end in the middle of a secret."""
        value: Any = old
        if isinstance(value, str) and not isinstance(value, Enum):
            value = self.text(value, cut and len(value) >= SUMMARY_CHARS_MAX - 1)
        elif isinstance(value, Struct):
            value = self._struct(value, cut)
        elif isinstance(value, dict):
            value = self._free_form(value)
        elif isinstance(value, list | tuple):
            value = type(value)(self.value(item, cut) for item in value)
        return value  # type: ignore[no-any-return]

    def text(self, text: str, cut: bool = False) -> str:
        places = self.secrets.find(text, cut)
        self.erased.update(place.secret for place in places)
        return erase(text, places)

    def _struct(self, old: Struct, cut: bool) -> Struct:
        if isinstance(old, wire.RuleRecord):
            return self._rule(old)
        content = {name: value for name, value in asdict(old).items() if name not in NAMES}
        if isinstance(old, wire.DecisionRecord):
            del content["rule"]
        new = replace(old, **{name: self.value(value, cut) for name, value in content.items()})
        if isinstance(old, Asked) and isinstance(new, Asked) and _would_differ(old, new):
            return redacted.as_redacted(new)
        if isinstance(old, wire.DecisionRecord) and isinstance(new, wire.DecisionRecord):
            before, after = old.input or {}, new.input or {}
            if any(before.get(name) != after.get(name) for name in old.changed or ()):
                return replace(new, redacted=True)
        return new

    def _rule(self, old: wire.RuleRecord) -> wire.RuleRecord:
        rule = {
            key: value if key in _RULE_NAMES else self._free_form(value) for key, value in old.rule.items()
        }
        if any(rule[key] != old.rule[key] for key in rule.keys() - {"note"}):
            self.rules.add(old.name)
        return replace(old, rule=rule)

    def _free_form(self, value: Any) -> Any:
        """Erase from free-form data, such as a call's input, to whose keys `NAMES` does not apply."""
        # `map` takes one stack frame for each level, so the deepest event that the relay accepts fits.
        if isinstance(value, dict):
            items = [*map(self._free_form, value.values())]
            return keep_apart(zip(map(self.text, value), items, strict=True))
        if isinstance(value, list):
            return [*map(self._free_form, value)]
        if type(value) in (int, float) and self.secrets.find(str(value)):
            return self.text(str(value))
        return self.text(value) if isinstance(value, str) else self.value(value, cut=False)

    def _event_record(self, line: bytes, record: wire.EventRecord, parts: Parts) -> bytes:
        """Rewrite only the strings and numbers that contain a secret, so the rest keeps its bytes."""
        event = bytes(record.event).decode()

        def changed(changes: list[_Change]) -> wire.EventRecord:
            pieces, done = list[str](), 0
            for change in changes:
                pieces += (event[done : change.start], change.new)
                done = change.end
            return replace(record, event=("".join(pieces) + event[done:]).encode())

        meaning, changes = self._meaning(record), list(self._changes(event, record.run, parts))
        if self._meaning(changed(changes)) != meaning:
            wanted, changes = changes, []
            for change in wanted:
                if self._meaning(changed([*changes, change])) == meaning:
                    changes.append(change)
        if not changes:
            return line
        self.erased.update(place.secret for change in changes for place in change.places)
        new = changed(changes)
        before, after = _facts(record), _facts(new)
        original = record.redacted or redacted.original_of(event.encode(), before)
        if (old_call := calls.call_among(before)) and (new_call := calls.call_among(after)):
            original.call |= _would_differ(old_call, new_call)
        heading = line[: line.index(b',"redacted":{' if record.redacted else b',"event":')]
        return b'%b,"redacted":%b,"event":%b}' % (heading, json.encode(original), bytes(new.event))

    def _changes(self, event: str, run: str, parts: Parts) -> Iterator[_Change]:
        for token in _TOKEN.finditer(event):
            text = json.decode(token[0]) if token[0].startswith('"') else token[0]
            if text != run and (places := self.secrets.find(text) + parts.get(token.start(), [])):
                yield _Change(*token.span(), json.encode(erase(text, places)).decode(), places)

    def _meaning(self, record: wire.EventRecord) -> list[object]:
        """Return what erasing must not change: the event's type, numbers, flags and names.

        Names without a secret are left out. One of those changes only if it is a digest of the call, and the
        record's `redacted` field then keeps the old value.
        """
        event = event_of(record)
        entry, known = event.entry(), facts_of(event, record.reading)
        fields = [field for fact in known for field in asdict(getattr(fact, "call", fact)).items()]
        names = [entry.key, entry.task, entry.parent, *(value for name, value in fields if name in NAMES)]
        return [
            *(type(event), event.type, event.timestamp(), *map(type, known)),
            *(astuple(value) for _, value in fields if isinstance(value, Usage)),
            *(value for _, value in fields if isinstance(value, int | float)),
            *(name for name in names if isinstance(name, str) and self.secrets.find(name)),
        ]


def _facts(record: wire.EventRecord) -> tuple[Fact, ...]:
    return facts_of(event_of(record), record.reading)


def _would_differ(old: Asked, new: Asked) -> bool:
    """Whether the call that a person would now see differs from the one that would run."""
    return (old.tool, old.input) != (new.tool, new.input)
