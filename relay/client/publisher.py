"""Publishes one run, and waits for its approvals: `Publisher` blocks, `AsyncPublisher` is awaited."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from relay import wire
from relay.client.base_publisher import CLOSE_SECONDS, BasePublisher, outcome_of
from relay.client.events import Questions, as_line, question_event, request_event
from relay.client.requests import Answer
from relay.client.worker import Remainder

__all__ = [
    "CLOSE_SECONDS",
    "AsyncPublisher",
    "BasePublisher",
    "Publisher",
    "Questions",
    "as_line",
    "outcome_of",
]


def _with_input(answer: Answer, call: dict[str, Any]) -> Answer:
    return replace(answer, input=call["input"] | answer.changes) if answer else answer


def _left(until: float | None) -> float | None:
    return None if until is None else max(0, until - time.monotonic())


def _happens(future: Future[None], timeout: float | None) -> bool:
    return bool(wait([future], timeout).done)


_TIMED_OUT = Answer(False, "timeout", "nobody decided in time")


class Publisher(BasePublisher):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leave(error)
        self.close()

    def request_approval(
        self,
        tool: str,
        input: Mapping[str, Any] | None = None,
        *,
        reason: str = "",
        scopes: Mapping[str, str] | None = None,
        id: str | None = None,
        timeout: float | None = None,
        editable: Iterable[str] = (),
    ) -> Answer:
        """Ask to make a call, and wait for a decision, even while the relay is down.

        Only a decision can allow the call. A person may change the fields that `editable` names, so run
        `answer.input` rather than your own input.
        """
        call = request_event(tool, input, reason, scopes, id, editable)
        return _with_input(self._await_answer(call, timeout), call)

    def ask_question(
        self,
        question: Questions,
        options: Iterable[str] = (),
        *,
        multiple: bool = False,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Answer:
        """Wait for a person's answer. It may be any text, whatever the options."""
        return self._await_answer(question_event(question, options, multiple, id), timeout)

    def receive_message(self, timeout: float | None = None, *, confirm: bool = True) -> wire.Told | None:
        """Wait for a person's next message. Returns None after `timeout`, or once closed."""
        until = None if timeout is None else time.monotonic() + timeout
        while True:
            message, arrival = self._take_message(confirm)
            if not (arrival and _happens(arrival, _left(until))):
                return message

    def _await_answer(self, event: dict[str, Any], timeout: float | None) -> Answer:
        future, answer = self._request(event), None
        try:
            answer = future.result(timeout)
        except TimeoutError:
            answer = _TIMED_OUT
        finally:
            future.cancel()
            self._settle_request(future, answer)
        return answer

    def wait_cancelled(self, timeout: float | None = None) -> wire.Cancelled | None:
        with suppress(TimeoutError):
            return self._cancellation.result(timeout)
        return None

    def flush(self, timeout: float | None = CLOSE_SECONDS) -> bool:
        """Wait until everything published so far is durable. Returns whether that happened in time."""
        flushed = self._flushed()
        with suppress(TimeoutError):
            return flushed.result(timeout)
        flushed.cancel()
        return False

    def close(self, timeout: float = CLOSE_SECONDS) -> Remainder:
        """Flush for at most `timeout` seconds, then spool what remains."""
        return self.begin_closing(timeout).result()


class AsyncPublisher(BasePublisher):
    # A cache, since each `wrap_future` call leaves a callback on the future.
    _wrapped: dict[Future[Any], asyncio.Future[Any]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leave(error)
        await self.close()

    async def request_approval(
        self,
        tool: str,
        input: Mapping[str, Any] | None = None,
        *,
        reason: str = "",
        scopes: Mapping[str, str] | None = None,
        id: str | None = None,
        timeout: float | None = None,
        editable: Iterable[str] = (),
    ) -> Answer:
        """Ask to make a call, and wait for a decision, even while the relay is down.

        Only a decision can allow the call. A person may change the fields that `editable` names, so run
        `answer.input` rather than your own input.
        """
        call = request_event(tool, input, reason, scopes, id, editable)
        return _with_input(await self._await_answer(call, timeout), call)

    async def ask_question(
        self,
        question: Questions,
        options: Iterable[str] = (),
        *,
        multiple: bool = False,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Answer:
        """Wait for a person's answer. It may be any text, whatever the options."""
        return await self._await_answer(question_event(question, options, multiple, id), timeout)

    async def receive_message(
        self, timeout: float | None = None, *, confirm: bool = True
    ) -> wire.Told | None:
        """Wait for a person's next message. Returns None after `timeout`, or once closed."""
        until = None if timeout is None else time.monotonic() + timeout
        while True:
            message, arrival = self._take_message(confirm)
            if not (arrival and await self._wait_for(arrival, _left(until))):
                return message

    async def _await_answer(self, event: dict[str, Any], timeout: float | None) -> Answer:
        future, answer = self._request(event), None
        try:
            async with asyncio.timeout(timeout):
                answer = await asyncio.wrap_future(future)
        except TimeoutError:
            answer = _TIMED_OUT
        finally:
            future.cancel()
            self._settle_request(future, answer)
        return answer

    async def wait_cancelled(self, timeout: float | None = None) -> wire.Cancelled | None:
        if not self.cancelled:
            await self._wait_for(self._cancellation, timeout)
        return self.cancelled

    async def _wait_for(self, future: Future[Any], timeout: float | None) -> bool:
        self._wrapped = {one: wrapped for one, wrapped in self._wrapped.items() if not one.done()}
        if future not in self._wrapped:
            self._wrapped[future] = asyncio.wrap_future(future)
        return bool((await asyncio.wait([self._wrapped[future]], timeout=timeout))[0])

    async def flush(self, timeout: float | None = CLOSE_SECONDS) -> bool:
        """Wait until everything published so far is durable. Returns whether that happened in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(self._flushed())
        return False

    async def close(self, timeout: float = CLOSE_SECONDS) -> Remainder:
        """Flush for at most `timeout` seconds, then spool what remains."""
        return await asyncio.wrap_future(self.begin_closing(timeout))
