"""The policy under an order like a cluster's: commands take effect later, and the lead may pass."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from relay import units
from relay.core import commands
from relay.journal.disk import Directory, make_directory
from relay.server import settings
from relay.server.policy import Policy
from relay.server.state import leader_loop
from relay.server.state.hub import Hub
from relay.server.state.order import LocalOrder
from relay.server.state.store import Store
from relay.wire import Error
from tests.server.policy.support import ALLOW_PYTEST, spend
from tests.support import ask

CANCEL_PAST_10 = '[budget]\ntokens = 10\naction = "cancel"\n'


class LaggingOrder(LocalOrder):
    """What the policy submits waits until the test answers it."""

    def __init__(self, hub):
        super().__init__(hub)
        self.hub, self.submitted = hub, []
        self.submit = lambda command, reply: self.submitted.append((command, reply))
        self.ticks = 0

    async def apply(self, command):
        replies = []
        self.hub.apply(command, replies.extend)
        await self.hub.durable()
        return replies

    async def publish(self, *lines, run="r1", at=None):
        await self.apply(commands.Publish(at or units.now(), run, "s1", [text.encode() for text in lines]))

    async def pause(self, seconds):
        self.ticks += 1
        await asyncio.sleep(0)

    async def answer(self, available=True):
        """Let the policy finish several ticks, answer all that it submitted meanwhile, and name it."""
        due = self.ticks + 5
        while self.ticks < due:
            await asyncio.sleep(0)
        submitted, self.submitted = self.submitted, []
        for command, reply in submitted:
            reply(await self.apply(command) if available else [Error("unavailable", "no leader")])
        return sorted(type(command).__name__ for command, _ in submitted)


@pytest.fixture
def governed(config, tmp_path, monkeypatch):
    @asynccontextmanager
    async def run(text):
        chosen = settings.load({}, {}, config(text))
        make_directory(tmp_path / "journal")
        with closing(Store(Directory(tmp_path / "journal"), tmp_path, chosen)) as store:
            hub = Hub(store, LaggingOrder)
            monkeypatch.setattr(leader_loop, "sleep", hub.order.pause)
            committing = asyncio.create_task(hub.run())
            await hub.ready.wait()
            governing = asyncio.create_task(Policy(hub, chosen).run())
            try:
                yield hub.order
                assert governing.cancel()
            finally:
                hub.stop()
                await committing

    return run


async def test_only_the_leader_acts_and_it_submits_nothing_twice_unless_refused(governed):
    async with governed('approval_timeout = "1h"\n' + ALLOW_PYTEST + CANCEL_PAST_10) as order:
        order.leads = False
        await order.publish(ask("a1", "pytest"), ask("a2"))
        await order.publish(ask("a3"), run="old", at="2020-01-01T00:00:00.000000Z")
        await order.publish(spend(11), run="costly")
        assert await order.answer() == []
        order.leads = True
        assert await order.answer(available=False) == ["Cancel", "Decide", "Decide", "Mark"]
        assert await order.answer() == ["Cancel", "Decide", "Decide", "Mark"]
        assert await order.answer() == []


async def test_a_run_that_goes_on_long_after_its_cancel_is_cancelled_again(governed):
    async with governed(CANCEL_PAST_10) as order:
        order.leads = False
        await order.publish(spend(11))
        await order.apply(commands.Cancel("2020-01-01T00:00:00.000000Z", "r1", "relay"))
        order.leads = True
        assert await order.answer() == ["Cancel", "Mark"]
        await order.publish(spend(1))
        assert await order.answer() == []


async def test_a_notice_waits_for_the_lead_and_the_disk_and_is_not_sent_again_for_want_of_its_mark(
    governed, receiver
):
    async with governed(receiver.table(gap="1ms")) as order:
        order.leads = False
        await order.publish(ask("a1"))
        await order.answer()
        asked_for_disk, on_disk = asyncio.Event(), asyncio.Event()
        order.hub.durable = lambda: (asked_for_disk.set(), on_disk.wait())[1]
        order.leads = True
        await asked_for_disk.wait()
        assert receiver.tries == 0
        del order.hub.durable
        on_disk.set()
        while not await order.answer(available=False):
            pass
        assert await order.answer() == ["Mark"]
        assert (await order.answer(), receiver.tries) == ([], 1)


async def test_with_nothing_set_only_what_a_person_allowed_for_the_run_is_decided(governed):
    async with governed("") as order:
        await order.publish(ask("a1"), ask("a2"), ask("a3", "make clean"))
        assert await order.answer() == []
        await order.apply(commands.Decide(units.now(), 2, True, "oncall", "run"))
        assert await order.answer(available=False) == ["Decide"]
        assert await order.answer() == ["Decide"]
        assert await order.answer() == []


async def test_a_rule_that_is_removed_while_its_decision_is_on_the_way_allows_nothing(governed):
    async with governed("") as order:
        rule = b'{"name":"tests","action":"allow","command":"pytest"}'
        await order.apply(commands.AddRule(units.now(), "tests", "oncall", rule))
        await order.publish(ask("a1", "pytest"))
        await order.apply(commands.RemoveRule(units.now(), "tests", "oncall"))
        assert await order.answer() == ["Decide"]
        assert await order.answer() == []
        assert order.hub.machine.entities.approval(3).state == "pending"
