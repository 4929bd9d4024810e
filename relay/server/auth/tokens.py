"""The tokens of one data directory: a file of hashes, which commands change while the daemon reads it.

An entry is never removed, only changed, so any two copies of the file merge entry by entry.
"""

import fcntl
import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from relay import units
from relay.core.matching import check_tokens
from relay.journal import disk
from relay.wire import Role

State = Literal["active", "expired", "revoked"]

FILE_NAME = "tokens.json"
# Format 2 added `runs_of`. An older relay would ignore the field, and show all runs to a limited token.
FORMAT = 2
SECRET_BYTES = 24
LIFETIME_SECONDS_MAX = 100 * 365 * 86400
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
PATTERN = re.compile(r"[A-Za-z0-9*][A-Za-z0-9._@*-]{0,63}")
PATTERNS_MAX = 100
# The name of every caller of a relay that asks for no tokens.
LOCAL_NAME = "local"
# Names that the daemon itself puts in `by` and `owner`.
RESERVED_NAMES = (LOCAL_NAME, "relay")

# The form that `units.now` writes, so that instants compare as text.
Instant = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$")]


class TokenError(Exception):
    """The message says what is wrong, and what to do."""


class Entry(Struct, frozen=True, omit_defaults=True):
    """One secret. `key` is its SHA-256: the secret is random, so a slow hash would add nothing."""

    key: str
    name: str
    role: Role
    created_at: Instant
    changed_at: Instant
    expires_at: Instant | None = None
    revoked_at: Instant | None = None
    # The hash of a deciding token's `view_only` form.
    view_key: str | None = None
    # Patterns for the publishing tokens whose runs this token may see. None stands for all.
    runs_of: tuple[str, ...] | None = None

    @property
    def format(self) -> int:
        """The oldest file format that can hold this entry."""
        return 1 if self.runs_of is None else 2

    def state(self, now: str) -> State:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= now else "active"


class _Header(Struct):
    format: int


class _Contents(_Header):
    tokens: list[Entry]


def publishers(entries: Iterable[Entry] | None) -> set[str]:
    """Return the names that can own a run. `entries` is None for a relay that asks for no tokens."""
    return {LOCAL_NAME} if entries is None else {entry.name for entry in entries if entry.role == "publish"}


def key_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def view_only(secret: str) -> str:
    """Derive a view token from a deciding token. It has the same name and lifetime, and hides the secret."""
    return f"relay_view_{key_of(f'view:{secret}')[: 2 * SECRET_BYTES]}"


