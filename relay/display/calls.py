"""Groups the records of one tool call: the call, its request, the decision and the result.

Harnesses identify these steps differently, and some ask before they announce a call and some after. So each
step has several names, most reliable first. It joins the latest call that has one of those names and still
lacks a step of its kind.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from relay import wire
from relay.dialects import facts
from relay.dialects.base import Event, describe_call, main_argument
from relay.dialects.decoding import event_of
from relay.display import outcomes
from relay.text import one_line

NAMES_MAX = 20_000
CALLS_PER_NAME_MAX = 8

Kind = Literal["call", "request", "decision", "settlement", "result"]
# `started` means that the call was announced or allowed, and has no result yet.
State = Literal["asked", "denied", "started", "finished", "failed"]
Name = tuple[object, ...]

_NEXT_CALL = ("next",)
_ANY_SUBAGENT = None


@dataclass
class Step:
    kind: Kind
    # The step looks up its call by `names`. Later steps can find that call by these, and by `aliases` too.
    names: list[Name]
    aliases: list[Name] = field(default_factory=list)
    summary: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    ok: bool | None = None
    restates: bool = False
    question: bool = False
    word: facts.Settled | None = None


@dataclass(eq=False)
class Call:
    first: wire.Record
    steps: set[Kind] = field(default_factory=set)
    summary: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    approval: int | None = None
    question: bool = False
    decision: wire.DecisionRecord | None = None
    settlement: facts.Settled | None = None
    ok: bool | None = None
    result_seq: int | None = None

    @property
    def allowed(self) -> bool | None:
        if self.settlement and self.settlement.allowed is not None:
            return self.settlement.allowed
        return self.decision.allow if self.decision else None

    @property
    def state(self) -> State:
        # Some harnesses report a denial as the call's failure.
        if self.allowed is False and not self.ok:
            return "denied"
        if "result" in self.steps:
            return "failed" if self.ok is False else "finished"
        return "asked" if self.approval and self.allowed is None else "started"

    @property
    def verdict(self) -> outcomes.Verdict | None:
        if self.decision:
            return outcomes.of_decision(self.decision)
        return outcomes.of_settlement(self.settlement) if self.settlement else None

    def takes(self, step: Step) -> bool:
        if step.kind in ("decision", "settlement"):
            return step.kind not in self.steps and "request" in self.steps
        if "result" in self.steps or (step.kind in self.steps and not step.restates):
            return False
        return step.kind == "result" or step.restates or self.allowed is not False

    def add(self, step: Step, record: wire.Record) -> None:
        self.steps.add(step.kind)
        # Prefer the call's own summary: a request may show less, and a result describes only the outcome. But
        # if the call was announced by a title alone, take the command from its request.
        reveals = step.kind == "request" and "command" in step.arguments and not self.arguments
        if step.summary and (step.kind == "call" or reveals or not self.summary):
            self.summary = step.summary
        if step.arguments and (step.kind in ("call", "decision") or not self.arguments):
            self.arguments = step.arguments
        if isinstance(record, wire.DecisionRecord):
            self.decision = record
            if step.arguments and self.summary:
                self.summary = one_line(describe_call(self.summary.partition(":")[0], step.arguments))
        elif step.kind == "request":
            self.approval, self.question = record.seq, step.question
        elif step.kind == "result":
            self.ok, self.result_seq = step.ok, record.seq
        elif step.word:
            self.settlement = step.word
            self.approval = self.approval or (record.seq if step.word.granted else None)


class Calls:
    """Groups records into calls. Add them in journal order; they may be from any number of runs."""

    def __init__(self) -> None:
        self._named: OrderedDict[tuple[str, Name], deque[Call]] = OrderedDict()

    def add(self, record: wire.Record, event: Event | None = None) -> tuple[Step, Call] | None:
        """Return the record's step and the call that it joins, or None if it is not part of a call."""
        if not (step := step_of(record, event)):
            return None
        known = (call for name in step.names for call in self._named.get((record.run, name), ()))
        call = next((call for call in known if call.takes(step)), None) or Call(record)
        call.add(step, record)
        if step.kind == "call":
            self._named.pop((record.run, _NEXT_CALL), None)
        for name in (*step.names, *step.aliases):
            if name != _NEXT_CALL or step.kind == "settlement":
                self._remember((record.run, name), call)
        return step, call

    def _remember(self, key: tuple[str, Name], call: Call) -> None:
        latest_first = self._named.setdefault(key, deque(maxlen=CALLS_PER_NAME_MAX))
        if call not in latest_first:
            latest_first.appendleft(call)
        self._named.move_to_end(key)
        if len(self._named) > NAMES_MAX:
            self._named.popitem(last=False)


def step_of(record: wire.Record, event: Event | None = None) -> Step | None:
    if isinstance(record, wire.DecisionRecord):
        edited = record.input or {}
        return Step(
            "decision", [("approval", record.approval)], _names_by_arguments("", edited), arguments=edited
        )
    if not isinstance(record, wire.EventRecord):
        return None
    event = event or event_of(record)
    entry = event.entry()
    if entry.role in ("call", "result"):
        names: list[Name] = [("id", entry.key)] if entry.key else []
        step = Step(entry.role, names, [], event.summarize(), entry.arguments, entry.ok)
        alike = _names_by_arguments(entry.task, entry.arguments)
        if entry.restates:
            step.restates, step.aliases = True, alike
        elif entry.role == "call":
            names += [*alike, _NEXT_CALL]
            step.aliases = _names_by_arguments(_ANY_SUBAGENT, entry.arguments) if entry.task else []
        elif not names:
            names += alike
        return step
    for fact in event.facts():
        if isinstance(fact, facts.Asked):
            return _request(record.seq, fact, entry.task)
        if isinstance(fact, facts.Settled):
            if fact.granted:
                return Step("settlement", [], [_NEXT_CALL], word=fact)
            name = ("id", fact.id) if fact.task is None else ("asked", fact.task, fact.id)
            return Step("settlement", [name], word=fact)
    return None


def _request(seq: int, asked: facts.Asked, task: str) -> Step:
    aliases: list[Name] = [("approval", seq), ("asked", asked.task, asked.id)]
    if asked.questions:
        summary = " ".join(question["text"] for question in asked.input["questions"])
        return Step("request", [("id", asked.id)], aliases, one_line(summary), question=True)
    names = [("id", asked.id), *_names_by_arguments(task, asked.input)]
    if not task:
        # Not every harness says which subagent asks.
        names += _names_by_arguments(_ANY_SUBAGENT, asked.input)
    return Step("request", names, aliases, one_line(describe_call(asked.tool, asked.input)), asked.input)


def _names_by_arguments(task: str | None, arguments: dict[str, Any]) -> list[Name]:
    """Name a call by all its arguments, and by the main one alone.

    The second name matches a request that omits some arguments or adds a reason.
    """
    if not arguments:
        return []
    whole, main = msgspec.json.encode(arguments, order="sorted"), main_argument(arguments)
    return [("alike", task, hash(text)) for text in (whole, main) if text]
