"""Claude Code's transcripts, and its `--output-format stream-json`. The two share their messages."""

import re
from functools import reduce
from typing import Any

from msgspec import Struct, field

from relay.dialects import facts
from relay.dialects.base import Entry, arguments_of, describe_call, describe_result
from relay.dialects.claude_code import SUBAGENT_TOOLS
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact, Usage
from relay.dialects.logs.base import Count, Row, UnreadRow, bookkeeping, text_of

NAME = "claude-code-log"
# The model name in messages that Claude Code writes itself.
_NO_MODEL = "<synthetic>"
_INTERRUPTED = "[Request interrupted by user"
# Text with the user's role that no person typed.
_INJECTED = re.compile(r"\s*<(task-notification|local-command-|system-reminder|bash-|ide_|command-name)")
# A skill that a person invoked. Built-in commands, such as /clear, begin with <command-name> instead.
_SKILL = re.compile(r"\s*<command-message>[^<]*</command-message>\s*<command-name>([^<]*)</command-name>")
_SKILL_ARGUMENTS = re.compile(r"[^<]*<command-args>(.*)</command-args>", re.DOTALL)


class Block(Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class Tokens(Struct):
    """The API's token counts, in which `input_tokens` excludes cached tokens."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0

    def usage(self, usd: float | None = None) -> Usage:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Usage.of(
            (self.input_tokens or 0) + read + written, self.output_tokens or 0, read, written, usd
        )


class ModelTokens(Tokens, rename="camel"):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    usd: float | None = field(default=None, name="costUSD")


class Message(Struct):
    content: str | list[Block] = ""
    id: str = ""
    model: str = ""
    stop_reason: str | None = None
    usage: Tokens | None = None

    def block(self, type: str) -> Block | None:
        blocks = () if isinstance(self.content, str) else self.content
        return next((block for block in blocks if block.type == type), None)

    def texts(self) -> list[str]:
        if isinstance(self.content, str):
            return [self.content]
        return [block.text for block in self.content if block.type == "text"]


class _Row(Row, kw_only=True):
    dialect = NAME
    # A transcript's fields are in camel case, and a stream's in snake case.
    transcript_session: str = field(default="", name="sessionId")
    session_id: str = ""

    @property
    def session(self) -> str:
        return self.transcript_session or self.session_id

    def rests(self) -> bool:
        return not self.session_id


class _MessageRow(_Row, kw_only=True):
    message: Message
    uuid: str = ""
    sidechain: bool = field(default=False, name="isSidechain")
    transcript_agent: str | None = field(default=None, name="agentId")
    agent_id: str | None = None
    parent_tool_use_id: str | None = None

    @property
    def subagent(self) -> str:
        return (
            self.transcript_agent or self.agent_id or self.parent_tool_use_id or "subagent" * self.sidechain
        )

    def _placed(self, entry: Entry) -> Entry:
        entry.task, entry.parent = self.subagent, self.parent_tool_use_id or ""
        return entry


class User(_MessageRow, tag="user"):
    """A prompt, a tool's result, or text that Claude Code adds."""

    meta: bool | None = field(default=None, name="isMeta")
    summary: bool | None = field(default=None, name="isCompactSummary")
    synthetic: bool | None = field(default=None, name="isSynthetic")

    def _prompt(self) -> str:
        if self.meta or self.summary or self.synthetic or self.message.block("tool_result"):
            return ""
        text = "\n".join(text for text in self.message.texts() if not _INJECTED.match(text))
        if skill := _SKILL.match(text):
            arguments = _SKILL_ARGUMENTS.match(text, skill.end())
            return f"{skill[1]} {arguments[1] if arguments else ''}".strip()
        return text

    def describe(self) -> str:
        if result := self.message.block("tool_result"):
            return describe_result(not result.is_error)
        if (prompt := self._prompt()).startswith(_INTERRUPTED):
            return "interrupted by the person"
        return f"prompt: {prompt}" if prompt else "context for the model"

    def entry(self) -> Entry:
        if result := self.message.block("tool_result"):
            return self._placed(
                Entry("result", text_of(result.content), result.tool_use_id, not result.is_error)
            )
        if (prompt := self._prompt()).startswith(_INTERRUPTED):
            return self._placed(Entry("note"))
        return self._placed(
            Entry("prompt", prompt) if prompt else bookkeeping("\n".join(self.message.texts()))
        )

    def facts(self) -> tuple[Fact, ...]:
        if self.subagent or not (prompt := self._prompt()):
            return ()
        return (facts.Ended("cancelled") if prompt.startswith(_INTERRUPTED) else facts.Prompted(prompt),)


class Assistant(_MessageRow, tag="assistant"):
    """One block of a message. Each block repeats the usage of the whole message."""

    failed: bool | None = field(default=None, name="isApiErrorMessage")
    # A fork begins with copies of its parent's rows, which say where they came from.
    asked_in: str | None = field(default=None, name="requestSessionId")
    forked_from: Any = field(default=None, name="forkedFrom")

    def describe(self) -> str:
        if call := self.message.block("tool_use"):
            return describe_call(call.name, arguments_of(call.input))
        return "\n".join(self.message.texts()) or "thinking"

    def entry(self) -> Entry:
        text = "\n".join(self.message.texts())
        if call := self.message.block("tool_use"):
            delegates = call.name in SUBAGENT_TOOLS
            entry = Entry("call", text, call.id, arguments=arguments_of(call.input), delegates=delegates)
        elif self.failed:
            entry = Entry("note", text, ok=False)
        else:
            entry = Entry("said", text) if text.strip() else bookkeeping()
        return self._placed(entry)

    def facts(self) -> tuple[Fact, ...]:
        return (*self._activity(), *self._usage())

    def _activity(self) -> tuple[Fact, ...]:
        message, text = self.message, "\n".join(self.message.texts())
        if self.subagent:
            return ()
        if self.failed:
            return (facts.Erred(text), facts.TurnEnded(failed=True))
        if message.model == _NO_MODEL:
            return ()
        said = facts.Said(text) if text.strip() else facts.Working()
        goes_on = message.stop_reason in ("tool_use", "pause_turn") or message.block("tool_use") or not text
        # A stream's turn ends with its `result`.
        return (said,) if goes_on or self.session_id else (said, facts.TurnEnded())

    def _usage(self) -> tuple[Fact, ...]:
        message = self.message
        if self.forked_from or (self.asked_in and self.asked_in != self.session):
            return (facts.LogContext(forked=True),)
        if not message.usage or message.model == _NO_MODEL:
            return ()
        thread = f"{self.session} {self.subagent}"
        return (facts.Itemized(message.id or self.uuid, message.usage.usage(), message.model, thread),)


class System(_Row, tag="system"):
    quiet = True
    subtype: str = ""
    model: str = ""

    def describe(self) -> str:
        if self.subtype == "compact_boundary":
            return "the conversation was compacted"
        return "session started" if self.subtype == "init" else self.subtype.replace("_", " ") or self.type

    def entry(self) -> Entry:
        return Entry("note", minor=self.subtype != "compact_boundary")

    def facts(self) -> tuple[Fact, ...]:
        return (facts.LogContext(model=self.model),) if self.subtype == "init" else ()


class _Totals(_Row, kw_only=True):
    """The session's own totals, which include subagents, compaction and earlier processes."""

    quiet = True
    by_model: dict[str, ModelTokens] | None = field(default=None, name="modelUsage")

    def _stated(self, total: Usage, before: Usage) -> facts.Stated:
        models = self.by_model or {}
        model = max(models, key=lambda name: models[name].usage().tokens, default="")
        return facts.Stated(self.session, total, before, model.partition("[")[0])


def _sum(by_model: dict[str, ModelTokens] | None, usd: float | None = None) -> Usage:
    total = reduce(Usage.plus, (one.usage(one.usd) for one in (by_model or {}).values()), Usage())
    counts = (total.input_tokens, total.output_tokens, total.cache_read_tokens, total.cache_write_tokens)
    return Usage.of(*counts, total.usd if usd is None else usd)


class CostState(_Totals, tag="cost-state"):
    usd: float | None = field(default=None, name="totalCostUSD")

    def describe(self) -> str:
        return "the session's totals so far"

    def facts(self) -> tuple[Fact, ...]:
        return (self._stated(_sum(self.by_model, self.usd), Usage()),) if self.by_model else ()


class Result(_Totals, tag="result"):
    subtype: str = "success"
    is_error: bool = False
    result: Any = None
    total_cost_usd: float | None = None
    # Covers only the main thread's last turn.
    usage: Tokens | None = None
    model_usage_since_last_result: dict[str, ModelTokens] | None = None

    @property
    def failed(self) -> bool:
        return self.is_error or self.subtype != "success"

    @property
    def outcome(self) -> str:
        return "error" if self.failed and self.subtype == "success" else self.subtype

    def describe(self) -> str:
        return f"ended: {self.outcome}"

    def entry(self) -> Entry:
        return Entry("task", text_of(self.result) if self.failed else "", ok=not self.failed)

    def facts(self) -> tuple[Fact, ...]:
        usd, since = self.total_cost_usd, self.model_usage_since_last_result
        total = _sum(self.by_model, usd) if self.by_model else (self.usage or Tokens()).usage(usd)
        before = Usage() if since is None else total.minus(_sum(since))
        return (self._stated(total, before), facts.Ended(self.outcome, self.failed))


class Unread(UnreadRow):
    dialect = NAME


DIALECT = Dialect(NAME, User, Assistant, System, CostState, Result, unread=Unread)
