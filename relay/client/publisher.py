"""Publishes one run, and waits for its approvals: `Publisher` blocks, `AsyncPublisher` is awaited."""

import asyncio
import atexit
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self
from weakref import WeakSet

import msgspec

from relay import wire
from relay.client import naming
from relay.client.address import Address
from relay.client.backlog import Backlog, delivered, note, settled
from relay.client.errors import RelayError
from relay.client.mailbox import Mailbox
from relay.client.masking import Mask
from relay.client.requests import Answer
from relay.client.sender import answer_to, lifts
from relay.client.spool import Spool
from relay.client.worker import AwaitedRequest, Prompt, Remainder, Worker
from relay.dialects.table import DIALECTS, unknown_dialect
from relay.threads import uncancellable

CLOSE_SECONDS = 5.0

# One question's text, or several, each with `text`, `options` and `multiple`.
Questions = str | Sequence[Mapping[str, Any]]

log = logging.getLogger("relay")


def _as_json(value: object) -> object:
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if dump else str(value)


_encode = msgspec.json.Encoder(enc_hook=_as_json).encode


def as_line(event: object) -> bytes:
    """Text is taken for JSON already. What cannot be written becomes a note."""
    try:
        if isinstance(event, bytes):
            return event
        if isinstance(event, str):
            return event.encode(errors="backslashreplace")
        try:
            return _encode(event)
        except UnicodeEncodeError:
            # Half a surrogate pair, from text cut short: this encoder escapes it.
            return json.dumps(event, default=_as_json).encode()
    except Exception as error:
        return note(f"an event was left out: it cannot be written as JSON ({type(error).__name__})")


