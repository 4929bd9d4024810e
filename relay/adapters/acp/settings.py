"""A session's directory, mode and model, as the agent last stated them."""

from dataclasses import dataclass, field
from typing import Any

from relay.adapters.acp.agents import Agent
from relay.adapters.acp.messages import field_of, items_of


@dataclass
class Settings:
    directory: str | None = None
    model: str = ""
    mode: str = ""
    # The ids of the modes on offer, by their short names.
    modes: dict[str, str] = field(default_factory=dict)
    # The id of the config option that sets the mode, if the agent uses one.
    mode_option: str = ""
    # Copilot's switch, which is separate from its modes.
    allow_all: bool = False
    # Whether the session was loaded or forked, and has not finished a turn since.
    just_resumed: bool = False

    def read(self, said: Any) -> None:
        """Update from any settings in a result, an update or a successful request."""
        self._offer([field_of(mode, "id") for mode in items_of(said, "modes", "availableModes")])
        self._set_mode(field_of(said, "modes", "currentModeId"))
        self._set_mode(field_of(said, "currentModeId") or field_of(said, "modeId"))
        self._set_model(field_of(said, "models", "currentModelId") or field_of(said, "modelId"))
        for option in items_of(said, "configOptions"):
            match option:
                case {"category": "mode", "id": str(id), "currentValue": mode}:
                    self.mode_option = id
                    self._offer([field_of(choice, "value") for choice in items_of(option, "options")])
                    self._set_mode(mode)
                case {"category": "model", "currentValue": model}:
                    self._set_model(model)
                case {"id": "allow_all", "currentValue": value}:
                    self.allow_all = value == "on"

    def warning(self, agent: Agent) -> str:
        """Return a warning if the mode is known to decide calls without asking, and otherwise ""."""
        mode = "allow_all" if self.allow_all else self.mode
        if not (does := agent.modes_that_decide.get(mode)):
            return ""
        asking = " or ".join(name for name in self.modes if name not in agent.modes_that_decide)
        remedy = f": choose the mode {asking}" if asking and not self.allow_all else ""
        return f"in the mode {mode}, {agent.name} {does}, so the relay and its rules do not see those{remedy}"

    def _offer(self, ids: list[Any]) -> None:
        self.modes = {_short(id): id for id in ids if isinstance(id, str)} or self.modes

    def _set_mode(self, id: Any) -> None:
        self.mode = _short(id) if isinstance(id, str) else self.mode

    def _set_model(self, name: Any) -> None:
        self.model = name if isinstance(name, str) else self.model


def _short(mode: str) -> str:
    """Copilot's modes are URLs that differ only in their fragment."""
    return mode.rpartition("#")[2]
