"""Parses an HTTP request's parameters, and refuses invalid ones."""

import re
from collections.abc import Collection
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

from websockets import http11

from relay import wire
from relay.server.net.connection import Connection, respond
from relay.units import to_instant, to_seconds

Choice = TypeVar("Choice", bound=str)


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class HttpRequest:
    def __init__(self, connection: Connection, raw: http11.Request) -> None:
        self.connection = connection
        self.raw = raw
        path, _, query = raw.path.partition("?")
        self.path = unquote(path)
        self.query = dict(parse_qsl(query, keep_blank_values=True))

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

    def choice(self, name: str, choices: Collection[Choice]) -> Choice | None:
        if (text := self.query.get(name)) is None:
            return None
        for choice in choices:
            if choice == text:
                return choice
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be one of {', '.join(filter(None, choices))}")

    def instant(self, name: str) -> str:
        """Return a time parameter in the form that records use, or "" if it was not given."""
        # The `+` of a zone arrives as a space where the caller did not escape it.
        text = re.sub(r"(:[\d.]+) (?=\d\d:?\d\d$)", r"\1+", self.query.get(name, ""))
        try:
            return text and to_instant(to_seconds(text))
        except (ValueError, OverflowError, OSError):
            raise Refusal(
                HTTPStatus.BAD_REQUEST, f"{name} must be a time such as 2026-12-24T22:00Z"
            ) from None

    def labels(self) -> dict[str, str]:
        return {key[len("label.") :]: value for key, value in self.query.items() if key.startswith("label.")}


def json_response(body: object) -> http11.Response:
    return respond(HTTPStatus.OK, wire.encode(body), "application/json")
