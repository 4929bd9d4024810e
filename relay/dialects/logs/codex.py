"""Codex's rollouts, which it keeps under `~/.codex/sessions`, and the output of `codex exec --json`."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from relay.dialects import facts
from relay.dialects.base import Entry, arguments_of, describe_call, describe_result
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact, Usage
from relay.dialects.logs.base import Count, Row, UnreadRow, bookkeeping, instant_of_milliseconds, text_of

NAME = "codex-log"
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})$", re.MULTILINE)
# A UUID of version 7 begins with the time at which it was made.
_DATED_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")


class Tokens(Struct):
    """`input_tokens` includes cached tokens, and `output_tokens` includes reasoning."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0

    def usage(self) -> Usage:
        cached = (self.cached_input_tokens or 0, self.cache_write_input_tokens or 0)
        return Usage.of(self.input_tokens or 0, self.output_tokens or 0, *cached)


class _RolloutRow(Row):
    dialect = NAME

    def rests(self) -> bool:
        return True


class Thread(Struct):
    id: str = ""
    forked_from_id: str | None = None
    agent_nickname: str | None = None


class SessionMeta(_RolloutRow, tag="session_meta", kw_only=True):
    quiet = True
    payload: Thread

    def describe(self) -> str:
        name = self.payload.agent_nickname
        return f"the subagent {name} started" if name else "session started"

    def entry(self) -> Entry:
        return Entry("note", minor=not self.payload.agent_nickname)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(self.payload.id, forked=bool(self.payload.forked_from_id)),)


class Settings(Struct):
    model: str = ""


class TurnContext(_RolloutRow, tag="turn_context", kw_only=True):
    quiet = True
    payload: Settings

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(model=self.payload.model),)


class CallUsage(Struct):
    usage: Tokens
    thread_token_usage: Tokens
    model: str = ""


class TokenUsageRecord(_RolloutRow, tag="token_usage_record", kw_only=True):
    """Newer versions write this before each `token_count`, which repeats it and so adds nothing."""

    quiet = True
    payload: CallUsage

    def facts(self) -> tuple[Fact, ...]:
        call = self.payload
        reading = facts.Accrued(call.thread_token_usage.usage(), call.usage.usage(), original=True)
        return (facts.LogContext(model=call.model), reading)


class Compacted(_RolloutRow, tag="compacted"):
    def describe(self) -> str:
        return "the conversation was compacted"

    def entry(self) -> Entry:
        return Entry("note")


class Item(Struct):
    """What the model read or wrote."""

    type: str = ""
    role: str = ""
    content: Any = None
    name: str = ""
    call_id: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None

    def said(self) -> str:
        return text_of(self.content) if (self.type, self.role) == ("message", "assistant") else ""

    def call(self) -> tuple[str, dict[str, Any]] | None:
        if not self.type.endswith("_call"):
            return None
        arguments = self.arguments or self.input or self.action
        if isinstance(self.arguments, str):
            with suppress(msgspec.DecodeError, RecursionError):
                arguments = msgspec.json.decode(self.arguments)
        return self.name or self.type.removesuffix("_call"), arguments_of(arguments)

    def succeeded(self) -> bool | None:
        code = _EXIT_CODE.search(text_of(self.output)[:300])
        return code[1] == "0" if code else None


class ResponseItem(_RolloutRow, tag="response_item", kw_only=True):
    payload: Item

    def describe(self) -> str:
        item = self.payload
        if call := item.call():
            tool, arguments = call
            return describe_call(tool, {"command": arguments["cmd"]} if "cmd" in arguments else arguments)
        if item.type.endswith("_output"):
            return describe_result(item.succeeded())
        return item.said() or ("thinking" if item.type == "reasoning" else "context for the model")

    def entry(self) -> Entry:
        item = self.payload
        if call := item.call():
            return Entry("call", key=item.call_id or "", arguments=call[1])
        if item.type.endswith("_output"):
            return Entry("result", text_of(item.output), item.call_id or "", item.succeeded())
        return Entry("said", text) if (text := item.said()) else bookkeeping()

    def facts(self) -> tuple[Fact, ...]:
        if text := self.payload.said():
            return (facts.Said(text),)
        return (facts.Working(),) if self.payload.type.endswith("_call") else ()


class TokenInfo(Struct):
    total_token_usage: Tokens
    last_token_usage: Tokens | None = None


class Happening(Struct):
    """What the terminal showed. Much of it repeats a response item."""

    type: str = ""
    message: Any = None
    item: Item | None = None
    info: TokenInfo | None = None
    error: Any = None

    def prompt(self) -> str:
        if self.type == "item_completed" and self.item and self.item.type == "UserMessage":
            return text_of(self.item.content)
        return text_of(self.message) if self.type == "user_message" else ""

    def problem(self) -> str:
        if self.type == "error":
            return text_of(self.message)
        return _message_of(self.error) if self.type == "task_complete" else ""


