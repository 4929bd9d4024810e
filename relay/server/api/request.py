"""A request as handlers see it, once its caller has been admitted."""

from websockets import http11

from relay.server.auth.access import Caller
from relay.server.catalog import Catalog
from relay.server.net.connection import SMALL_FRAME_BYTES_MAX, Connection
from relay.server.net.request import HttpRequest
from relay.server.run_lists import RunLists
from relay.server.services import Services
from relay.server.state.queries import Queries


class Request(HttpRequest):
    def __init__(self, services: Services, connection: Connection, raw: http11.Request) -> None:
        super().__init__(connection, raw)
        self.services = services

    def admit(self, caller: Caller, parts: dict[str, str]) -> None:
        self.caller = caller
        # The parts of the path that the route's pattern names.
        self.parts = parts
        # Handlers read only through these, so they cannot show a caller runs that it may not see.
        self.queries = Queries(self.services.hub, caller.owners)
        self.catalog = Catalog(self.queries, self.services.policy, self.services.settings)
        self.run_lists = RunLists(self.queries, self.catalog, self.services.policy)

    def upgrade(self, frame_bytes_max: int = SMALL_FRAME_BYTES_MAX) -> bool:
        return self.connection.upgrade(self.raw, self.caller.subprotocol, frame_bytes_max)
