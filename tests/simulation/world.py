"""Publishers, deciders and viewers around the real hub, core, journal and index, in a seeded order."""

import asyncio
import itertools
import json
import random
import sqlite3
import zlib
from collections import Counter, defaultdict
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
from tests.simulation.messages import Messages
from tests.support import ask, line

SETTINGS = Settings(segment_size=units.Size(2500), retain_size=units.Size(10_000))

LIMITS = commands.Limits(run_bytes=700, total_bytes=1000, total_count=6)


def outcome_of(fields):
    """Of a record or a message: the answers, the edited input, or else whether the call is allowed."""
    return fields.get("answers") or fields.get("input") or fields["allow"]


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
            self.lines += self.world.messages.read(self, connection)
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
        elif roll < 0.05:
            texts = [line(type="relay.question_asked", id=id, questions=[{"text": command}])]
        elif roll < 0.15:
            texts = [ask(id, command, editable=["command"] * (roll < 0.11))]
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
    def __init__(self, agent, hub):
        self.agent, self.hub = agent, hub
        self.takes_messages = agent.world.random.random() < 0.8
        self.handed, self.unread = [0], []
        self.sent = None
        self.closed = False
        if replaced := hub.presence.arrive(agent.run, agent.stream, self):
            replaced.close(4409, "")
        takes = ["messages"] * self.takes_messages
        hub.submit(commands.Open(units.now(), agent.run, agent.stream, "agent", takes=takes), self.hear)

    def hear(self, replies):
        for message in replies:
            if isinstance(message, wire.Welcome) and not self.closed:
                stored = b"".join(one + b"\n" for one in self.agent.lines[: message.pos])
                assert message.pos >= self.agent.acknowledged, "an acknowledged line was lost"
                assert message.crc32 == zlib.crc32(stored), "the stream is not the lines that were sent"
                self.sent = message.pos
                self.hand_messages()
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
        elif isinstance(message, wire.Told):
            self.hand_messages()
        elif isinstance(message, wire.Decision | wire.Answered | wire.Edited):
            self._obey(message)

    def _obey(self, message):
        agent, world = self.agent, self.agent.world
        asked, command = json.loads(agent.lines[message.pos - 1]), agent.commands[message.pos]
        assert asked["type"] in ("relay.approval_requested", "relay.question_asked")
        assert asked["id"] == message.id
        assert agent.decisions.setdefault(message.pos, message) == message, "a call was decided twice"
        world.decided(message.approval, outcome := outcome_of(json.loads(wire.encode(message))))
        if isinstance(message, wire.Answered):
            assert "questions" in asked and message.answers == [[command, message.by]], "another's answer"
        elif isinstance(message, wire.Edited):
            assert asked.get("editable"), "a call was edited that did not offer it"
            assert message.input == {"command": f"{command} for {message.by}"}, "another call was edited"
        elif message.allow:
            assert "questions" not in asked, "a question was allowed"
            assert world.shown[message.approval] == {"command": command}, "another call was shown"
        world.obeyed[type(message)] += bool(outcome)

    def hand_messages(self):
        if self.sent is not None and not self.closed:
            now, messages = units.now(), self.agent.world.messages
            for message in Queries(self.hub).messages_for(self, self.agent.run, self.handed[-1], now):
                messages.hand(self, message, now)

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
        # How many allows, answers and edits reached an agent.
        self.obeyed = Counter()
        self.messages = Messages(self)
        self._rejected = defaultdict(set)
        self.decisions = {}
        self.directory = directory
        # By name, the seq of each rule that was acknowledged, and that nobody has tried to remove.
        self.rules, self.rules_added = {}, 0
        self._old_index = None
        self._cursor = 0

    def has_done_everything(self):
        acknowledged = all(agent.acknowledged for agent in self.agents)
        return bool(acknowledged and self.obeyed[wire.Decision] and self.rules_added)

    def decided(self, approval, outcome):
        assert self.decisions.setdefault(approval, outcome) == outcome, "a decision changed"

    def check_told(self, agent):
        rejected = self._rejected[agent.run, agent.stream]
        assert {pos for pos in rejected if pos <= agent.acknowledged} <= agent.rejected, (
            "a rejection was not told"
        )

    def live(self, steps):
        """Start a daemon, check what it recovered, and run it for so many steps or until the power fails."""
        with suppress(PowerLoss, OSError):
            store = InlineStore(self.disk, self.directory, SETTINGS)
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
                    tasks += map(
                        asyncio.create_task,
                        (self._decide(hub), self.messages.write(hub), self._change_rules(hub)),
                    )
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
            with closing(sqlite3.connect(self.directory / index.NAME)) as current:
                current.backup(self._old_index)

    async def _decide(self, hub):
        """A person, who reads a request as the page would show it, and answers some time later."""
        queries = Queries(hub)
        while True:
            await asyncio.sleep(0)
            with suppress(Unavailable, *DISK_ERRORS):
                if hub.ready.is_set() and (waiting := await queries.durably(queries.open_approvals)):
                    approval = self.random.choice(waiting)
                    (call,) = await queries.whole_calls([approval.call])
                    if not approval.open:
                        continue
                    assert self.shown.setdefault(approval.number, call.input) == call.input, (
                        "a request changed"
                    )
                    decide, outcome = self._choose(approval.number, call)
                    if isinstance(await hub.call(decide), wire.Ok):
                        self.decided(approval.number, outcome)

    def _choose(self, number, call):
        """An allow, a denial, an answer or an edit: mostly one that fits the request, but not always."""
        fitting = "answer" if call.questions else "edit" if call.editable else "allow"
        choice = self.random.choice([fitting] * 4 + ["deny"] * 3 + ["allow", "answer", "edit"])
        text = call.input["questions"][0]["text"] if call.questions else call.input["command"]
        decide = commands.Decide(units.now(), number, choice != "deny", by := self.random.choice("ab"))
        if choice == "answer":
            decide.answers = [[text, by]]
            return decide, decide.answers
        if choice == "edit":
            decide.input, decide.changed = wire.encode(edited := {"command": f"{text} for {by}"}), ["command"]
            return decide, edited
        return decide, decide.allow

    async def _change_rules(self, hub):
        """The first rule is never removed, so retention soon takes its record."""
        while True:
            for _ in range(self.random.randrange(60)):
                await asyncio.sleep(0)
            name = self.random.choice(["lasting", "x", "y"])
            if name != "lasting" and self.random.random() < 0.4:
                self.rules.pop(name, None)
                await hub.call(commands.RemoveRule(units.now(), name, "a"))
            elif isinstance(
                reply := await hub.call(commands.AddRule(units.now(), name, "a", b"{}")), wire.Ok
            ):
                assert self.rules.setdefault(name, reply.seq) == reply.seq, "a rule was replaced"
                self.rules_added += 1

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
        decisions = [(r["approval"], outcome_of(r)) for r in history if "allow" in r]
        assert len(dict(decisions)) == len(decisions), "an approval has two decisions"
        assert self.decisions.items() <= dict(decisions).items(), "a decision was lost"
        last_words = {r["name"]: r for r in history if r["kind"] in ("rule", "removal")}
        rules = {name: r["seq"] for name, r in last_words.items() if r["kind"] == "rule"}
        assert {name: added.seq for name, added in entities.journal_rules.items()} == rules
        assert self.rules.items() <= rules.items(), "a rule was lost"
        for run in entities.runs.values():
            events = [r["event"] for r in history if r["run"] == run.id and r["kind"] == "event"]
            assert run.usage.input_tokens == sum(event.get("input_tokens", 0) for event in events)
            for approval in entities.open_in(run).of_task(None, None):
                made = approval.decision and outcome_of(json.loads(wire.encode(approval.decision)))
                assert made == dict(decisions).get(approval.number)
        self.messages.check(history, entities.runs)

    def _disturb_index(self):
        """The index may be gone, or as it was some time ago."""
        roll, path = self.random.random(), self.directory / index.NAME
        if roll < 0.6:
            index.Index.delete(path)
        if roll < 0.3 and self._old_index:
            with closing(sqlite3.connect(path)) as restored:
                self._old_index.backup(restored)


def ticking_clock():
    ticks = itertools.count()
    return lambda: units.to_instant(4e9 + next(ticks) / 1000)
