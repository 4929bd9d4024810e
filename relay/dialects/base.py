"""The base class of events. Each gives facts to the core, and descriptions to people."""

import hashlib
from contextlib import suppress
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct

from relay.dialects.facts import Fact
from relay.text import one_line

Role = Literal["prompt", "said", "delta", "call", "result", "approval", "verdict", "task", "stage", "note"]


class Entry(Struct, omit_defaults=True):
    """An event's place in a timeline, for readers that know no dialect.

    `said` and `delta` are the model's own account, and `verdict` is what the harness checked.
    A `call` and its `result` share a `key`, as do a `task` or `stage` and its end.
    """

    role: Role
    detail: str = ""
    key: str = ""
    ok: bool | None = None
    # The task that the event belongs to, in a run that has several.
    task: str = ""
    # A task or stage begins here.
    opens: bool = False
    # Bookkeeping, which a reader may skip.
    minor: bool = False
    # A call's arguments, which a reader may expand.
    arguments: dict[str, Any] = {}
    # If `task` is a subagent: the `key` of the call that started it, where the harness gives that.
    parent: str = ""
    # This call starts a subagent.
    delegates: bool = False
    # The harness never reuses a `key`, so this entry updates any earlier call with the same key.
    restates: bool = False


class Event(Struct, kw_only=True, gc=False):
    """One decoded line."""

    dialect: ClassVar[str]
    # A quiet event does not change what the run is shown to be doing.
    quiet: ClassVar[bool] = False
    # Whether the event is a row of an agent's own log file.
    logged: ClassVar[bool] = False

    @property
    def type(self) -> str:
        """The harness's own name for this event."""
        return str(self.__struct_config__.tag)

    def summarize(self) -> str:
        """One short line that is safe to print."""
        return one_line(self.describe())

    def describe(self) -> str:
        return self.type

    def entry(self) -> Entry:
        return Entry("note")

    def facts(self) -> tuple[Fact, ...]:
        return ()

    def facts_as_released(self) -> tuple[Fact, ...]:
        """Return the facts as version 0.1 read them. Its records are replayed so, to keep their meaning."""
        return self.facts()

    def timestamp(self) -> str | None:
        """Return the time of the event according to the harness, if it gives one."""
        return None

    def rests(self) -> bool:
        """Whether, after this event, a run may be silent and disconnected without counting as lost."""
        return False


class Other(Event):
    """A JSON object of no known type."""

    dialect = "other"
    name: str = ""
    ts: str | None = None

    @property
    def type(self) -> str:
        return self.name

    def describe(self) -> str:
        return self.name or "an event without a type"

    def timestamp(self) -> str | None:
        return self.ts


def arguments_of(input: object) -> dict[str, Any]:
    """Return a call's input as named arguments. An input that is not an object goes under `input`."""
    if isinstance(input, dict):
        return input
    return {} if input is None else {"input": input}


def derive_call_id(subagent: str | None, tool: str, arguments: object) -> str:
    """Make an id for a call that has none, from who makes it and what it is."""
    call = msgspec.json.encode([subagent, tool, arguments], order="sorted")
    return f"call-{hashlib.sha256(call).hexdigest()[:24]}"


def describe_call(tool: str, arguments: dict[str, Any]) -> str:
    """Describe a call by its tool's name and its most informative argument."""
    if (value := main_argument(arguments)) is not None:
        return f"{tool}: {value}"
    match arguments:
        case {"plan": str(text)} | {"questions": [{"text": str(text)}, *_]}:
            return f"{tool}: {text}"
        case {"prompt": str(text)} if arguments.keys() & {"subagent_type", "agent_type", "agent_name"}:
            return f"{tool}: {text}"
    return f"{tool}: {msgspec.json.encode(arguments).decode()}" if arguments else tool


def main_argument(arguments: dict[str, Any]) -> str | None:
    for name in ("command", "path", "file_path", "filePath", "url", "what"):
        if isinstance(value := arguments.get(name), str):
            return value
    return None


def describe_error(error: object) -> str:
    """Return an error's message. A harness may pass on the whole JSON response of a model's API."""
    if isinstance(error, str) and error.startswith("{"):
        with suppress(ValueError, RecursionError):
            error = msgspec.json.decode(error)
    match error:
        case {"message": str(message)} | {"error": {"message": str(message)}}:
            return describe_error(message)
    return str(error)


def describe_result(ok: bool | None) -> str:
    return "the call failed" if ok is False else "the call finished"


def describe_verdict(allowed: bool | None) -> str:
    return {True: "allowed", False: "denied", None: "closed"}[allowed]
