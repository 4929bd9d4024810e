"""The two ends of a bridge, and the lock that orders all that is sent to them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from relay.adapters.acp.agents import Agent

Send = Callable[[bytes], None]


@dataclass
class Link:
    """`to_agent` and `to_editor` must not block: they are called under the lock."""

    to_agent: Send
    to_editor: Send
    # Whether a person is at the editor, and can answer there.
    attended: bool
    agent: Agent = field(default_factory=Agent)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def after(self, seconds: float, work: Callable[[], None]) -> None:
        """Call `work` later, under the lock."""

        def locked() -> None:
            with self.lock:
                work()

        timer = threading.Timer(seconds, locked)
        timer.daemon = True
        timer.start()
