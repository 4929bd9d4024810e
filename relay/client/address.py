"""Where a relay is, and the token for it, from a URL."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlencode, urlsplit

from relay.client.errors import RelayError
from relay.hosts import join_address
from relay.wire import DEFAULT_PORT

DEFAULT_URL = f"ws://127.0.0.1:{DEFAULT_PORT}"
_SECURE = {"ws": False, "http": False, "wss": True, "https": True}


@dataclass(frozen=True)
class Node:
    secure: bool
    host: str
    port: int
    prefix: str

    def __str__(self) -> str:
        return f"{'wss' if self.secure else 'ws'}://{join_address(self.host, self.port)}{self.prefix}"

    def url(self, path: str, query: dict[str, str]) -> str:
        return f"{self}{target(path, query)}"


@dataclass
class Address:
    """One relay, or several nodes of a cluster, which are tried in turn."""

    nodes: list[Node]
    token: str | None = field(default=None, repr=False)
    # A file of CA certificates to trust in place of the system's.
    ca_file: str | None = None

    def __str__(self) -> str:
        return ",".join(map(str, self.nodes))

    @classmethod
    def parse(cls, url: "str | Address | None" = None) -> "Address":
        """Parse comma-separated URLs, by default from RELAY_URL. A token in any URL is used for all."""
        if isinstance(url, Address):
            return url
        text = (url or os.environ.get("RELAY_URL") or DEFAULT_URL).strip()
        parsed = [_parse_node(part) for part in re.split(r"\s*,\s*(?=\w+://)", text.rstrip(","))]
        token = next((token for _, token in parsed if token), None)
        return cls([node for node, _ in parsed], token, os.environ.get("RELAY_CA") or None)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def fail_over(self, failed: Node) -> None:
        if self.nodes[0] == failed:
            self.nodes = [*self.nodes[1:], failed]


def target(path: str, query: dict[str, str]) -> str:
    return quote(path, safe="/:") + (f"?{urlencode(query)}" if query else "")


def _parse_node(url: str) -> tuple[Node, str | None]:
    try:
        parts = urlsplit(url)
        secure, host, token = _SECURE[parts.scheme], parts.hostname, unquote(parts.password or "")
        if not host or not host.encode("idna") or not re.fullmatch(r"[!-~]*", token + parts.path):
            raise ValueError
        return Node(
            secure, host, parts.port or (443 if secure else 80), parts.path.rstrip("/")
        ), token or None
    except (KeyError, ValueError):
        # Do not quote the URL in the error: it may hold a token.
        raise RelayError(f"the relay's URL is not one like {DEFAULT_URL}: check --url or RELAY_URL") from None
