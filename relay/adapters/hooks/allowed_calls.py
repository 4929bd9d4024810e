"""The calls that the relay allowed in the hook that precedes them, as it does with `--headless`.

The agent's own rules may then ask for the same call again. That is allowed once, and nobody is asked twice.
"""

import hashlib
from typing import Any

import msgspec

CALLS_MAX = 100


class AllowedCalls:
    """Those of one subagent and tool. The second request has no id, so a call is known by its input."""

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
        """Whether this call was allowed. It then is no longer."""
        digest = self._digest(input)
        found = [id for id in self._digests if self._digests[id] == digest]
        if found:
            self.finish(found[0])
        return bool(found)

    def finish(self, id: str) -> None:
        self._digests.pop(id, None)

    def _digest(self, input: object) -> str:
        return hashlib.sha256(msgspec.json.encode([*self._caller, input], order="sorted")).hexdigest()
