"""Remembers calls that the relay allowed in the hook before the call, as it does with `--headless`.

The agent's own rules may then ask about the same call. That request is allowed once, without asking again.
"""

import hashlib
from typing import Any

import msgspec

CALLS_MAX = 100


class AllowedCalls:
    """The allowed calls of one subagent and tool, matched by input, since the second request has no id."""

    def __init__(self, state: dict[str, Any], subagent: str, tool: str) -> None:
        self._digests: dict[str, str] = state.setdefault("allowed", {})
        self._caller = subagent, tool

    def __contains__(self, input: object) -> bool:
        return self._digest(input) in self._digests.values()

    def add(self, id: str, input: object) -> None:
        self._digests[id] = self._digest(input)
        if len(self._digests) > CALLS_MAX:
            del self._digests[next(iter(self._digests))]

    def use(self, input: object) -> bool:
        """Return whether this call was allowed, and use that allow up."""
        digest = self._digest(input)
        found = [id for id in self._digests if self._digests[id] == digest]
        if found:
            self.finish(found[0])
        return bool(found)

    def finish(self, id: str) -> None:
        self._digests.pop(id, None)

    def _digest(self, input: object) -> str:
        return hashlib.sha256(msgspec.json.encode([*self._caller, input], order="sorted")).hexdigest()
