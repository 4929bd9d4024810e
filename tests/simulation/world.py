"""Publishers, deciders and viewers around the real hub, core, journal and index, in a seeded order."""

import asyncio
import itertools
import json
import random
import sqlite3
import zlib
from collections import defaultdict
from contextlib import closing, suppress

from relay import units, wire
from relay.core import commands
from relay.journal import index
from relay.journal.format import Chunk
from relay.server.settings import Settings
from relay.server.state import record_search
from relay.server.state.hub import Hub, Unavailable
from relay.server.state.queries import Queries
from relay.server.state.store import DISK_ERRORS, Reload, Store
from relay.server.state.upkeep import Upkeep
from tests.simulation.disk import PowerLoss, SimulatedDisk
from tests.support import ask, line

SETTINGS = Settings(segment_size=units.Size(2500), retain_size=units.Size(10_000))

LIMITS = commands.Limits(run_bytes=700, total_bytes=1000, total_count=6)


class InlineStore(Store):
    """Runs its blocking work on the loop, a seeded number of turns later."""

    async def offload(self, lane, work, *arguments):
        for _ in range(self.random.randrange(3)):
            await asyncio.sleep(0)
        result = work(*arguments)
        for _ in range(self.random.randrange(3)):
            await asyncio.sleep(0)
        return result


class StrictHub(Hub):
    """The daemon's hub outlives any fault, and so would swallow a failed assertion in a reply's callback."""

    def _fail(self, error):
        if not isinstance(error, (Reload, *DISK_ERRORS)):
            raise error
        super()._fail(error)


class Agent:
    """Keeps every line that it made, and resumes from where the welcome says."""

    def __init__(self, world, run, stream):
        self.world, self.run, self.stream = world, run, stream
        self.lines = []
        self.acknowledged = 0
        self.decisions = {}
        # What it would run if the request at each pos were allowed.
        self.commands = {}
        self.rejected = set()
        # The id that its latest call had details for.
        self._detailed = None
        self.connection = None

    def act(self, hub):
        random, connection = self.world.random, self.connection
        if connection is None or connection.hub is not hub or connection.closed or random.random() < 0.05:
            self.connection = Connection(self, hub)
        elif connection.sent is not None:
            for _ in range(random.randint(1, 4)):
                self._next_call(random)
            # A frame may end anywhere, also between a request and its details.
            end = len(self.lines) - (random.random() < 0.2)
            if lines := self.lines[connection.sent : end]:
                connection.sent = end
                command = commands.Publish(
                    units.now(), self.run, self.stream, lines, pending_max=4, limits=LIMITS
                )
                hub.submit(command, connection.hear)

    def _next_call(self, random):
        id, roll = f"a{random.randrange(3)}", random.random()
        # No two are alike, and some are large enough to be set aside.
        command = f"{self.run} {self.stream} {len(self.lines)}" + " " * random.choice([0, 0, 0, 120])
        detailed, self._detailed = self._detailed, None
        if detailed and roll < 0.6:
            # Those details are stale now, whatever became of their request.
            texts = [ask(detailed, command)]
        elif roll < 0.15:
            texts = [ask(id, command)]
        elif roll < 0.3:
            self._detailed = id
            request = random.choice(
                [ask(id, "in short")] * 3 + [ask(id)[:-1], line(type="relay.note", text="left out")]
            )
            texts = [
                line(type="relay.approval_details", id=id, tool="shell", input={"command": command}),
                request,
            ]
        elif roll < 0.5:
            texts = [line(type="relay.approval_settled", id=id, allowed=None)]
        else:
            texts = ["not json" if roll < 0.53 else line(type="relay.usage", input_tokens=len(self.lines))]
        self.lines += [text.encode() for text in texts]
        self.commands[len(self.lines)] = command


