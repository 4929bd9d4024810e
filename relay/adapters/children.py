"""Starts a harness's program, and reports its end as a shell would."""

import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from relay.client.errors import RelayError
from relay.text import one_line

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def start(command: Sequence[str], remedy: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a program with its standard output on a pipe. It shares this process's standard error."""
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    except OSError as error:
        raise RelayError(f"cannot run {one_line(command[0])} ({error.strerror}): {remedy}") from None


def on_stop_signal(handle: Callable[[int], None]) -> None:
    for number in STOP_SIGNALS:
        # Leave a signal ignored if it is already, as under nohup.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: handle(number))


def exit_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode
