"""Holds a person's messages between their arrival and the agent's next look. Any thread may use it."""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future

from relay import wire
from relay.threads import uncancellable

# The relay lets far fewer wait for one run.
MESSAGES_MAX = 100


class Mailbox:
    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        # Each with the time, by the monotonic clock, at which the relay gives it up.
        self._waiting: deque[tuple[wire.Told, float]] = deque(maxlen=MESSAGES_MAX)
        # With the text, because a relay that was restored from a backup uses a seq again.
        self._taken: deque[tuple[int, str]] = deque(maxlen=MESSAGES_MAX)
        self._arrival: Future[None] = uncancellable()

    def put(self, message: wire.Told) -> None:
        expires_at = time.monotonic() + (math.inf if message.expires_in is None else message.expires_in)
        with self._lock:
            self._waiting.append((message, expires_at))
        self._wake()

    def take(self) -> wire.Told | None:
        with self._lock:
            while self._waiting:
                message, expires_at = self._waiting.popleft()
                if time.monotonic() < expires_at and (message.seq, message.text) not in self._taken:
                    self._taken.append((message.seq, message.text))
                    return message
        return None

    @property
    def arrival(self) -> Future[None]:
        """Done at the next `put`, or at `close`. Get it before looking, so as to miss nothing."""
        return self._arrival

    def clear(self) -> None:
        """The connection is gone, and the relay may hand these to another."""
        with self._lock:
            self._waiting.clear()

    def close(self) -> None:
        self.closed = True
        self.clear()
        self._wake()

    def _wake(self) -> None:
        with self._lock:
            arrival, self._arrival = self._arrival, uncancellable()
        arrival.set_result(None)
