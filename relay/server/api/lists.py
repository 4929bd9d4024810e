"""The HTTP routes for runs and approvals."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import wraps
from http import HTTPStatus
from typing import get_args

from websockets.http11 import Response

from relay import wire
from relay.core.listing import ApprovalQuery, RunKey, RunQuery, Sort
from relay.search import terms_of
from relay.server.api.request import Request
from relay.server.net.request import Refusal, json_response
from relay.server.state.needs import NEEDS
from relay.views import ApprovalView, RunView

PAGE_DEFAULT = 100
PAGE_MAX = 1000


Handler = Callable[[Request], Awaitable[Response]]


def up_to_date(handler: Handler) -> Handler:
    """Catch up with the cluster before answering. If that fails, answer anyway and mark it as stale."""

    @wraps(handler)
    async def answer(request: Request) -> Response:
        current = await request.services.hub.order.catch_up()
        response = await handler(request)
        if not current:
            response.headers[wire.STALE_HEADER] = "1"
        return response

    return answer


@up_to_date
async def list_runs(request: Request) -> Response:
    query = run_query(request)
    before = _run_key(request.query.get("cursor", ""), query.sort)
    return json_response(await request.run_lists.page(query, before, _limit(request), request.flag("totals")))


def run_query(request: Request) -> RunQuery:
    def flag(name: str) -> bool | None:
        return request.flag(name) if name in request.query else None

    return RunQuery(
        state=request.query.get("state"),
        needs=request.choice("needs", ("any", *NEEDS)),
        labels=request.labels(),
        terms=terms_of(request.query.get("search", "")),
        failed=flag("failed"),
        cancelled=flag("cancelled"),
        idle=flag("idle"),
        since=request.instant("since"),
        sort=request.choice("sort", get_args(Sort)) or "started_at",
    )


def _run_key(cursor: str, sort: Sort) -> RunKey | None:
    if not cursor:
        return None
    value, _, number = cursor.partition("_")
    with suppress(ValueError):
        if number.isascii() and number.isdigit() and len(number) < 19:
            return float(value) if sort in ("usd", "tokens") else value, int(number)
    raise Refusal(HTTPStatus.BAD_REQUEST, "cursor must be one that an earlier page gave")


@up_to_date
async def show_run(request: Request) -> Response:
    return json_response(await find_run(request))


async def find_run(request: Request) -> RunView:
    if run := await request.catalog.run(request.parts["run"]):
        return run
    raise Refusal(HTTPStatus.NOT_FOUND, f"there is no run {request.parts['run']}")


@up_to_date
async def list_approvals(request: Request) -> Response:
    query = ApprovalQuery(
        state=request.query.get("state"),
        run=request.query.get("run"),
        grants=request.flag("grants"),
        # Only when asked for: an older client would offer to allow them.
        questions=request.flag("questions"),
    )
    before = request.number("cursor", wire.SEQ_MAX)
    return json_response(await request.catalog.approvals(query, before, _limit(request)))


@up_to_date
async def show_approval(request: Request) -> Response:
    return json_response(await find_approval(request))


async def find_approval(request: Request) -> ApprovalView:
    if approval := await request.catalog.approval(int(request.parts["number"])):
        return approval
    raise Refusal(HTTPStatus.NOT_FOUND, f"there is no approval {request.parts['number']}")


def _limit(request: Request) -> int:
    if not (limit := request.number("limit", PAGE_DEFAULT)):
        raise Refusal(HTTPStatus.BAD_REQUEST, "limit must be 1 or more")
    return min(limit, PAGE_MAX)
