"""Opens a blocking TCP connection to a relay, directly or through the proxy that the environment names.

Modules that only TLS or a proxy needs are imported late, to keep hooks fast.
"""

import os
import socket
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from relay.client.address import Node
from relay.client.errors import Refused, Unreachable, cause_of
from relay.hosts import is_loopback, is_within, trusting

if TYPE_CHECKING:
    import ssl


def seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


def open_socket(node: Node, deadline: float) -> socket.socket:
    """Connect to a node. A name lookup may outlast the deadline.

    Raises `OSError` if the relay cannot be reached, and a `RelayError` if the proxy is at fault.
    """
    proxy = _proxy_for(node)
    opened = _tunnel(node, *proxy, deadline) if proxy else _connect(node, deadline)
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


@cache
def tls_context(ca_file: str | None) -> "ssl.SSLContext":
    try:
        return trusting(ca_file)
    except OSError as error:
        problem = f"cannot read CA certificates from {ca_file} ({error.strerror})"
        raise Refused(f"{problem}: check RELAY_CA", "tls") from None


def _connect(node: Node, deadline: float) -> socket.socket:
    """Try each of the host's addresses, giving each an equal share of the remaining time."""
    *others, last = (found[4][0] for found in socket.getaddrinfo(node.host, None, type=socket.SOCK_STREAM))
    for tried, host in enumerate(others):
        with suppress(OSError):
            share = seconds_until(deadline) / (len(others) + 1 - tried)
            return socket.create_connection((str(host), node.port), share)
    return socket.create_connection((str(last), node.port), seconds_until(deadline))


def _proxy_for(node: Node) -> tuple[str, str] | None:
    """Return the name and value of the proxy variable that applies to this node, if any."""
    if is_loopback(node.host) or not any(
        name.lower() in ("http_proxy", "https_proxy") for name in os.environ
    ):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    if is_within(node.host, proxies.get("no", "").split(",")) or proxy_bypass(f"{node.host}:{node.port}"):
        return None
    schemes = ("https",) if node.secure else ("http", "https")
    return next(
        ((f"{scheme.upper()}_PROXY", proxies[scheme]) for scheme in schemes if scheme in proxies), None
    )


def _tunnel(node: Node, variable: str, url: str, deadline: float) -> socket.socket:
    import base64
    import http.client

    try:
        proxy = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        if proxy.scheme != "http" or not proxy.hostname:
            raise ValueError
        connection = http.client.HTTPConnection(proxy.hostname, proxy.port, timeout=seconds_until(deadline))
    except (ValueError, http.client.InvalidURL):
        # Do not quote the URL in the error: it may hold a password.
        remedy = f"write http://HOST:PORT, or add {node.host} to NO_PROXY"
        raise Refused(f"{variable} names no HTTP proxy: {remedy}", "proxy") from None
    headers = {}
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    connection.set_tunnel(node.host.encode("idna").decode(), node.port, headers)
    try:
        connection.connect()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        cause = cause_of(error) if isinstance(error, OSError) else "its answer is not a proxy's"
        raise Unreachable(
            f"cannot reach {node} through the proxy at {connection.host}:{connection.port} ({cause}): "
            f"check {variable}, or add {node.host} to NO_PROXY"
        ) from None
    tunnel: socket.socket = connection.sock
    return tunnel
