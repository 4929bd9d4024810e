"""Where agents differ in what the protocol leaves open. An agent that is not listed gets the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from relay.adapters.acp.messages import field_of

_EVERY_CALL = "runs every call unasked"
_EDITS = "edits files unasked"


@dataclass(frozen=True)
class Agent:
    # The run's `harness` label.
    name: str = "acp"
    # It takes `_session/steering`, which adds words to a turn that is under way.
    steers: bool = False
    # A rejected call ends its turn, with the work undone.
    stops_when_denied: bool = False
    # Its count of input tokens includes the cached ones. This matters only where it gives no total.
    input_includes_cache: bool = False
    # Each turn's usage is all that the session has used in this process.
    reports_running_total: bool = False
    # It leaves some of its model's calls out of the usage that it reports.
    reports_part_of_usage: bool = False
    # It does so only in the first turn after a session is loaded.
    reports_part_after_resume: bool = False
    # What it does in each mode that keeps calls from the relay.
    modes_that_decide: Mapping[str, str] = field(default_factory=dict)
    # What a person should know once it starts a subagent.
    subagent_warning: str = ""


CLAUDE = Agent(
    "claude-agent-acp",
    reports_part_after_resume=True,
    modes_that_decide={
        "auto": "lets a model of its own decide most calls",
        "acceptEdits": _EDITS,
        "bypassPermissions": _EVERY_CALL,
        "dontAsk": "refuses whatever it would have asked for",
    },
)
CODEX = Agent(
    "codex-acp",
    stops_when_denied=True,
    reports_part_of_usage=True,
    modes_that_decide={
        "agent": "lets a model of its own decide most calls",
        "agent-full-access": _EVERY_CALL,
    },
)
GEMINI = Agent(
    "gemini-cli", input_includes_cache=True, modes_that_decide={"autoEdit": _EDITS, "yolo": _EVERY_CALL}
)
OPENCODE = Agent(
    "opencode",
    stops_when_denied=True,
    reports_part_of_usage=True,
    subagent_warning="opencode does not pass on a subagent's requests: if one asks, the turn waits for ever",
)
COPILOT = Agent(
    "copilot",
    stops_when_denied=True,
    input_includes_cache=True,
    reports_running_total=True,
    modes_that_decide={"autopilot": _EVERY_CALL, "allow_all": _EVERY_CALL},
)
_KNOWN = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI, OPENCODE, COPILOT)}


def recognise(hello: Any) -> Agent:
    """The agent that gave this result for `initialize`."""
    given = field_of(hello, "agentInfo", "name")
    # Some give their npm package's name, with its scope.
    name = given.rpartition("/")[2].strip() if isinstance(given, str) else ""
    agent = _KNOWN.get(name.lower()) or Agent(name or Agent.name)
    return replace(agent, steers=field_of(hello, "_meta", "steering", "supported") is True)
