"""Sends each request to its handler, once it has passed the access check and the limits."""

import asyncio
import logging
from collections.abc import Awaitable
from http import HTTPStatus

from websockets import http11

from relay import wire
from relay.server import dashboard
from relay.server.api import control, lists, metrics, publish, watch
from relay.server.api.request import Refusal, Request
from relay.server.api.routes import Route
from relay.server.auth import access
from relay.server.net.connection import Connection, plain
from relay.server.net.listeners import Listener
from relay.server.services import Services
from relay.server.state.hub import Unavailable
from relay.server.state.store import DISK_ERRORS

HEALTH_ROUTES = (Route("/healthz", None, lists.health), Route("/readyz", None, lists.readiness))
METRICS_ROUTE = Route("/metrics", None, metrics.serve)
ROUTES = (
    Route("/v1/publish", "publish", publish.serve, websocket=True),
    Route("/v1/watch", "view", watch.serve, websocket=True),
    Route("/v1/control", "decide", control.serve, websocket=True),
    Route("/v1/whoami", "view", access.whoami),
    Route("/v1/runs", "view", lists.list_runs),
    Route(f"/v1/runs/(?P<run>{wire.ID.pattern})", "view", lists.show_run),
    Route("/v1/approvals", "view", lists.list_approvals),
    Route("/v1/approvals/(?P<number>[0-9]{1,18})", "view", lists.show_approval),
    METRICS_ROUTE,
    *HEALTH_ROUTES,
    *dashboard.ROUTES,
)

log = logging.getLogger(__name__)


def routes_for(listeners: list[Listener]) -> tuple[tuple[Route, ...], tuple[Route, ...]]:
    """For the main address, and for that of the metrics, which takes them off the main one."""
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
                request.parts = parts
                request.caller = self._services.access.admit(request, route.role)
                if route.websocket and self._websockets() >= self._websockets_max:
                    self._services.acceptor.turned_away += 1
                    message = f"the relay is at its limit of {self._websockets_max} connections"
                    raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
                return route.handler(request)
        raise Refusal(HTTPStatus.NOT_FOUND, "there is no such route")

    def _websockets(self) -> int:
        """Counted exactly only near the limit."""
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
    if isinstance(error, (Unavailable, *DISK_ERRORS)):
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, str(error), {"Retry-After": "1"})
    log.error("a request failed", exc_info=error)
    return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "the relay failed to answer: see its log")
