"""Host addresses and TLS trust, for both the clients and the daemon."""

import ipaddress
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl


def is_loopback(host: str) -> bool:
    """Whether the host is loopback by its spelling. Names are not resolved: their owner controls that."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower().removesuffix(".") == "localhost"


def is_within(host: str, networks: list[str]) -> bool:
    """Whether the host is an address in one of the networks, such as 10.0.0.0/8. Invalid ones are ignored."""
    for network in networks:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False


def trusting(ca_file: str | None) -> "ssl.SSLContext":
    """Return a client TLS context that trusts the file's CAs, or else the system's. Raises `OSError`."""
    import ssl  # Imported late, to keep hooks without TLS fast.

    context = ssl.create_default_context(cafile=ca_file)
    # From Python 3.13 on, the default refuses the CA that plain `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
