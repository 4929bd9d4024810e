"""Every use of a library's private parts: attributes that its reference omits, and the text of its errors.

pyproject.toml keeps these libraries within the versions that `make test` and `make test-oldest` have met.
Nothing is imported up here, since each caller needs only one of them.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from apprise import NotifyBase
    from websockets.protocol import Protocol

# websockets


def unmasker() -> Callable[[bytes, bytes], bytes]:
    """Its C function that takes a payload and the mask."""
    from websockets.frames import apply_mask  # type: ignore[attr-defined]

    return apply_mask


def allow_header_lines(bytes_max: int) -> None:
    from websockets import http11

    http11.MAX_LINE_LENGTH = max(http11.MAX_LINE_LENGTH, bytes_max)


def limit_messages(protocol: "Protocol", bytes_max: int) -> None:
    protocol.max_message_size = bytes_max


def unsent(protocol: "Protocol") -> list[bytes]:
    """What `data_to_send` would give, without taking it."""
    return protocol.writes


def in_mid_message(protocol: "Protocol") -> bool:
    return protocol.current_size is not None


def peer_has_closed(protocol: "Protocol") -> bool:
    return protocol.close_rcvd is not None


# msgspec


class Problem(NamedTuple):
    """A decoding error, taken apart. What it does not say is empty."""

    text: str
    # Such as `params.options[0].kind`.
    path: str
    missing_field: str
    unknown_field: str
    unknown_choice: str
    byte: int | None
    trailing: bool
    truncated: bool

    def __str__(self) -> str:
        return f"{self.text} in {self.path}" if self.path else self.text


def problem_in(error: Exception) -> Problem:
    def after(start: str) -> str:
        return text.removeprefix(start) if text.startswith(start) else ""

    text, _, path = str(error).replace("`", "").partition(" - at $.")
    text, byte = text.removeprefix("JSON is malformed: "), re.search(r"\(byte (\d+)\)", text)
    return Problem(
        text=text,
        path=path,
        missing_field=after("Object missing required field "),
        unknown_field=after("Object contains unknown field "),
        unknown_choice=after("Invalid enum value "),
        byte=int(byte[1]) if byte else None,
        trailing="trailing characters" in text,
        truncated="truncated" in text,
    )


# Apprise


def open_on_tap(service: "NotifyBase", url: str) -> None:
    """Where the service can do that, and its URL has not said what to open."""
    if getattr(service, "click", "") is None:
        vars(service)["click"] = url


def explain_apprise_log(said: str) -> str:
    """Without quoting it, since it may hold the address."""
    if status := re.search(r"error=(\d{3})", said):
        return f"the service answered {status[1]}"
    if "connection error" in said.lower():
        return "no connection to the service"
    return "the service did not take it: try the url with apprise -vv"


# nats-py


def is_nats_login_refusal(error: Exception) -> bool:
    """While it connects, it passes the server's words on in a plain error."""
    return "authorization violation" in str(error).lower()


# avatar-harness, which is the user's own install. Without the attribute, only a warning is missed.


def is_unattended(session: object) -> bool:
    return bool(getattr(session, "_unattended", False))
