"""Reads Gemini CLI's chat logs of a session and its subagents, for text, tokens and who makes a call."""

import os
from glob import escape, glob
from typing import Any

import msgspec
from msgspec import Struct

from relay import wire
from relay.adapters.hooks.harness import relay_line
from relay.adapters.hooks.transcripts import Totals, new_rows
from relay.dialects.facts import Usage


class _Tokens(Struct):
    input: int = 0
    output: int = 0
    cached: int = 0
    thoughts: int = 0
    tool: int = 0


class _Call(Struct):
    name: str
    args: Any = None
    status: str = ""


class _Message(Struct, rename="camel"):
    """A message in the log, which is written again whenever one of its calls makes progress."""

    id: str
    timestamp: str
    type: str
    content: Any = None
    model: str = ""
    tokens: _Tokens | None = None
    tool_calls: list[_Call] = []


class _Latest(Struct):
    """The newest message of one log."""

    id: str = ""
    timestamp: str = ""
    counted: bool = False
    # The name of each call that has not finished, and a digest of its input.
    calls: list[tuple[str, str]] = []


class Chats:
    def __init__(self, transcript: str, session: str, state: dict[str, Any]) -> None:
        self._state = state
        below = glob(os.path.join(escape(os.path.dirname(transcript)), escape(session), "*.jsonl"))
        # By the id of the subagent.
        self._paths = {"": transcript} | {
            os.path.basename(path).removesuffix(".jsonl"): path for path in below
        }
        self._latest = msgspec.convert(state.get("latest", {}), dict[str, _Latest])

    def new_lines(self) -> list[bytes]:
        # Skip the text found on the first read: for a resumed session, the journal has it already.
        is_news, totals, lines = "offsets" in self._state, Totals(self._state), []
        for subagent, path in self._paths.items():
            for message in new_rows(path, self._state.setdefault("offsets", {}), _Message):
                lines += self._take(message, subagent, totals)
        self._state["latest"] = msgspec.to_builtins(self._latest)
        # The logs omit the model calls that choose a model, compress the chat or look for loops.
        return totals.lines(partial=True) + (lines if is_news else [])

    def _take(self, message: _Message, subagent: str, totals: Totals) -> list[bytes]:
        latest, text = self._latest.get(subagent, _Latest()), message.content
        if message.type != "gemini":
            return [] if subagent else _turn_end(message)
        if is_new := message.id != latest.id:
            if message.timestamp < latest.timestamp:
                return []
            latest = self._latest[subagent] = _Latest(message.id, message.timestamp)
        if (used := message.tokens) and not latest.counted:
            totals.add(
                message.model, Usage.of(used.input + used.tool, used.output + used.thoughts, used.cached)
            )
            latest.counted = True
        waiting = [
            call for call in message.tool_calls if call.status not in ("success", "error", "cancelled")
        ]
        latest.calls = [(call.name, _digest(call.args)) for call in waiting]
        speaks = is_new and isinstance(text, str) and text.strip()
        return [relay_line("said", text=text, task=subagent)] if speaks else []

    def caller_of(self, tool: str, input: object) -> str:
        """Return the subagent that makes this call, or "". The input may differ from the logged one."""
        digest = _digest(input)
        callers = [
            (other != digest, subagent)
            for subagent, latest in self._latest.items()
            for name, other in latest.calls
            if name == tool
        ]
        return min(callers)[1] if callers else ""


def _turn_end(message: _Message) -> list[bytes]:
    """Detect a turn that ended on an API error or on Esc, which no hook reports."""
    if message.type == "error" and str(message.content).startswith("[API Error"):
        return [relay_line("turn_ended", failed=True, error=str(message.content))]
    return [relay_line("turn_ended")] if message.content == "Request cancelled." else []


def _digest(input: object) -> str:
    return str(wire.line_digest(msgspec.json.encode(input, order="sorted")))
