"""A person's saved logins, kept apart from the RELAY_URL that their agents use."""

from pathlib import Path

import msgspec
from msgspec import Struct

from relay.client.address import Address, Node
from relay.client.errors import RelayError
from relay.client.files import config_directory, replace_file

FORMAT = 1


class Login(Struct, omit_defaults=True):
    url: str
    token: str | None = None
    ca_file: str | None = None

    def nodes_among(self, address: Address) -> list[Node]:
        """Return the address's nodes that this login is for. Its token must go to no others."""
        own = Address.parse(self.url).nodes
        return [node for node in address.nodes if node in own]


class _Contents(Struct):
    format: int
    logins: list[Login]


def path() -> Path:
    return config_directory() / "logins.json"


def read() -> list[Login]:
    """Read the saved logins, newest first."""
    try:
        contents = msgspec.json.decode(path().read_text(encoding="utf-8-sig"), type=_Contents)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RelayError(f"cannot read {path()}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise RelayError(f"{path()} is damaged: run relay logout, then relay login") from None
    if contents.format > FORMAT:
        raise RelayError(f"{path()} was written by a newer relay: upgrade, or run relay logout")
    return contents.logins


def write(logins: list[Login]) -> None:
    if logins:
        contents = msgspec.json.encode(_Contents(FORMAT, logins))
        replace_file(path(), msgspec.json.format(contents) + b"\n", mode=0o600)
        return
    try:
        path().unlink(missing_ok=True)
    except OSError as error:
        raise RelayError(f"cannot remove {path()}: {error.strerror}") from None
