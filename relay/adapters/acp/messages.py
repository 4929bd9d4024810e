"""JSON-RPC, as far as the bridge reads and writes it."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct

from relay import wire

METHOD_NOT_FOUND = -32601
LOGIN_NEEDED = -32000


class Message(Struct):
    """The parsed form of a line, for reading only. The bridge forwards the original bytes."""

    id: Any = UNSET
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not UNSET

    @property
    def is_response(self) -> bool:
        return self.method is None and self.id is not UNSET

    def param(self, name: str) -> Any:
        return field_of(self.params, name)


_decode = msgspec.json.Decoder(Message, float_hook=float).decode


def parse(line: bytes) -> Message:
    """Parse a line. An unreadable one gives an empty message, so the bridge forwards it untouched."""
    try:
        return _decode(wire.as_stored(line))
    except (msgspec.DecodeError, RecursionError):
        return Message()


def field_of(value: Any, *path: str) -> Any:
    """Follow a path of keys. Return None if a key is missing, or a value on the way is not an object."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def items_of(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := field_of(value, *path), list) else []


def key(id: Any) -> bytes:
    """Turn an id into a dictionary key that tells 1 from "1" and from true."""
    return msgspec.json.encode(id)


def write(**fields: Any) -> bytes:
    return wire.encode({"jsonrpc": "2.0"} | fields)


def with_id(line: bytes, id: Any) -> bytes:
    return wire.encode(msgspec.json.decode(wire.as_stored(line), type=dict[str, msgspec.Raw]) | {"id": id})
