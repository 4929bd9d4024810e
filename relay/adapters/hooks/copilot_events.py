"""Reads text and tokens from Copilot CLI's log of a session, which covers its subagents too."""

import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from relay.adapters.hooks.harness import relay_line
from relay.adapters.hooks.transcripts import Totals, new_rows
from relay.dialects.facts import Usage

# Copilot writes its rows about a tenth of a second late.
LATE_SECONDS_MAX = 1.0
LOOK_SECONDS = 0.02


class _Tokens(Struct, rename="camel"):
    """`input_tokens` includes cached tokens."""

    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class _Data(Struct):
    content: Any = None
    usage: _Tokens | None = None


class _Row(Struct, rename="camel"):
    type: str
    timestamp: datetime
    agent_id: str = ""
    data: _Data = field(default_factory=_Data)


def new_lines(session: str, environ: Mapping[str, str], state: dict[str, Any], until: float) -> list[bytes]:
    """Return lines for the log's new rows, after a brief wait for it to reach the time `until`."""
    home = environ.get("COPILOT_HOME") or os.path.expanduser("~/.copilot")
    path = os.path.join(home, "session-state", session, "events.jsonl")
    # Skip the text found on the first read: for a resumed session, the journal has it already.
    is_news, offsets = "offsets" in state, state.setdefault("offsets", {})
    totals, lines, deadline = Totals(state), [], time.monotonic() + LATE_SECONDS_MAX
    while True:
        for row in new_rows(path, offsets, _Row):
            lines += _take(row, totals)
            state["read_until"] = row.timestamp.timestamp()
        if state.get("read_until", 0) >= until or time.monotonic() > deadline:
            return totals.lines(partial=False) + (lines if is_news else [])
        time.sleep(LOOK_SECONDS)


def _take(row: _Row, totals: Totals) -> list[bytes]:
    if row.type == "session.usage_record" and (used := row.data.usage):
        cached = used.cache_read_tokens, used.cache_write_tokens
        totals.add(used.model, Usage.of(used.input_tokens, used.output_tokens, *cached))
    elif row.type == "assistant.message" and isinstance(text := row.data.content, str) and text.strip():
        return [relay_line("said", text=text, task=row.agent_id)]
    elif row.type == "abort" and not row.agent_id:
        # No hook fires when the person presses Esc.
        return [relay_line("turn_ended")]
    return []
