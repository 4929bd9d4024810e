"""Serves the page's files from the package, under a policy that lets nothing else run or load."""

import hashlib
from functools import cache
from http import HTTPStatus
from pathlib import Path

from websockets.http11 import Response

from relay.server.net.connection import respond
from relay.server.net.request import HttpRequest, Refusal

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser itself then refuses to turn any string into markup or code.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Frame-Options": "DENY",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    """Read all files once, so that a path in a request never reaches the file system."""
    paths = sorted(path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}


@cache
def edition() -> str:
    """A hash of all the files, by which a tab left open across an upgrade knows to reload."""
    return hashlib.sha256(b"".join(_files().values())).hexdigest()[:16]


def serve(request: HttpRequest, name: str) -> Response:
    if (body := _files().get(name)) is None:
        raise Refusal(HTTPStatus.NOT_FOUND, "there is no such route")
    tag = f'W/"{edition()}"'
    status = HTTPStatus.NOT_MODIFIED if tag in request.raw.headers.get_all("If-None-Match") else HTTPStatus.OK
    response = respond(status, body, f"{_TYPES[Path(name).suffix]}; charset=utf-8", _HEADERS | {"ETag": tag})
    if status is HTTPStatus.NOT_MODIFIED:
        response.body = b""
    return response
