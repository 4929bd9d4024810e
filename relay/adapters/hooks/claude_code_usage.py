"""Counts a Claude Code session's tokens from its transcripts, since no hook reports any."""

import os
from glob import escape, glob
from typing import Any

import msgspec
from msgspec import Struct

from relay.adapters.hooks.transcripts import new_lines, total_line
from relay.core.log_totals import excess, greater
from relay.dialects import facts
from relay.dialects.decoding import decode_lines
from relay.dialects.facts import Usage
from relay.dialects.logs.claude_code import NAME, Assistant, CostState

ERROR_CHARS_MAX = 1000


class _Latest(Struct, array_like=True):
    """A file's newest message. Each of a message's rows repeats the usage of the whole message."""

    message: str = ""
    usage: Usage = Usage()


class _Count(Struct):
    offsets: dict[str, int] = {}
    latest: dict[str, _Latest] = {}
    # By model: the sum of the messages, and Claude Code's own total, which it writes when it exits.
    summed: dict[str, Usage] = {}
    stated: dict[str, Usage] = {}
    forked: bool = False
    # Why the main conversation's latest model call failed, if it did.
    error: str = ""

    def totals(self) -> dict[str, Usage]:
        models = self.summed | self.stated
        return {m: greater(self.summed.get(m, Usage()), self.stated.get(m, Usage())) for m in models}


def new_totals(transcript: str, state: dict[str, Any], partial: bool) -> list[bytes]:
    """Read the transcripts' new rows, and return a usage line for each model whose total has changed."""
    count = msgspec.convert(state.get("usage", {}), _Count)
    before = count.totals()
    subagents = os.path.join(escape(transcript.removesuffix(".jsonl")), "subagents", "**", "agent-*.jsonl")
    for path in (transcript, *glob(subagents, recursive=True)):
        latest = count.latest.setdefault(os.path.basename(path), _Latest())
        for line in new_lines(path, count.offsets):
            if b'sage":' in line:
                _take(decode_lines([line], NAME)[0], latest, count)
    state["usage"] = msgspec.to_builtins(count)
    grown = {model: usage for model, usage in count.totals().items() if usage != before.get(model)}
    return [total_line(model, usage, partial=partial) for model, usage in grown.items()]


def last_error(state: dict[str, Any]) -> str:
    """Return why the latest model call failed, or "", as of the latest call of `new_totals`."""
    return msgspec.convert(state.get("usage", {}), _Count).error


def _take(row: object, latest: _Latest, count: _Count) -> None:
    # A fork's own total includes its parent's usage.
    if isinstance(row, CostState) and not count.forked:
        count.stated = {}
        for name, tokens in (row.by_model or {}).items():
            # Leave out the cost, which would go stale while a resumed session goes on.
            model = name.partition("[")[0]
            count.stated[model] = count.stated.get(model, Usage()).plus(tokens.usage())
    if isinstance(row, Assistant) and not row.subagent:
        count.error = row.describe()[:ERROR_CHARS_MAX] if row.failed else ""
    for fact in row.facts() if isinstance(row, Assistant) else ():
        if isinstance(fact, facts.LogContext):
            count.forked |= fact.forked
        elif isinstance(fact, facts.Itemized):
            counted = latest.usage if latest.message == fact.key else Usage()
            count.summed[fact.model] = count.summed.get(fact.model, Usage()).plus(excess(fact.usage, counted))
            latest.message, latest.usage = fact.key, greater(fact.usage, counted)
