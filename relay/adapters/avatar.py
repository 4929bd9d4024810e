"""Mirrors an avatar-harness run, and delivers its decisions. Nothing is imported from avatar."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from re import Pattern
from typing import Any, Protocol, Self, TypeVar
from uuid import uuid4

from relay import units, wire
from relay.client.address import Address
from relay.client.naming import as_run_id
from relay.client.publisher import AsyncPublisher, outcome_of
from relay.client.requests import Answer
from relay.library_internals import is_unattended

Draft = TypeVar("Draft")


class Bus(Protocol):
    @property
    def history(self) -> Sequence[Any]: ...


class Session(Protocol):
    """What is used of `avatar.Session`."""

    @property
    def session_id(self) -> str: ...
    @property
    def bus(self) -> Bus: ...
    def events(self) -> AsyncIterator[Any]: ...
    async def resolve_approval(self, approval_id: str, *, allow: bool, remember: bool = False) -> None: ...
    async def cancel(self, reason: str = ...) -> None: ...


@asynccontextmanager
async def attach(
    session: Session,
    url: str | Address | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    mask: Iterable[str | Pattern[str]] = (),
    answered_locally: bool = False,
) -> AsyncIterator[AsyncPublisher]:
    """Wrap `await session.run()` in this.

    A request that the relay can never decide, as after a refused token, is denied. With `answered_locally` it
    is left to your own `resolve_approval`.
    """
    if is_unattended(session):
        problem = "this avatar session is unattended, so it answers each request itself and never waits"
        warnings.warn(f"{problem}: create it with unattended=False", RuntimeWarning, stacklevel=3)
    mirror = _Mirror(session, answered_locally)
    mirror.publisher = publisher = AsyncPublisher(
        as_run_id(session.session_id),
        url=url,
        harness="avatar",
        dialect="avatar",
        labels=labels,
        mask=mask,
        on_cancel=mirror.cancel,
    )
    mirror.spawn(mirror.follow(session.events()))
    failure = None
    try:
        yield publisher
    except BaseException as error:
        failure = error
        raise
    finally:
        mirror.finish(failure)
        await publisher.close()


class _Mirror:
    publisher: AsyncPublisher

    def __init__(self, session: Session, answered_locally: bool) -> None:
        self._session = session
        self._answered_locally = answered_locally
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[str, Future[Answer]] = {}
        self._finished = False
        self._ended = False
        # How much of the history is published. A session that is run again starts after its last end.
        ends = (n for n, event in enumerate(session.bus.history, 1) if event.type == "agent_end")
        self._published = max(ends, default=0)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def follow(self, events: AsyncIterator[Any]) -> None:
        """Publish from the history on each event.

        The stream itself misses earlier events and may drop some.
        """
        self._catch_up()
        async for _ in events:
            self._catch_up()

    def cancel(self, cancel: wire.Cancelled) -> None:
        """Cancel the session. This is called on the publisher's thread."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._cancel, cancel.reason or f"cancelled by {cancel.by}")

    def finish(self, failure: BaseException | None) -> None:
        self._finished = True
        self._catch_up()
        for task in self._tasks:
            task.cancel()
        if not self._ended:
            self.publisher.end(outcome_of(failure) if failure else "interrupted")

    def _cancel(self, reason: str) -> None:
        if not self._finished:
            self.spawn(self._session.cancel(reason))

    def _catch_up(self) -> None:
        for event in self._session.bus.history[self._published :]:
            self._published += 1
            self._ended = event.type == "agent_end"
            if event.type == "approval_requested" and not self._finished:
                self._waiting[event.approval_id] = answer = self.publisher.ask(_as_json(event))
                self.spawn(self._deliver(event.approval_id, answer))
                continue
            if event.type == "approval_resolved" and event.approval_id in self._waiting:
                self._waiting.pop(event.approval_id).cancel()
            self.publisher.publish(_as_json(event))

    async def _deliver(self, approval_id: str, future: Future[Answer]) -> None:
        answer = await asyncio.wrap_future(future)
        if self._answered_locally and answer.how in ("failed", "abandoned"):
            return
        # avatar applies an unknown id to whichever prompt is open, and forgets an id that timed out. So check
        # that this prompt is the open one, with no await between the check and the call.
        if self._open_prompt() == approval_id:
            remember = answer.allowed and answer.scope == "run"
            await self._session.resolve_approval(approval_id, allow=answer.allowed, remember=remember)

    def _open_prompt(self) -> str | None:
        for event in reversed(self._session.bus.history):
            if event.type in ("approval_requested", "approval_resolved", "agent_end"):
                return str(event.approval_id) if event.type == "approval_requested" else None
        return None


def _as_json(event: Any) -> object:
    """Encode an event as avatar's own journal does. If that fails, leave its fields to the publisher."""
    try:
        return event.model_dump_json()
    except Exception:
        return vars(event)


class Connector:
    """avatar's `EventSink` and `ApprovalController` in one, for an `AgentRunner` without a `Session`.

    Every gated call is asked for: there are no grants, and there is no local answer.
    `on_cancel` is called on the event loop.
    """

    def __init__(
        self,
        session_id: str | None = None,
        url: str | Address | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        mask: Iterable[str | Pattern[str]] = (),
        on_cancel: Callable[[], object] | None = None,
    ) -> None:
        self.session_id = session_id or uuid4().hex
        self._on_cancel = on_cancel
        self._loop: asyncio.AbstractEventLoop | None = None
        self._count = 0
        self._task_id: str | None = None
        self._ended = False
        self.publisher = AsyncPublisher(
            as_run_id(self.session_id),
            url=url,
            harness="avatar",
            dialect="avatar",
            labels=labels,
            mask=mask,
            on_cancel=self._cancel,
        )

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        if cancel := self.publisher.cancelled:
            self._cancel(cancel)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._ended:
            self.publisher.end(outcome_of(error) if error else "interrupted")
        await self.publisher.close()

    def publish_nowait(self, draft: Draft) -> Draft:
        event: Any = draft
        self._count += 1
        event.event_id, event.session_id, event.ts = self._count, self.session_id, datetime.now(UTC)
        self._task_id, self._ended = event.task_id or self._task_id, event.type == "agent_end"
        self.publisher.publish(_as_json(event))
        return draft

    async def emit(self, draft: Draft) -> Draft:
        return self.publish_nowait(draft)

    async def request_approval(
        self, approval_id: str, tool: str, reason: str, tool_input: dict[str, Any]
    ) -> bool:
        if self.publisher.cancelled:
            return False
        call = {"tool": tool, "reason": reason, "input": tool_input}
        # These details list no scopes, since there is no Session to keep avatar's own kind of grant.
        details = {"type": "relay.approval_details", "id": approval_id} | call
        asked = self.publisher.ask(details, self._event("approval_requested", approval_id=approval_id) | call)
        answer = Answer(False, "failed")
        try:
            answer = await asyncio.wrap_future(asked)
        finally:
            via = "human" if answer.how == "person" else "auto"
            self.publisher.publish(
                self._event("approval_resolved", approval_id=approval_id, allowed=answer.allowed, via=via)
            )
        return answer.allowed

    def _event(self, type: str, **fields: object) -> dict[str, object]:
        self._count += 1
        order = {"schema_version": 1, "event_id": self._count, "session_id": self.session_id}
        return order | {"task_id": self._task_id, "turn": None, "ts": units.now(), "type": type} | fields

    def _cancel(self, cancel: wire.Cancelled) -> None:
        if self._on_cancel and self._loop:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._on_cancel)
