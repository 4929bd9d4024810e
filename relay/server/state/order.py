"""What puts commands in order before the hub applies them: this process, or a cluster."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from relay.core.commands import Command
from relay.core.machine import Machine
from relay.wire import Message

Reply = Callable[[list[Message]], None]
Work = Callable[[], Coroutine[Any, Any, None]]


class Order(Protocol):
    # Whether other nodes write to the same order.
    shared: bool

    @property
    def leads(self) -> bool:
        """Whether this node runs the tasks that only one node may."""

    @property
    def origin(self) -> str:
        """The position of the last applied command in the order. It is stored with each commit."""

    @property
    def waiting_bytes(self) -> int:
        """The size of the commands that wait for the next batch. Publishers are paused while it is large."""

    def submit(self, command: Command, reply: Reply) -> None:
        """Have the hub apply the command when its turn comes."""

    def drop_waiting(self) -> list[Reply]:
        """Discard the commands that have not been applied yet, and return their reply callbacks."""

    def fit_frame(self, bytes_max: int) -> int:
        """Return the largest frame size that the order can carry, up to `bytes_max`."""

    def disk_ready(self) -> None:
        """Called when the hub can commit. The order calls the hub's `serve` once it is ready too."""

    async def catch_up(self) -> bool:
        """Apply what other nodes have acknowledged, and return whether that succeeded."""

    async def load(self, recover: Callable[[], Awaitable[Machine]]) -> Machine:
        """Read state from disk with `recover`, and resume the order from there."""

    async def run(self, commit: Work) -> None:
        """Run the hub's commit loop, and whatever the order needs beside it."""


class Applier(Protocol):
    """The part of the hub that `LocalOrder` uses."""

    batch_bytes: int

    def apply(self, command: Command, reply: Reply) -> None: ...
    def serve(self) -> None: ...


class LocalOrder:
    """A relay that runs alone applies commands as they come."""

    shared = False
    leads = True
    origin = ""

    def __init__(self, hub: Applier) -> None:
        self._hub = hub
        self.submit = hub.apply
        self.disk_ready = hub.serve

    @property
    def waiting_bytes(self) -> int:
        return self._hub.batch_bytes

    def drop_waiting(self) -> list[Reply]:
        return []

    def fit_frame(self, bytes_max: int) -> int:
        return int(bytes_max)

    async def catch_up(self) -> bool:
        return True

    async def load(self, recover: Callable[[], Awaitable[Machine]]) -> Machine:
        return await recover()

    async def run(self, commit: Work) -> None:
        await commit()
