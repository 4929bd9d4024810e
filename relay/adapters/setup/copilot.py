"""Copilot CLI's settings. It reads every file in its `hooks` directory, so the relay has one of its own."""

import os
from collections.abc import Iterator

from relay.adapters.setup.agent import Finding, HookedAgent
from relay.adapters.setup.hook_list import hooks_in
from relay.adapters.setup.settings_file import SettingsFile

_MODES = {
    "assisted": "judges by itself any call that the relay does not decide",
    "allow-all": "runs any call that the relay does not decide",
}


class Copilot(HookedAgent):
    name = "copilot"
    title = "Copilot CLI"
    program = "copilot"
    usual_directory = ".copilot"
    variable = "COPILOT_HOME"
    hooks_name = "hooks/relay.json"

    def check_settings(self) -> Iterator[Finding]:
        file = SettingsFile(self.directory / "settings.json", comments=True, trailing_commas=True)
        if file.get("disableAllHooks"):
            yield Finding("problem", f"disableAllHooks is set in {file.path}: take it out")
        beside = [path for path in self.hooks_path.parent.glob("*.json") if path != self.hooks_path]
        for other in [file, *(SettingsFile(path, comments=True, trailing_commas=True) for path in beside)]:
            if hooks_in(other):
                yield Finding("problem", f"{other.path} calls the relay too, so all comes twice: remove that")
        if effect := _MODES.get(mode := str(file.get("defaultPermissionMode"))):
            yield Finding(
                "note", f"its mode is {mode}, which {effect}: see defaultPermissionMode in {file.path}"
            )
        if os.environ.get("COPILOT_ALLOW_ALL", "").strip().lower() in ("true", "1", "yes", "on", "y"):
            yield Finding("note", f"COPILOT_ALLOW_ALL is set, which {_MODES['allow-all']}")
