"""A person who writes to runs, and the promises about those messages: once, in order, and to that run."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from relay import units, wire
from relay.core import commands
from relay.server.state.hub import Unavailable
from tests.support import line


class Messages:
    def __init__(self, world):
        self._world = world
        # By their text, which is also their key.
        self._written = {}
        # The one that the person goes on trying to send, across restarts, until the relay replies.
        self._unsure = None
        # The seq of each text that the relay has acknowledged or passed on.
        self._seqs = {}
        # For each run, the messages that its agent has had. Its streams share this, as hooks do.
        self._taken = defaultdict(list)
        # For each message, the connection that was last handed it, and the lines that confirm it.
        self._holders = {}
        self._confirmations = defaultdict(list)

    async def write(self, hub):
        random = self._world.random
        while True:
            await asyncio.sleep(0)
            if not self._unsure and random.random() < 0.05:
                run, text, at = random.choice(["r1", "r2"]), f"message {len(self._written)}", units.now()
                expires_at = units.to_instant(units.to_seconds(at) + random.choice([0.02, 60, 60]))
                self._unsure = self._written[text] = commands.Tell(at, run, "a", text, expires_at, text)
            if (tell := self._unsure) and hub.ready.is_set():
                with suppress(Unavailable):
                    reply = await hub.call(replace(tell, at=units.now()))
                    if isinstance(reply, wire.Ok):
                        self._note_seq(tell.text, reply.seq)
                    # Now and then the reply is lost on its way to the person.
                    if getattr(reply, "code", "") != "unavailable" and random.random() < 0.8:
                        self._unsure = None

    def _note_seq(self, text, seq):
        assert self._seqs.setdefault(text, seq) == seq, "it was said twice"

    def hand(self, connection, message, now):
        run, tell = connection.agent.run, self._written[message.text]
        self._note_seq(message.text, message.seq)
        assert tell.run == run and connection.takes_messages and now < tell.expires_at
        assert message.seq > connection.handed[-1], "a connection got a message twice, or out of order"
        confirmed = (pos <= agent.acknowledged for agent, pos in self._confirmations[message.seq])
        assert not any(confirmed), "a message was sent after its confirmation"
        connected = connection.hub.presence.publishers(run)
        assert self._holders.get(message.seq) not in connected, "two connections have a message"
        self._holders[message.seq] = connection
        for text, seq in self._seqs.items():
            if seq < message.seq and (earlier := self._written[text]).run == run:
                had = seq in self._taken[run] or seq in connection.handed
                assert had or now >= earlier.expires_at, "a message was passed over"
        connection.handed.append(message.seq)
        connection.unread.append(message)

    def read(self, agent, connection):
        """The lines with which an agent confirms what it reads now. It may be too busy to read all."""
        lines, taken = [], self._taken[agent.run]
        while connection.unread and self._world.random.random() < 0.7:
            seq = connection.unread.pop(0).seq
            if seq not in taken:
                assert seq > max(taken, default=0), "an agent read its messages out of order"
                taken.append(seq)
                self._world.obeyed[wire.Told] += 1
            lines.append(line(type="relay.message_delivered", message=seq).encode())
            self._confirmations[seq].append((agent, len(agent.lines) + len(lines)))
        return lines

    def check(self, history, runs):
        """After a start, against all that the journal ever held."""
        written = [record for record in history if record["kind"] == "message"]
        seqs = {record["text"]: record["seq"] for record in written}
        assert len(seqs) == len(written), "it was said twice"
        assert self._seqs.items() <= seqs.items(), "a message was lost"
        confirmed = {r["event"]["message"] for r in history if r.get("type") == "relay.message_delivered"}
        now = units.now()
        for record in written:
            held = {one.seq: one.state_at(now) for one in runs[record["run"]].messages}
            if record["seq"] not in confirmed and now < record["expires_at"]:
                assert held.get(record["seq"]) == "waiting", "a waiting message was lost"
            else:
                state = "delivered" if record["seq"] in confirmed else "unconfirmed"
                assert held.get(record["seq"], state) == state, "a message is in the wrong state"
