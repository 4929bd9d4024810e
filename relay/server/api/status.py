"""The routes for health, metrics and the caller's identity."""

from http import HTTPStatus

from websockets.http11 import Response

from relay import units
from relay.dialects.table import DIALECTS
from relay.server.api.request import Request
from relay.server.net.connection import plain
from relay.server.net.request import json_response
from relay.views import PublisherView


async def health(request: Request) -> Response:
    return plain(HTTPStatus.OK, "ok")


async def readiness(request: Request) -> Response:
    trouble = request.services.hub.trouble
    return plain(HTTPStatus.SERVICE_UNAVAILABLE, trouble) if trouble else plain(HTTPStatus.OK, "ok")


async def scrape(request: Request) -> Response:
    return await request.services.metrics.scrape()


async def whoami(request: Request) -> Response:
    caller = request.caller
    limit = {} if caller.owners is None else {"runs_of": caller.owners}
    return json_response({"name": caller.name, "role": caller.role or "decide", **limit})


async def publisher(request: Request) -> Response:
    """Describe the caller's token, the dialects and any quota reached, without starting a run."""
    caller, hub = request.caller, request.services.hub
    if hub.trouble:
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, hub.trouble)
    reached = request.services.quotas.account(caller.name).reached()
    return json_response(PublisherView(caller.name, caller.expires_at, units.now(), list(DIALECTS), reached))
