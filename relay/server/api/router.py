"""Sends each request to its handler, once it has passed the access check and the limits."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from websockets import http11

from relay import wire
from relay.server import metrics
from relay.server.api import control, dashboard, lists, publish, rules, status, watch
from relay.server.api.request import Request
from relay.server.net.connection import Connection, plain
from relay.server.net.listeners import Listener
from relay.server.net.request import Refusal
from relay.server.services import Services
from relay.server.state.hub import Unavailable
from relay.server.state.store import DISK_ERRORS


@dataclass(frozen=True)
class Route:
    pattern: str
    # None where no token is needed.
    role: wire.Role | None
    # A coroutine function for HTTP. For a WebSocket, a plain function that upgrades the connection.
    handler: Callable[[Request], Awaitable[http11.Response] | None]
    websocket: bool = False

    def match(self, path: str) -> dict[str, str] | None:
        found = re.fullmatch(self.pattern, path)
        return found.groupdict() if found else None


_RUN, _NUMBER = f"(?P<run>{wire.ID.pattern})", "(?P<number>[0-9]{1,18})"
HEALTH_ROUTES = (Route("/healthz", None, status.health), Route("/readyz", None, status.readiness))
METRICS_ROUTE = Route("/metrics", None, status.scrape)
ROUTES = (
    Route("/v1/publish", "publish", publish.serve, websocket=True),
    Route("/v1/watch", "view", watch.serve, websocket=True),
    Route("/v1/control", "decide", control.serve, websocket=True),
    Route("/v1/whoami", "view", status.whoami),
    Route("/v1/publisher", "publish", status.publisher),
    Route("/v1/runs", "view", lists.list_runs),
    Route(f"/v1/runs/{_RUN}", "view", lists.show_run),
    Route("/v1/approvals", "view", lists.list_approvals),
    Route(f"/v1/approvals/{_NUMBER}", "view", lists.show_approval),
    Route(f"/v1/approvals/{_NUMBER}/proposals", "view", rules.propose),
    Route("/v1/rules", "view", rules.list_rules),
    Route("/v1/rules/suggestions", "view", rules.suggest),
    METRICS_ROUTE,
    *HEALTH_ROUTES,
    Route("/", None, dashboard.file),
    Route("/static/(?P<name>.+)", None, dashboard.file),
    Route("/v1/dashboard/feed", "view", dashboard.feed, websocket=True),
    Route("/v1/dashboard/by-rule", "view", dashboard.decided_by_rule),
    Route("/v1/dashboard/counts", "view", dashboard.counts),
    Route("/v1/dashboard/labels", "view", dashboard.labels),
    Route("/v1/dashboard/spending", "view", dashboard.spending),
    Route("/v1/dashboard/history", "view", dashboard.history),
    Route(f"/v1/dashboard/approvals/{_NUMBER}", "view", dashboard.card),
    Route(f"/v1/dashboard/runs/{_RUN}", "view", dashboard.run_timeline),
    Route(f"/v1/dashboard/runs/{_RUN}/matches", "view", dashboard.run_matches),
)

log = logging.getLogger(__name__)


def routes_for(listeners: list[Listener]) -> tuple[tuple[Route, ...], tuple[Route, ...]]:
    """Return the routes of the main listener and of the metrics listener. Only one serves `/metrics`."""
    apart = any(listener.for_metrics for listener in listeners)
    main = tuple(route for route in ROUTES if not (apart and route is METRICS_ROUTE))
    return main, (METRICS_ROUTE, *HEALTH_ROUTES)


class NotReadyRouter:
    """Answers in the router's place while the journal cannot even be opened."""

    cause = ""

    def __call__(self, connection: Connection, raw: http11.Request) -> None:
        match raw.path.partition("?")[0]:
            case "/healthz":
                connection.answer(plain(HTTPStatus.OK, "ok"))
            case "/metrics":
                connection.answer(metrics.while_not_ready())
            case _:
                connection.answer(_explain(Unavailable(self.cause)))


class Router:
    def __init__(self, services: Services, routes: tuple[Route, ...]) -> None:
        self._services = services
        self._websockets_max = services.acceptor.websockets_max
        self._routes = routes
        self._answering: set[asyncio.Task[None]] = set()

    def __call__(self, connection: Connection, raw: http11.Request) -> None:
        try:
            answer = self._dispatch(Request(self._services, connection, raw))
        except Exception as error:
            self._fail(connection, error)
        else:
            if answer:
                task = asyncio.create_task(self._answer(connection, answer))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

    def _dispatch(self, request: Request) -> Awaitable[http11.Response] | None:
        if request.raw.method not in ("GET", "HEAD"):
            raise Refusal(
                HTTPStatus.METHOD_NOT_ALLOWED, "only GET and HEAD are served", {"Allow": "GET, HEAD"}
            )
        for route in self._routes:
            if (parts := route.match(request.path)) is not None:
                request.admit(self._services.access.admit(request, route.role), parts)
                if route.websocket and self._websockets() >= self._websockets_max + self._reserve_for(
                    request, route
                ):
                    self._services.acceptor.turned_away += 1
                    message = f"the relay is at its limit of {self._websockets_max} connections"
                    raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
                return route.handler(request)
        raise Refusal(HTTPStatus.NOT_FOUND, "there is no such route")

    def _reserve_for(self, request: Request, route: Route) -> int:
        """Return how many connections beyond the limit this request may use.

        The reserve lets people in however many publishers are connected. Half of it is only for
        `/v1/control`.
        """
        room = self._services.acceptor.people_max
        if route.role == "decide":
            return room
        return room // 2 if request.caller.role == "decide" or route.handler is dashboard.feed else 0

    def _websockets(self) -> int:
        """Count the open WebSockets. Below the limit, the count of all connections is a cheap upper bound."""
        connections = self._services.connections
        if len(connections) < self._websockets_max:
            return len(connections)
        return sum(connection.is_open for connection in connections)

    async def _answer(self, connection: Connection, answer: Awaitable[http11.Response]) -> None:
        try:
            connection.answer(await answer)
        except Exception as error:
            self._fail(connection, error)

    def _fail(self, connection: Connection, error: Exception) -> None:
        self._services.hub.note_error(error)
        connection.answer(_explain(error))


def _explain(error: Exception) -> http11.Response:
    if isinstance(error, Refusal):
        return plain(error.status, str(error), error.headers)
    if isinstance(error, (Unavailable, MemoryError, *DISK_ERRORS)):
        return plain(
            HTTPStatus.SERVICE_UNAVAILABLE, str(error) or "the relay is short of memory", {"Retry-After": "1"}
        )
    log.error("a request failed", exc_info=error)
    return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "the relay failed to answer: see its log")
