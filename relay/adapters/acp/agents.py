"""How known agents differ where the protocol leaves room. An agent that is not listed gets the defaults."""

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
    # Whether it supports `_session/steering`, which adds text to a running turn.
    steers: bool = False
    # Whether a denied call ends its turn, leaving the work undone.
    stops_when_denied: bool = False
    # Whether its input tokens include cached ones. This matters only if it reports no total.
    input_includes_cache: bool = False
    # Whether each turn reports the session's total usage in this process, and not just its own.
    reports_running_total: bool = False
    # Whether its reported usage leaves out some model calls.
    reports_part_of_usage: bool = False
    # The same, but only in the first turn after a session is loaded.
    reports_part_after_resume: bool = False
    # The modes in which it decides calls without asking, each with a description for the warning.
    modes_that_decide: Mapping[str, str] = field(default_factory=dict)
    # A warning to show when it starts a subagent.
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
    """Identify the agent from its result for `initialize`."""
    given = field_of(hello, "agentInfo", "name")
    # Some give their npm package's name, with its scope.
    name = given.rpartition("/")[2].strip() if isinstance(given, str) else ""
    agent = _KNOWN.get(name.lower()) or Agent(name or Agent.name)
    return replace(agent, steers=field_of(hello, "_meta", "steering", "supported") is True)
