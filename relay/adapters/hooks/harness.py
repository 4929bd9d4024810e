"""What an adapter tells the runner about one call of its harness's hook."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from relay import wire
from relay.client.errors import RelayError

Shape = TypeVar("Shape")


class Options(Struct):
    url: str | None = None
    headless: bool = False
    tools: re.Pattern[str] | None = None
    timeout: float = 600.0
    patience: float | None = None
    # The file that `relay connect` saved. It replaces `url` and the environment.
    connection: str | None = None
    # The agent's process id. With it, a helper process does the hook's work.
    agent: int | None = None
    # The event's name, for a harness whose input leaves it out.
    event: str = ""
    # Publish nothing, and wait in the background for a message to the idle session.
    wake: bool = False
    # The hook's environment. In the helper, `os.environ` is that of the agent's first hook.
    environ: Mapping[str, str] = {}


class Verdict(Struct):
    """What the agent is to do with a call. `words` are for the model."""

    allow: bool
    words: str = ""
    # The decision's scope is `run`.
    remember: bool = False
    # The run is cancelled.
    stop: bool = False
    # The fields of the input that a person has changed.
    changes: dict[str, Any] = {}
    # What a person has answered, in a list for each question.
    answers: list[list[str]] = []

    def changed(self, input: Any) -> Any:
        """Apply the edits to `input`. Pass the hook's own, since the relay's copy may be masked."""
        return input | self.changes if self.changes else input


class Asking(Struct):
    """The lines of a request, of which the last is the request itself. `id` and `task` name the call."""

    id: str
    lines: list[bytes]
    task: str = ""


class HookCall(ABC):
    """One call of a harness's hook. The runner masks every line that an adapter returns.

    Each call may be a new process, so an adapter imports as little as it can, and its dialect only on demand.
    """

    # The harness's name on the command line, which is also its dialect's and its runs' label.
    name: ClassVar[str]
    # A sentence for people that says when this agent reads a message.
    reads_messages: ClassVar[str]
    # Whether an answer with `Verdict.stop` ends the turn there and then, with no further hook.
    stops_silently: ClassVar[bool] = False
    # Whether the agent's files report things that no hook does. The helper then polls `catch_up` during
    # turns.
    follows_files: ClassVar[bool] = False
    # The exit status after an error. It must not be one that blocks the agent.
    failure_status: ClassVar[int] = 1

    session: str
    directory: str | None
    subagent = ""
    begins_session = False
    ends_session = False
    # A person typed a prompt, which lifts their cancel.
    is_prompt = False
    # A call is about to run, so a cancel can stop the run here.
    precedes_call = False
    # The answer to this hook can carry a message. See `tell`.
    takes_messages = False
    # A hook with `--wake` may wait in the background.
    may_stay = False
    # Whether the agent now waits for a prompt. None if this event does not say.
    idle: bool | None = None
    # JSON that persists from one hook of a session to the next. The runner sets it before calling any method.
    state: dict[str, Any]

    @abstractmethod
    def __init__(self, data: bytes, options: Options) -> None:
        """Parse the hook's input. Raises `RelayError` if it is invalid."""

    @abstractmethod
    def asking(self, clean: Callable[[bytes], bytes]) -> Asking | None:
        """Return the request if the harness waits for a decision. Derive ids from input masked by `clean`."""

    @abstractmethod
    def lines(self) -> list[bytes]:
        """Return the lines to publish if there is no request. Usually that is the hook's input."""

    def catch_up(self) -> list[bytes]:
        """Return lines for what is new in the agent's own files, such as usage.

        They are published before each hook's lines. The helper also calls this for some seconds after the
        latest hook, and when the agent has exited.
        """
        return []

    def agent_exited(self) -> list[bytes]:
        """Return the session's last lines, if the agent exits after this hook without ending the session."""
        return []

    def progress(self) -> object | None:
        """Return JSON to print while a request waits, ahead of the answer."""
        return None

    def gives_way(self) -> bool:
        """Whether to leave a waiting request to the terminal now. It is called a few times a second."""
        return False

    @abstractmethod
    def answer(self, verdict: Verdict | None) -> object | None:
        """Return JSON to print, if any. `verdict` is None if nobody was asked, or nobody decided."""

    @abstractmethod
    def tell(self, text: str) -> object:
        """Return the answer that gives the model a person's message."""

    def wake(self, text: str) -> bool:
        """Start a turn in the idle session with this message. Returns whether that worked.

        The helper calls this on the session's latest call, if an adapter overrides it.
        """
        return False

    @classmethod
    @abstractmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        """Return an answer that denies this input, even if it is unreadable. None if it is no request."""

    @classmethod
    def fallback(cls, data: bytes, problem: str) -> object | None:
        """Without `--headless`, return what to print after an error, if silence would allow the call."""
        return None

    @classmethod
    @abstractmethod
    def settings(cls, command: str, options: Options) -> object:
        """The harness's settings that call this command."""


def parse(data: bytes, shape: type[Shape]) -> Shape:
    try:
        line = wire.as_stored(b" ".join(wire.split_lines(data)))
        return msgspec.json.Decoder(shape, float_hook=float).decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RelayError(f"standard input is not a hook's JSON object in UTF-8: {error}") from None


def relay_line(type: str, **fields: object) -> bytes:
    """A line of the relay's own dialect, without the fields that are empty."""
    return msgspec.json.encode({"type": f"relay.{type}"} | {k: v for k, v in fields.items() if v != ""})


def specific_output(event: str, **fields: object) -> dict[str, Any]:
    """An answer in the form that Claude Code, Codex and Gemini CLI share."""
    return {"hookSpecificOutput": {"hookEventName": event} | fields}
