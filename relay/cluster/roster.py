"""Tracks which nodes are up. The one that joined first is the leader, and does what must happen once.

No consensus is needed: if two nodes both lead and submit the same command, the core applies it only once.
"""

from msgspec import Struct

BEAT_SECONDS = 0.5
SILENCE_SECONDS_MAX = 3.0


class Beat(Struct, omit_defaults=True):
    joined_at: str
    node: str
    # Some beats list the runs connected to this node, so that no other node ends them as lost.
    runs: list[str] = []


class Roster:
    def __init__(self, own: Beat, now: float) -> None:
        self._own = (own.joined_at, own.node)
        self._since = now
        self._heard: dict[tuple[str, str], float] = {}

    def hear(self, beat: Beat, now: float) -> None:
        self._heard[beat.joined_at, beat.node] = now
        self._heard = {node: at for node, at in self._heard.items() if now - at < SILENCE_SECONDS_MAX}

    def leads(self, now: float) -> bool:
        """Whether this node joined before every other node that is up.

        It must first have listened for two beats, and it counts as up only while its own beats come back.
        """
        up = [node for node, at in self._heard.items() if now - at < SILENCE_SECONDS_MAX]
        return now - self._since >= 2 * BEAT_SECONDS and min(up, default=None) == self._own
