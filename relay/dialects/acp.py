"""The Agent Client Protocol, version 1: JSON-RPC messages between an editor and an agent, either way."""

from typing import Any

import msgspec
from msgspec import Struct, field

from relay.dialects import facts
from relay.dialects.base import Entry, Event, Role, describe_call
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

RequestId = int | float | str | None

# Every line that carries a piece of streamed text contains these bytes.
STREAMED = b'_chunk"'
_CHUNKS: dict[str, tuple[Role, str]] = {
    "user_message_chunk": ("prompt", "prompt"),
    "agent_message_chunk": ("delta", "writes"),
    "agent_thought_chunk": ("delta", "thinks"),
}
_BOOKKEEPING_UPDATES = (
    *("tool_call_update", "usage_update", "available_commands_update"),
    *("session_info_update", "config_option_update"),
)
_FINISHED = ("completed", "failed")
_HANDSHAKE = ("initialize", "authenticate")


class ToolCall(Struct, rename="camel", kw_only=True):
    """Any message about a call may leave out what an earlier one said."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    content: list[Any] | None = None
    locations: list[Any] | None = None
    raw_input: Any = None
    # Version 0.1 accepted any value for these, so they stay untyped.
    name: Any = None
    status: Any = None
    meta: Any = field(default=None, name="_meta")

    def updated(self, newer: "ToolCall") -> "ToolCall":
        said = {name: value for name, value in msgspec.structs.asdict(newer).items() if value is not None}
        # An empty input does not replace a known one. OpenCode sends one when it asks about an earlier call.
        if self.raw_input and not newer.raw_input:
            said["raw_input"] = self.raw_input
        if isinstance(self.meta, dict) and isinstance(newer.meta, dict):
            said["meta"] = self.meta | newer.meta
        return msgspec.structs.replace(self, **said)

    @property
    def tool(self) -> str:
        """The tool's own name, where the agent gives it. `kind` is only a category."""
        match self.meta, self.raw_input:
            case ({"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}, _) | (
                {"is_mcp_tool_call": True},
                {"server": str(server), "tool": str(tool)},
            ):
                return facts.mcp_tool(server, tool)
            case {"claudeCode": {"toolName": str(tool)}}, _:
                return tool
        return self.name if isinstance(self.name, str) else ""

    @property
    def finished(self) -> bool:
        return self.status in _FINISHED

    @property
    def subagent(self) -> str:
        return _place(self.meta)[0]

    @property
    def delegates(self) -> bool:
        """Whether it starts a subagent."""
        typed = isinstance(self.raw_input, dict) and self.raw_input.keys() & {"subagent_type", "agent_type"}
        return bool(typed) or self.tool in ("Agent", "Task") or self.title == "spawnAgent"

    @property
    def arguments(self) -> dict[str, Any]:
        """The call's raw input, or without that, whatever else the agent shows about the call."""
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
        """Build the request from this line alone. `relay acp` sends details that replace it.

        The tool's real name goes only into `kind`, which allow rules ignore, so that no rule allows more than
        it did in version 0.1.
        """
        asked = self.asked_as_released()
        asked.kind, asked.subagent = self.tool_call.tool, self.tool_call.subagent
        return asked

    def asked_as_released(self) -> facts.Asked:
        call, always = self.tool_call, self.option("allow_always")
        scopes = {"run": f'what the agent calls "{always.name}", which may outlast the run'} if always else {}
        return facts.Asked(
            *(call.tool_call_id, call.kind or "other", call.title or "", call.arguments, self.session_id),
            category="" if (category := facts.class_of(call.kind or "")) == "mcp" else category,
            cut=not call.raw_input,
            scopes=scopes,
        )


class _Update(_Session):
    # Untyped, because agents add new kinds of update freely.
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
        return (facts.Prompted(text_of(self.params.prompt)),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (facts.Started(text_of(self.params.prompt)),)


class Update(AcpEvent, tag="session/update"):
    params: _Update

    @property
    def kind(self) -> str:
        return str(self.params.update.get("sessionUpdate"))

    @property
    def _answer(self) -> str:
        """The id of the model's answer that this chunk belongs to, if the agent gives one."""
        name = self.params.update.get("messageId")
        return name if isinstance(name, str) else ""

    def describe(self) -> str:
        update, kind = self.params.update, self.kind
        if kind in _CHUNKS:
            return f"{_CHUNKS[kind][1]}: {text_of(update.get('content'))}"
        if kind in ("tool_call", "tool_call_update"):
            status = update.get("status") if kind == "tool_call_update" else None
            title = _titled(update.get("title") or "tool call", update.get("rawInput"))
            return f"{title} {status}" if status else title
        return kind.replace("_", " ")

    def entry(self) -> Entry:
        entry = self._own_entry()
        entry.task, entry.parent = _place(self.params.update.get("_meta"))
        return entry

    def _own_entry(self) -> Entry:
        update, kind = self.params.update, self.kind
        if kind in _CHUNKS:
            return Entry(_CHUNKS[kind][0], text_of(update.get("content")), kind + self._answer)
        key, status, raw = str(update.get("toolCallId")), update.get("status"), update.get("rawInput")
        if kind in ("tool_call", "tool_call_update") and status in _FINISHED:
            return Entry("result", _output_of(update), key, status == "completed")
        # Many agents announce a call before they know its input, and then send it again in full.
        if kind == "tool_call" or (kind == "tool_call_update" and raw):
            call = ToolCall(
                tool_call_id=key, title=update.get("title"), name=update.get("name"), raw_input=raw
            )
            arguments = raw if isinstance(raw, dict) else {}
            return Entry("call", key=key, delegates=call.delegates, arguments=arguments, restates=True)
        if kind == "plan" and isinstance(steps := update.get("entries"), list):
            lines = (f"{s.get('content')} ({s.get('status')})" for s in steps if isinstance(s, dict))
            return Entry("stage", "\n".join(lines))
        return Entry("note", minor=kind in _BOOKKEEPING_UPDATES)

    def facts(self) -> tuple[Fact, ...]:
        update = self.params.update
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk" and not ("_meta" in update and _place(update["_meta"])[0]):
            return (facts.Said(text_of(update.get("content")), True, self._answer),)
        if kind in ("tool_call", "user_message_chunk"):
            return (facts.Working(),)
        if kind == "tool_call_update" and update.get("status") in _FINISHED:
            # Copilot sends a subagent's text as its own until the subagent's call ends, so end the text here.
            return (facts.Said(""),)
        if kind == "usage_update" and (usd := self._usd()) is not None:
            return (facts.Billed(self.params.session_id, usd),)
        return ()

    def facts_as_released(self) -> tuple[Fact, ...]:
        usd = self._usd()
        return () if usd is None else (facts.Metered(self.params.session_id, facts.Usage.of(0, 0, usd=usd)),)

    def _usd(self) -> float | None:
        match self.params.update:
            case {
                "sessionUpdate": "usage_update",
                "cost": {"currency": "USD", "amount": int() | float() as usd},
            }:
                return float(min(max(usd, 0), facts.COUNT_MAX))
        return None


class RequestPermission(AcpEvent, tag="session/request_permission"):
    params: Permission

    def describe(self) -> str:
        call = self.params.tool_call
        if call.title:
            return f"asks to run {_titled(call.title, call.raw_input)}"
        return f"asks to run {describe_call(call.kind or call.tool_call_id, call.arguments)}"

    def entry(self) -> Entry:
        task, parent = _place(self.params.tool_call.meta)
        return Entry("approval", task=task, parent=parent)

    def facts(self) -> tuple[Fact, ...]:
        return (self.params.asked(),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return (self.params.asked_as_released(),)


class Cancel(AcpEvent, tag="session/cancel"):
    params: _Session

    def describe(self) -> str:
        return "turn cancelled"

    def facts(self) -> tuple[Fact, ...]:
        return (facts.TaskStopped(self.params.session_id),)


class Response(AcpEvent, tag="response"):
    """A JSON-RPC response. It has no method, so the line alone does not say what it answers."""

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
        # Minor, because the call's own row already shows how its request was answered.
        is_answer = isinstance(self.result, dict) and "outcome" in self.result
        return Entry("note", minor=is_answer or self.describe() == self.type)

    def facts(self) -> tuple[Fact, ...]:
        match self.result:
            case {"stopReason": reason}:
                return (facts.TurnEnded(failed=reason not in ("end_turn", "cancelled")),)
        return () if self.error is None else (facts.Erred(self.describe()),)

    def facts_as_released(self) -> tuple[Fact, ...]:
        return ()


def _titled(title: object, input: Any) -> str:
    """Return the title, or the command if the title omits it, since the model may have written the title."""
    match input:
        case {"command": str(command)} if command not in str(title):
            return command
    return str(title)


def _place(meta: Any) -> tuple[str, str]:
    """Return the subagent that sent a message and the call that started it, where the agent says so."""
    match meta:
        case {"claudeCode": {"parentToolUseId": str(call)}}:
            return call, call
        case {"github.com/copilot": {"agentId": str(subagent)}}:
            return subagent, ""
    return "", ""


def _output_of(update: dict[str, Any]) -> str:
    match update:
        case {"_meta": {"terminal_output_delta": {"data": str(text)}}} | {"rawOutput": str(text)}:
            return text
    return text_of(update.get("content"))


def text_of(content: Any) -> str:
    """The words in a content block, a tool's content, or a list of either."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_spell_block, content)))
    return _spell_block(content)


def _spell_block(block: Any) -> str:
    # A fast path: every streamed piece has this shape, and `match` is slow.
    if isinstance(block, dict) and isinstance(text := block.get("text"), str):
        return text
    match block:
        case {"content": {"text": str(text)}}:
            return text
        case (
            {"path": str(name)} | {"uri": str(name)} | {"resource": {"uri": str(name)}} | {"type": str(name)}
        ):
            return f"[{name}]"
    return ""


# Methods of which only the name is read.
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
