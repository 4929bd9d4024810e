"""The page's feed: a snapshot of what is live, and then only the fields that changed, a few times a second.

Pages that may see the same runs share one `Feed` and its frames. Without an open page there is no feed.
Nothing is queued for a slow page: it misses updates, and gets a new snapshot once it can read again.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

from relay import __version__, wire
from relay.core.matching import Owners
from relay.server.catalog import Catalog, Listed
from relay.server.dashboard import cards, files
from relay.server.dashboard.activity import BUCKET_SECONDS, Activity
from relay.server.dashboard.cards import Row
from relay.server.net.connection import Connection
from relay.server.net.framing import text_frame
from relay.server.state.hub import Committed, Hub, Unavailable
from relay.server.state.queries import Queries
from relay.server.state.store import DISK_ERRORS, OWN_FAULT

# Pauses between updates. Requests wait the shortest. Runs wait longer the more of them have changed.
PAUSE_SECONDS_MIN = 0.05
TICK_SECONDS = 0.2
PAUSE_SECONDS_MAX = 1.0
PAUSE_SECONDS_PER_RUN = 0.004
# Some changes have no record (a run is lost, a deadline is set), so all rows are also polled in turn.
ROWS_PER_TURN = 250
ROWS_PER_TICK_MAX = 1000
MESSAGE_BYTES = 1 << 20
MISSED_BYTES_MAX = 4 << 20

Key = TypeVar("Key", str, int)

log = logging.getLogger(__name__)


class Mirror(Generic[Key]):
    """A copy of the rows as pages have them, from which the changes are worked out."""

    def __init__(self) -> None:
        self.rows: dict[Key, Row] = {}
        self.due: set[Key] = set()
        self._turn: deque[Key] = deque()

    def take_due(self) -> set[Key]:
        """Take a bounded number of the due keys, so that a large fleet does not hold up the event loop."""
        due = (
            set(sorted(self.due)[:ROWS_PER_TICK_MAX]) if len(self.due) > ROWS_PER_TICK_MAX else set(self.due)
        )
        self.due -= due
        return due

    def advance_turn(self) -> None:
        self._turn = self._turn or deque(self.rows)
        for _ in range(min(ROWS_PER_TURN, len(self._turn))):
            if (key := self._turn.popleft()) in self.rows:
                self.due.add(key)

    def update(self, key: Key, row: Row, live: bool) -> Row:
        """Store a row and return the fields that changed. A row that is no longer live is then forgotten."""
        known = self.rows.get(key, {})
        # A page applies a change only to a row that it has had in full, so mark the first version.
        row = row if known else row | {"whole": True}
        changed = {name: value for name, value in row.items() if name not in known or known[name] != value}
        if live:
            self.rows[key] = known | changed
        else:
            self.rows.pop(key, None)
        return changed


class Page:
    must_answer_pings = True

    def __init__(self, connection: Connection, everyone: set["Page"]) -> None:
        self.connection = connection
        self.in_step = False
        # The keys of rows that did not fit in its snapshot, and the bytes sent since its socket filled up.
        self.owed: deque[str | int] = deque()
        self.missed_bytes = 0
        self._everyone = everyone

    def received(self, messages: list[bytes]) -> None:
        pass

    def writable(self) -> None:
        pass

    def closed(self) -> None:
        self._everyone.discard(self)


class Feeds:
    """One feed for each set of runs that an open page may see."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._activity = Activity()
        self._feeds: dict[Owners, Feed] = {}
        self._to_start: asyncio.Queue[Owners] = asyncio.Queue()
        hub.on_published.append(self._activity.count)
        hub.on_commit.append(self._note)

    def add_page(self, connection: Connection, queries: Queries, catalog: Catalog) -> None:
        if queries.owners not in self._feeds:
            self._feeds[queries.owners] = Feed(self._hub, queries, catalog, self._activity)
            self._to_start.put_nowait(queries.owners)
        self._feeds[queries.owners].add_page(connection)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._serve(await self._to_start.get()))

    async def _serve(self, owners: Owners) -> None:
        await self._feeds[owners].run()
        del self._feeds[owners]

    def _note(self, committed: Committed) -> None:
        for feed in self._feeds.values():
            feed.note(committed)


