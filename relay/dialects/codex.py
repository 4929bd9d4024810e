"""Codex: the object that each of its hooks reads from standard input."""

from typing import Any

from msgspec import Struct

from relay.dialects import facts, hook_events
from relay.dialects.base import Entry, describe_error
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact, Usage

CAVEAT = "Codex cannot be stopped from here: after a cancel, its calls are denied until it gives up."


class CodexEvent(hook_events.Hook, tag_field="hook_event_name", kw_only=True):
    dialect = "codex"
    session_id: str
    model: str = ""
    agent_id: str | None = None
    agent_type: str | None = None

    @property
    def subagent(self) -> str:
        return self.agent_id or ""


class SessionStart(CodexEvent, hook_events.Starting, tag="SessionStart"):
    pass


class UserPromptSubmit(CodexEvent, hook_events.Prompting, tag="UserPromptSubmit"):
    prompt: str = ""

    @property
    def words(self) -> str:
        return self.prompt


class ToolEvent(CodexEvent, hook_events.AboutCall):
    delegating_tool = "spawn_agent"
    categories = {"Bash": "command", "write_stdin": "command", "apply_patch": "write"}
    tool_name: str
    tool_input: Any = None
    tool_use_id: str = ""

    @property
    def call(self) -> tuple[str, Any]:
        return self.tool_name, self.tool_input

    @property
    def category(self) -> str:
        return "mcp" if self.tool_name.startswith("mcp__") else super().category

    @property
    def key(self) -> str:
        return self.tool_use_id or super().key


class PreToolUse(ToolEvent, hook_events.Calling, tag="PreToolUse"):
    pass


class PermissionRequest(ToolEvent, hook_events.Requesting, tag="PermissionRequest"):
    cwd: Any = None

    def facts(self) -> tuple[Fact, ...]:
        return (self.asked(self.cwd, CAVEAT),)


class PostToolUse(ToolEvent, hook_events.Finishing, tag="PostToolUse"):
    tool_response: Any = None

    @property
    def result(self) -> tuple[bool, Any]:
        return True, self.tool_response


class Tokens(Struct):
    """`input_tokens` includes cached tokens, and `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class PostModelRequest(CodexEvent, tag="PostModelRequest"):
    quiet = True
    status: str = ""
    error: Any = None
    token_usage: Tokens | None = None

    def describe(self) -> str:
        if used := self.token_usage:
            return f"{used.input_tokens:,} tokens in, {used.output_tokens:,} out"
        cause = f": {describe_error(self.error)}" if self.error else ""
        return f"the model's request {self.status or 'ended'}{cause}"

    def entry(self) -> Entry:
        failed = self.status == "failed"
        return Entry("note", ok=False if failed else None, task=self.subagent, minor=not failed)

    def facts(self) -> tuple[Fact, ...]:
        known: tuple[Fact, ...] = ()
        if used := self.token_usage:
            cached = used.cached_input_tokens, used.cache_write_input_tokens
            known = (facts.Spent(Usage.of(used.input_tokens, used.output_tokens, *cached), self.model),)
        # A turn that fails has no Stop. If Codex retries, its next event marks the run as working again.
        if self.status == "failed" and not self.subagent:
            return (*known, facts.Erred(self.describe()), facts.TurnEnded(failed=True))
        return known


class Stop(CodexEvent, hook_events.Stopping, tag="Stop"):
    last_assistant_message: str | None = None

    def describe(self) -> str:
        return self.last_assistant_message or super().describe()

    def entry(self) -> Entry:
        return Entry("said", self.last_assistant_message) if self.last_assistant_message else super().entry()

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Said(self.last_assistant_message or ""), *super().facts())


class Interrupt(CodexEvent, hook_events.Stopping, tag="Interrupt"):
    def describe(self) -> str:
        return "interrupted in the terminal"


class SubagentStart(CodexEvent, hook_events.SubagentStarting, tag="SubagentStart"):
    @property
    def words(self) -> str:
        return self.agent_type or ""


class SubagentStop(CodexEvent, hook_events.SubagentStopping, tag="SubagentStop"):
    last_assistant_message: str | None = None

    @property
    def words(self) -> str:
        return self.last_assistant_message or ""


class SessionEnd(CodexEvent, hook_events.Ending, tag="SessionEnd"):
    pass


DIALECT = Dialect(
    "codex",
    *(SessionStart, UserPromptSubmit, PreToolUse, PermissionRequest, PostToolUse, PostModelRequest),
    *(Stop, Interrupt, SubagentStart, SubagentStop, SessionEnd),
)