class Connection:
    takes_messages = False

    def __init__(self, agent, hub):
        self.agent, self.hub = agent, hub
        self.sent = None
        self.closed = False
        if replaced := hub.presence.arrive(agent.run, agent.stream, self):
            replaced.close(4409, "")
        hub.submit(commands.Open(units.now(), agent.run, agent.stream, "agent"), self.hear)

    def hear(self, replies):
        for message in replies:
            if isinstance(message, wire.Welcome) and not self.closed:
                stored = b"".join(one + b"\n" for one in self.agent.lines[: message.pos])
                assert message.pos >= self.agent.acknowledged, "an acknowledged line was lost"
                assert message.crc32 == zlib.crc32(stored), "the stream is not the lines that were sent"
                self.sent = message.pos
            elif isinstance(message, wire.Error):
                self.close(1013, message.message)
            else:
                self.tell(message)
        if self.sent is not None and not self.closed:
            self.agent.world.check_told(self.agent)

    def tell(self, message):
        agent = self.agent
        if self.closed or self.sent is None:
            return
        if isinstance(message, wire.Ack):
            agent.acknowledged = max(agent.acknowledged, message.pos)
        elif isinstance(message, wire.Rejected):
            agent.rejected.add(message.pos)
        elif isinstance(message, wire.Decision):
            asked = json.loads(agent.lines[message.pos - 1])
            assert (asked["type"], asked["id"]) == ("relay.approval_requested", message.id)
            assert agent.decisions.setdefault(message.pos, message) == message, "a call was decided twice"
            agent.world.decided(message.approval, message.allow)
            if message.allow:
                shown = agent.world.shown[message.approval]
                assert shown == {"command": agent.commands[message.pos]}, "another call was shown"
                agent.world.allows += 1

    def close(self, code, reason):
        self.closed = True
        self.hub.presence.leave(self.agent.run, self.agent.stream, self)


