"""The server's certificate, read at start and on each reload."""

import ssl
from os.path import expanduser
from pathlib import Path
from typing import NoReturn

from relay.server.settings import Settings, SettingsError


def load(settings: Settings) -> ssl.SSLContext | None:
    """Return the TLS context, or None if TLS is off. Raises `SettingsError`."""
    if not (settings.tls_cert and settings.tls_key):
        return None
    certificate, key = Path(expanduser(settings.tls_cert)), Path(expanduser(settings.tls_key))

    def refuse_to_ask() -> NoReturn:
        raise SettingsError(f"tls_key: {key} has a passphrase: remove it with openssl pkey")

    # OpenSSL's own errors do not say which of the two files is at fault.
    for name, path, marker in (("tls_cert", certificate, "CERTIFICATE"), ("tls_key", key, "PRIVATE KEY")):
        try:
            if f"{marker}-----".encode() not in path.read_bytes():
                raise SettingsError(f"{name}: {path} holds no {marker.lower()} in PEM form")
        except OSError as error:
            raise SettingsError(f"{name}: cannot read {path}: {error.strerror}") from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, refuse_to_ask)
    except OSError as error:
        reason = getattr(error, "reason", None) or "one of them is damaged"
        if reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise SettingsError(f"tls_key: {key} is not the key of {certificate}") from None
        raise SettingsError(
            f"cannot use {certificate} with {key}: {reason.lower().replace('_', ' ')}"
        ) from None
    return context
