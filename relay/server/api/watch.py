"""`/v1/watch`: history, then live."""

from http import HTTPStatus

from relay.search import TERMS_MAX, Search
from relay.server.api.request import Request
from relay.server.net.request import Refusal
from relay.server.state.hub import Unavailable
from relay.server.state.record_search import Filter
from relay.server.viewers import Viewer


def serve(request: Request) -> None:
    after, follow = request.number("after", -1), request.flag("follow", True)
    types, kinds = ([*filter(None, request.query.get(name, "").split(","))] for name in ("type", "kind"))
    texts = [*filter(str.strip, request.query.get("grep", "").split("\n"))]
    if len(texts) > TERMS_MAX:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"grep takes at most {TERMS_MAX} texts")
    search = Search(texts) if texts else None
    wanted = Filter(request.query.get("run"), types, kinds, search, request.flag("streamed"))
    if follow and (hub := request.services.hub).may_lag:
        raise Unavailable(hub.trouble)
    if request.upgrade():
        viewers, start = request.services.viewers, None if after < 0 else after
        Viewer(request.connection, viewers, request.queries, wanted, start, follow)
