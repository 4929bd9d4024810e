"""A route: a path, who may use it, and what serves it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from websockets.http11 import Response

from relay.server.api.request import Request, Role


@dataclass(frozen=True)
class Route:
    pattern: str
    # None where no token is needed.
    role: Role | None
    # An HTTP handler is a coroutine function. A WebSocket's is a plain one, which upgrades the connection.
    handler: Callable[[Request], Awaitable[Response] | None]
    websocket: bool = False

    def match(self, path: str) -> dict[str, str] | None:
        found = re.fullmatch(self.pattern, path)
        return found.groupdict() if found else None
