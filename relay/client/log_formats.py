"""Recognises from a file's first lines which agent wrote it, and for which session."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from relay import wire
from relay.dialects.base import Event, Other
from relay.dialects.decoding import decode_lines
from relay.dialects.logs import claude_code, codex, gemini, opencode

HARNESSES = {
    claude_code.NAME: "claude-code",
    codex.NAME: "codex",
    gemini.NAME: "gemini",
    opencode.NAME: "opencode",
}
OPENING_LINES_MAX = 200
# Row types that open a Claude Code transcript, before its first message.
_TRANSCRIPT_OPENINGS = ("api-request-route", "queue-operation", "permission-mode", "file-history-snapshot")
_OPENCODE_PARTS = ("step_start", "step_finish", "text", "tool_use", "reasoning")


class Log(Struct):
    dialect: str
    # For a subagent's file, this is its parent's session.
    session: str = ""
    directory: str = ""
    started_at: str = ""
    subagent: bool = False

    @property
    def harness(self) -> str:
        return HARNESSES[self.dialect]


class Marks(Struct):
    """The fields that give a line's type, time and session, in any of the log formats."""

    type: Any = None
    timestamp: Any = None
    session_id: Any = None
    sessionId: Any = None
    sessionID: Any = None
    thread_id: Any = None

    @property
    def session(self) -> str:
        return _text(self.session_id or self.sessionId or self.sessionID or self.thread_id)

    @property
    def at(self) -> str:
        return _text(self.timestamp)


_decode_marks = msgspec.json.Decoder(Marks, float_hook=float).decode
_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode


def marks_of(line: bytes) -> Marks:
    try:
        return _decode_marks(wire.as_stored(line))
    except (msgspec.DecodeError, RecursionError):
        return Marks()


def recognise(lines: Iterable[bytes], declared: str = "") -> Log | None:
    """Return the log that these lines begin, or None. `declared` is a dialect or an agent's name."""
    log = Log(declared) if declared in HARNESSES else None
    for line in islice(lines, OPENING_LINES_MAX):
        try:
            row = _decode_object(wire.as_stored(line))
        except (msgspec.DecodeError, RecursionError):
            continue
        if not log and _is_of_other_dialect(decode_lines([line])[0]):
            return None
        if not (log := log or (Log(dialect) if (dialect := _dialect_of(row)) else None)):
            continue
        if _learn(log, row, marks_of(line)):
            break
    return log if log and declared in ("", log.dialect, log.harness) else None


def is_foreign(lines: list[bytes]) -> bool:
    """Whether the lines come from an unknown harness, so that guessing a dialect would reject some."""
    known = unknown = misfits = 0
    for line, event in zip(lines, decode_lines(list(lines)), strict=True):
        if isinstance(event, Event):
            known += _is_of_other_dialect(event) and event.dialect != "relay"
            unknown += isinstance(event, Other)
        elif name := _text(marks_of(line).type):
            # A broken request must be rejected: stored as `other`, it would wait for ever and nobody would
            # know.
            if name.startswith(("relay.", "approval_")):
                return False
            misfits += 1
    return misfits > 0 and misfits + unknown > known


def _is_of_other_dialect(event: object) -> bool:
    return isinstance(event, Event) and not isinstance(event, Other)


def _dialect_of(row: dict[str, Any]) -> str:
    match row:
        case {"type": "session_meta", "payload": {"id": str()}} | {
            "type": "thread.started",
            "thread_id": str(),
        }:
            return codex.NAME
        case {"type": "init", "session_id": str(), "model": str(), "timestamp": str()}:
            return gemini.NAME
        case {"type": kind, "sessionID": str(), "part": dict()} if kind in _OPENCODE_PARTS:
            return opencode.NAME
        case {"type": "error", "sessionID": str(), "timestamp": int(), "error": dict()}:
            return opencode.NAME
        case {"type": "user" | "assistant", "message": {"content": _}} if {
            "sessionId",
            "session_id",
        } & row.keys():
            return claude_code.NAME
        case {"type": "system", "subtype": str(), "session_id": str()}:
            return claude_code.NAME
        case {"type": "result", "session_id": str(), "total_cost_usd": _}:
            return claude_code.NAME
        case {"type": kind} if kind in _TRANSCRIPT_OPENINGS:
            return claude_code.NAME
    return ""


def _learn(log: Log, row: dict[str, Any], marks: Marks) -> bool:
    """Fill in `log` from one row, and return whether it is now complete."""
    log.started_at = log.started_at or marks.at
    match row:
        case {"type": "session_meta", "payload": {"id": str(thread)} as meta}:
            log.session = _text(meta.get("session_id")) or _parent_of(meta) or thread
            log.directory, log.subagent = _text(meta.get("cwd")), log.session != thread
            return True
    log.session, log.directory = log.session or marks.session, _text(row.get("cwd"))
    log.subagent |= row.get("isSidechain") is True
    return bool(log.session and (log.directory or log.dialect != claude_code.NAME))


def _parent_of(meta: dict[str, Any]) -> str:
    """Return a subagent's parent thread, for older Codex logs that do not name the session."""
    match meta:
        case {"source": {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}}:
            return parent
    return ""


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