class BasePublisher:
    """All that never waits. Every method may be called from any thread."""

    def __init__(
        self,
        run: str | None = None,
        *,
        url: str | Address | None = None,
        harness: str = "python",
        dialect: str | None = None,
        labels: Mapping[str, str] | None = None,
        directory: str | None = None,
        mask: Iterable[str | re.Pattern[str]] = (),
        spool_dir: str | os.PathLike[str] | None = None,
        on_cancel: Callable[[wire.Cancelled], None] | None = None,
        takes_messages: bool = False,
    ) -> None:
        """Connects in the background. Raises `RelayError` for a wrong setting, not for an absent relay."""
        if run is not None and not wire.ID.fullmatch(run):
            raise RelayError(f"a run's id is {wire.ID_RULE}: {run[:128]!r} is not")
        if dialect is not None and dialect not in DIALECTS:
            raise RelayError(unknown_dialect(dialect))
        self.run = run or naming.new_id(harness)
        address, spool = Address.parse(url), Spool(spool_dir)
        labels = naming.run_labels(harness, directory, labels)
        backlog = Backlog.new(spool, address, self.run, labels, dialect or "")
        self._on_cancel = on_cancel
        self._cancellation: Future[wire.Cancelled] = uncancellable()
        self._mailbox = Mailbox() if takes_messages else None
        self._started = False
        self._asking: dict[Future[Answer], str] = {}
        # Requests that never left this process, and so need no settlement.
        self._unsent: WeakSet[Future[Answer]] = WeakSet()
        self._worker = Worker(
            address,
            spool,
            backlog,
            Mask(address.token, mask),
            self._cancelled,
            self._lift_cancel,
            self._mailbox,
        )
        atexit.register(self._close_at_exit)
        self._worker.finished.add_done_callback(lambda _: atexit.unregister(self._close_at_exit))

    @property
    def cancelled(self) -> wire.Cancelled | None:
        """Who asked this run to stop, and why."""
        cancellation = self._cancellation
        return cancellation.result() if cancellation.done() else None

    @property
    def error(self) -> RelayError | None:
        """Why the publisher has stopped trying, as after a refused token."""
        return self._worker.error

    def publish(self, event: object) -> None:
        """Hand over a dict, struct, dataclass or pydantic model, or JSON text. It never blocks or raises."""
        self._worker.put(as_line(event))

    def publish_prompt(self, event: object) -> None:
        """Publish a harness's own event for a person's prompt. It lifts a person's earlier cancel."""
        self._prompt(as_line(event), wire.SEQ_MAX)

    def confirm_message(self, message: wire.Told) -> None:
        """Say that the agent has a message that was received with `confirm=False`."""
        self._prompt(delivered(message), message.seq)

    def start(self, goal: str = "") -> None:
        """Say what the run is for. Leaving the `with` block then ends it, unless `end` was called."""
        self._started = True
        self._worker.put_now(as_line({"type": "relay.run_started", "goal": goal}))

    def end(self, outcome: str | None = "success") -> None:
        self._started = False
        self._worker.put_now(as_line({"type": "relay.run_ended", "outcome": outcome}))

    def prompt(self, text: str, *, task: str = "") -> None:
        """What a person asked. The first prompt is the goal of a run that has none."""
        if task:
            self._report("relay.prompt", text=text, task=task)
        else:
            self.publish_prompt({"type": "relay.prompt", "text": text})

    def said(self, text: str, *, task: str = "") -> None:
        """The model's words."""
        self._report("relay.said", text=text, task=task)

    def tool_call(
        self, id: str, tool: str, input: Mapping[str, Any] | None = None, *, task: str = ""
    ) -> None:
        """A call that the model made. It asks nobody: `request_approval` does."""
        self._report("relay.tool_call", id=id, tool=tool, input=dict(input or {}), task=task)

    def tool_result(self, id: str, output: object = "", *, ok: bool = True, task: str = "") -> None:
        """What the call with this `id` gave. What is not text is written as JSON."""
        text = output if isinstance(output, str) else as_line(output).decode(errors="replace")
        self._report("relay.tool_result", id=id, ok=ok, output=text, task=task)

    def turn_ended(self, *, task: str = "") -> None:
        """The agent waits for its next prompt."""
        self._report("relay.turn_ended", task=task)

    def usage(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        usd: float | None = None,
        model: str = "",
        key: str = "",
    ) -> None:
        """Usage to add, or with `key` all that it has used so far. The input includes cached tokens."""
        self._report(
            "relay.usage_total" if key else "relay.usage",
            key=key,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            usd=usd,
            model=model,
        )

    def _report(self, type: str, **fields: object) -> None:
        optional = ("task", "key", "model", "usd")
        given = {
            name: value for name, value in fields.items() if name not in optional or value not in ("", None)
        }
        self.publish({"type": type} | given)

    def ask(self, *events: object) -> Future[Answer]:
        """Publish a harness's own request, after any events that belong with it.

        Cancel the future to stop waiting.
        """
        request = AwaitedRequest([as_line(event) for event in events])
        if refusal := self._worker.put_now(request):
            request.fail(refusal)
            self._unsent.add(request.future)
        return request.future

    def settle(self, id: str, allowed: bool | None, *, by: str = "", task: str = "") -> None:
        """Say how a request came out, where the harness's own events do not."""
        self._worker.put_now(settled(_whole(id), allowed, _whole(by), _whole(task)))

    def _prompt(self, line: bytes, before: int) -> None:
        self._lift_cancel(before)
        self._worker.put_now(Prompt(line, before))

    def _lift_cancel(self, before: int) -> None:
        if (cancel := self.cancelled) and lifts(cancel, before):
            self._cancellation = uncancellable()

    def _take_message(self, confirm: bool) -> tuple[wire.Told | None, Future[None] | None]:
        """A message, or else what to wait for. Neither, once none can come."""
        if self._mailbox is None:
            raise RelayError("this publisher gets no messages: make it with takes_messages=True")
        arrival = self._mailbox.arrival
        if (message := self._mailbox.take()) and confirm:
            self.confirm_message(message)
        return message, None if message or self._mailbox.closed else arrival

    def _request(self, event: dict[str, Any]) -> Future[Answer]:
        if self.cancelled:
            refusal: Future[Answer] = Future()
            refusal.set_result(answer_to(self.cancelled))
            return refusal
        future = self.ask(event)
        if future not in self._unsent:
            self._asking[future] = event["id"]
        if cancel := self.cancelled:
            # It came just now, perhaps too early to deny this request.
            with suppress(InvalidStateError):
                future.set_result(answer_to(cancel))
        return future

    def _conclude(self, future: Future[Answer], answer: Answer | None) -> None:
        id = self._asking.pop(future, None)
        # An abandoned request is closed already, and its id may by now be that of a newer one.
        if id is not None and (answer is None or answer.how != "abandoned"):
            self.settle(id, bool(answer), by="" if answer is not None and answer.decided else "the agent")

    def _flushed(self) -> Future[bool]:
        if self._worker.put_now(flushed := Future[bool]()):
            flushed.set_result(self._worker.finished.done() and not self._worker.finished.result())
        return flushed

    def begin_closing(self, timeout: float = CLOSE_SECONDS) -> Future[Remainder]:
        """`close`, without waiting for it."""
        if self._worker.forked:
            (nothing := Future[Remainder]()).set_result(Remainder())
            return nothing
        for future in list(self._asking):
            self._conclude(future, None)
        self._worker.close(timeout)
        return self._worker.finished

    def _close_at_exit(self) -> None:
        self.begin_closing(CLOSE_SECONDS).result()

    def _leave(self, error: BaseException | None) -> None:
        if self._started:
            failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
            self.end("cancelled" if self.cancelled else outcome_of(error) if failed else "success")

    def _cancelled(self, cancel: wire.Cancelled) -> None:
        if not self._cancellation.done():
            self._cancellation.set_result(cancel)
        try:
            if self._on_cancel:
                self._on_cancel(cancel)
        except Exception:
            log.exception("relay: on_cancel failed")


