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
        """Whether this node does what must happen once."""

    @property
    def origin(self) -> str:
        """How far the order has been applied. It is stored with each commit."""

    @property
    def waiting_bytes(self) -> int:
        """How much has gathered for the next step. Publishers are held up while it is large."""

    def submit(self, command: Command, reply: Reply) -> None:
        """Have the hub apply the command when its turn comes."""

    def drop_waiting(self) -> list[Reply]:
        """Give up the commands whose turn has not come."""

    def fit_frame(self, bytes_max: int) -> int:
        """The largest frame that can be ordered, within that limit."""

    def disk_ready(self) -> None:
        """The hub can commit. It takes commands once the order calls its `serve`."""

    async def catch_up(self) -> bool:
        """Take in what other nodes have acknowledged, and say whether that could be done."""

    async def load(self, recover: Callable[[], Awaitable[Machine]]) -> Machine:
        """Have state read from disk, and go on from there."""

    async def run(self, commit: Work) -> None:
        """Run the hub's commit loop, and whatever the order needs beside it."""


class Applier(Protocol):
    """The hub, as the local order needs it."""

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
