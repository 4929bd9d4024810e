"""The policy over a hub like a cluster's: commands take effect later, and the lead may pass at any time."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from relay import units
from relay.core import commands
from relay.core.entities import Entities
from relay.core.machine import Machine
from relay.server import settings
from relay.server.policy import Policy
from relay.server.state import leader_loop
from relay.server.state.presence import Presence
from relay.wire import Error
from tests.server.policy.support import ALLOW_PYTEST, spend
from tests.support import ask

CANCEL_PAST_10 = '[budget]\ntokens = 10\naction = "cancel"\n'


class LaggingHub:
    def __init__(self):
        nothing = SimpleNamespace(run=lambda *_: None, stream=lambda *_: None, approval=lambda *_: None)
        self.machine, self.presence = Machine(Entities(nothing), 0), Presence()
        self.on_asked, self.on_commit, self.submitted = [], [], []
        self.store = SimpleNamespace(
            offload=lambda *_: asyncio.sleep(0, []), index=SimpleNamespace(ended_runs=None)
        )
        self.leading = True
        self.on_disk = asyncio.Event()
        self.on_disk.set()

    def submit(self, command, reply):
        self.submitted.append((command, reply))

    async def durable(self):
        await self.on_disk.wait()

    def publish(self, *lines, run="r1", at=None):
        self.apply(commands.Publish(at or units.now(), run, "s1", [text.encode() for text in lines]))

    def apply(self, command):
        replies = self.machine.apply(command)
        effects = self.machine.take_effects()
        for approval in effects.asked:
            for observer in self.on_asked:
                observer(approval)
        for observer in self.on_commit:
            observer(SimpleNamespace(effects=effects))
        return replies

    async def answer(self, available=True):
        """Let many ticks pass, answer all that was submitted meanwhile, and name it."""
        for _ in range(20):
            await asyncio.sleep(0.002)
        submitted, self.submitted = self.submitted, []
        for command, reply in submitted:
            reply(self.apply(command) if available else [Error("unavailable", "no leader")])
        return sorted(type(command).__name__ for command, _ in submitted)


@pytest.fixture
def governed(config, monkeypatch):
    monkeypatch.setattr(leader_loop, "TICK_SECONDS", 0)

    @asynccontextmanager
    async def run(text):
        hub = LaggingHub()
        task = asyncio.create_task(Policy(hub, settings.load({}, {}, config(text))).run())
        yield hub
        assert task.cancel()

    return run


async def test_only_the_leader_acts_and_it_submits_nothing_twice_unless_refused(governed):
    async with governed('approval_timeout = "1h"\n' + ALLOW_PYTEST + CANCEL_PAST_10) as hub:
        hub.leading = False
        hub.publish(ask("a1", "pytest"), ask("a2"))
        hub.publish(ask("a3"), run="old", at="2020-01-01T00:00:00.000000Z")
        hub.publish(spend(11), run="costly")
        assert await hub.answer() == []
        hub.leading = True
        assert await hub.answer(available=False) == ["Cancel", "Decide", "Decide", "Mark"]
        assert await hub.answer() == ["Cancel", "Decide", "Decide", "Mark"]
        assert await hub.answer() == []


async def test_a_run_that_goes_on_long_after_its_cancel_is_cancelled_again(governed):
    async with governed(CANCEL_PAST_10) as hub:
        hub.publish(spend(11))
        hub.apply(commands.Cancel("2020-01-01T00:00:00.000000Z", "r1", "relay"))
        assert await hub.answer() == ["Cancel", "Mark"]
        hub.publish(spend(1))
        assert await hub.answer() == []


async def test_a_notice_waits_for_the_lead_and_the_disk_and_is_not_sent_again_for_want_of_its_mark(
    governed, receiver
):
    async with governed(receiver.table(gap="1ms")) as hub:
        hub.leading = False
        hub.publish(ask("a1"))
        await hub.answer()
        hub.leading = True
        hub.on_disk.clear()
        await hub.answer()
        assert receiver.tries == 0
        hub.on_disk.set()
        while not await hub.answer(available=False):
            pass
        assert await hub.answer() == ["Mark"]
        assert (await hub.answer(), receiver.tries) == ([], 1)


async def test_what_is_not_set_does_not_observe_the_hub(governed):
    async with governed("") as hub:
        assert hub.on_asked == hub.on_commit == []
