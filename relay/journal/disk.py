"""All of the journal's file system access, in one place so that tests can swap in a failing disk."""

import fcntl
import os
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

# A journal holds whatever agents read, so other users get no access.
FILE_MODE = 0o640
DIRECTORY_MODE = 0o750
UNFINISHED = ".tmp"


class JournalError(Exception):
    """The data directory cannot be used. The message says why, and what to do."""


class File:
    """A file that is open for appending."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)

    def sync(self) -> None:
        if sys.platform == "darwin":
            fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class Directory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> list[str]:
        return os.listdir(self.path)

    def size(self, name: str) -> int:
        return (self.path / name).stat().st_size

    def read(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def append(self, name: str) -> File:
        return File(os.open(self.path / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, FILE_MODE))

    def rename(self, old: str, new: str) -> None:
        (self.path / old).rename(self.path / new)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def sync_names(self) -> None:
        sync_directory(self.path)

    def put(self, name: str, pieces: Iterable[bytes]) -> None:
        """Write a file atomically: after a crash it is either complete or unchanged."""
        unfinished = name + UNFINISHED
        try:
            with closing(self.append(unfinished)) as file:
                file.truncate(0)
                for piece in pieces:
                    file.write(piece)
                file.sync()
            self.rename(unfinished, name)
        except Exception:
            with suppress(OSError):
                self.remove(unfinished)
            raise
        self.sync_names()


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(DIRECTORY_MODE, exist_ok=True)
        sync_directory(path.parent)


def lock(data_dir: Path) -> File:
    """Lock the data directory until the returned file is closed or the process ends."""
    make_directory(data_dir / "journal")
    # Lock the journal's directory itself, since a lock file could be deleted while the daemon runs.
    descriptor = os.open(data_dir / "journal", os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise JournalError(
            f"{data_dir} is locked by another relay: stop that one, or pass another --data-dir"
        ) from None
    return File(descriptor)


def act_as_owner(path: Path) -> None:
    """Under sudo, switch to the owner of `path`, so that the service can use any files created next."""
    owner = path.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
