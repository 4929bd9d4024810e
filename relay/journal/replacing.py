"""Replaces several files of a directory atomically: after a crash, all have changed or none has."""

from collections.abc import Iterable
from contextlib import suppress

from relay.journal.disk import UNFINISHED, Directory

# While this file exists, all new files are complete, and must be moved into place before anything is read.
MARKER = "replacing"
# Without the marker, `Journal.sweep` deletes these like any other unfinished file.
_NEW = ".new" + UNFINISHED


def replace_together(directory: Directory, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
    """Replace the files. Sweep the directory first, or leftovers of an earlier try are moved in too."""
    try:
        for name, pieces in files:
            directory.put(name + _NEW, pieces)
    except (Exception, KeyboardInterrupt):
        with suppress(OSError):
            for name in _new_files(directory):
                directory.remove(name)
        raise
    directory.put(MARKER, [])
    finish(directory)


def is_under_way(directory: Directory) -> bool:
    return MARKER in directory.names()


def finish(directory: Directory) -> None:
    """Complete any replacement that is under way. Call this before reading the directory."""
    if is_under_way(directory):
        # A process that was killed may not have synced the marker.
        directory.sync_names()
        for name in _new_files(directory):
            directory.rename(name, name.removesuffix(_NEW))
        directory.sync_names()
        directory.remove(MARKER)
        directory.sync_names()


def _new_files(directory: Directory) -> list[str]:
    return [name for name in directory.names() if name.endswith(_NEW)]
