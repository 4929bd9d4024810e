"""Threads for blocking work. Every commit passes through one, so this is leaner than an executor."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[object, ...]]


class ThreadPool:
    """Runs jobs in order. The queue needs no bound, because each caller waits for its job."""

    def __init__(self, name: str, threads: int) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, work: Callable[..., Any], arguments: tuple[object, ...]) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((future, work, arguments))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            if not job[0].cancelled():
                _run(*job)
            del job


def _run(future: asyncio.Future[Any], work: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    try:
        settle, outcome = future.set_result, work(*arguments)
    except Exception as error:
        settle, outcome = future.set_exception, error
    with suppress(RuntimeError):  # The loop has closed.
        future.get_loop().call_soon_threadsafe(lambda: future.cancelled() or settle(outcome))
