"""The routes that say how the daemon is, and whom it takes the caller for."""

from http import HTTPStatus

from websockets.http11 import Response

from relay.server.api.request import Request
from relay.server.net.connection import plain
from relay.server.net.request import json_response


async def health(request: Request) -> Response:
    return plain(HTTPStatus.OK, "ok")


async def readiness(request: Request) -> Response:
    trouble = request.services.hub.trouble
    return plain(HTTPStatus.SERVICE_UNAVAILABLE, trouble) if trouble else plain(HTTPStatus.OK, "ok")


async def scrape(request: Request) -> Response:
    return await request.services.metrics.scrape()


async def whoami(request: Request) -> Response:
    return json_response({"name": request.caller.name, "role": request.caller.role or "decide"})
