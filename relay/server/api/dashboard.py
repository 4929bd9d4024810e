"""The routes of the page."""

from http import HTTPStatus
from typing import get_args

from websockets.http11 import Response

from relay import wire
from relay.core.listing import ApprovalQuery, Grouping, Outcome
from relay.search import terms_of
from relay.server.api.lists import find_approval, find_run, run_query
from relay.server.api.request import Request
from relay.server.dashboard import cards, files, timeline
from relay.server.dashboard.history import History
from relay.server.net.request import Refusal, json_response


async def file(request: Request) -> Response:
    return files.serve(request, request.parts.get("name", "index.html"))


def feed(request: Request) -> None:
    if request.upgrade():
        request.services.feeds.add_page(request.connection, request.queries, request.catalog)


async def card(request: Request) -> Response:
    return json_response(await cards.card(request.queries, await find_approval(request)))


async def history(request: Request) -> Response:
    query = ApprovalQuery(
        run=request.query.get("run"),
        outcome=request.choice("show", get_args(Outcome)),
        terms=_terms(request),
        since=request.instant("since"),
    )
    return json_response(await _history(request).page(query, request.number("cursor", wire.SEQ_MAX)))


async def decided_by_rule(request: Request) -> Response:
    return json_response(await _history(request).by_rule(request.instant("since")))


async def counts(request: Request) -> Response:
    return json_response(await request.run_lists.counts(run_query(request)))


async def labels(request: Request) -> Response:
    return json_response(await request.run_lists.labels(run_query(request)))


async def spending(request: Request) -> Response:
    by: Grouping = request.choice("by", get_args(Grouping)) or "project"
    return json_response(await request.run_lists.spending(run_query(request), by))


async def run_timeline(request: Request) -> Response:
    run, before = await find_run(request), request.number("before", wire.SEQ_MAX)
    after = request.number("after", 0) if "after" in request.query else None
    return json_response(await timeline.page(request.queries, run, request.services.hub.head, before, after))


async def run_matches(request: Request) -> Response:
    if not (terms := _terms(request)):
        raise Refusal(HTTPStatus.BAD_REQUEST, "search must have a word")
    run, head, after = await find_run(request), request.queries.durable, request.number("cursor", 0)
    return json_response(await timeline.matches(request.queries, run.run, terms, head, after))


def _history(request: Request) -> History:
    return History(request.queries, request.catalog, request.services.results)


def _terms(request: Request) -> list[str]:
    return terms_of(request.query.get("search", ""))
