"""A viewer is a cursor into the journal, so a slow one costs no memory and loses nothing."""

import asyncio
import logging
from bisect import bisect_left
from collections.abc import Iterator

from relay import wire
from relay.journal.format import Chunk
from relay.journal.reader import Hole
from relay.server.net.connection import Connection
from relay.server.net.framing import text_frame
from relay.server.state import record_search
from relay.server.state.hub import Committed, Hub, Unavailable
from relay.server.state.queries import Queries
from relay.server.state.store import DISK_ERRORS
from relay.wire import Close

RECENT_BYTES_MAX = 8 << 20
RECENT_COMMITS_MAX = 4096
# Under the 1 MiB that many clients accept by default. One larger record is a frame of its own.
FRAME_BYTES = 512 << 10
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


def frames(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = data.rfind(b"\n", start, start + FRAME_BYTES) + 1 or data.index(b"\n", start) + 1
        yield text_frame(memoryview(data)[start:end])
        start = end


class Viewers:
    """All connected viewers, and a cache of the newest commits that they share."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.everyone: set[Viewer] = set()
        self._recent: list[Chunk] = []
        self._recent_bytes = 0
        hub.on_commit.append(self._broadcast)
        hub.on_stale.append(self._warn)

    def is_recent(self, seq: int) -> bool:
        return bool(self._recent) and self._recent[0].first <= seq <= self._recent[-1].last

    def recent_from(self, first: int, last: int) -> Chunk:
        return self._recent[bisect_left(self._recent, first, key=lambda chunk: chunk.last)].cut(first, last)

    def _warn(self, reason: str) -> None:
        for viewer in self.everyone:
            viewer.connection.send(wire.encode(wire.Stale(reason)))

    def _broadcast(self, committed: Committed) -> None:
        chunk = committed.chunk
        if self._recent and self._recent[-1].last + 1 != chunk.first:
            self._recent, self._recent_bytes = [], 0  # The node skipped ahead to a snapshot.
        self._recent.append(chunk)
        self._recent_bytes += len(chunk.data)
        while self._recent_bytes > RECENT_BYTES_MAX or len(self._recent) > RECENT_COMMITS_MAX:
            self._recent_bytes -= len(self._recent.pop(0).data)
        framed = b""
        for viewer in list(self.everyone):
            if viewer.takes_whole(chunk):
                framed = framed or b"".join(frames(chunk.data))
                viewer.connection.send_frame(framed)
                viewer.cursor = chunk.last
            else:
                viewer.writable()


class Viewer:
    must_answer_pings = False

    def __init__(
        self,
        connection: Connection,
        viewers: Viewers,
        queries: Queries,
        wanted: record_search.Filter,
        after: int | None,
        follow: bool,
    ) -> None:
        self.connection = connection
        self.cursor = 0
        self._viewers = viewers
        self._queries = queries
        self._wanted = wanted
        self._takes_all = wanted.passes_all and queries.owners is None
        self._until: int | None = None
        self._catching_up: asyncio.Task[None] | None = asyncio.create_task(self._greet(after, follow))
        # The next read from disk, started while the previous one was still being sent.
        self._ahead: asyncio.Future[record_search.Found] | None = None
        self.connection.endpoint = self

    async def _greet(self, after: int | None, follow: bool) -> None:
        hub, connection = self._viewers.hub, self.connection
        if not await hub.order.catch_up() and (not hub.head or (after or 0) > hub.head):
            connection.close(Close.TRY_LATER, hub.trouble or "this node is behind")
            return
        connection.send(wire.encode(wire.Hello(self._queries.journal_id, self._queries.first, hub.head)))
        self.cursor, self._until = hub.head if after is None else after, None if follow else hub.head
        if self.cursor > hub.head:
            message = f"after is {after}, but this journal's head is {hub.head}"
            connection.send(wire.encode(wire.Error("invalid", message)))
            connection.close(Close.INVALID, message)
            return
        self._viewers.everyone.add(self)
        self._catching_up = None
        self.writable()

    def takes_whole(self, chunk: Chunk) -> bool:
        up_to_date = self.cursor + 1 == chunk.first and self._until is None and not self._catching_up
        return up_to_date and self._takes_all and self.connection.is_writable

    def received(self, messages: list[bytes]) -> None:
        pass

    def closed(self) -> None:
        self._viewers.everyone.discard(self)
        if self._catching_up:
            self._catching_up.cancel()
        self._drop_ahead()

    def writable(self) -> None:
        """Send what is due, until the socket is full or the disk must be read."""
        connection, viewers = self.connection, self._viewers
        last = viewers.hub.head if self._until is None else self._until
        while connection.is_open and connection.is_writable and not self._catching_up:
            if self.cursor >= last:
                if self._until is not None:
                    connection.send(wire.encode(wire.Done(last)))
                    connection.close()
                return
            if self.cursor + 1 < self._queries.first:
                self._send(Hole(self.cursor + 1, self._queries.first - 1))
                self.cursor = self._queries.first - 1
                self._drop_ahead()
            elif self._is_in_memory(self.cursor + 1):
                chunk = viewers.recent_from(self.cursor + 1, last)
                self._send(self._queries.own_records(self._wanted.apply(chunk)))
                self.cursor = chunk.last
            else:
                self._catching_up = asyncio.create_task(self._read_disk(last))

    async def _read_disk(self, last: int) -> None:
        viewers = self._viewers
        reading = self._ahead or self._read_from(self.cursor, last)
        self._ahead = None
        try:
            pieces, reached = await reading
        except (Unavailable, *DISK_ERRORS) as error:
            viewers.hub.note_error(error)
            log.warning("a viewer waits, since the journal cannot be read: %s", error)
            await asyncio.sleep(RETRY_SECONDS)
        else:
            # If retention passed the cursor during the read, discard the result: a gap must be sent first.
            if self.cursor + 1 >= self._queries.first:
                if reached < last and not self._is_in_memory(reached + 1):
                    self._ahead = self._read_from(reached, last)
                for piece in pieces:
                    self._send(piece)
                self.cursor = reached
        self._catching_up = None
        self.writable()

    def _is_in_memory(self, seq: int) -> bool:
        """Whether the record can be sent from memory. Never for a search, which is too slow for the loop."""
        # A record's owner is unknown while state is being reloaded, and only `_read_disk` can wait for that.
        can_tell = self._queries.owners is None or self._queries.loaded
        return can_tell and not self._wanted.search and self._viewers.is_recent(seq)

    def _read_from(self, after: int, last: int) -> asyncio.Future[record_search.Found]:
        return asyncio.ensure_future(self._queries.records_after(self._wanted, after, last))

    def _drop_ahead(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead and not ahead.cancel():
            ahead.exception()

    def _send(self, piece: bytes | Hole) -> None:
        if isinstance(piece, Hole):
            self.connection.send(wire.encode(wire.Gap(piece.first, piece.last)))
        else:
            for frame in frames(piece):
                self.connection.send_frame(frame)
