"""Hands one notification to a service or a webhook. All of it blocks, and no error names an address.

Apprise and Requests are imported on first use: a daemon that notifies nobody does not pay for them.
"""

import hmac
import logging
import re
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from relay import __version__, units

if TYPE_CHECKING:
    from apprise import NotifyBase

    from relay.server.notify.notices import Notice
    from relay.server.policy.settings import Destination

WEBHOOK_VERSION = 1
WEBHOOK_SECONDS_MAX = 10

# These log addresses, even in warnings, and an address is a secret.
for _library in ("apprise", "urllib3"):
    logging.getLogger(_library).propagate = False


class Undelivered(Exception):
    """The message is the cause."""


class Notification(Struct):
    title: str
    text: str
    url: str
    notices: "list[Notice]"


def deliver(destination: "Destination", notification: Notification) -> None:
    """Raises `Undelivered`, and nothing else."""
    try:
        if destination.url:
            _tell_service(destination.url, notification)
        elif destination.webhook and destination.secret:
            _post(destination.webhook, destination.secret, notification)
    except Undelivered:
        raise
    except Exception as error:
        # Its message may hold the address.
        raise Undelivered(type(error).__name__) from None


def check_service(url: str) -> "NotifyBase":
    import apprise

    unbranded = {"app_id": "relay", "app_desc": "relay", "image_url_mask": "", "image_url_logo": ""}
    # Otherwise it sends on threads of its own, which the interpreter waits for at exit.
    on_this_thread = {"async_mode": False, "service_timeout": 0}
    options: dict[str, Any] = unbranded | on_this_thread
    asset = apprise.AppriseAsset(**options)
    if (service := apprise.Apprise.instantiate(url.strip(), asset)) is None:
        raise ValueError(
            "url is none that Apprise knows: write one such as ntfys://HOST/TOPIC, "
            "or use webhook for a plain HTTP address"
        )
    return service


def _tell_service(url: str, notification: Notification) -> None:
    import apprise

    service = check_service(url)
    # Where a service can, tapping the notification opens the card.
    if getattr(service, "click", "") is None:
        vars(service)["click"] = notification.url
    with apprise.Apprise(service).notify(
        notification.text, notification.title, body_format="text", log_level=logging.WARNING
    ) as result:
        if not result:
            raise Undelivered(_explain(" ".join(entry.message for entry in result.logs())))


def _explain(said: str) -> str:
    if status := re.search(r"error=(\d{3})", said):
        return f"the service answered {status[1]}"
    if "connection error" in said.lower():
        return "no connection to the service"
    return "the service did not take it: try the url with apprise -vv"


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
