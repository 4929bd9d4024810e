"""The routes of the page."""

from http import HTTPStatus
from typing import get_args

from websockets.http11 import Response

from relay import wire
from relay.core.listing import Grouping
from relay.server.api.lists import find_approval, find_run, run_query
from relay.server.api.request import Request
from relay.server.dashboard import cards, files, timeline
from relay.server.net.request import Refusal, json_response


async def file(request: Request) -> Response:
    return files.serve(request, request.parts.get("name", "index.html"))


def feed(request: Request) -> None:
    if request.upgrade():
        request.services.feed.add_page(request.connection)


async def card(request: Request) -> Response:
    return json_response(await cards.card(request.queries, await find_approval(request)))


async def history(request: Request) -> Response:
    if (show := request.query.get("show", "")) not in cards.SHOWN:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"show must be one of {', '.join(filter(None, cards.SHOWN))}")
    run, search = request.query.get("run"), request.query.get("search", "")
    before = request.number("cursor", wire.SEQ_MAX)
    return json_response(await cards.history(request.catalog, show, run, search, before))


async def labels(request: Request) -> Response:
    return json_response(await request.run_lists.labels(run_query(request)))


async def spending(request: Request) -> Response:
    by: Grouping = request.choice("by", get_args(Grouping)) or "project"
    return json_response(await request.run_lists.spending(run_query(request), by))


async def run_timeline(request: Request) -> Response:
    run, before = await find_run(request), request.number("before", wire.SEQ_MAX)
    after = request.number("after", 0) if "after" in request.query else None
    return json_response(await timeline.page(request.queries, run, request.services.hub.head, before, after))
