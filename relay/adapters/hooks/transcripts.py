"""Follows the files in which an agent records a session, for what its hooks leave out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from relay import wire
from relay.adapters.hooks.harness import Shape, relay_line
from relay.dialects.facts import Usage


def new_lines(path: str, offsets: dict[str, int]) -> Iterator[bytes]:
    """Yield the complete lines past the saved offset, and update it.

    Offsets go by name, so files may move.
    """
    name = os.path.basename(path)
    with suppress(OSError):
        if os.stat(path).st_size <= (offset := offsets.get(name, 0)):
            return
        with open(path, "rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                offsets[name] = offset = offset + len(line)
                yield line


def new_rows(path: str, offsets: dict[str, int], shape: type[Shape]) -> Iterator[Shape]:
    """Yield the new lines that decode as `shape`."""
    decoder = msgspec.json.Decoder(shape)
    for line in new_lines(path, offsets):
        with suppress(msgspec.DecodeError, RecursionError):
            yield decoder.decode(wire.as_stored(line.rstrip()))


def total_line(model: str, usage: Usage, *, partial: bool) -> bytes:
    """Build a running total's line. The relay counts a total once, however often it is sent."""
    fields = msgspec.to_builtins(usage)
    return relay_line("usage_total", key=model, model=model, from_start=True, partial=partial, **fields)


class Totals:
    """A session's usage by model, summed from the start of its files, so a resume counts nothing twice."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._totals: dict[str, dict[str, Any]] = state.setdefault("totals", {})
        self._grown: dict[str, None] = {}

    def add(self, model: str, usage: Usage) -> None:
        self._totals[model] = msgspec.to_builtins(Usage(**self._totals.get(model, {})).plus(usage))
        self._grown[model] = None

    def lines(self, *, partial: bool) -> list[bytes]:
        return [total_line(model, Usage(**self._totals[model]), partial=partial) for model in self._grown]
