"""Counts a Claude Code session's tokens from its transcripts, since no hook reports any."""

import os
from contextlib import suppress
from glob import escape, glob
from typing import Any

import msgspec
from msgspec import Struct

from relay.adapters.hooks.harness import relay_line
from relay.core.log_totals import excess, greater
from relay.dialects import facts
from relay.dialects.decoding import decode_lines
from relay.dialects.facts import Usage
from relay.dialects.logs.claude_code import NAME, Assistant, CostState


class _Place(Struct, array_like=True):
    """How far a file has been read. Each of a message's rows repeats the usage of the whole message."""

    offset: int = 0
    message: str = ""
    usage: Usage = Usage()


class _Count(Struct):
    files: dict[str, _Place] = {}
    # By model: the sum of the messages, and Claude Code's own total, which it writes when it exits.
    summed: dict[str, Usage] = {}
    stated: dict[str, Usage] = {}
    forked: bool = False

    def totals(self) -> dict[str, Usage]:
        models = self.summed | self.stated
        return {m: greater(self.summed.get(m, Usage()), self.stated.get(m, Usage())) for m in models}


def new_totals(transcript: str, state: dict[str, Any], partial: bool) -> list[bytes]:
    """A line for each model whose total has grown. The relay counts a total once, however often it comes."""
    count = msgspec.convert(state.get("usage", {}), _Count)
    before = count.totals()
    subagents = os.path.join(escape(transcript.removesuffix(".jsonl")), "subagents", "**", "agent-*.jsonl")
    for path in (transcript, *glob(subagents, recursive=True)):
        with suppress(OSError):
            _read(path, count.files.setdefault(os.path.basename(path), _Place()), count)
    state["usage"] = msgspec.to_builtins(count)
    return [
        relay_line(
            "usage_total",
            key=model,
            model=model,
            from_start=True,
            partial=partial,
            **msgspec.to_builtins(usage),
        )
        for model, usage in count.totals().items()
        if usage != before.get(model)
    ]


def _read(path: str, place: _Place, count: _Count) -> None:
    if os.stat(path).st_size <= place.offset:
        return
    with open(path, "rb") as file:
        file.seek(place.offset)
        for line in file:
            if not line.endswith(b"\n"):
                return
            place.offset += len(line)
            if b'sage":' in line:
                _take(decode_lines([line], NAME)[0], place, count)


def _take(row: object, place: _Place, count: _Count) -> None:
    # A fork's own total has its parent's in it.
    if isinstance(row, CostState) and not count.forked:
        count.stated = {}
        for name, tokens in (row.by_model or {}).items():
            # Without its cost, which would stand still while a resumed session goes on.
            model = name.partition("[")[0]
            count.stated[model] = count.stated.get(model, Usage()).plus(tokens.usage())
    for fact in row.facts() if isinstance(row, Assistant) else ():
        if isinstance(fact, facts.LogContext):
            count.forked |= fact.forked
        elif isinstance(fact, facts.Itemized):
            counted = place.usage if place.message == fact.key else Usage()
            count.summed[fact.model] = count.summed.get(fact.model, Usage()).plus(excess(fact.usage, counted))
            place.message, place.usage = fact.key, greater(fact.usage, counted)
