"""What every event offers: facts for the core, and words for people."""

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
    # The task that this belongs to, where a run has several.
    task: str = ""
    # A task or stage begins here.
    opens: bool = False
    # Bookkeeping, which a reader may skip.
    minor: bool = False
    # A call's, which a reader may unfold.
    arguments: dict[str, Any] = {}
    # The `key` of the call that started `task`, where that is a subagent and the harness says.
    parent: str = ""
    # This call starts a subagent.
    delegates: bool = False
    # Its `key` is never used again, so a call that has it already is this one, stated more fully.
    restates: bool = False


class Event(Struct, kw_only=True, gc=False):
    """One decoded line."""

    dialect: ClassVar[str]
    # Says nothing of what the run is doing now.
    quiet: ClassVar[bool] = False
    # A row of an agent's own log.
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
        """What version 0.1 made of this event. Its records are still read so, and keep their meaning."""
        return self.facts()

    def timestamp(self) -> str | None:
        """When the harness says that it happened."""
        return None

    def rests(self) -> bool:
        """Whether a run may now be silent and disconnected without being lost."""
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


def describe_call(tool: str, arguments: dict[str, Any]) -> str:
    """A tool's name with the argument that says most about the call."""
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
    """The message alone, where a harness passes on the JSON that a model's API answered with."""
    if isinstance(error, str) and error.startswith("{"):
        with suppress(ValueError, RecursionError):
            error = msgspec.json.decode(error)
    match error:
        case {"message": str(message)} | {"error": {"message": str(message)}}:
            return describe_error(message)
    return str(error)


def describe_verdict(allowed: bool | None) -> str:
    return {True: "allowed", False: "denied", None: "closed"}[allowed]
