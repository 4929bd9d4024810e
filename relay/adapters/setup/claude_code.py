"""Claude Code's settings."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relay.adapters.setup.agent import Finding, HookedAgent
from relay.adapters.setup.hook_list import hooks_in
from relay.adapters.setup.settings_file import SettingsFile

_MANAGED = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
_AUTO = "judges calls by itself, so little or nothing will be asked"
_MODES = {
    "auto": _AUTO,
    "acceptEdits": "allows edits without asking",
    "dontAsk": "denies what its rules do not allow, so nothing will be asked",
    "bypassPermissions": "allows every call, so nothing will be asked",
}


class ClaudeCode(HookedAgent):
    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    usual_directory = ".claude"
    variable = "CLAUDE_CONFIG_DIR"
    hooks_name = "settings.json"

    def steps_left(self) -> list[str]:
        return [*super().steps_left(), "It runs hooks only in a folder that you trust: accept when it asks."]

    def check_settings(self) -> Iterator[Finding]:
        here = [Path.cwd() / ".claude" / name for name in ("settings.json", "settings.local.json")]
        project = [self._open(path) for path in here if path.resolve() != self.hooks_path.resolve()]
        files = [self._open(), *project, managed := self._open(Path(_MANAGED, "managed-settings.json"))]
        if (found := _last(files, "disableAllHooks")) and found[1]:
            yield Finding("problem", f"disableAllHooks is set in {found[0]}: take it out")
        if managed.get("allowManagedHooksOnly"):
            yield Finding(
                "problem", f"allowManagedHooksOnly is set in {managed.path}: have the hooks put there"
            )
        for file in project:
            if hooks_in(file):
                yield Finding("problem", f"{file.path} calls the relay too, so all comes twice: remove that")
        remedy = 'to be asked, set permissions.defaultMode to "default"'
        if not (found := _last(files, "permissions", "defaultMode")):
            yield Finding("note", f"it starts in auto mode, which {_AUTO}: {remedy} in {self.hooks_path}")
        elif effect := _MODES.get(str(found[1])):
            yield Finding("note", f"its mode is {found[1]}, which {effect}: {remedy} in {found[0]}")


def _last(files: list[SettingsFile], *keys: str) -> tuple[Path, Any] | None:
    """Return the last file that sets this key, which takes precedence, and its value."""
    return next(((file.path, file.get(*keys)) for file in files[::-1] if file.get(*keys) is not None), None)
