"""SIGHUP: read the settings and the certificate again. Every reloadable change applies, or none does."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from relay.server import logs
from relay.server.net import tls
from relay.server.policy_settings import PolicySettings
from relay.server.services import Services
from relay.server.settings import Settings, SettingsError

RELOADED = frozenset(
    {
        *PolicySettings.__struct_fields__,
        *("tls_cert", "tls_key", "log_level", "log_format", "ping_interval", "message_timeout"),
        *("max_frame_size", "max_nesting", "max_labels", "max_pending"),
        *("max_pending_size", "max_pending_total", "max_pending_total_size"),
    }
)

log = logging.getLogger(__name__)


async def reload(services: Services, read_settings: Callable[[], Settings]) -> None:
    old = services.settings
    try:
        # In a thread, because checking the first notification destination imports a large library.
        wanted = await asyncio.to_thread(read_settings)
        # Turning TLS on would lock clients out, and turning it off could expose their tokens.
        if bool(wanted.tls_cert) != bool(old.tls_cert):
            raise SettingsError("turning TLS on or off takes a restart")
        fixed = {name: getattr(old, name) for name in Settings.__struct_fields__ if name not in RELOADED}
        new = replace(wanted, **fixed)
        context = tls.load(new)
    except Exception as error:
        # A bad file must not stop the daemon. An unexpected error's text is left out: it may quote a secret.
        foreseen = isinstance(error, SettingsError)
        cause = error if foreseen else "the file could not be checked"
        log.error("not reloaded, so the old settings stay: %s", cause, exc_info=not foreseen)
        services.metrics.reload_failed = True
        return
    services.settings, services.acceptor.tls, services.metrics.reload_failed = new, context, False
    services.access.settings = new
    services.policy.reload(new)
    services.quotas.reload(new)
    logs.configure(new)
    if waiting := [name for name, value in fixed.items() if getattr(wanted, name) != value]:
        log.warning("changes to %s take a restart", ", ".join(waiting))
    log.info("reloaded the settings%s", " and the certificate" if context else "")
