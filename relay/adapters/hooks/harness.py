"""What an adapter tells the runner about one call of its harness's hook."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeVar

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
    # The file that `relay connect` saved. It stands in for `url` and the environment.
    connection: str | None = None


class Verdict(Struct):
    """`words` are for the model. `remember` is the scope `run`, and `stop` says that the run is cancelled."""

    allow: bool
    words: str = ""
    remember: bool = False
    stop: bool = False


class Asking(Struct):
    """`lines` follow the hook's own input, where that raises no approval. `id` and `task` name the call."""

    id: str
    task: str = ""
    lines: list[bytes] = []


class HookCall(ABC):
    """Every call is a process of its own, so an adapter imports as little as it can, and its dialect late."""

    # The harness's name on the command line, which is also its dialect's and its runs' label.
    name: ClassVar[str]

    session: str
    directory: str | None
    begins_session: bool

    @abstractmethod
    def __init__(self, data: bytes, options: Options) -> None:
        """Read the hook's input. Raises `RelayError` if it is none."""

    @abstractmethod
    def is_request(self) -> bool:
        """Whether the harness waits for this call's answer."""

    @abstractmethod
    def asking(self, clean: Callable[[bytes], bytes]) -> Asking:
        """`clean` masks a line."""

    @abstractmethod
    def answer(self, verdict: Verdict) -> object:
        """What to print, as JSON."""

    @classmethod
    @abstractmethod
    def refusal(cls, data: bytes, words: str) -> object | None:
        """What denies whatever this input may ask, even if it cannot be read. None if it asks nothing."""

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
