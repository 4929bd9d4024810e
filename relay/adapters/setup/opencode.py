"""OpenCode's settings. It loads every file in its `plugins` directory, so the relay has one of its own."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from importlib.resources import files
from itertools import pairwise
from pathlib import Path

from relay.adapters.setup import settings_file
from relay.adapters.setup.agent import Agent, Finding
from relay.adapters.setup.settings_file import SettingsFile
from relay.client import saved
from relay.client.address import Address
from relay.client.errors import RelayError
from relay.units import Duration

_COMMAND = re.compile(r'^const COMMAND = (\[.*"relay\.adapters\.opencode".*\]);', re.MULTILINE)


class OpenCode(Agent):
    name = "opencode"
    title = "OpenCode"
    program = "opencode"
    usual_directory = ".config/opencode"
    variable = "XDG_CONFIG_HOME"
    below_variable = "opencode"

    @property
    def plugin(self) -> Path:
        return self.directory / "plugins" / "relay.js"

    def is_connected(self) -> bool:
        try:
            return self.connection.exists() or bool(self._command())
        except RelayError:
            return False

    def address(self) -> Address:
        return saved.load(self._flags().get("--connection", self.connection))

    def connect(self, address: Address, flags: Mapping[str, str]) -> list[str]:
        if unknown := flags.keys() - {"--timeout"}:
            raise RelayError(f"OpenCode needs no {min(unknown)}: opencode run asks the relay by itself")
        try:
            Duration.parse(flags.get("--timeout", "1s"))
        except ValueError as error:
            raise RelayError(f"--timeout: {error}") from None
        if (before := settings_file.read(self.plugin)) and not self._command():
            raise RelayError(f"{self.plugin} is not the relay's plugin: give it another name, and try again")
        given = self._flags() | dict(flags) | {"--connection": str(self.connection)}
        command = [sys.executable, "-P", "-m", "relay.adapters.opencode"]
        command += [word for pair in sorted(given.items()) for word in pair]
        changes = self._save_connection(address)
        if (plugin := _plugin_for(command).encode()) != before:
            settings_file.write(self.plugin, plugin)
            changes += [f"wrote the plugin {self.plugin}", f"it runs: {shlex.join(command)}"]
        return changes

    def disconnect(self) -> list[str]:
        return self._remove(*[self.plugin] * bool(self._command()), self.connection)

    def check(self) -> Iterator[Finding]:
        if not (command := self._command()):
            yield self._broken(f"its plugin {self.plugin} is missing")
            return
        if self._text() == _plugin_for(command):
            yield Finding("ok", f"its plugin is {self.plugin}")
        else:
            yield self._broken(f"{self.plugin} was changed, or is from another version")
        yield from self._check_command(shlex.join(command))

    def check_settings(self) -> Iterator[Finding]:
        if os.environ.get("OPENCODE_PURE", "").lower() in ("1", "true"):
            yield Finding("problem", "OPENCODE_PURE is set, so it loads no plugin: unset it")
        places = (self.directory, Path.cwd(), Path.cwd() / ".opencode")
        paths = [place / f"opencode.{ending}" for place in places for ending in ("json", "jsonc")]
        paths += [Path(chosen)] if (chosen := os.environ.get("OPENCODE_CONFIG")) else []
        found = [SettingsFile(path, comments=True, trailing_commas=True) for path in paths]
        rules = json.dumps([[file.get("permission"), file.get("agent")] for file in found])
        if '"ask"' not in rules + os.environ.get("OPENCODE_PERMISSION", ""):
            remedy = f'to be asked, add "permission": {{"bash": "ask", "edit": "ask"}} to {paths[0]}'
            yield Finding(
                "note", f"it allows commands and edits by itself, so little will be asked: {remedy}"
            )

    def _text(self) -> str:
        return settings_file.read(self.plugin).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def _command(self) -> list[str]:
        """Return the command in the installed plugin, or [] if that file is not the relay's plugin."""
        try:
            return list(map(str, json.loads(found[1]))) if (found := _COMMAND.search(self._text())) else []
        except ValueError:
            return []

    def _flags(self) -> dict[str, str]:
        words = self._command()
        return {flag: value for flag, value in pairwise(words) if flag.startswith("--")}


def _plugin_for(command: list[str]) -> str:
    source = (files("relay.adapters.opencode") / "plugin.js").read_text()
    return source.replace("const COMMAND = [];", f"const COMMAND = {json.dumps(command)};")