class TokenFile:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / FILE_NAME

    def entries(self) -> list[Entry]:
        """Read all entries, oldest first, including revoked and expired ones.

        This needs no lock, because the file is replaced atomically.
        """
        try:
            data = self.path.read_bytes()
            if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
                raise TokenError(
                    f"{self.path} has format {found}, and this relay reads up to {FORMAT}: upgrade the relay"
                )
            return msgspec.json.decode(data, type=_Contents).tokens
        except FileNotFoundError:
            return []
        except OSError as error:
            raise TokenError(f"cannot read {self.path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            remedy = "restore it from a backup, or delete it and create new tokens"
            raise TokenError(f"{self.path} is damaged ({error}): {remedy}") from None

    def version(self) -> object:
        """Return a value that changes whenever the file does. It costs one `stat`."""
        try:
            status = self.path.stat()
        except OSError as error:
            return error.errno
        return status.st_ino, status.st_ctime_ns, status.st_size

    def merge(self, others: Iterable[Entry]) -> list[Entry]:
        """Merge another copy's entries, and return those that changed this copy. Merges commute.

        The newest change wins, except that a revocation is final: a change that looks newer may come from a
        node whose clock is ahead, or that had not seen the revocation.
        """
        with self._changing() as entries:
            news = {}
            for other in others:
                if other.key not in entries or _precedence(other) > _precedence(entries[other.key]):
                    entries[other.key] = news[other.key] = other
            return list(news.values())

    def create(
        self, name: str, role: Role, lifetime: float | None = None, runs_of: Sequence[str] | None = None
    ) -> str:
        """Create a token and return its secret, which is not stored."""
        if not NAME.fullmatch(name):
            rule = "1 to 64 letters, digits or ._@-, starting with a letter or digit"
            raise TokenError(f"{name!r} cannot be a token's name, which is {rule}")
        if name.lower() in RESERVED_NAMES:
            raise TokenError(f"the name {name} is the daemon's own: choose another")
        patterns = None if runs_of is None else _checked_patterns(role, runs_of)
        with self._changing() as entries:
            now = units.now()
            for entry in entries.values():
                if entry.name.lower() == name.lower() and entry.state(now) == "active":
                    raise TokenError(
                        f"there is a token named {entry.name}: rotate it, or choose another name"
                    )
            return _issue(entries, name, role, patterns, now, lifetime)

    def rotate(self, name: str, overlap: float, lifetime: float | None = None) -> str:
        """Issue a new secret for the token. Its old secrets expire within `overlap` seconds."""
        with self._changing() as entries:
            now, old = units.now(), _unrevoked(entries, name)
            newest, cutoff = old[-1], _after(now, overlap)
            if lifetime is None and newest.expires_at:
                lifetime = units.to_seconds(newest.expires_at) - units.to_seconds(newest.created_at)
            for entry in old:
                if entry.expires_at is None or entry.expires_at > cutoff:
                    entries[entry.key] = replace(entry, expires_at=cutoff, changed_at=_stamp(entry, now))
            return _issue(entries, name, newest.role, newest.runs_of, _stamp(newest, now), lifetime)

    def revoke(self, name: str) -> None:
        """Revoke all of the token's secrets, including those from before a rotation."""
        with self._changing() as entries:
            now = units.now()
            for entry in _unrevoked(entries, name):
                entries[entry.key] = replace(entry, revoked_at=now, changed_at=_stamp(entry, now))

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Entry]]:
        directory = self.path.parent
        try:
            disk.make_directory(directory)
            # Lock the directory, since the file is replaced. The daemon's own lock is on journal/.
            lock = os.open(directory, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                before = self.entries()
                entries = {entry.key: entry for entry in before}
                yield entries
                after = sorted(entries.values(), key=lambda entry: (entry.created_at, entry.key))
                if after != before:
                    contents = _Contents(max(entry.format for entry in after), after)
                    text = msgspec.json.format(msgspec.json.encode(contents))
                    disk.Directory(directory).put(FILE_NAME, [text, b"\n"])
            finally:
                os.close(lock)
        except OSError as error:
            raise TokenError(f"cannot write {self.path}: {error.strerror}") from None


def _checked_patterns(role: Role, patterns: Sequence[str]) -> tuple[str, ...]:
    if role == "publish":
        raise TokenError("--runs-of is for view and decide tokens: a publish token has only its own runs")
    if not 0 < len(patterns) <= PATTERNS_MAX:
        raise TokenError(f"--runs-of takes 1 to {PATTERNS_MAX} patterns")
    try:
        check_tokens(list(patterns), "--runs-of")
    except ValueError as error:
        raise TokenError(str(error)) from None
    for pattern in patterns:
        if not PATTERN.fullmatch(pattern):
            raise TokenError(
                f"{pattern!r} fits no token: --runs-of takes names, in which * stands for any text"
            )
    return tuple(dict.fromkeys(patterns))


def _issue(
    entries: dict[str, Entry],
    name: str,
    role: Role,
    runs_of: tuple[str, ...] | None,
    now: str,
    lifetime: float | None,
) -> str:
    # The role in the text is a hint for people and clients. The daemon goes by the entry.
    secret = f"relay_{role}_{secrets.token_hex(SECRET_BYTES)}"
    entries[key_of(secret)] = Entry(
        key=key_of(secret),
        name=name,
        role=role,
        created_at=now,
        changed_at=now,
        runs_of=runs_of,
        expires_at=None if lifetime is None else _after(now, lifetime),
        view_key=key_of(view_only(secret)) if role == "decide" else None,
    )
    return secret


def _unrevoked(entries: dict[str, Entry], name: str) -> list[Entry]:
    if found := [entry for entry in entries.values() if entry.name == name and not entry.revoked_at]:
        return found
    if any(entry.name == name for entry in entries.values()):
        raise TokenError(f"the token {name} is revoked already: relay token create makes a new one")
    if entry := entries.get(key_of(name)):
        raise TokenError(f"that is a secret of the token {entry.name}: give the name instead")
    raise TokenError(f"there is no token named {name!r}: see relay token list, and check --data-dir")


def _after(instant: str, seconds: float) -> str:
    return units.to_instant(units.to_seconds(instant) + min(seconds, LIFETIME_SECONDS_MAX))


def _stamp(entry: Entry, now: str) -> str:
    """Return a time after the entry's last change, even if that came from a node whose clock is ahead."""
    return max(now, _after(entry.changed_at, 0.001))


def _precedence(entry: Entry) -> tuple[bool, str, bytes]:
    return bool(entry.revoked_at), entry.changed_at, msgspec.json.encode(entry)
