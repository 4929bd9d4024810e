"""Who may do what."""

import asyncio
import base64
import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from websockets.datastructures import Headers

from relay import units
from relay.hosts import is_loopback
from relay.server.auth.keyring import Credential, Keyring
from relay.server.auth.tokens import LOCAL_NAME, TokenFile, key_of
from relay.server.clock import Clock
from relay.server.net.connection import Connection
from relay.server.net.request import HttpRequest, Refusal
from relay.server.settings import Settings
from relay.wire import Close, Role

MAY: dict[Role, tuple[Role, ...]] = {"publish": ("publish",), "view": ("view",), "decide": ("view", "decide")}
REASONS = ("missing", "unknown", "expired", "revoked", "role", "origin", "host")
SUBPROTOCOL = "relay.v1"
TOKEN_SUBPROTOCOL = "relay.token."
TOKEN_HEADER = "Relay-Token"
SWEEP_SECONDS = 0.25
# How long a peer whose token has ended gets to read the close reason before it is cut off.
FAREWELL_SECONDS = 1
REFUSAL_LOG_SECONDS = 10

_REMEDIES: dict[Role, str] = {
    "publish": "an agent needs a publish token in its URL, as in RELAY_URL=ws://agent:TOKEN@HOST:PORT",
    "view": "run `relay login URL` with a view or decide token",
    "decide": "run `relay login URL` with a decide token, and --save if there is no terminal to ask on",
}
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caller:
    name: str
    # None under --no-auth, where everything is allowed.
    role: Role | None = None
    # The subprotocol to name in the handshake's response, if the browser offered any.
    subprotocol: str | None = None
    # Patterns for the publishing tokens whose runs the caller may see. None stands for all.
    owners: tuple[str, ...] | None = None
    expires_at: str | None = None


class Access:
    def __init__(self, settings: Settings, connections: set[Connection], clock: Clock) -> None:
        self._clock = clock
        self._connections = connections
        self.settings = settings
        self.keyring = None if settings.no_auth else Keyring(TokenFile(settings.data_path))
        self.refusals: Counter[str] = Counter()
        self._quiet_until: dict[str, float] = {}
        # The keys that connections have signed in with. A sweep checks these instead of every connection.
        self._in_use: set[str] = set()

    def admit(self, request: HttpRequest, role: Role | None) -> Caller:
        """Raises `Refusal` unless the request may use a route that needs this role."""
        headers = request.raw.headers
        self._check_site(request)
        offered = [
            name.strip() for row in headers.get_all("Sec-WebSocket-Protocol") for name in row.split(",")
        ]
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in offered else None
        if self.keyring is None or role is None:
            return Caller(LOCAL_NAME, None, subprotocol)
        remedy = _REMEDIES[role]
        if not (secret := _secret(headers, offered)):
            raise self._refuse(request, "missing", f"this relay needs a token: {remedy}")
        self.keyring.refresh()
        key = key_of(secret)
        if not (credential := self.keyring.find(key)):
            raise self._refuse(request, "unknown", f"this relay does not know that token: {remedy}")
        name = credential.entry.name
        if (state := self._state_of(credential)) != "active":
            raise self._refuse(request, state, f"the token {name} is {state}: {remedy}")
        if role not in MAY[credential.role]:
            raise self._refuse(
                request, "role", f"the token {name} may {credential.role}, not {role}: {remedy}"
            )
        request.connection.credential = key
        self._in_use.add(key)
        entry = credential.entry
        return Caller(name, credential.role, subprotocol, entry.runs_of, entry.expires_at)

    async def run(self) -> None:
        """Close the connections of tokens that are revoked or have expired."""
        while self.keyring:
            await asyncio.sleep(SWEEP_SECONDS)
            self.keyring.refresh()
            ended = {key: why for key in self._in_use if (why := self._why_ended(self.keyring.find(key)))}
            self._in_use -= ended.keys()
            for connection in list(self._connections) if ended else ():
                if why := ended.get(str(connection.credential)):
                    connection.close(Close.REVOKED, why)
                    asyncio.get_running_loop().call_later(FAREWELL_SECONDS, connection.transport.abort)

    def _state_of(self, credential: Credential) -> str:
        """Return the token's state by the steady clock.

        A refusal is final for an agent, so a brief jump of the wall clock must not expire its token.
        """
        entry, steady = credential.entry, units.to_instant(self._clock.now())
        return entry.state(units.now() if entry.changed_at > steady else steady)

    def _why_ended(self, credential: Credential | None) -> str | None:
        state = self._state_of(credential) if credential else "revoked"
        return None if state == "active" else f"the token is {state}"

    def _check_site(self, request: HttpRequest) -> None:
        headers = request.raw.headers
        hosts = [host.lower() for host in headers.get_all("Host")]
        # Guards against DNS rebinding, where a page's Origin matches its Host and would pass the check below.
        if self.keyring is None and not all(is_loopback(_hostname(host)) for host in hosts):
            message = "under --no-auth the relay answers only to localhost and loopback addresses"
            raise self._refuse(request, "host", message)
        for origin in headers.get_all("Origin"):
            scheme, _, site = origin.lower().partition("://")
            port = _DEFAULT_PORTS.get(scheme)
            own = [*hosts, *self._public_site(scheme)]
            if not port or site.removesuffix(port) not in [host.removesuffix(port) for host in own]:
                message = "requests from another site's pages are refused: behind a proxy, set public_url"
                raise self._refuse(request, "origin", message)

    def _public_site(self, scheme: str) -> list[str]:
        """Return the host of `public_url`, which is needed behind a proxy that rewrites Host."""
        public = urlsplit((self.settings.public_url or "").lower())
        return [public.netloc] if public.scheme == scheme else []

    def _refuse(self, request: HttpRequest, reason: str, message: str) -> Refusal:
        self.refusals[reason] += 1
        # Rate-limited, or anyone who can reach the port could fill the log.
        if time.monotonic() >= self._quiet_until.get(reason, 0):
            self._quiet_until[reason] = time.monotonic() + REFUSAL_LOG_SECONDS
            peer = request.connection.transport.get_extra_info("peername") or ("an unknown address",)
            log.warning("refused a request from %s: %s", peer[0], message.partition(":")[0])
        if reason in ("role", "origin", "host"):
            return Refusal(HTTPStatus.FORBIDDEN, message)
        # Not Basic, which would make a browser ask for a password.
        return Refusal(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": 'Bearer realm="relay"'})


def _secret(headers: Headers, subprotocols: list[str]) -> str | None:
    # Check the dashboard's two methods first, since a browser may also send Basic credentials for a proxy.
    for name in subprotocols:
        if name.startswith(TOKEN_SUBPROTOCOL):
            return name.removeprefix(TOKEN_SUBPROTOCOL)
    for header in headers.get_all(TOKEN_HEADER):
        return header.strip()
    for header in headers.get_all("Authorization"):
        scheme, _, value = header.strip().partition(" ")
        if scheme.lower() == "bearer":
            return value.strip()
        if scheme.lower() == "basic":
            with suppress(ValueError):
                return base64.b64decode(value).decode().partition(":")[2]
    return None


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""
