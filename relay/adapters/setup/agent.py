"""The base classes for connecting an agent: any agent, and one with hooks in a JSON file."""

import hashlib
import os
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

from relay.adapters.hooks import command
from relay.adapters.setup import settings_file
from relay.adapters.setup.hook_list import Hook, commands_of, hooks_in, set_hooks
from relay.adapters.setup.settings_file import SettingsFile
from relay.client import saved
from relay.client.address import Address
from relay.client.errors import RelayError
from relay.client.files import connections_directory
from relay.text import one_line

PROBE_SECONDS_MAX = 30
# The hook options that a person chooses. Connecting again keeps them.
CHOSEN_FLAGS = ("--headless", "--tools", "--timeout", "--patience")


@dataclass(frozen=True)
class Finding:
    """A `problem` keeps the agent from working with the relay. A `note` is something to know."""

    level: Literal["ok", "note", "problem"]
    text: str


class Agent(ABC):
    """One agent's setup. Methods that change something return a sentence for each change."""

    name: ClassVar[str]
    title: ClassVar[str]
    program: ClassVar[str]
    # Its settings are in this directory under HOME, unless the variable names another place.
    usual_directory: ClassVar[str]
    variable: ClassVar[str]
    below_variable: ClassVar[str] = ""

    def __init__(self) -> None:
        usual, chosen = Path.home() / self.usual_directory, os.environ.get(self.variable)
        self.directory = Path(chosen, self.below_variable).expanduser().absolute() if chosen else usual
        # Each settings directory gets its own connection file, so two accounts can use different relays.
        apart = "" if self.directory == usual else f"-{hashlib.sha256(bytes(self.directory)).hexdigest()[:8]}"
        self.connection = connections_directory() / f"{self.name}{apart}.json"

    @abstractmethod
    def is_connected(self) -> bool:
        """Whether anything that `connect` installs is in place. A broken file does not make this raise."""

    @abstractmethod
    def address(self) -> Address:
        """Return the relay that the agent sends to."""

    @abstractmethod
    def connect(self, address: Address, flags: Mapping[str, str]) -> list[str]: ...

    @abstractmethod
    def disconnect(self) -> list[str]: ...

    @abstractmethod
    def check(self) -> Iterator[Finding]:
        """Check that what `connect` installed is there, and runs."""

    @abstractmethod
    def check_settings(self) -> Iterator[Finding]:
        """Find settings of the agent that keep it from calling the relay, or from asking."""

    def steps_left(self) -> list[str]:
        return [f"Restart any {self.title} that is running."]

    def is_installed(self) -> bool:
        return shutil.which(self.program) is not None

    def _save_connection(self, address: Address) -> list[str]:
        before = settings_file.read(self.connection)
        saved.save(self.connection, address)
        what = f"{address} and its token" if address.token else str(address)
        return [] if settings_file.read(self.connection) == before else [f"saved {what} in {self.connection}"]

    def _remove(self, *paths: Path) -> list[str]:
        return [f"removed {path}" for path in dict.fromkeys(paths) if settings_file.remove(path)]

    def _check_command(self, line: str) -> Iterator[Finding]:
        try:
            ran = subprocess.run(
                f"{line} --help", shell=True, input=b"", capture_output=True, timeout=PROBE_SECONDS_MAX
            )
            cause = ran.returncode and (ran.stderr.decode(errors="replace").strip() or "it fails")
        except subprocess.TimeoutExpired:
            cause = "it does not answer"
        if cause:
            yield self._broken(
                f"the command that it calls no longer runs ({one_line(cause.splitlines()[-1])})"
            )

    def _broken(self, cause: str) -> Finding:
        return Finding("problem", f"{cause}: run relay connect {self.name}")