class World:
    def __init__(self, seed, directory, **disk_options):
        self.random = random.Random(seed)
        self.disk = SimulatedDisk(self.random, **disk_options)
        self.agents = [Agent(self, run, stream) for run, stream in (("r1", "s1"), ("r1", "s2"), ("r2", "s1"))]
        self.seen = {}
        self.shown = {}
        self.allows = 0
        self._rejected = defaultdict(set)
        self.decisions = {}
        self._directory = directory
        self._old_index = None
        self._cursor = 0

    def decided(self, approval, allow):
        assert self.decisions.setdefault(approval, allow) == allow, "a decision changed"

    def check_told(self, agent):
        rejected = self._rejected[agent.run, agent.stream]
        assert {pos for pos in rejected if pos <= agent.acknowledged} <= agent.rejected, (
            "a rejection was not told"
        )

    def live(self, steps):
        """Start a daemon, check what it recovered, and run it for so many steps or until the power fails."""
        with suppress(PowerLoss, OSError):
            store = InlineStore(self.disk, self._directory, SETTINGS)
            store.random = self.random
            with closing(store):
                asyncio.run(self._live(StrictHub(store), steps))
        self.disk.lose_power()
        self._disturb_index()

    async def _live(self, hub, steps):
        hub.on_commit.append(lambda committed: self._see(committed.chunk))
        tasks = [asyncio.create_task(work) for work in (hub.run(), self._tend(hub), self._replay(hub))]
        checked = False
        try:
            while steps:
                await asyncio.sleep(0)
                for task in [*tasks, hub._indexing]:
                    if task and task.done():
                        task.result()
                if hub.ready.is_set() and not checked:
                    self._check(hub)
                    tasks.append(asyncio.create_task(self._decide(hub)))
                    checked = True
                if checked:
                    steps -= 1
                    self._act(hub)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _act(self, hub):
        roll = self.random.random()
        if roll < 0.45:
            self.random.choice(self.agents).act(hub)
        elif roll < 0.46 and hub.loaded.is_set():
            self._old_index = sqlite3.connect(":memory:")
            with closing(sqlite3.connect(self._directory / index.NAME)) as current:
                current.backup(self._old_index)

    async def _decide(self, hub):
        """A person, who reads a request as the page would show it, and answers some time later."""
        queries = Queries(hub)
        while True:
            await asyncio.sleep(0)
            with suppress(Unavailable, *DISK_ERRORS):
                if hub.ready.is_set() and (waiting := await queries.durably(queries.open_approvals)):
                    approval, allow = self.random.choice(waiting), self.random.random() < 0.5
                    (call,) = await queries.whole_calls([approval.call])
                    if not approval.open:
                        continue
                    assert self.shown.setdefault(approval.number, call.input) == call.input, (
                        "a request changed"
                    )
                    decide = commands.Decide(units.now(), approval.number, allow, self.random.choice("ab"))
                    if isinstance(await hub.call(decide), wire.Ok):
                        self.decided(approval.number, allow)

    async def _tend(self, hub):
        upkeep = Upkeep(hub, SETTINGS)
        while True:
            await hub.ready.wait()
            with suppress(*DISK_ERRORS):
                await upkeep.tend_segments()
                await upkeep._tend_index()
            await asyncio.sleep(0)

    async def _replay(self, hub):
        """A viewer that reads from disk, again and again, under compression and retention."""
        while True:
            await asyncio.sleep(0)
            cursor = self._cursor if self._cursor < hub.head else self.random.randint(0, hub.head)
            if cursor < hub.head:
                pieces, self._cursor = await record_search.read_forward(
                    hub, record_search.Filter(), cursor, hub.head
                )
                for piece in pieces:
                    if isinstance(piece, bytes):
                        self._see(Chunk(0, 0, piece))
                    else:
                        assert piece.last < hub.store.journal.segments[0].first, "a viewer met a gap"

    def _see(self, chunk):
        for record in chunk.lines():
            seq = (fields := json.loads(record))["seq"]
            if fields["kind"] == "rejected":
                self._rejected[fields["run"], fields["stream"]].add(fields["pos"])
            assert self.seen.setdefault(seq, record) == record, "a record that was shown has changed"

    def _check(self, hub):
        journal, entities = hub.store.journal, hub.machine.entities
        assert hub.head >= max(self.seen, default=0), "a record that was shown has vanished"
        first = journal.segments[0].first
        assert first <= entities.horizon, "a segment vanished that retention did not give up"
        for piece in hub.store.reader.read_all(max(first, entities.horizon), hub.head):
            assert isinstance(piece, Chunk), "the journal has a gap"
            self._see(piece)
        # What was seen is the whole history, also the part that retention has removed.
        history = [json.loads(self.seen[seq]) for seq in range(1, hub.head + 1)]
        for agent in self.agents:
            own = [r for r in history if (r["run"], r.get("stream")) == (agent.run, agent.stream)]
            assert len(own) >= agent.acknowledged, "an acknowledged line was lost"
            assert [record["pos"] for record in own] == list(range(1, len(own) + 1))
            stored = [line(**r["event"]) if "event" in r else r["line"] for r in own]
            assert stored == [one.decode() for one in agent.lines[: len(own)]]
        decisions = [(r["approval"], r["allow"]) for r in history if r["kind"] == "decision"]
        assert len(dict(decisions)) == len(decisions), "an approval has two decisions"
        assert self.decisions.items() <= dict(decisions).items(), "a decision was lost"
        for run in entities.runs.values():
            events = [r["event"] for r in history if r["run"] == run.id and r["kind"] == "event"]
            assert run.usage.input_tokens == sum(event.get("input_tokens", 0) for event in events)
            for approval in entities.open_in(run).of_task(None, None):
                assert (approval.decision and approval.decision.allow) == dict(decisions).get(approval.number)

    def _disturb_index(self):
        """The index may be gone, or as it was some time ago."""
        roll, path = self.random.random(), self._directory / index.NAME
        if roll < 0.6:
            index.Index.delete(path)
        if roll < 0.3 and self._old_index:
            with closing(sqlite3.connect(path)) as restored:
                self._old_index.backup(restored)


def ticking_clock():
    ticks = itertools.count()
    return lambda: units.to_instant(4e9 + next(ticks) / 1000)
