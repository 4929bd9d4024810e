"""OpenCode's events, as its plugins get them. The relay's plugin reports hook calls in the same form."""

import re
from typing import Any

from msgspec import Struct, field

from relay.dialects import facts
from relay.dialects.base import Entry, Event, describe_call, describe_verdict
from relay.dialects.dialect import Dialect
from relay.dialects.facts import Fact

# Any other name belongs to a tool of an MCP server or a plugin.
_CATEGORIES = {
    "bash": "command",
    **dict.fromkeys(("edit", "write", "apply_patch"), "write"),
    **dict.fromkeys(("webfetch", "websearch"), "network"),
    **dict.fromkeys(("read", "glob", "grep", "list", "lsp", "skill", "task", "todowrite", "question"), ""),
    **dict.fromkeys(("external_directory", "doom_loop"), ""),
}
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(?=\n|$)', re.DOTALL)


def category_of(tool: str) -> str:
    return _CATEGORIES.get(tool, "mcp")


def permission_of(tool: str) -> str:
    """The name under which OpenCode's settings know a tool."""
    return "edit" if category_of(tool) == "write" else tool


class About(Struct, rename={"session": "sessionID"}, kw_only=True):
    session: str = ""


class OpenCodeEvent(Event, tag_field="type", kw_only=True):
    """Only `properties` is OpenCode's.

    `task` is a subagent's session, and `parent` the call that began it.
    """

    dialect = "opencode"
    task: str = ""
    parent: str = ""

    def _entry(self, entry: Entry) -> Entry:
        entry.task, entry.parent = self.task, self.parent
        return entry


class Tokens(Struct):
    """`input` excludes cached tokens, and `output` excludes reasoning."""

    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: dict[str, int] = {}

    def usage(self, cost: float) -> facts.Usage:
        read, write = self.cache.get("read", 0), self.cache.get("write", 0)
        # OpenCode reports a cost of 0 for a model whose price it does not know.
        return facts.Usage.of(
            self.input + read + write, self.output + self.reasoning, read, write, cost or None
        )


class ToolState(Struct):
    status: str = ""
    output: str = ""
    error: str = ""
    metadata: dict[str, Any] = {}


class Part(Struct, rename={"call": "callID"}):
    """A piece of a message: `text`, a `tool`'s call, the `step-finish` of one model call, and others."""

    type: str
    id: str = ""
    text: str = ""
    synthetic: bool = False
    metadata: dict[str, Any] = {}
    tool: str = ""
    call: str = ""
    state: ToolState = field(default_factory=ToolState)
    tokens: Tokens = field(default_factory=Tokens)
    cost: float = 0


class NewMessage(About):
    parts: list[Part] = []
    # The message's metadata, such as its `agent` and `model`.
    message: dict[str, Any] = {}


class ChatMessage(OpenCodeEvent, tag="chat.message"):
    properties: NewMessage
    unattended: bool = False

    @property
    def text(self) -> str:
        """The prompt. It is empty if OpenCode wrote the message, as when a background task has ended."""
        parts = self.properties.parts
        text = "\n".join(part.text for part in parts if part.type == "text" and not part.synthetic)
        # `opencode run` puts quotes around an argument that has a space.
        if self.unattended and (quoted := _QUOTED.match(text)):
            return quoted[1].replace('\\"', '"') + text[quoted.end() :]
        return text

    def describe(self) -> str:
        return f"prompt: {self.text}" if self.text else "OpenCode prompts the model"

    def entry(self) -> Entry:
        return self._entry(Entry("prompt", self.text) if self.text else Entry("note", minor=True))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Prompted(self.text) if self.text and not self.task else facts.Working(),)


class Call(About, rename={"call": "callID"}):
    tool: str
    call: str = ""
    args: dict[str, Any] = {}
    # The MCP server whose name prefixes the tool's. The plugin adds this.
    server: str = ""

    @property
    def name(self) -> str:
        """The tool's name as rules match it."""
        if self.server and category_of(self.tool) == "mcp":
            return facts.mcp_tool(self.server, self.tool.removeprefix(f"{self.server}_"))
        return self.tool


def asked_for(id: str, permission: str, call: Call) -> facts.Asked:
    """Build a request. A call may need its tool's permission, and others such as `external_directory`."""
    if permission == permission_of(call.tool):
        return facts.Asked(id, call.name, input=call.args, category=category_of(call.tool), kind=permission)
    # The extra `tool` field also keeps a rule for the command from allowing this permission.
    shown = call.args | {"tool": call.tool}
    return facts.Asked(id, permission, input=shown, category=category_of(permission), kind=call.tool)


class ToolExecuteBefore(OpenCodeEvent, tag="tool.execute.before"):
    properties: Call

    def describe(self) -> str:
        return describe_call(self.properties.tool, self.properties.args)

    def entry(self) -> Entry:
        call = self.properties
        return self._entry(Entry("call", key=call.call, arguments=call.args, delegates=call.tool == "task"))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Working(),)


class OnePart(About):
    part: Part


