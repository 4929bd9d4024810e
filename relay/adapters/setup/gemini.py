"""Gemini CLI's settings."""

from collections.abc import Iterator
from pathlib import Path

from relay.adapters.hooks.gate import WAITING
from relay.adapters.setup.agent import Finding, HookedAgent
from relay.adapters.setup.hook_list import hooks_in


class Gemini(HookedAgent):
    name = "gemini"
    title = "Gemini CLI"
    program = "gemini"
    usual_directory = ".gemini"
    variable = "GEMINI_CLI_HOME"
    below_variable = ".gemini"
    hooks_name = "settings.json"
    allows_comments = True

    def steps_left(self) -> list[str]:
        return [*super().steps_left(), "It runs hooks only in a folder that you trust: accept when it asks."]

    def check_settings(self) -> Iterator[Finding]:
        yield Finding("note", "only its own dialog asks, unless --yolo makes the relay its only gate")
        own, here = self._open(), Path.cwd() / ".gemini" / "settings.json"
        names = {"relay", WAITING, *(hook.command for hook in hooks_in(own))}
        for file in [own] if here.resolve() == own.path.resolve() else [own, self._open(here)]:
            disabled = file.get("hooksConfig", "disabled")
            if file.get("hooksConfig", "enabled") is False:
                yield Finding("problem", f"hooksConfig.enabled is false in {file.path}: take that out")
            if isinstance(disabled, list) and any(name in disabled for name in names):
                yield Finding("problem", f"hooksConfig.disabled in {file.path} has its hooks: take them out")
            if file.get("general", "defaultApprovalMode") == "auto_edit":
                yield Finding("note", f"its mode is auto_edit, which allows edits by itself: see {file.path}")
