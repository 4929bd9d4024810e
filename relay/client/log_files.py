"""Finds the files to send, and groups each subagent's file with its session's file."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from relay.client.log_formats import Log, recognise
from relay.client.source import Source

PATTERN = "*.jsonl"


@dataclass
class File:
    name: str
    log: Log | None = None
    subagents: list["File"] = field(default_factory=list)

    @property
    def started_at(self) -> str:
        return self.log.started_at if self.log else ""


def files_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.rglob(PATTERN) if path.is_file())


def by_session(names: Iterable[str], dialect: str) -> list[File]:
    """Return the files in order, with each subagent's file moved under its session's file."""
    files = [_look_at(name, dialect) for name in names]
    given = {Path(file.name).absolute() for file in files}
    for file in [file for file in files if file.log]:
        # Claude Code keeps subagents' files in a folder named after the session's transcript.
        beside = files_in(Path(file.name).with_suffix("") / "subagents")
        files += [_look_at(name, dialect) for name in beside if Path(name).absolute() not in given]
    sessions = {file.log.session: file for file in reversed(files) if file.log and not file.log.subagent}
    top = []
    for file in files:
        if file.log and file.log.subagent and file.log.session in sessions:
            sessions[file.log.session].subagents.append(file)
        else:
            top.append(file)
    for file in top:
        file.subagents.sort(key=lambda subagent: subagent.started_at)
    return top


def _look_at(name: str, dialect: str) -> File:
    # Do not peek into a pipe, which can be read only once. An unreadable file is reported when it is sent.
    if name != "-" and Path(name).is_file():
        with suppress(OSError), closing(Source(name, follow=False)) as source:
            return File(name, recognise(source.opening_lines(), dialect))
    return File(name)
