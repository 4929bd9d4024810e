"""The parts of one running daemon, as handlers reach them."""

from relay.server.auth.access import Access
from relay.server.dashboard.feed import Feeds
from relay.server.dashboard.results import Results
from relay.server.metrics import Metrics
from relay.server.net.acceptor import Acceptor
from relay.server.policy import Policy
from relay.server.quotas import Quotas
from relay.server.settings import Settings
from relay.server.state.hub import Hub
from relay.server.viewers import Viewers


class Services:
    def __init__(self, hub: Hub, settings: Settings, acceptor: Acceptor) -> None:
        self.hub = hub
        # Replaced by a reload.
        self.settings = settings
        self.acceptor = acceptor
        self.connections = acceptor.connections
        self.access = Access(settings, self.connections, hub.clock)
        self.viewers = Viewers(hub)
        self.policy = Policy(hub, settings, self.access.keyring)
        self.quotas = Quotas(hub, settings)
        self.feeds = Feeds(hub)
        self.results = Results()
        self.metrics = Metrics(hub, acceptor, self.access, self.viewers, self.policy, settings.lost_seconds)
        self.metrics.registry.register(self.quotas)
