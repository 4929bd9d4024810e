"""The daemon's copy of the token file, which is read again whenever the file changes."""

import logging
from dataclasses import dataclass

from relay.server.auth.tokens import Entry, TokenError, TokenFile
from relay.wire import Role

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credential:
    entry: Entry
    role: Role


class Keyring:
    def __init__(self, file: TokenFile) -> None:
        """Raises `TokenError` if the file cannot be read."""
        self._file = file
        self._version = file.version()
        self._credentials: dict[str, Credential] = {}
        # Whether the latest read of the file failed. The tokens from the last good read stay in force.
        self.stale = False
        self.entries: list[Entry] = []
        self._take(file.entries())

    def find(self, key: str) -> Credential | None:
        """Look a token up by its hash, so that timing reveals nothing about any secret."""
        return self._credentials.get(key)

    def still_holds(self, name: str, since: str, now: str) -> bool:
        """Whether the token that had this name at `since` still works, under any of its secrets.

        A rotated token is the same token. A new token that reuses the name of a revoked token is not.
        """
        entries = self._by_name.get(name, ())
        successor = any(entry.revoked_at for entry in entries) and all(
            entry.revoked_at or entry.created_at > since for entry in entries
        )
        return not successor and any(entry.state(now) == "active" for entry in entries)

    def knows(self, name: str) -> bool:
        return name in self._by_name

    def refresh(self) -> None:
        version = self._file.version()
        if version == self._version and not self.stale:
            return
        try:
            self._take(self._file.entries())
        except TokenError as error:
            if version != self._version:
                log.error("%s; the tokens read before stay in force", error)
            self.stale = True
        else:
            log.info("read %s again", self._file.path)
            self.stale = False
        self._version = version

    def _take(self, entries: list[Entry]) -> None:
        self.entries = entries
        self._by_name: dict[str, list[Entry]] = {}
        for entry in entries:
            self._by_name.setdefault(entry.name, []).append(entry)
        self._credentials = {entry.key: Credential(entry, entry.role) for entry in entries}
        self._credentials |= {
            entry.view_key: Credential(entry, "view") for entry in entries if entry.view_key
        }
