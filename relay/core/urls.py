"""Finds the hosts that a call names, and matches them against a rule's `host`."""

import ipaddress
import re
from contextlib import suppress
from itertools import islice
from urllib.parse import urlsplit

from msgspec import Struct

from relay.core.matching import fits

URLS_MAX = 100
URL_CHARS_MAX = 8192

_URL_FIELD = re.compile(r"(?:^|[_-]|(?=[A-Z]))(?i:ur[li]s?|href|endpoint|host|hostname)$")
_URL_IN_TEXT = re.compile(r"https?://\S+", re.IGNORECASE)
_NAME = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\]"
# Only URLs that all parsers read alike: no user name, no backslash, and no % or non-ASCII in the host.
_CLEAR_URL = re.compile(rf"(https?)://({_NAME})\.?(?::(\d{{1,5}}))?(?:[/?#]\S*)?", re.IGNORECASE | re.ASCII)
_PATTERN = re.compile(r"(?P<name>[a-z0-9_.*-]+?|\[[0-9a-f:]+\])\.?(?::(?P<port>\d{1,5}|\*))?")
_USUAL_PORTS = {"http": "80", "https": "443"}


class Host(Struct, frozen=True):
    name: str
    port: str = ""
    usual_port: bool = True
    # False where a tool might reach another host than `name`.
    clear: bool = True

    def __str__(self) -> str:
        return self.name if self.usual_port else f"{self.name}:{self.port}"


UNKNOWN = Host("", clear=False)


def named_in(fields: list[tuple[str, object]], fetches: bool) -> list[Host]:
    values = [v for name, v in fields if _URL_FIELD.search(name) and v and not isinstance(v, dict | list)]
    hosts = [_host_of(value) if isinstance(value, str) else UNKNOWN for value in values[:URLS_MAX]]
    if fetches and not values and "query" not in dict(fields):
        # Gemini CLI's tool takes a prompt with addresses in it.
        text = " ".join(value[:URL_CHARS_MAX] for _, value in fields if isinstance(value, str))
        return [*(_host_of(found[0]) for found in islice(_URL_IN_TEXT.finditer(text), URLS_MAX)), UNKNOWN]
    return [*hosts, UNKNOWN] if len(values) > URLS_MAX else hosts


def check_pattern(pattern: str, allows: bool) -> None:
    if not (parts := _PATTERN.fullmatch(pattern.lower())):
        raise ValueError(
            f"{pattern!r} is no host: write one such as docs.python.org, *.python.org or localhost:3000, "
            "in ASCII and without https:// or a path"
        )
    if allows and parts["name"] != "*" and "*" in parts["name"].removeprefix("*."):
        raise ValueError(
            f"the host {pattern!r} would also allow look-alikes: * may only stand first, as in *.python.org"
        )


def allows(patterns: list[str], host: Host) -> bool:
    return host.clear and any(_holds(pattern, host, host.usual_port) for pattern in patterns)


def stops(patterns: list[str], host: Host) -> bool:
    return any(_holds(pattern, host, True) for pattern in patterns)


def _holds(pattern: str, host: Host, without_port: bool) -> bool:
    if not (parts := _PATTERN.fullmatch(pattern.lower())):
        return False
    return fits(parts["name"], host.name) and (
        fits(parts["port"], host.port) if parts["port"] else without_port
    )


def _host_of(url: str) -> Host:
    if len(url) <= URL_CHARS_MAX and (parts := _CLEAR_URL.fullmatch(url)):
        name, usual = parts[2].lower(), _USUAL_PORTS[parts[1].lower()]
        port = str(int(parts[3] or usual))
        return Host(name, port, port == usual, _has_one_spelling(name))
    with suppress(ValueError):
        text = url[:URL_CHARS_MAX].strip().replace("\\", "/")
        name = urlsplit(text if "//" in text else f"//{text}").hostname or ""
        return Host(name.removesuffix("."), clear=False)
    return UNKNOWN


def _has_one_spelling(name: str) -> bool:
    """False for a non-canonical IP address, such as `2130706433` or `0x7f.1` for 127.0.0.1."""
    if not re.fullmatch(r"\[.*|(?:.*\.)?(?:\d+|0x[0-9a-f]*)", name):
        return True
    with suppress(ValueError):
        address = ipaddress.ip_address(name.strip("[]"))
        return str(address) == name.strip("[]") and not getattr(address, "ipv4_mapped", None)
    return False