def outcome_of(error: BaseException | None) -> str:
    """How a run ended that did not say."""
    return "interrupted" if isinstance(error, KeyboardInterrupt | asyncio.CancelledError) else "error"


def _whole(text: str) -> str:
    """As the journal stores it."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _call(
    tool: str,
    input: Mapping[str, Any] | None,
    reason: str,
    scopes: Mapping[str, str] | None,
    id: str | None,
    editable: Iterable[str],
) -> dict[str, Any]:
    event: dict[str, Any] = {
        "type": "relay.approval_requested",
        "id": id or naming.new_id("call"),
        "tool": tool,
    }
    event |= {"input": dict(input or {}), "reason": reason, "scopes": dict(scopes or {})}
    return event | ({"editable": fields} if (fields := _listed(editable)) else {})


def _question(question: Questions, options: Iterable[str], multiple: bool, id: str | None) -> dict[str, Any]:
    if isinstance(question, str):
        question = [{"text": question, "options": _listed(options), "multiple": multiple}]
    return {"type": "relay.question_asked", "id": id or naming.new_id("question"), "questions": question}


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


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
        """Wait for a decision, also while the relay is away. Only a decision can allow the call.

        A person may change the fields that `editable` names. Then run `answer.input`, and not your own.
        """
        call = _call(tool, input, reason, scopes, id, editable)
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
        return self._await_answer(_question(question, options, multiple, id), timeout)

    def receive_message(self, timeout: float | None = None, *, confirm: bool = True) -> wire.Told | None:
        """A person's next message. None after `timeout`, or once the publisher is closed."""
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
            self._conclude(future, answer)
        return answer

    def wait_cancelled(self, timeout: float | None = None) -> wire.Cancelled | None:
        with suppress(TimeoutError):
            return self._cancellation.result(timeout)
        return None

    def flush(self, timeout: float | None = CLOSE_SECONDS) -> bool:
        """Whether all that was published so far became durable in time."""
        flushed = self._flushed()
        with suppress(TimeoutError):
            return flushed.result(timeout)
        flushed.cancel()
        return False

    def close(self, timeout: float = CLOSE_SECONDS) -> Remainder:
        """Flush for at most `timeout` seconds, then spool what remains."""
        return self.begin_closing(timeout).result()


class AsyncPublisher(BasePublisher):
    # Each is wrapped once, since each wrapping leaves a callback behind.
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
        """Wait for a decision, also while the relay is away. Only a decision can allow the call.

        A person may change the fields that `editable` names. Then run `answer.input`, and not your own.
        """
        call = _call(tool, input, reason, scopes, id, editable)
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
        return await self._await_answer(_question(question, options, multiple, id), timeout)

    async def receive_message(
        self, timeout: float | None = None, *, confirm: bool = True
    ) -> wire.Told | None:
        """A person's next message. None after `timeout`, or once the publisher is closed."""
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
            self._conclude(future, answer)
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
        """Whether all that was published so far became durable in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await asyncio.wrap_future(self._flushed())
        return False

    async def close(self, timeout: float = CLOSE_SECONDS) -> Remainder:
        """Flush for at most `timeout` seconds, then spool what remains."""
        return await asyncio.wrap_future(self.begin_closing(timeout))
