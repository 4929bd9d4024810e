"""Blocking work on a thread that nobody joins, so that a peer that hangs cannot hold up the program's exit.

An executor would not do: it takes no work once the interpreter exits, and waits for a thread that is stuck.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_thread(
    work: Callable[[], Result], instead: Callable[[], Result] | None = None
) -> asyncio.Future[Result]:
    """Where no thread can start, as at the exit of Python 3.12, `instead` or else `work` is done at once."""
    done: Future[Result] = Future()
    done.set_running_or_notify_cancel()

    def run(function: Callable[[], Result]) -> None:
        try:
            done.set_result(function())
        except Exception as error:
            done.set_exception(error)

    try:
        threading.Thread(target=run, args=(work,), name="relay helper", daemon=True).start()
    except RuntimeError:
        run(instead or work)
    return asyncio.wrap_future(done)


def uncancellable() -> Future[Any]:
    """A future that several may wait for, and that none can cancel for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