class PartUpdated(OpenCodeEvent, tag="message.part.updated"):
    """The adapter sends a part only once it is complete."""

    properties: OnePart
    model: str = ""

    def describe(self) -> str:
        part = self.properties.part
        if part.type == "step-finish":
            usage = part.tokens.usage(part.cost)
            return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        if part.type == "tool":
            return f"{part.tool} {'failed' if self._failed else 'finished'}"
        return part.text or part.type

    @property
    def _failed(self) -> bool:
        state = self.properties.part.state
        return state.status == "error" or bool(state.metadata.get("exit"))

    def entry(self) -> Entry:
        part = self.properties.part
        if part.type == "tool":
            return self._entry(
                Entry("result", part.state.error or part.state.output, part.call, not self._failed)
            )
        return self._entry(Entry("said", part.text) if part.type == "text" else Entry("note", minor=True))

    def facts(self) -> tuple[Fact, ...]:
        part = self.properties.part
        if part.type == "step-finish":
            # OpenCode reports nothing of the model call that writes a session's title.
            return (facts.Counted(part.id, part.tokens.usage(part.cost), self.model, partial=True),)
        return (facts.Said(part.text),) if part.type == "text" and not self.task else ()


class Permission(About):
    id: str
    permission: str
    patterns: list[str] = []
    metadata: dict[str, Any] = {}


class PermissionAsked(OpenCodeEvent, tag="permission.asked"):
    """OpenCode's request leaves out the call's arguments, so the adapter adds `call` where it knows them."""

    properties: Permission
    call: Call | None = None
    caveat: str = ""
    directory: Any = None

    def _asked(self) -> facts.Asked:
        request = self.properties
        if self.call:
            asked = asked_for(request.id, request.permission, self.call)
        else:
            shown = request.metadata | {"patterns": request.patterns}
            asked = facts.Asked(request.id, request.permission, input=shown, cut=True)
            asked.category = category_of(request.permission)
        asked.subagent, asked.caveat = self.task, self.caveat
        asked.directory = facts.directory_of(self.directory)
        return asked

    def describe(self) -> str:
        asked = self._asked()
        return f"asks to run {describe_call(asked.tool, asked.input)}"

    def entry(self) -> Entry:
        return self._entry(Entry("approval"))

    def facts(self) -> tuple[Fact, ...]:
        return (self._asked(),)


class Reply(About, rename={"request": "requestID"}):
    request: str
    reply: str = ""
    answers: list[list[str]] = []


class Replied(OpenCodeEvent):
    """A reply to a request. `by` is empty if it came from the relay."""

    properties: Reply
    by: str = ""

    @property
    def allowed(self) -> bool:
        return self.properties.reply in ("once", "always")

    def describe(self) -> str:
        return describe_verdict(self.allowed) + (f" by {self.by}" if self.by else "")

    def entry(self) -> Entry:
        answers = "\n".join(", ".join(answer) for answer in self.properties.answers)
        return self._entry(Entry("approval", answers, ok=self.allowed))

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Settled(self.properties.request, self.allowed, by=self.by),)


class PermissionReplied(Replied, tag="permission.replied"):
    pass


class QuestionReplied(Replied, tag="question.replied"):
    @property
    def allowed(self) -> bool:
        return True


class QuestionRejected(Replied, tag="question.rejected"):
    pass


class Failure(Struct):
    name: str = "an error"
    data: dict[str, Any] = {}


class OneFailure(About):
    error: Failure = field(default_factory=Failure)


class SessionError(OpenCodeEvent, tag="session.error"):
    properties: OneFailure

    @property
    def interrupted(self) -> bool:
        return self.properties.error.name == "MessageAbortedError"

    def describe(self) -> str:
        error = self.properties.error
        return (
            "interrupted" if self.interrupted else f"{error.name}: {error.data.get('message', 'no message')}"
        )

    def entry(self) -> Entry:
        return self._entry(Entry("note", self.describe(), ok=None if self.interrupted else False))

    def facts(self) -> tuple[Fact, ...]:
        return () if self.interrupted or self.task else (facts.Erred(self.describe()),)


class Status(About):
    # Its `type` is `busy`, `retry` or `idle`.
    status: dict[str, Any] = {}


class SessionStatus(OpenCodeEvent, tag="session.status"):
    """The adapter holds back a session's `idle` status while any of its subagents works."""

    properties: Status
    failed: bool = False

    @property
    def idle(self) -> bool:
        return self.properties.status.get("type") == "idle"

    def describe(self) -> str:
        if self.task:
            return "subagent finished" if self.idle else "subagent started"
        return "working" if not self.idle else "turn failed" if self.failed else "turn ended"

    def entry(self) -> Entry:
        ok = False if self.failed else None
        if self.task:
            return self._entry(Entry("stage", key=self.task, ok=ok, opens=not self.idle))
        return Entry("note", ok=ok, minor=not self.failed)

    def facts(self) -> tuple[Fact, ...]:
        if not self.idle:
            return (facts.Working(),)
        stopped = facts.TaskStopped(self.task)
        return (stopped,) if self.task else (facts.TurnEnded(self.failed), stopped)


class Disposed(OpenCodeEvent, tag="server.instance.disposed"):
    """OpenCode has closed the session, as when it exits."""

    interrupted: bool = False

    def describe(self) -> str:
        return "session ended"

    def entry(self) -> Entry:
        return Entry("task")

    def facts(self) -> tuple[Fact, ...]:
        return (facts.Ended("cancelled") if self.interrupted else facts.Ended(None, assumed=True),)


DIALECT = Dialect(
    "opencode",
    *(ChatMessage, ToolExecuteBefore, PartUpdated, SessionError, SessionStatus, Disposed),
    *(PermissionAsked, PermissionReplied, QuestionReplied, QuestionRejected),
)
