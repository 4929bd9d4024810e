"""Locates the user's config directory, and writes files atomically."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from relay.client.errors import RelayError


def config_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config").absolute() / "relay"


def connections_directory() -> Path:
    """Return where `relay connect` saves each agent's URL and token."""
    return config_directory() / "connections"


def replace_file(path: str | os.PathLike[str], data: bytes, *, mode: int) -> None:
    """Write a file atomically. If `path` is a symbolic link, replace its target and keep the link."""
    target = os.path.realpath(path)
    try:
        os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
        # mkstemp creates the file with mode 0600, so no other user can read it meanwhile.
        descriptor, draft = tempfile.mkstemp(prefix=".relay-", dir=os.path.dirname(target))
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fchmod(descriptor, mode)
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise RelayError(f"cannot write {path}: {error.strerror}") from None
