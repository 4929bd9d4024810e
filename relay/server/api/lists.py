"""The HTTP routes for runs and approvals."""

from collections.abc import Awaitable, Callable
from functools import wraps
from http import HTTPStatus

from websockets.http11 import Response

from relay import wire
from relay.server.api.request import Request
from relay.server.catalog import RunQuery
from relay.server.net.request import Refusal, json_response
from relay.server.state.queries import NEWEST
from relay.views import ApprovalView, RunView

PAGE_DEFAULT = 100
PAGE_MAX = 1000
NEEDS = ("any", "decision", "answer", "prompt")


Handler = Callable[[Request], Awaitable[Response]]


def _up_to_date(handler: Handler) -> Handler:
    """A node that has lost its cluster still answers, and says that it may be behind."""

    @wraps(handler)
    async def answer(request: Request) -> Response:
        current = await request.services.hub.order.catch_up()
        response = await handler(request)
        if not current:
            response.headers[wire.STALE_HEADER] = "1"
        return response

    return answer


@_up_to_date
async def list_runs(request: Request) -> Response:
    before = NEWEST
    if cursor := request.query.get("cursor"):
        started_at, _, number = cursor.partition("_")
        if not (number.isascii() and number.isdigit() and len(number) < 19):
            raise Refusal(HTTPStatus.BAD_REQUEST, "cursor must be one that an earlier page gave")
        before = (started_at, int(number))
    if (needs := request.query.get("needs")) not in (None, *NEEDS):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"needs must be one of {', '.join(NEEDS)}")
    query = RunQuery(request.query.get("state"), request.labels(), request.query.get("search", ""), needs)
    return json_response(await request.catalog.runs(query, before, _limit(request)))


@_up_to_date
async def show_run(request: Request) -> Response:
    return json_response(await find_run(request))


async def find_run(request: Request) -> RunView:
    if run := await request.catalog.run(request.parts["run"]):
        return run
    raise Refusal(HTTPStatus.NOT_FOUND, f"there is no run {request.parts['run']}")


@_up_to_date
async def list_approvals(request: Request) -> Response:
    state, run, grants = request.query.get("state"), request.query.get("run"), request.flag("grants")
    before = request.number("cursor", wire.SEQ_MAX)
    # Only when asked for: an older client would offer to allow them.
    questions = request.flag("questions")
    return json_response(
        await request.catalog.approvals(state, run, grants, before, _limit(request), questions)
    )


@_up_to_date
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
