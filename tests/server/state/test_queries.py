import re

import pytest

from relay import units, wire
from relay.core import commands
from relay.core.listing import ApprovalQuery, RunQuery
from relay.server.state.hub import Unavailable
from relay.server.state.queries import Queries
from relay.server.state.record_search import Filter
from tests.journal.test_rebuild import running_hub
from tests.support import ROOT, ask, line


async def test_a_caller_who_is_limited_to_some_tokens_finds_no_trace_of_the_rest(tmp_path):
    async with running_hub(tmp_path) as hub:
        for owner in ("web-1", "db"):
            for run, more in ((f"{owner}-live", []), (f"{owner}-over", [line(type="relay.run_ended")])):
                await hub.call(
                    commands.Publish(units.now(), run, "s", [t.encode() for t in (ask("a"), *more)], owner)
                )
        await hub.index_through(hub.head)
        everything, web, own = Queries(hub), Queries(hub, ["web-*"]), {"web-1-live", "web-1-over"}
        [foreign] = [a.number for a in everything.open_approvals() if a.run == "db-live"]
        assert (web.run("db-live"), web.run("db-over"), web.approval(foreign)) == (None, None, None)
        assert [run.id for run in web.live_runs()] == [a.run for a in web.open_approvals()] == ["web-1-live"]
        held, ended = await web.with_ended_runs(lambda: list(web.held_runs()), RunQuery(), [])
        runs = held + await ended.page(None, 10)
        _, approvals = await web.approvals(lambda a: a.run, ApprovalQuery(), wire.SEQ_MAX, 10)
        assert {run.id for run in runs} == set(approvals.values()) == own
        assert len(held) + (await ended.totals()).runs == len(runs) == 2
        assert {run.id for run in await web.runs_ended_since("2000")} == {"web-1-over"}
        pieces, _ = await web.records_after(Filter(), 0, hub.head)
        assert {wire.decode_record(one).run for one in b"".join(pieces).splitlines()} == own
        assert await web.records_before("db-live", wire.SEQ_MAX, 10) == []


async def test_a_team_that_takes_the_id_of_a_forgotten_run_does_not_get_its_records(tmp_path):
    async with running_hub(tmp_path) as hub:
        lines = [ask("a").encode(), line(type="relay.run_ended").encode()]
        await hub.call(commands.Publish(units.now(), "r1", "s", lines, "db"))
        await hub.call(commands.Forget(units.now(), hub.head + 1))
        await hub.call(commands.Publish(units.now(), "r1", "s", [b"{}"], "web"))
        everything, web = Queries(hub), Queries(hub, ["web"])
        assert len(await everything.records_before("r1", wire.SEQ_MAX, 10)) == 5
        own = await web.records_before("r1", wire.SEQ_MAX, 10)
        assert [wire.decode_record(one).seq for one in own] == [hub.head - 1, hub.head]


async def test_state_that_was_thrown_away_is_not_read(tmp_path):
    async with running_hub(tmp_path) as hub:
        hub.loaded.clear()
        with pytest.raises(Unavailable):
            Queries(hub).run("r1")


def test_nothing_outside_its_package_reaches_into_the_hub():
    outside = [path for path in (ROOT / "relay/server").rglob("*.py") if path.parent.name != "state"]
    assert [path.name for path in outside if re.search(r"hub\.(machine|store|_)", path.read_text())] == []


async def test_a_tally_of_rules_counts_only_the_callers_runs_in_memory_and_in_the_index(tmp_path):
    async with running_hub(tmp_path) as hub:
        for owner in ("web-1", "db"):
            for id in ("closed", "open"):
                await hub.call(commands.Publish(units.now(), owner, "s", [ask(id).encode()], owner))
                made = {"allow": True, "by": "relay", "how": "rule", "rule": owner}
                await hub.call(commands.Decide(units.now(), hub.head, **made))
            word = line(type="relay.approval_settled", id="closed", allowed=True)
            await hub.call(commands.Publish(units.now(), owner, "s", [word.encode()], owner))
        await hub.index_through(hub.head)
        assert await Queries(hub).rule_tally("") == {("web-1", True): 2, ("db", True): 2}
        assert await Queries(hub, ["web-*"]).rule_tally("") == {("web-1", True): 2}
