"""The sockets that the daemon listens on, and how it learns that a peer's machine has gone."""

import errno
import logging
import socket
import struct
import sys
from dataclasses import dataclass

from relay.hosts import is_loopback, join_address
from relay.server import systemd
from relay.server.settings import DEFAULT_LISTEN, Settings, SettingsError, parse_address

BACKLOG = 4096
DEAD_AFTER_SECONDS = 120
KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
# Three fields of Linux's struct tcp_info: tcpi_retransmits, tcpi_probes and tcpi_last_ack_recv (in ms).
_TCP_INFO = struct.Struct("=2xBB52xI")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    # Whether this listener serves only metrics and health, without TLS.
    for_metrics: bool

    @property
    def host(self) -> str:
        return str(self.socket.getsockname()[0])

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    def address(self) -> str:
        return join_address(self.host, self.port)


def open_listeners(settings: Settings) -> list[Listener]:
    """Open the listeners, the main one first. Sockets from systemd override the settings' addresses."""
    listeners = [Listener(passed, name == "metrics") for name, passed in systemd.inherited_sockets()]
    if all(listener.for_metrics for listener in listeners):
        listeners.append(Listener(_bind(settings.listen, "--listen"), False))
    elif settings.listen not in (DEFAULT_LISTEN, *(listener.address() for listener in listeners)):
        log.warning("listen is set to %s, but systemd's socket decides: edit relay.socket", settings.listen)
    if settings.metrics_listen and not any(listener.for_metrics for listener in listeners):
        listeners.append(Listener(_bind(settings.metrics_listen, "--metrics-listen"), True))
    for listener in listeners:
        if settings.no_auth and not is_loopback(listener.host):
            raise SettingsError(f"--no-auth is for loopback only, and the socket is on {listener.address()}")
        listener.socket.setblocking(False)
        # Accepted sockets inherit these.
        listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE.items():
            if hasattr(socket, name):
                listener.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sorted(listeners, key=lambda listener: listener.for_metrics)


def is_dead(connected: socket.socket) -> bool:
    """Whether the peer's kernel has stopped answering, as after a laptop's lid is shut.

    Keepalive probes only a socket with nothing to send, and retransmission gives up after a quarter of an
    hour. TCP_USER_TIMEOUT would also end a viewer that is alive and merely reads nothing.
    """
    if sys.platform != "linux":
        return False
    info = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    retransmits, probes, silent_ms = _TCP_INFO.unpack(info)
    return bool(retransmits + probes > 1 and silent_ms > DEAD_AFTER_SECONDS * 1000)


def _bind(address: str, flag: str) -> socket.socket:
    host, port = parse_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(f"port {port} is in use: stop the other program, or pass {flag}") from None
        cause = str(error.strerror).partition(" (")[0]
    except (ValueError, TypeError):
        cause = "this machine has no such address"
    raise SettingsError(f"cannot listen on {address} ({cause}): pass another {flag}")
