"""Questions, edits, messages and prompts through the Python client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay import client
from relay.client import AsyncPublisher, Publisher, RelayError, blocking
from tests.support import until


def pending(daemon):
    return until(lambda: daemon.approvals(state="pending", questions=1))[0]["approval"]


def test_a_question_gets_its_answer_and_an_edit_spares_what_was_masked(daemon):
    with Publisher("r1", url=daemon.url, mask=["hunter2"]) as run, ThreadPoolExecutor() as pool:
        asking = pool.submit(run.ask_question, "Which?", ["a", "b"], multiple=True)
        blocking.answer(pending(daemon), [["a", "c"]], url=daemon.url)
        assert asking.result().answers == [["a", "c"]] and asking.result().text == "a, c"

        call = {"command": "deploy", "password": "hunter2"}
        asking = pool.submit(run.request_approval, "shell", call, editable=call)
        with pytest.raises(client.Refused, match=r"no others: command$"):
            blocking.edit(pending(daemon), {"password": "x"}, url=daemon.url)
        blocking.edit(pending(daemon), {"command": "stage"}, url=daemon.url)
        assert asking.result().input == {"command": "stage", "password": "hunter2"}
        with pytest.raises(RelayError, match="takes_messages=True"):
            run.receive_message()
    assert [one["state"] for one in daemon.approvals(questions=1)] == ["settled", "settled"]


async def test_a_message_is_received_once_though_the_relay_sends_it_again(daemon):
    async with AsyncPublisher("r1", url=daemon.url, takes_messages=True) as run:
        run.start()
        await run.flush(None)
        assert await run.receive_message(0) is None
        await client.tell("r1", "one", url=daemon.url)
        one = await run.receive_message(confirm=False)
        await asyncio.to_thread(daemon.restart)
        await client.tell("r1", "two", url=daemon.url)
        assert (one.text, (await run.receive_message()).text) == ("one", "two")
        run.confirm_message(one)
        waiting = asyncio.create_task(run.receive_message())
    assert await waiting is None
    assert [message["state"] for message in daemon.run("r1")["messages"]] == ["delivered", "delivered"]


def test_a_prompt_lifts_a_persons_cancel_even_one_that_the_client_has_yet_to_hear(daemon):
    with Publisher("r1", url=daemon.url) as run:
        run.prompt("first")
        run.flush(None)
        blocking.cancel("r1", url=daemon.url)
        assert run.wait_cancelled(30)
    daemon.stop()
    with Publisher("r1", url=daemon.url) as run, ThreadPoolExecutor() as pool:
        run.start()
        run.prompt("second")
        asking = pool.submit(run.request_approval, "shell")
        daemon.start()
        daemon.decide(pending(daemon))
        assert asking.result() and not run.cancelled
        blocking.cancel("r1", url=daemon.url)
        assert run.wait_cancelled(30)
        run.prompt("third")
        assert not run.cancelled
    assert daemon.run("r1")["outcome"] == "success"
