"""Which run each ACP session is, and what is remembered about it."""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from relay import wire
from relay.adapters.acp.agents import Agent
from relay.adapters.acp.calls import Calls
from relay.adapters.acp.pipes import in_background
from relay.adapters.acp.settings import Settings
from relay.client import naming
from relay.client.address import Address
from relay.client.publisher import Publisher

# A shorter session id, such as "1", may clash with another agent's, so its run id gets a prefix.
UNIQUE_CHARS_MIN = 16
WAITING_WORDS_MAX = 200

log = logging.getLogger("relay")


@dataclass
class Words:
    """Text for the agent: a person's message, or the reason why a call was denied."""

    text: str
    message: wire.Told | None = None
    # By the monotonic clock.
    expires_at: float = math.inf


@dataclass
class Session:
    id: str
    publisher: Publisher
    settings: Settings
    calls: Calls = field(default_factory=Calls)
    turns_open: int = 0
    # Requests for a permission or an answer that the agent still waits on.
    dialogs_open: int = 0
    # Text that has not been sent to the agent yet.
    waiting: deque[Words] = field(default_factory=lambda: deque(maxlen=WAITING_WORDS_MAX))
    # When a turn last began or ended, or the agent spoke between turns, by the monotonic clock.
    active_at: float = 0.0
    awaits_quiet: bool = False
    # A key for usage totals that is unique to this process, since the agent's counts restart with it.
    instance: str = field(default_factory=lambda: naming.new_id("acp"))
    last_outcome: str = "success"
    # Whether a request was refused only because the relay could not decide it.
    undecided: bool = False
    # Someone cancelled the run, which ends once the agent has stopped.
    cancelling: bool = False
    ended: bool = False
    warned: set[str] = field(default_factory=set)

    @property
    def outcome(self) -> str:
        """The run's outcome if the session were to end now."""
        if self.turns_open:
            return "interrupted"
        return "undecided" if self.undecided and self.last_outcome == "success" else self.last_outcome

    def warn(self, text: str) -> None:
        """Show a warning once, on standard error and in the run's timeline."""
        if text and text not in self.warned:
            self.warned.add(text)
            log.warning("relay: %s", text)
            self.publisher.publish({"type": "relay.note", "text": text})


class Sessions:
    """Each session is a run of its own, unless one run was named for all."""

    def __init__(self, address: Address, run: str | None, labels: dict[str, str]) -> None:
        self.on_cancel: Callable[[str, wire.Cancelled], None] = lambda run, cancel: None
        self.on_message: Callable[[str, wire.Told], None] = lambda run, message: None
        self.open: dict[str, Session] = {}
        # Includes sessions that have had no prompt, and so have no run yet.
        self.settings: dict[str, Settings] = {}
        self._address = address
        self._run = run
        self._labels = labels
        self._prefix = naming.new_id("acp")
        self._publishers: dict[str, Publisher] = {}

    def get(self, id: str, agent: Agent) -> Session:
        if id not in self.open:
            run = self._run or naming.as_run_id(id if len(id) >= UNIQUE_CHARS_MIN else f"{self._prefix}-{id}")
            settings = self.settings.setdefault(id, Settings())
            if run not in self._publishers:
                self._publishers[run] = self._publish(run, agent, settings.directory)
            self.open[id] = Session(id, self._publishers[run], settings)
        return self.open[id]

    def of_run(self, run: str) -> list[Session]:
        return [session for session in self.open.values() if session.publisher.run == run]

    def end(self, session: Session, outcome: str) -> None:
        """End a session, and its run if that has no other open session."""
        was_open, session.ended = not session.ended, True
        session.waiting.clear()
        if was_open and session.turns_open:
            session.publisher.publish({"type": "relay.usage", "partial": True})
        if was_open and all(other.ended for other in self.of_run(session.publisher.run)):
            session.publisher.end(outcome)

    def close(self, session: Session, outcome: str) -> None:
        """End and forget a session, without waiting for the relay."""
        self.end(session, outcome)
        del self.open[session.id]
        self.settings.pop(session.id, None)
        if not self.of_run(run := session.publisher.run):
            self._publishers.pop(run).begin_closing()

    def _publish(self, run: str, agent: Agent, directory: str | None) -> Publisher:
        publisher = Publisher(
            run,
            url=self._address,
            harness=agent.name,
            dialect="acp",
            labels={"protocol": "acp"} | self._labels,
            directory=directory,
            on_cancel=lambda cancel: self.on_cancel(run, cancel),
            takes_messages=True,
        )
        when = "at once" if agent.steers else "at once when it is idle, and otherwise when its turn ends"
        publisher.publish({"type": "relay.attached", "reads_messages": f"It reads a message {when}."})

        def receive() -> None:
            while message := publisher.receive_message(confirm=False):
                self.on_message(run, message)

        in_background(receive)
        return publisher
