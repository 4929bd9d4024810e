import asyncio
import json

import pytest

from relay.avatar import Connector, attach
from tests.adapters.fake_avatar import Event, Session
from tests.client.support import events, pending, start_with_tokens
from tests.support import PATIENCE_SECONDS as LONG
from tests.support import until


def start(session, url, **options):
    async def run():
        async with attach(session, url, **options) as session.publisher:
            await session.run()

    return asyncio.create_task(run())


async def asked_for(daemon, command):
    def find():
        return [a for a in daemon.approvals(state="pending") if a["input"]["command"] == command]

    return (await asyncio.to_thread(until, find))[0]


async def test_a_session_is_mirrored_and_answered_from_either_side(daemon):
    session = Session("once", "always", "denied", "local")
    running = start(session, daemon.url)
    for command, allow, scope in (("once", True, "task"), ("always", True, "run"), ("denied", False, "run")):
        daemon.decide((await asked_for(daemon, command))["approval"], allow, scope=scope)
    await session.resolve_approval((await asked_for(daemon, "local"))["id"], allow=True)
    await running
    assert (session.ran, session.remembered) == (["once", "always", "local"], [False, True, False, False])
    assert events(daemon) == [json.loads(event.model_dump_json()) for event in session.bus.history]
    run = daemon.run(session.session_id)
    assert (run["outcome"], run["labels"]["harness"]) == ("success", "avatar")


@pytest.mark.parametrize("stream_lags", [False, True])
async def test_a_late_allow_does_not_reach_the_next_prompt(daemon, stream_lags):
    session = Session("ls", "rm -rf /srv")
    running = start(session, daemon.url)
    first = await asked_for(daemon, "ls")
    queues = session._queues
    session._queues = [] if stream_lags else queues
    # With the loop held, the allow arrives and the prompt times out before the adapter can act on either.
    session.time_out()
    daemon.decide(first["approval"])
    session.publisher.publish({"type": "behind the decision"})
    assert session.publisher._flushed().result(LONG)
    await asyncio.to_thread(daemon.runs)
    session._queues = queues
    session.emit("turn_end")
    daemon.decide((await asked_for(daemon, "rm -rf /srv"))["approval"], allow=False)
    await running
    assert session.ran == [] and [a["allow"] for a in daemon.approvals()] == [False, False]


async def test_a_cancel_stops_the_session(daemon):
    session = Session("a", "b")
    running = start(session, daemon.url)
    await asked_for(daemon, "a")
    daemon.control(op="cancel", run=session.session_id, reason="enough")
    await running
    assert (session.cancel_reason, session.ran, len(daemon.approvals())) == ("enough", [], 1)


async def test_a_run_that_dies_without_agent_end_is_ended(daemon):
    with pytest.raises(ConnectionError):
        await start(failed := Session(ConnectionError()), daemon.url)
    running = start(interrupted := Session("a"), daemon.url)
    await asked_for(daemon, "a")
    running.cancel()
    await asyncio.wait([running])
    assert [daemon.run(s.session_id)["outcome"] for s in (failed, interrupted)] == ["error", "interrupted"]
    assert daemon.approvals()[0]["state"] == "abandoned"


async def test_an_unattended_session_is_warned_of(daemon):
    with pytest.warns(RuntimeWarning, match="unattended=False"):
        await start(Session("a", unattended=True), daemon.url)
    assert [(a["state"], a["allow"]) for a in daemon.approvals()] == [("settled", False)]


async def test_with_a_refused_token_a_call_is_denied_unless_it_is_answered_locally(make_daemon):
    _, url = start_with_tokens(make_daemon)
    await start(alone := Session("a"), url := url.replace("@", "wrong@"))
    running = start(attended := Session("a"), url, answered_locally=True)
    await asyncio.to_thread(until, lambda: attended.bus.history and attended.publisher.error)
    await attended.resolve_approval(attended.bus.history[-1].approval_id, allow=True)
    await running
    assert (alone.ran, attended.ran) == ([], ["a"])


async def test_a_connector_is_a_sink_and_a_controller(daemon):
    cancelled = asyncio.Event()
    async with Connector("s1", daemon.url, on_cancel=cancelled.set) as connector:
        draft = Event(type="agent_start", task_id="t1", event_id=0, session_id="")
        assert await connector.emit(draft) is draft and (draft.event_id, draft.session_id) == (1, "s1")
        asking = asyncio.create_task(
            connector.request_approval("a1", "run_command", "why", {"command": "ls"})
        )
        approval = await asyncio.to_thread(pending, daemon)
        assert (list(approval["scopes"]), approval["reason"], approval["dialect"]) == (
            ["run"],
            "why",
            "avatar",
        )
        daemon.decide(approval["approval"])
        assert await asking is True
        daemon.control(op="cancel", run="s1")
        await cancelled.wait()
        assert await connector.request_approval("a2", "run_command", "", {}) is False
    assert [event["event_id"] for event in events(daemon) if "event_id" in event] == [1, 2, 3]
    assert (daemon.run("s1")["state"], daemon.approvals()[0]["state"]) == ("ended", "settled")
