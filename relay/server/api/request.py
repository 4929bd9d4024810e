"""A request as handlers see it, and the refusals that they raise."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, unquote

from websockets import http11

from relay import wire
from relay.server.net.connection import SMALL_FRAME_BYTES_MAX, Connection, respond

if TYPE_CHECKING:
    from relay.server.services import Services

Role = Literal["publish", "view", "decide"]


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


@dataclass(frozen=True)
class Caller:
    name: str
    # None under --no-auth, where anything goes.
    role: Role | None = None
    # What the handshake's answer must name, for a browser that offered subprotocols.
    subprotocol: str | None = None


class Request:
    caller: Caller

    def __init__(self, services: "Services", connection: Connection, raw: http11.Request) -> None:
        self.services = services
        self.connection = connection
        self.raw = raw
        path, _, query = raw.path.partition("?")
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        # The parts of the path that the route's pattern names.
        self.parts: dict[str, str] = {}

    def number(self, name: str, default: int) -> int:
        text = self.query.get(name)
        if text is None:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 100):
            raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be a whole number, 0 or more")
        return min(int(text), wire.SEQ_MAX)

    def flag(self, name: str, default: bool = False) -> bool:
        text = self.query.get(name, str(default)).lower()
        if text not in ("1", "true", "0", "false"):
            raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be 1 or 0")
        return text in ("1", "true")

    def labels(self) -> dict[str, str]:
        return {key[len("label.") :]: value for key, value in self.query.items() if key.startswith("label.")}

    def upgrade(self, frame_bytes_max: int = SMALL_FRAME_BYTES_MAX) -> bool:
        return self.connection.upgrade(self.raw, self.caller.subprotocol, frame_bytes_max)


def json_response(body: object) -> http11.Response:
    return respond(HTTPStatus.OK, wire.encode(body), "application/json")