class Feed:
    def __init__(self, hub: Hub, queries: Queries, catalog: Catalog, activity: Activity) -> None:
        self._hub = hub
        self._queries = queries
        self._catalog = catalog
        self._activity = activity
        self._pages: set[Page] = set()
        self._wake = asyncio.Event()
        # The last commit that changed an approval. It tells a page when its history is out of date.
        self._approvals_seq = hub.head
        self._forget()

    def add_page(self, connection: Connection) -> None:
        connection.endpoint = page = Page(connection, self._pages)
        self._pages.add(page)
        self._wake.set()

    def note(self, committed: Committed) -> None:
        ids, numbers = self._queries.own_changes(committed.effects)
        if numbers:
            self._approvals_seq = committed.chunk.last
        if self._mirroring:
            self._runs.due.update(ids)
            if numbers:
                self._approvals.due.update(numbers)
                self._wake.set()

    async def run(self) -> None:
        """Send updates until the last page has closed."""
        while self._pages:
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            try:
                await self._tick()
            except Exception as error:
                # A failure in the feed must not stop the daemon, which agents depend on.
                self._hub.note_error(error)
                expected = isinstance(error, (Unavailable, *DISK_ERRORS))
                if not expected:
                    log.exception("the dashboard's feed failed")
                self._start_over(str(error) if expected else OWN_FAULT)
                await asyncio.sleep(PAUSE_SECONDS_MAX)
            await asyncio.sleep(PAUSE_SECONDS_MIN)

    def _forget(self) -> None:
        self._runs: Mirror[str] = Mirror()
        self._approvals: Mirror[int] = Mirror()
        self._connected: set[str] = set()
        self._mirroring = False
        self._filling = True
        self._runs_due_at = self._pulse_due_at = 0.0

    def _start_over(self, trouble: str) -> None:
        self._forget()
        for page in self._pages:
            page.in_step = False
            if page.connection.is_writable:
                page.connection.send(wire.encode({"op": "trouble", "trouble": trouble}))

    async def _tick(self) -> None:
        now = time.monotonic()
        if not self._mirroring:
            await self._queries.durably(self._begin)
        if pulse_due := now >= self._pulse_due_at:
            self._pulse_due_at = now + PAUSE_SECONDS_MAX
            self._runs.advance_turn()
            self._approvals.advance_turn()
        if self._queries.loaded:
            self._note_presence()
        ids, numbers = set(), self._approvals.take_due()
        if now >= self._runs_due_at:
            ids = self._runs.take_due()
        runs, approvals = await self._queries.durably(lambda: self._look(ids, numbers))
        changed_runs, changed_approvals = self._mirror_runs(runs), self._mirror_approvals(approvals)
        self._filling &= bool(self._runs.due) and len(ids) == ROWS_PER_TICK_MAX
        if changed_runs and not self._filling:
            self._runs_due_at = now + min(PAUSE_SECONDS_MAX, len(changed_runs) * PAUSE_SECONDS_PER_RUN)
        self._send(changed_runs, changed_approvals, pulse_due)
        if self._filling or self._approvals.due or any(page.owed for page in self._pages):
            self._wake.set()

    def _begin(self) -> None:
        self._runs.due = {run.id for run in self._queries.live_runs()}
        self._approvals.due = {approval.number for approval in self._queries.open_approvals()}
        self._mirroring = True

    def _note_presence(self) -> None:
        connected = set(self._hub.presence.streams)
        for id in connected ^ self._connected:
            if id in self._runs.rows:
                self._runs.due.add(id)
                if run := self._queries.run(id):
                    self._approvals.due.update(run.open)
        self._connected = connected

    def _look(self, ids: set[str], numbers: set[int]) -> tuple[list[Row], list[Listed]]:
        queries, catalog = self._queries, self._catalog
        approvals = [
            (catalog.view_approval(approval), approval.call)
            for approval in filter(None, map(queries.approval, sorted(numbers)))
            if approval.open or approval.number in self._approvals.rows
        ]
        # A request is shown with its run's labels.
        ids = ids | {view.run for view, _ in approvals if view.run not in self._runs.rows}
        runs = [
            msgspec.structs.asdict(catalog.view_run(run)) | {"seq": run.last_seq}
            for run in filter(None, map(queries.run, ids))
        ]
        return runs, approvals

    def _mirror_runs(self, rows: list[Row]) -> list[Row]:
        changes = ((row["run"], self._runs.update(row["run"], row, row["state"] != "ended")) for row in rows)
        return [changed | {"run": id} for id, changed in changes if changed]

    def _mirror_approvals(self, listed: list[Listed]) -> list[Row]:
        changes = []
        for view, call in listed:
            number, row = view.approval, cards.status(view)
            del row["labels"]
            if number not in self._approvals.rows:
                row |= cards.request_in_short(view, call)
            if changed := self._approvals.update(number, row, view.state in ("pending", "decided")):
                changes.append(changed | {"approval": number})
        return changes

    def _send(self, runs: list[Row], approvals: list[Row], pulse_due: bool) -> None:
        updates: list[bytes] | None = None
        for page in self._pages:
            connection = page.connection
            if not connection.is_writable and not (page.owed and page.missed_bytes < MISSED_BYTES_MAX):
                page.in_step = False
            elif not page.in_step:
                self._send_snapshot(page)
            else:
                if updates is None:
                    updates = self._updates(runs, approvals) or [self._frame("update", [], [])] * pulse_due
                for update in updates:
                    connection.send_frame(update)
                # A snapshot can fill a slow page's socket. Without this allowance, that page would get one
                # new snapshot after another.
                page.missed_bytes = (
                    0 if connection.is_writable else page.missed_bytes + sum(map(len, updates))
                )
                if page.owed and connection.is_writable:
                    connection.send_frame(self._frame("update", *self._next_rows(page)))

    def _updates(self, runs: list[Row], approvals: list[Row]) -> list[bytes]:
        rows, frames = deque([*runs, *approvals]), []
        while rows:
            frames.append(self._frame("update", *_take(rows.popleft() for _ in range(len(rows)))))
        return frames

    def _send_snapshot(self, page: Page) -> None:
        """Send the first rows, and leave the rest to updates. Requests come first, each after its run."""
        approvals = sorted(self._approvals.rows)
        asking = chain.from_iterable((self._approvals.rows[number]["run"], number) for number in approvals)
        page.owed, page.in_step, page.missed_bytes = (
            deque(dict.fromkeys([*asking, *self._runs.rows])),
            True,
            0,
        )
        about = {"journal": self._queries.journal_id, "version": __version__, "edition": files.edition()}
        open = sorted({*approvals, *self._approvals.due})
        runs, requests = self._next_rows(page)
        page.connection.send_frame(self._frame("snapshot", runs, requests, open=open, **about))

    def _next_rows(self, page: Page) -> tuple[list[Raw], list[Raw]]:
        keys = (page.owed.popleft() for _ in range(len(page.owed)))
        rows = (
            self._runs.rows.get(key) if isinstance(key, str) else self._approvals.rows.get(key)
            for key in keys
        )
        return _take(filter(None, rows))

    def _frame(self, op: str, runs: list[Raw], approvals: list[Raw], **more: object) -> bytes:
        now = time.time()
        rates = self._activity.rates(self._queries.sees)
        state = {"now": now, "head": self._hub.head, "trouble": self._hub.trouble}
        state |= {"approvals_seq": self._approvals_seq}
        activity = {"seconds": BUCKET_SECONDS, "rates": rates}
        message = {"op": op, **more, **state, "activity": activity, "runs": runs, "approvals": approvals}
        return text_frame(wire.encode(message))


def _take(rows: Iterator[Row]) -> tuple[list[Raw], list[Raw]]:
    """Encode rows until one message is full. Return its runs and its approvals."""
    runs: list[Raw] = []
    approvals: list[Raw] = []
    size = 0
    for row in rows:
        (approvals if "approval" in row else runs).append(encoded := Raw(msgspec.json.encode(row)))
        if (size := size + len(encoded)) >= MESSAGE_BYTES:
            break
    return runs, approvals
