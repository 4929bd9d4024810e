"""Holds a person's messages until the agent asks for them. Safe to use from any thread."""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future

from relay import wire
from relay.threads import uncancellable

# Far more than the relay lets wait for one run.
MESSAGES_MAX = 100


class Mailbox:
    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        # Each message with its expiry time on the monotonic clock.
        self._waiting: deque[tuple[wire.Told, float]] = deque(maxlen=MESSAGES_MAX)
        # Messages already handed out. The text is compared too, since a relay restored from a backup reuses
        # seqs.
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
        """A future that completes at the next `put` or `close`. Get it before `take`, to avoid a race."""
        return self._arrival

    def clear(self) -> None:
        """Drop the waiting messages on a disconnect, since the relay may give them to another publisher."""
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
