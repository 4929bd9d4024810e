"""Every use of a library's private parts: undocumented attributes, and the text of its errors.

pyproject.toml keeps these libraries within the versions that `make test` and `make test-oldest` cover. Each
function imports its own library, since a caller needs only one of them.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from apprise import NotifyBase
    from websockets.protocol import Protocol

# websockets


def unmasker() -> Callable[[bytes, bytes], bytes]:
    """Return websockets' C function that unmasks a payload, given the payload and the mask."""
    from websockets.frames import apply_mask  # type: ignore[attr-defined]

    return apply_mask


def allow_header_lines(bytes_max: int) -> None:
    from websockets import http11

    http11.MAX_LINE_LENGTH = max(http11.MAX_LINE_LENGTH, bytes_max)


def limit_messages(protocol: "Protocol", bytes_max: int) -> None:
    protocol.max_message_size = bytes_max


def unsent(protocol: "Protocol") -> list[bytes]:
    """Return what `data_to_send` would, without removing it from the queue."""
    return protocol.writes


def in_mid_message(protocol: "Protocol") -> bool:
    return protocol.current_size is not None


def peer_has_closed(protocol: "Protocol") -> bool:
    return protocol.close_rcvd is not None


# msgspec


class Problem(NamedTuple):
    """The parts of a msgspec decoding error. Parts that the error does not have are empty."""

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
    """Make a tap on the notification open `url`, if the service supports that and has no target set."""
    if getattr(service, "click", "") is None:
        vars(service)["click"] = url


def explain_apprise_log(said: str) -> str:
    """Summarise an Apprise log message without quoting it, since it may contain the service's URL."""
    if status := re.search(r"error=(\d{3})", said):
        return f"the service answered {status[1]}"
    if "connection error" in said.lower():
        return "no connection to the service"
    return "the service did not take it: try the url with apprise -vv"


# nats-py


def is_nats_login_refusal(error: Exception) -> bool:
    """Recognise a refused login, which nats-py raises as a plain error with the server's text."""
    return "authorization violation" in str(error).lower()


# psutil. It has no upper bound, since a version without this cache needs nothing done.


def forget_terminals() -> None:
    """Make `Process.terminal` list the terminals again. It would miss any opened since its first call."""
    with suppress(ImportError, AttributeError):
        import_module("psutil._psposix").get_terminal_map.cache_clear()


# avatar-harness. Users install it themselves. If the attribute goes away, only a warning is lost.


def is_unattended(session: object) -> bool:
    return bool(getattr(session, "_unattended", False))
