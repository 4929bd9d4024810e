"""One OpenCode session and its subagents, as one run: publishes events, and applies cancels and messages."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from relay import wire
from relay.adapters.opencode.permissions import Rule, will_ask
from relay.adapters.opencode.plugin import Hello, Line, Plugin
from relay.adapters.opencode.requests import Requests, words_for
from relay.client import naming
from relay.client.address import Address
from relay.client.publisher import AsyncPublisher
from relay.client.sender import answer_to
from relay.dialects import opencode

# How long OpenCode gets to accept one message before the next is posted.
MESSAGE_SECONDS_MAX = 30.0
# The metadata key that carries a relay message's seq, so that it is recognised when OpenCode reports it.
MESSAGE_MARK = "relay_message"

Shape = TypeVar("Shape")


@dataclass(eq=False)
class Session:
    id: str
    # For a subagent: the session, and the call there, that started it.
    parent: str = ""
    call: str = ""
    # OpenCode's rules for this session alone.
    rules: list[Rule] = field(default_factory=list)
    busy: bool = False
    # How its latest turn went.
    failed: bool = False
    interrupted: bool = False
    # The latest prompt's `agent` and `model`, and the model that answers now.
    prompt: Line = field(default_factory=dict)
    model: str = ""

    @property
    def place(self) -> Line:
        return {"task": self.id, "parent": self.call} if self.parent else {}


class Run:
    def __init__(
        self,
        root: Session,
        plugin: Plugin,
        hello: Hello,
        address: Address,
        rules: dict[str, list[Rule]],
        timeout: float,
    ) -> None:
        self._root = root
        self._plugin = plugin
        self._hello = hello
        self._rules = rules
        self._timeout = timeout
        self._working: set[Session] = set()
        # The line that ends the turn. It is held while subagents work, and may have to be sent again.
        self._idle: Line | None = None
        self._said_idle = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._messages: dict[int, wire.Told] = {}
        self._message_taken = asyncio.Event()
        loop = asyncio.get_running_loop()

        def on_cancel(_: wire.Cancelled) -> None:
            loop.call_soon_threadsafe(self._stop_if_cancelled)

        self._publisher = AsyncPublisher(
            naming.as_run_id(root.id),
            url=address,
            harness="opencode",
            dialect="opencode",
            directory=hello.directory,
            on_cancel=on_cancel,
            takes_messages=True,
            mask_keys=True,
        )
        self._requests = Requests(self._publisher, plugin, hello)
        reads = (
            "before its next step" if hello.unattended else "before its next step, or at once if it is idle"
        )
        attached = {"stays": True, "reads_messages": f"OpenCode reads a message {reads}."}
        self._publisher.publish({"type": "relay.attached"} | attached)
        self._start(self._pass_on_messages())

    @property
    def busy(self) -> bool:
        return bool(self._working)

    def take(self, line: Line, session: Session) -> None:
        line |= session.place
        match line["type"]:
            case "chat.message":
                self._on_prompt(line, session)
            case "message.updated":
                session.model = line["properties"]["info"].get("modelID", session.model)
            case "tool.execute.before":
                self._on_call(line, session)
            case "message.part.updated":
                self._on_part(line, session)
            case "permission.asked" | "question.asked":
                self._requests.on_asked(line)
            case "permission.replied" | "question.replied" | "question.rejected":
                # Under `opencode run`, a rejection is automatic, and ends the turn with its work undone.
                session.failed |= self._hello.rejects and line["properties"].get("reply") == "reject"
                self._requests.on_replied(line)
            case "session.error":
                session.interrupted = _read(line, opencode.SessionError).interrupted
                session.failed = not session.interrupted
                self._publish(line)
            case "session.status":
                self._on_status(line, session)

    def end(self) -> None:
        interrupted = self._root.busy or self._root.interrupted
        self._publisher.publish({"type": "server.instance.disposed", "interrupted": interrupted})

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._requests.withdraw()
        await self._publisher.close()

    def _publish(self, line: Line) -> None:
        self._said_idle = False
        self._publisher.publish(line)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _on_prompt(self, line: Line, session: Session) -> None:
        line["unattended"] = self._hello.unattended
        prompt = _read(line, opencode.ChatMessage)
        session.prompt = prompt.properties.message
        marks = [part.metadata.get(MESSAGE_MARK) for part in prompt.properties.parts]
        if told := next((told for seq, told in self._messages.items() if seq in marks), None):
            self._publisher.confirm_message(self._messages.pop(told.seq))
            self._message_taken.set()
        elif prompt.text and session is self._root:
            self._said_idle = False
            self._publisher.publish_prompt(line)
        else:
            self._publish(line)

    def _on_call(self, line: Line, session: Session) -> None:
        call, number = _read(line, opencode.ToolExecuteBefore).properties, line.pop("number")
        self._publish(line)
        if cancel := self._publisher.cancelled:
            self._plugin.release(number, refusal=words_for(answer_to(cancel)))
            self._stop_if_cancelled()
        elif asked := self._predict_permissions(call, session):
            self._start(self._requests.ask_first(call, asked, number, line.get("task", ""), self._timeout))
        else:
            self._plugin.release(number)

    def _predict_permissions(self, call: opencode.Call, session: Session) -> list[str]:
        if (rules := self._rules.get(session.prompt.get("agent", ""))) is None:
            return []
        hello = self._hello
        return will_ask(rules + session.rules, call.tool, call.args, hello.directory, hello.worktree)

    def _on_part(self, line: Line, session: Session) -> None:
        part = _read(line, opencode.PartUpdated).properties.part
        if part.type != "tool":
            self._publish(line | {"model": session.model})
        elif part.state.status in ("completed", "error"):
            self._requests.withdraw(session.id, part.call)
            # Drop two large fields: the files that the call read, and a second copy of its output.
            line["properties"]["part"]["state"].pop("attachments", None)
            line["properties"]["part"]["state"].get("metadata", {}).pop("output", None)
            self._publish(line)

    def _on_status(self, line: Line, session: Session) -> None:
        was_busy, session.busy = session.busy, not _read(line, opencode.SessionStatus).idle
        if session.busy:
            session.failed = session.interrupted = False
            self._working.add(session)
            if not was_busy:
                self._publish(line)
                self._stop_if_cancelled()
            return
        self._working.discard(session)
        self._requests.withdraw(session.id)
        if session is self._root:
            self._idle = line
        elif was_busy:
            self._publish(line | {"failed": session.failed})
        # After an error OpenCode reports idle twice, with its last text in between.
        if self._idle and not self._working and not self._said_idle:
            self._publish(self._idle | {"failed": self._root.failed})
            self._said_idle = True

    def _stop_if_cancelled(self) -> None:
        if (cancel := self._publisher.cancelled) and self._working:
            # Reject these first, or their dialogs would stay on the screen.
            self._requests.reject_all()
            self._plugin.post(f"/session/{self._root.id}/abort")
            self._plugin.post(
                "/tui/show-toast", {"message": words_for(answer_to(cancel)), "variant": "warning"}
            )

    async def _pass_on_messages(self) -> None:
        while told := await self._publisher.receive_message(confirm=False):
            # `opencode run` is about to exit, and would cut a new turn short.
            if self._hello.unattended and self._idle:
                return
            self._messages = {told.seq: told}
            self._message_taken.clear()
            # Repeat the agent and model, or OpenCode would use its defaults: a planning agent would start to
            # build.
            model = self._root.prompt.get("model", {})
            same = {"agent": self._root.prompt.get("agent"), "model": model, "variant": model.get("variant")}
            part = {"type": "text", "text": told.text, "metadata": {MESSAGE_MARK: told.seq}}
            body = {name: value for name, value in same.items() if value} | {"parts": [part]}
            self._plugin.post(f"/session/{self._root.id}/prompt_async", body)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._message_taken.wait(), MESSAGE_SECONDS_MAX)


def _read(line: Line, shape: type[Shape]) -> Shape:
    return msgspec.convert(line, shape)
