"""Follows the files in which an agent records a session, for what its hooks leave out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from relay import wire
from relay.adapters.hooks.harness import Shape, relay_line
from relay.dialects.facts import Usage


def new_rows(path: str, offsets: dict[str, int], shape: type[Shape]) -> Iterator[Shape]:
    """The whole lines that were added since `offsets` was last given, without those of another shape."""
    decoder, offset = msgspec.json.Decoder(shape), offsets.get(path, 0)
    with suppress(OSError):
        if os.stat(path).st_size <= offset:
            return
        with open(path, "rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                offsets[path] = offset = offset + len(line)
                with suppress(msgspec.DecodeError, RecursionError):
                    yield decoder.decode(wire.as_stored(line.rstrip()))


class Totals:
    """A session's usage by model, summed from the start of its files. So a resume counts nothing twice."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._totals: dict[str, dict[str, Any]] = state.setdefault("totals", {})
        self._grown: dict[str, None] = {}

    def add(self, model: str, usage: Usage) -> None:
        self._totals[model] = msgspec.to_builtins(Usage(**self._totals.get(model, {})).plus(usage))
        self._grown[model] = None

    def lines(self, *, partial: bool) -> list[bytes]:
        fields = {"from_start": True, "partial": partial}
        return [
            relay_line("usage_total", key=model, model=model, **fields, **self._totals[model])
            for model in self._grown
        ]