def _message_of(error: object) -> str:
    return text_of(error.get("message", error) if isinstance(error, dict) else error)


class EventMessage(_RolloutRow, tag="event_msg", kw_only=True):
    quiet = True
    payload: Happening

    def describe(self) -> str:
        happening = self.payload
        if prompt := happening.prompt():
            return f"prompt: {prompt}"
        return happening.problem() or happening.type.replace("_", " ")

    def entry(self) -> Entry:
        happening = self.payload
        if prompt := happening.prompt():
            return Entry("prompt", prompt)
        if problem := happening.problem():
            return Entry("task", problem, ok=False)
        return Entry("task") if happening.type == "turn_aborted" else bookkeeping()

    def facts(self) -> tuple[Fact, ...]:
        happening = self.payload
        if prompt := happening.prompt():
            return (facts.Prompted(prompt),)
        if happening.type == "token_count" and (info := happening.info):
            latest = info.last_token_usage.usage() if info.last_token_usage else None
            return (facts.Accrued(info.total_token_usage.usage(), latest),)
        if happening.type == "turn_aborted":
            return (facts.Ended("cancelled"),)
        return (facts.TurnEnded(bool(happening.problem())),) if happening.type == "task_complete" else ()


class _ExecRow(Row):
    dialect = NAME


class ThreadStarted(_ExecRow, tag="thread.started"):
    thread_id: str = ""

    def describe(self) -> str:
        return "session started"

    def timestamp(self) -> str | None:
        """Take the time from the thread's UUID, since this output has no other date."""
        dated = _DATED_ID.match(self.thread_id)
        return instant_of_milliseconds(int(dated[1] + dated[2], 16)) if dated else None

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(self.thread_id),)


class _ExecItem(_ExecRow, kw_only=True):
    item: dict[str, Any]

    def _field(self, name: str) -> str:
        return text_of(self.item.get(name))

    def _call(self) -> tuple[str, dict[str, Any]] | None:
        match kind := self._field("type"):
            case "command_execution":
                return "shell", {"command": self._field("command")}
            case "mcp_tool_call":
                return f"{self._field('server')}.{self._field('tool')}", arguments_of(
                    self.item.get("arguments")
                )
            case "collab_tool_call":
                return self._field("tool"), {"prompt": self._field("prompt")}
            case "file_change":
                return kind, {"changes": self.item.get("changes")}
            case "web_search":
                return kind, {"query": self._field("query")}
        return None

    def describe(self) -> str:
        if call := self._call():
            return describe_call(*call)
        return self._field("text") or self._field("message") or self._field("type").replace("_", " ")


class ItemStarted(_ExecItem, tag="item.started"):
    def entry(self) -> Entry:
        call = self._call()
        return Entry("call", key=self._field("id"), arguments=call[1]) if call else bookkeeping()

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(),)


class ItemCompleted(_ExecItem, tag="item.completed"):
    def entry(self) -> Entry:
        if call := self._call():
            output = self._field("aggregated_output") or self._field("result") or self._field("error")
            ok = self._field("status") not in ("failed", "declined")
            return Entry("result", output, self._field("id"), ok, arguments=call[1])
        if self._field("type") == "agent_message":
            return Entry("said", self._field("text"))
        return Entry("note", minor=self._field("type") != "error")

    def facts(self) -> tuple[Fact, ...]:
        if self._field("type") == "collab_tool_call":
            # A subagent's usage is only in its own rollout.
            return (facts.LogContext(partial=True),)
        return (facts.Said(self._field("text")),) if self._field("type") == "agent_message" else ()


class TurnCompleted(_ExecRow, tag="turn.completed"):
    # The thread's total usage, including earlier processes.
    usage: Tokens | None = None

    def describe(self) -> str:
        return "ended: success"

    def entry(self) -> Entry:
        return Entry("task", ok=True)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Accrued((self.usage or Tokens()).usage(), original=True), facts.Ended("success"))


class TurnFailed(_ExecRow, tag="turn.failed"):
    error: Any = None

    def describe(self) -> str:
        return "ended: error"

    def entry(self) -> Entry:
        return Entry("task", _message_of(self.error), ok=False)

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(partial=True), facts.Ended("error", failed=True))


class Error(_ExecRow, tag="error"):
    message: str = ""

    def describe(self) -> str:
        return self.message or self.type

    def entry(self) -> Entry:
        return Entry("note", self.message, ok=False)


class Unread(UnreadRow):
    dialect = NAME


DIALECT = Dialect(
    NAME,
    *(SessionMeta, TurnContext, TokenUsageRecord, Compacted, ResponseItem, EventMessage),
    *(ThreadStarted, ItemStarted, ItemCompleted, TurnCompleted, TurnFailed, Error),
    unread=Unread,
)
