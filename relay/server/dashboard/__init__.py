"""The page, and the routes that feed it. They ship together, so the routes are no API for other programs."""

from relay import wire
from relay.server.api.routes import Route
from relay.server.dashboard import cards, feed, files, timeline
from relay.server.dashboard.feed import Dashboard

__all__ = ["ROUTES", "Dashboard"]

ROUTES = (
    Route("/", None, files.serve),
    Route("/static/(?P<name>.+)", None, files.serve),
    Route("/v1/dashboard/feed", "view", feed.serve, websocket=True),
    Route("/v1/dashboard/history", "view", cards.list_history),
    Route("/v1/dashboard/approvals/(?P<number>[0-9]{1,18})", "view", cards.show_card),
    Route(f"/v1/dashboard/runs/(?P<run>{wire.ID.pattern})", "view", timeline.serve),
)
