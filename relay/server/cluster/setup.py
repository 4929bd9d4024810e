"""Chooses what puts commands in order: this process, or JetStream."""

import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit

from relay.hosts import trusting
from relay.server.settings import Settings, SettingsError
from relay.server.state.hub import Hub
from relay.server.state.store import Store


def make_hub(store: Store, settings: Settings) -> Hub:
    if not settings.nats:
        return Hub(store)
    try:
        from relay.cluster.link import Target
        from relay.server.cluster.order import ClusterOrder
    except ModuleNotFoundError:
        raise SettingsError("--nats needs nats-py: install the relay with its extra, [cluster]") from None
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", settings.nats_stream):
        raise SettingsError("--nats-stream must be 1 to 64 letters, digits, _ or -")
    if settings.nats_credentials and not Path(settings.nats_credentials).is_file():
        raise SettingsError(f"there is no file {settings.nats_credentials}: check --nats-credentials")
    urls = [_check_url(url.strip()) for url in settings.nats.split(",") if url.strip()]
    size = int(settings.nats_stream_size)
    target = Target(urls, settings.nats_stream, size, settings.nats_credentials, _tls(settings))
    return Hub(store, lambda hub: ClusterOrder(hub, store, settings, target))


def _check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if (
            parts.scheme in ("nats", "tls")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.path + parts.query + parts.fragment
        ):
            return url
    except ValueError:
        pass
    # Do not quote the URL in the error: it may hold a password.
    raise SettingsError(
        "--nats takes comma-separated URLs such as nats://127.0.0.1:4222: "
        "percent-encode a password, as in %2F for /"
    )


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.nats_ca or settings.nats_cert):
        return None
    try:
        context = trusting(settings.nats_ca)
        if settings.nats_cert:
            context.load_cert_chain(settings.nats_cert, settings.nats_key)
    except OSError as error:
        raise SettingsError(f"cannot load --nats-ca, --nats-cert or --nats-key: {error.strerror}") from None
    return context
