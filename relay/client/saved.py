"""The file in which `relay connect` keeps one agent's relay URL and token.

A hook reads it at every step, so this module imports little. It ignores the environment, because a project's
settings can change that.
"""

import os

import msgspec

from relay.client.address import Address
from relay.client.errors import RelayError

FORMAT = 1


class _Contents(msgspec.Struct, omit_defaults=True):
    format: int
    url: str
    token: str | None = None
    ca_file: str | None = None


def load(path: str | os.PathLike[str]) -> Address:
    remedy = "run relay connect again"
    try:
        with open(path, encoding="utf-8-sig") as file:
            contents = msgspec.json.decode(file.read(), type=_Contents)
        # `Address.parse` would replace an empty URL with RELAY_URL, so pass an invalid one instead.
        nodes = Address.parse(contents.url or "none").nodes
    except OSError as error:
        raise RelayError(f"cannot read {path} ({error.strerror}): {remedy}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RelayError):
        raise RelayError(f"{path} is damaged: {remedy}") from None
    if contents.format > FORMAT:
        raise RelayError(f"{path} was written by a newer relay: upgrade this one")
    return Address(nodes, contents.token, contents.ca_file)


def save(path: str | os.PathLike[str], address: Address) -> None:
    """Write the file atomically, readable only by its owner."""
    from relay.client.files import replace_file

    ca_file = address.ca_file and os.path.abspath(address.ca_file)
    contents = _Contents(FORMAT, str(address), address.token, ca_file)
    replace_file(path, msgspec.json.format(msgspec.json.encode(contents)) + b"\n", mode=0o600)
