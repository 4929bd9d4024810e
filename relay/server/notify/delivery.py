"""Sends one notification to a service or a webhook. Calls block, and errors never include the address.

Apprise and Requests are imported on first use, so a daemon without notifications does not load them.
"""

import hmac
import logging

import msgspec

from relay import __version__, units
from relay.library_internals import explain_apprise_log, open_on_tap
from relay.server.notify.notification import ANY_ROOM, Notification, Room
from relay.server.policy_settings import Destination, open_service

WEBHOOK_VERSION = 1
WEBHOOK_SECONDS_MAX = 10


class Undelivered(Exception):
    """A notification could not be sent. The message gives the cause."""


def room_at(destination: Destination) -> Room:
    if not destination.url:
        return ANY_ROOM
    service = open_service(destination.url)
    return Room(service.body_maxlen, max(service.title_maxlen, 0))


def deliver(destination: Destination, notification: Notification) -> None:
    """Raises `Undelivered`, and nothing else."""
    try:
        if destination.url:
            _tell_service(destination.url, notification)
        elif destination.webhook and destination.secret:
            _post(destination.webhook, destination.secret, notification)
    except Undelivered:
        raise
    except Exception as error:
        # The error's message may contain the address, which can hold a secret.
        raise Undelivered(type(error).__name__) from None


def _tell_service(url: str, notification: Notification) -> None:
    import apprise

    service = open_service(url)
    open_on_tap(service, notification.url)
    with apprise.Apprise(service).notify(
        notification.text, notification.title, body_format="text", log_level=logging.WARNING
    ) as result:
        if not result:
            raise Undelivered(explain_apprise_log(" ".join(entry.message for entry in result.logs())))


def _post(address: str, secret: str, notification: Notification) -> None:
    import requests

    stamp = {"version": WEBHOOK_VERSION, "sent_at": units.now()}
    body = msgspec.json.encode(stamp | msgspec.structs.asdict(notification))
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"relay/{__version__}",
        "X-Relay-Signature": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }
    try:
        with requests.post(
            address, body, headers=headers, timeout=WEBHOOK_SECONDS_MAX, allow_redirects=False, stream=True
        ) as response:
            status = response.status_code
    except requests.exceptions.SSLError:
        raise Undelivered("TLS failed: for a private CA, set REQUESTS_CA_BUNDLE") from None
    except requests.Timeout:
        raise Undelivered(f"no answer within {WEBHOOK_SECONDS_MAX} s") from None
    except (OSError, ValueError):
        raise Undelivered("no connection to the webhook") from None
    if not 200 <= status < 300:
        raise Undelivered(f"the webhook answered {status}")
