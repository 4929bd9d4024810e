"""A run's calls and questions that wait for a person. OpenCode takes the first reply, and reports it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from relay.adapters import refusals
from relay.adapters.opencode.plugin import Hello, Line, Plugin
from relay.adapters.questions import questions_in
from relay.adapters.request_lines import request_for
from relay.client import naming
from relay.client.publisher import AsyncPublisher
from relay.client.requests import Answer
from relay.dialects import opencode

# How long a call under `opencode run` waits for the relay to acknowledge its request.
PATIENCE_SECONDS = 5.0
# Paths are not editable: permission to leave the project was given for the path that the model named.
_EDITABLE = ("command", "url", "query", "content", "newString", "prompt")
_DENIES_ALL = "OpenCode takes a denial for all of this session's waiting calls, and then ends its turn."


@dataclass
class _Open:
    session: str
    call: str
    # The request's URL on OpenCode's server.
    url: str
    answer: asyncio.Future[Answer]
    # The relay's reply, in the form in which OpenCode reports replies.
    replied: object = None


class Requests:
    def __init__(self, publisher: AsyncPublisher, plugin: Plugin, hello: Hello) -> None:
        self._publisher = publisher
        self._plugin = plugin
        self._hello = hello
        self._open: dict[str, _Open] = {}

    def on_asked(self, line: Line) -> None:
        if self._hello.unattended:
            # `opencode run` has answered it already, so a decision could have no effect.
            return
        asked, kind = line["properties"], line["type"].partition(".")[0]
        if kind == "question":
            line = _as_question(line)
        else:
            line["directory"] = self._hello.directory
            if any(other.session == asked["sessionID"] for other in self._open.values()):
                line["caveat"] = _DENIES_ALL
        answer = asyncio.wrap_future(self._publisher.ask(line))
        call = asked.get("tool", {}).get("callID", "")
        self._open[asked["id"]] = request = _Open(asked["sessionID"], call, f"/{kind}/{asked['id']}", answer)
        answer.add_done_callback(lambda _: self._reply(request))

    def on_replied(self, line: Line) -> None:
        reply = line["properties"]
        if request := self._open.pop(reply["requestID"], None):
            request.answer.cancel()
            ours = request.replied == reply.get("answers", reply.get("reply", "reject"))
            self._publisher.publish(line | {"by": "" if ours else "the terminal"})

    def withdraw(self, session: str | None = None, call: str | None = None) -> None:
        """Withdraw the matching requests. OpenCode sends no reply for a call that it interrupts."""
        for id, request in list(self._open.items()):
            if session in (None, request.session) and call in (None, request.call):
                del self._open[id]
                request.answer.cancel()
                self._publisher.settle(id, None, by="OpenCode")

    def reject_all(self) -> None:
        for request in self._open.values():
            if request.replied is None:
                self._reject(request, "")

    async def ask_first(
        self, call: opencode.Call, permissions: list[str], number: int, task: str, timeout: float
    ) -> None:
        """For `opencode run`: hold a call until the relay has answered for each permission that it needs."""
        for permission in permissions:
            if not (answer := await self._ask_for(permission, call, task, timeout)):
                # With no decision the call is left to OpenCode, which rejects it.
                self._plugin.release(number, refusal=words_for(answer) if _is_final(answer) else "")
                return
        self._plugin.release(number, allowed=permissions, changes=answer.changes)

    async def _ask_for(self, permission: str, call: opencode.Call, task: str, timeout: float) -> Answer:
        asked = opencode.asked_for(naming.new_id("call"), permission, call)
        asked.subagent, asked.directory = task, self._hello.directory
        if asked.tool == call.name:
            asked.editable = [name for name in _EDITABLE if isinstance(call.args.get(name), str)]
        future, answer = self._publisher.ask(request_for(asked)), Answer(False, "timeout")
        try:
            if await self._publisher.flush(PATIENCE_SECONDS) or future.done():
                with suppress(TimeoutError):
                    answer = await asyncio.wait_for(asyncio.wrap_future(future), timeout)
            return answer
        finally:
            future.cancel()
            if _is_final(answer):
                self._publisher.settle(asked.id, answer.allowed)
            elif answer.how != "abandoned":
                self._publisher.settle(asked.id, False, by="the plugin")

    def _reply(self, request: _Open) -> None:
        """Post the decision. Without one, the terminal's dialog stays open. `Run` handles a cancel."""
        if request.answer.cancelled() or request.replied is not None:
            return
        if not (answer := request.answer.result()).decided:
            return
        if not answer:
            self._reject(request, words_for(answer))
        elif request.url.startswith("/question"):
            request.replied = answer.answers
            self._plugin.post(f"{request.url}/reply", {"answers": answer.answers})
        else:
            # Never `always`, which would hold for OpenCode's other sessions too.
            request.replied = "once"
            self._plugin.post(f"{request.url}/reply", {"reply": "once"})

    def _reject(self, request: _Open, words: str) -> None:
        """Reject a request. Given `words`, the model reads them and goes on. Otherwise its turn ends."""
        request.replied = "reject"
        if request.url.startswith("/question"):
            self._plugin.post(f"{request.url}/reject")
        else:
            self._plugin.post(
                f"{request.url}/reply", {"reply": "reject"} | ({"message": words} if words else {})
            )


def _as_question(line: Line) -> Line:
    return {
        "type": "relay.question_asked",
        "id": line["properties"]["id"],
        "questions": questions_in(line["properties"]),
        "subagent": line.get("task", ""),
        "caveat": "Declining ends OpenCode's turn, and the model gets no note.",
    }


def _is_final(answer: Answer) -> bool:
    return answer.decided or answer.how == "cancelled"


def words_for(answer: Answer) -> str:
    words = refusals.cancellation if answer.how == "cancelled" else refusals.denial
    return words(answer.by, answer.note)
