"""The Agent Client Protocol, version 1: JSON-RPC messages between an editor and an agent, either way."""

from typing import Any

import msgspec
from msgspec import Struct

from relay.dialects import facts
from relay.dialects.base import Entry, Event, Role, describe_call
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

RequestId = int | float | str | None

# The class of call, for rules.
_CATEGORIES = {"execute": "command", "edit": "write", "delete": "write", "move": "write", "fetch": "network"}
_CHUNKS: dict[str, tuple[Role, str]] = {
    "user_message_chunk": ("prompt", "prompt"),
    "agent_message_chunk": ("delta", "writes"),
    "agent_thought_chunk": ("delta", "thinks"),
}
_BOOKKEEPING_UPDATES = ("tool_call_update", "usage_update", "available_commands_update")
_HANDSHAKE = ("initialize", "authenticate")


class ToolCall(Struct, rename="camel", kw_only=True):
    """Any message about a call may leave out what an earlier one said."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    content: list[Any] | None = None
    locations: list[Any] | None = None
    raw_input: Any = None

    def updated(self, newer: "ToolCall") -> "ToolCall":
        said = {name: value for name, value in msgspec.structs.asdict(newer).items() if value is not None}
        return msgspec.structs.replace(self, **said)

    @property
    def arguments(self) -> dict[str, Any]:
        """The call's own input, or else all that the agent shows of it."""
        if isinstance(self.raw_input, dict) and self.raw_input:
            return self.raw_input
        shown = {"input": self.raw_input, "locations": self.locations, "content": self.content}
        return {name: value for name, value in shown.items() if value}


class Option(Struct, rename="camel"):
    option_id: str
    kind: str
    name: str = ""


class _Session(Struct, rename="camel"):
    session_id: str


class _Prompt(_Session):
    prompt: list[Any]


class Permission(_Session):
    tool_call: ToolCall
    options: list[Option]

    def option(self, kind: str) -> Option | None:
        return next((option for option in self.options if option.kind == kind), None)

    def asked(self) -> facts.Asked:
        call, always = self.tool_call, self.option("allow_always")
        scopes = {"run": f'what the agent calls "{always.name}", which may outlast the run'} if always else {}
        return facts.Asked(
            *(call.tool_call_id, call.kind or "other", call.title or "", call.arguments, self.session_id),
            category=_CATEGORIES.get(call.kind or "", ""),
            cut=not call.raw_input,
            scopes=scopes,
        )


class _Update(_Session):
    # Left open: agents add kinds of update freely.
    update: dict[str, Any]


class AcpEvent(Event, tag_field="method", kw_only=True):
    dialect = "acp"
    id: RequestId = None

    def entry(self) -> Entry:
        return Entry("note", minor=self.type in _HANDSHAKE)


class Prompt(AcpEvent, tag="session/prompt"):
    params: _Prompt

    def describe(self) -> str:
        return f"prompt: {text_of(self.params.prompt)}"

    def entry(self) -> Entry:
        return Entry("prompt", text_of(self.params.prompt))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Started(text_of(self.params.prompt)),)


class Update(AcpEvent, tag="session/update"):
    params: _Update

    @property
    def kind(self) -> str:
        return str(self.params.update.get("sessionUpdate"))

    def describe(self) -> str:
        update, kind = self.params.update, self.kind
        if kind in _CHUNKS:
            return f"{_CHUNKS[kind][1]}: {text_of(update.get('content'))}"
        if kind in ("tool_call", "tool_call_update"):
            status = update.get("status") if kind == "tool_call_update" else None
            return f"{update.get('title') or 'tool call'}{f' {status}' if status else ''}"
        return kind.replace("_", " ")

    def entry(self) -> Entry:
        update, kind = self.params.update, self.kind
        if kind in _CHUNKS:
            return Entry(_CHUNKS[kind][0], text_of(update.get("content")), kind)
        key, status = str(update.get("toolCallId")), update.get("status")
        if kind in ("tool_call", "tool_call_update") and status in ("completed", "failed"):
            return Entry("result", text_of(update.get("content")), key, status == "completed")
        if kind == "tool_call":
            raw = update.get("rawInput")
            return Entry("call", key=key, arguments=raw if isinstance(raw, dict) else {})
        if kind == "plan" and isinstance(steps := update.get("entries"), list):
            lines = (f"{s.get('content')} ({s.get('status')})" for s in steps if isinstance(s, dict))
            return Entry("stage", "\n".join(lines))
        return Entry("note", minor=kind in _BOOKKEEPING_UPDATES and not update.get("content"))

    def facts(self) -> tuple[Fact, ...]:
        match self.params.update:
            case {
                "sessionUpdate": "usage_update",
                "cost": {"currency": "USD", "amount": int() | float() as usd},
            }:
                spent = facts.Usage.of(0, 0, usd=float(min(max(usd, 0), facts.COUNT_MAX)))
                return (facts.Metered(self.params.session_id, spent),)
        return ()


class RequestPermission(AcpEvent, tag="session/request_permission"):
    params: Permission

    def describe(self) -> str:
        call = self.params.tool_call
        return f"asks to run {call.title or describe_call(call.kind or call.tool_call_id, call.arguments)}"

    def entry(self) -> Entry:
        return Entry("approval")

    def facts(self) -> tuple[Fact, ...]:
        return (self.params.asked(),)


class Cancel(AcpEvent, tag="session/cancel"):
    params: _Session

    def describe(self) -> str:
        return "turn cancelled"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(self.params.session_id),)


class Response(AcpEvent, tag="response"):
    """It has no method, and does not say what it answers."""

    result: Any = None
    error: Any = None

    def describe(self) -> str:
        match self.result, self.error:
            case {"stopReason": reason}, _:
                return f"turn ended: {reason}"
            case {"outcome": {"optionId": option}}, _:
                return f"chose {option}"
            case {"outcome": {"outcome": outcome}}, _:
                return f"request {outcome}"
            case _, {"message": message}:
                return f"error: {message}"
        return "response"

    def entry(self) -> Entry:
        if self.error is not None:
            return Entry("note", ok=False)
        return Entry("note", minor=self.describe() == self.type)


def text_of(content: Any) -> str:
    """The words in a content block, a tool's content, or a list of either."""
    blocks = content if isinstance(content, list) else [content]
    return "\n".join(filter(None, map(_spell_block, blocks)))


def _spell_block(block: Any) -> str:
    match block:
        case {"text": str(text)} | {"content": {"text": str(text)}}:
            return text
        case (
            {"path": str(name)} | {"uri": str(name)} | {"resource": {"uri": str(name)}} | {"type": str(name)}
        ):
            return f"[{name}]"
    return ""


# Nothing is read from these but their names.
_PLAIN = (
    *_HANDSHAKE,
    *("session/new", "session/load", "session/resume", "session/close"),
    *("session/set_mode", "session/set_config_option", "fs/read_text_file", "fs/write_text_file"),
    *("terminal/create", "terminal/output", "terminal/release", "terminal/wait_for_exit", "terminal/kill"),
    "$/cancel_request",
)

DIALECT = Dialect(
    "acp",
    *(Prompt, Update, RequestPermission, Cancel, Response),
    *(type(name, (AcpEvent,), {}, tag=name) for name in _PLAIN),
    untagged=Response,
)
