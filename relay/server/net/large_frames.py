"""Lets a few connections at a time send a large frame, since each is held in memory until it is whole."""

import asyncio
from typing import Protocol

LARGE_FRAME_BYTES = 512 << 10
AT_ONCE_MAX = 4
# While others wait, a connection that has had its turn for this long is dropped.
TURN_SECONDS_MAX = 30


class Peer(Protocol):
    def wait_for_turn(self, wait: bool) -> None: ...
    def drop(self) -> None: ...


class LargeFrames:
    def __init__(self) -> None:
        self._sending: dict[Peer, asyncio.TimerHandle] = {}
        self._waiting: dict[Peer, None] = {}

    def request(self, peer: Peer) -> None:
        if peer in self._sending:
            return
        if len(self._sending) < AT_ONCE_MAX:
            self._start_timer(peer)
        else:
            self._waiting[peer] = None
            peer.wait_for_turn(True)

    def release(self, peer: Peer) -> None:
        self._waiting.pop(peer, None)
        if timer := self._sending.pop(peer, None):
            timer.cancel()
            if following := next(iter(self._waiting), None):
                del self._waiting[following]
                self._start_timer(following)
                following.wait_for_turn(False)

    def _start_timer(self, peer: Peer) -> None:
        self._sending[peer] = asyncio.get_running_loop().call_later(TURN_SECONDS_MAX, self._time_up, peer)

    def _time_up(self, peer: Peer) -> None:
        if self._waiting:
            peer.drop()
        else:
            self._start_timer(peer)
