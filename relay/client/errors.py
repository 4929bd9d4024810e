"""The client's errors. Each message is one sentence, and never contains a token."""

import os
import re

from relay.text import one_line
from relay.wire import OVER_QUOTA, Close

# Statuses that a busy proxy may send. Like 5xx, they are worth a retry.
BUSY_STATUSES = (408, 429)
FINAL_CLOSES = (Close.REVOKED, Close.FORBIDDEN, Close.REPLACED, Close.INVALID)
CHECK_URL = "check --url or RELAY_URL"


class RelayError(Exception):
    pass


class Unreachable(RelayError):
    """The relay is down or busy. Trying again may work."""


class OverQuota(Unreachable):
    """The token has used up one of its quotas. Trying again works once there is room."""

    @property
    def counts(self) -> str:
        """What the quota counts: `connections`, `runs`, `requests` or `bytes`."""
        return found[1] if (found := re.match(OVER_QUOTA, str(self))) else ""


class Refused(RelayError):
    """The relay refused, and a retry will not help. `code` is its error code, HTTP status or close code."""

    def __init__(self, message: str, code: int | str) -> None:
        super().__init__(message)
        self.code = code


class Closed(Unreachable):
    """An open connection ended. `code` is its close code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def explain_close(code: int = 1006, reason: str = "") -> RelayError:
    reason = one_line(reason)
    if code in FINAL_CLOSES:
        return Refused(f"the relay closed the connection: {reason or code}", code)
    return Closed(f"lost the connection to the relay{': ' if reason else ''}{reason}", code)


def explain_status(node: object, status: int, body: bytes) -> RelayError:
    said = one_line(body.decode(errors="replace").strip(), 400)
    if status == 429 and re.match(OVER_QUOTA, said):
        return OverQuota(said)
    if status >= 500 or status in BUSY_STATUSES:
        return Unreachable(f"the relay at {node} is not available: {said if status == 503 else status}")
    if status in (400, 401, 403) or said.startswith(("there is no run", "there is no approval")):
        return Refused(said or f"the relay at {node} answered {status}", status)
    return Refused(f"{node} answered {status}, so it is no relay: {CHECK_URL}", status)


def explain_failure(node: object, ca_file: str | None, error: Exception) -> RelayError:
    """Turn a failure to connect into a client error.

    TLS errors are recognised by their attributes, since importing ssl would slow every hook down.
    """
    if distrust := getattr(error, "verify_message", None):
        remedy = (
            f"check that {ca_file} holds its CA, and that it names this host"
            if ca_file
            else "for a private CA, set RELAY_CA to its certificate"
        )
        return Refused(f"the certificate of {node} is not trusted ({distrust}): {remedy}", "tls")
    if isinstance(error, OSError) and not hasattr(error, "library"):
        cause = cause_of(error)
    else:
        cause = "its answer is not a relay's; is ws:// or wss:// right?"
    return Unreachable(f"cannot reach a relay at {node} ({cause}): start one, or {CHECK_URL}")


def cause_of(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return one_line(error.strerror or str(error) or "no connection")


def not_a_relay() -> RelayError:
    return Refused(f"the server does not speak the relay's protocol: {CHECK_URL}", "invalid")
