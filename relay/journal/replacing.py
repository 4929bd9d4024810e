"""Replaces several files of a directory so that, whenever a crash comes, all of them change or none does."""

from collections.abc import Iterable
from contextlib import suppress

from relay.journal.disk import UNFINISHED, Directory

# While this file is there, every new file is whole, and must be moved into place before anything is read.
MARKER = "replacing"
# Without the marker, these are swept away like any unfinished file.
_NEW = ".new" + UNFINISHED


def replace_together(directory: Directory, files: Iterable[tuple[str, Iterable[bytes]]]) -> None:
    """The directory must have been swept, or the new files of an earlier try would count too."""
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
    """Complete a replacement that has begun. Whoever takes the directory does this first."""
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