class HookedAgent(Agent):
    hooks_name: ClassVar[str]
    allows_comments: ClassVar[bool] = False

    @property
    def hooks_path(self) -> Path:
        return self.directory / self.hooks_name

    def is_connected(self) -> bool:
        try:
            return self.connection.exists() or bool(hooks_in(self._open()))
        except RelayError:
            return False

    def address(self) -> Address:
        given = _flags_of(hooks := hooks_in(self._open()))
        if hooks and "--connection" not in given:
            return Address.parse(given.get("--url"))
        return saved.load(given.get("--connection", self.connection))

    def connect(self, address: Address, flags: Mapping[str, str]) -> list[str]:
        file = self._open()
        before = hooks_in(file)
        line, settings = self._wanted(_flags_of(before) | dict(flags), self.connection)
        self._merge(file, settings)
        # Save the connection first, so that no hook ever names a file that does not exist.
        changes = self._save_connection(address)
        if file.changed:
            file.save()
            older = {hook.command: None for hook in before if hook.arguments is not None}
            changes += [f"replaced the hooks that ran: {old}" for old in older if old != line]
            changes.append(f"set hooks in {file.path} for {', '.join(settings['hooks'])}")
            changes.append(f"each runs: {line}")
        return changes + _left_alone(file)

    def disconnect(self) -> list[str]:
        file, changes = self._open(), []
        set_hooks(file, {})
        if file.changed:
            needed = self._wanted({}, self.connection)[1].keys()
            if self._is_bare(file, set(needed)):
                changes = self._remove(file.path)
            else:
                file.save()
                changes = [f"removed the relay's hooks from {file.path}"]
        return changes + self._remove(self.connection) + _left_alone(file)

    def check(self) -> Iterator[Finding]:
        file = self._open()
        hooks = hooks_in(file)
        given = _flags_of(hooks)
        wanted = self._wanted(given, self.connection)[1]["hooks"]
        if not hooks:
            yield self._broken(f"{file.path} has no hook of the relay's")
        elif missing := [event for event in wanted if all(hook.event != event for hook in hooks)]:
            yield self._broken(f"{file.path} lacks the hooks for {', '.join(missing)}")
        elif doubled := [event for event, entries in wanted.items() if _is_doubled(hooks, event, entries)]:
            yield self._broken(f"{file.path} calls the relay twice for {', '.join(doubled)}")
        else:
            yield Finding("ok", f"its hooks are in {file.path}")
        for line in {hook.command for hook in hooks if hook.arguments is not None}:
            yield from self._check_command(line)
        if hooks and "--connection" not in given:
            yield Finding("note", f"its hooks depend on its environment: relay connect {self.name} ends that")

    def _open(self, path: Path | None = None) -> SettingsFile:
        return SettingsFile(path or self.hooks_path, comments=self.allows_comments)

    def _wanted(self, flags: Mapping[str, str], connection: Path) -> tuple[str, dict[str, Any]]:
        """Return the hooks' command line, and the settings that call it."""
        chosen = {flag: flags[flag] for flag in CHOSEN_FLAGS if flag in flags}
        words = [word for flag, value in chosen.items() for word in (flag, value) if word]
        line = f"{command.hook_command(self.name, str(connection))} {shlex.join(words)}".rstrip()
        settings = command.adapter_for(self.name).settings(line, command.options_from(chosen))
        return line, cast(dict[str, Any], settings)

    def _merge(self, file: SettingsFile, settings: dict[str, Any]) -> None:
        for key, value in settings.items():
            if key != "hooks" and key not in file.get():
                file.json.add([], value, key)
        set_hooks(file, settings["hooks"])

    def _is_bare(self, file: SettingsFile, needed: set[str]) -> bool:
        """Whether the file holds nothing that a person added, not even a comment."""
        return file.get().keys() <= needed and "/" not in file.json.text and not file.path.is_symlink()


def _flags_of(hooks: list[Hook]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for hook in hooks:
        try:
            flags |= command.parse_arguments(hook.arguments or [])[0]
        except RelayError:
            continue
    return flags


def _is_doubled(hooks: list[Hook], event: str, wanted: list[Any]) -> bool:
    return sum(hook.event == event for hook in hooks) > sum(len(list(commands_of(one))) for one in wanted)


def _left_alone(file: SettingsFile) -> list[str]:
    others = {hook.command: None for hook in hooks_in(file) if hook.arguments is None}
    return [f"left a hook that does more than call the relay, for you to remove: {line}" for line in others]
