"""The lines of one connection that wait until their token has room.

The socket is still read meanwhile, so pings are answered, a hang-up is noticed, and decisions get through.
"""

import time
from collections.abc import Callable

from relay.core.quotas import Limit

# Past this, lines are dropped and the client sends them again. It keeps every line until its ack.
KEPT_BYTES_MAX = 256 << 10
# A client that does not understand `held` gets the reason in a close, after this long. The delay is needed
# because it reconnects at once.
UNTOLD_SECONDS = 5


class HeldLines:
    def __init__(
        self,
        limit: Limit,
        reason: str,
        understood: bool,
        resume: Callable[[bytes], None],
        hang_up: Callable[[str], None],
    ) -> None:
        self.limit = limit
        self._reason = reason
        self._resume = resume
        self._hang_up = hang_up
        self._hang_up_at = None if understood else time.monotonic() + UNTOLD_SECONDS
        self._kept: bytearray | None = bytearray()
        self._tried_bytes = 0

    def keep(self, data: bytes, tried: bool = False) -> None:
        if self._kept is None or len(self._kept) + len(data) > KEPT_BYTES_MAX:
            self._kept = None
        else:
            self._kept += data + b"\n"
            self._tried_bytes = len(self._kept) if tried else self._tried_bytes

    def retry(self, has_room: bool) -> None:
        kept = self._kept
        # A newer line may close a request, and so make room.
        if kept and (has_room or (self.limit == "requests" and len(kept) > self._tried_bytes)):
            self._kept = bytearray()
            self._resume(bytes(kept))
        elif has_room and kept is None:
            self._hang_up("the token has room again")
        elif self._hang_up_at and time.monotonic() >= self._hang_up_at:
            self._hang_up(self._reason)
