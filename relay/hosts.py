"""What clients and the daemon know about other hosts."""

import ipaddress
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is up to whoever owns the name."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower().removesuffix(".") == "localhost"


def is_within(host: str, networks: list[str]) -> bool:
    """Whether it is an address in one of these, such as 10.0.0.0/8. Whatever is no network is passed over."""
    for network in networks:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return False


def trusting(ca_file: str | None) -> "ssl.SSLContext":
    """A client's TLS context, which trusts that file's CAs, or else the system's. Raises `OSError`."""
    import ssl  # Late, since a hook without TLS has no time for it.

    context = ssl.create_default_context(cafile=ca_file)
    # From Python 3.13 on, the default refuses the CA that plain `openssl req -x509` makes.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
