"""How the runner reaches the relay: by a connection of the hook's own, or by the helper's."""

from collections.abc import Callable
from typing import Protocol

from relay import wire
from relay.adapters.hooks.harness import Options
from relay.client import saved
from relay.client.address import Address
from relay.client.requests import Answer

# How often a waiting request checks that its agent still wants the answer.
LOOK_SECONDS = 0.25
GAVE_WAY = "it was left to the terminal"
STOPPED = "the hook was stopped"


class Link(Protocol):
    """Times are those of `time.monotonic`. Lines that do not reach the relay wait in the spool."""

    @property
    def cancel(self) -> wire.Cancelled | None: ...

    def send(self, lines: list[bytes], *, is_prompt: bool = False) -> None:
        """With `is_prompt`, the last line lifts a person's cancel."""

    def ask(self, lines: list[bytes], deadline: float, gives_way: Callable[[], bool]) -> Answer | None:
        """Wait for a decision, or return None after the deadline or a cancel.

        Once the relay has been reached, this keeps waiting through a restart of it.
        """

    def messages(self) -> list[wire.Told]:
        """Return the messages that have arrived and are not confirmed yet."""

    def confirm(self, message: wire.Told) -> None: ...


def address_of(options: Options) -> Address:
    return saved.load(options.connection) if options.connection else Address.parse(options.url)


def spooling(quota: Exception) -> str:
    return f"{quota}: events wait in the spool until there is room"
