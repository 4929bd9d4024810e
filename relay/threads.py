"""Runs blocking work on a daemon thread, so that a peer that hangs cannot delay the program's exit.

An executor would not do: it accepts no work once the interpreter is exiting, and it waits for stuck threads.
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
    """Run `work` on a new thread, and return a future for its result.

    If no thread can start, as when Python 3.12 exits, run `instead` or else `work` on this thread.
    """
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
    """Return a future that cannot be cancelled, so that one waiter cannot cancel it for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
