"""The agents that `relay connect` knows."""

from relay.adapters.setup.agent import Agent
from relay.adapters.setup.claude_code import ClaudeCode
from relay.adapters.setup.codex import Codex
from relay.adapters.setup.copilot import Copilot
from relay.adapters.setup.gemini import Gemini
from relay.adapters.setup.opencode import OpenCode

AGENTS: dict[str, type[Agent]] = {
    agent.name: agent for agent in (ClaudeCode, Codex, Gemini, OpenCode, Copilot)
}
