"""Which publishers are connected to this daemon, and when each run's last one left."""

import math
import time
from typing import Protocol

from relay.core.model import Run
from relay.server.clock import Clock
from relay.wire import Message


class Publisher(Protocol):
    """A publisher's connection, as the hub sees it."""

    takes_messages: bool

    def hand_messages(self) -> None: ...
    def tell(self, message: Message) -> None: ...
    def close(self, code: int, reason: str) -> None: ...


class Presence:
    def __init__(self) -> None:
        self.streams: dict[str, dict[str, Publisher]] = {}
        # When each run's last publisher left, by the monotonic clock.
        self.left_at: dict[str, float] = {}

    def arrive(self, run: str, stream: str, publisher: Publisher) -> Publisher | None:
        """Register a publisher, and return the connection that it replaces, if any."""
        streams = self.streams.setdefault(run, {})
        replaced = streams.get(stream)
        if replaced and not replaced.takes_messages:
            # Move the stream to the end. In its old place it could become the message taker, and get messages
            # that another connection already has.
            del streams[stream]
        streams[stream] = publisher
        if replaced and replaced.takes_messages and (taker := self.message_taker(run)):
            taker.hand_messages()
        return replaced

    def leave(self, run: str, stream: str, publisher: Publisher) -> None:
        streams = self.streams.get(run, {})
        if streams.get(stream) is publisher:
            del streams[stream]
            if not streams:
                del self.streams[run]
                self.left_at[run] = time.monotonic()
            elif publisher.takes_messages and (taker := self.message_taker(run)):
                taker.hand_messages()

    def message_taker(self, run: str) -> Publisher | None:
        """Return the longest-connected of the run's publishers that take messages."""
        return next((one for one in self.streams.get(run, {}).values() if one.takes_messages), None)

    def publishers(self, run: str, stream: str | None = None) -> list[Publisher]:
        streams = self.streams.get(run, {})
        if stream is None:
            return list(streams.values())
        return [streams[stream]] if stream in streams else []

    def everyone(self) -> list[Publisher]:
        return [publisher for streams in self.streams.values() for publisher in streams.values()]

    def absent_seconds(self, run: Run, clock: Clock) -> float:
        """Return how long a run has been both disconnected and silent."""
        if run.id in self.streams:
            return 0
        return min(clock.age(run.last_at), time.monotonic() - self.left_at.get(run.id, -math.inf))
