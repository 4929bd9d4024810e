"""The two protocols between a service and systemd: sd_listen_fds(3) and sd_notify(3)."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable

from relay.server.settings import SettingsError
from relay.text import one_line

FIRST_DESCRIPTOR = 3
REPORT_SECONDS = 0.5
START_EXTENSION_USEC = 30_000_000

log = logging.getLogger(__name__)


def inherited_sockets() -> list[tuple[str, socket.socket]]:
    """The listening sockets that a socket unit passed, each with its FileDescriptorName."""
    pid, count, names = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES"))
    if pid != str(os.getpid()) or not count.isdecimal():
        return []
    labels = dict(enumerate(names.split(":")))
    return [(labels.get(n, ""), _adopt(FIRST_DESCRIPTOR + n)) for n in range(int(count))]


def _adopt(descriptor: int) -> socket.socket:
    try:
        adopted = socket.socket(fileno=descriptor)
        listens = adopted.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    except OSError:
        listens = False
    if not listens or adopted.family not in (socket.AF_INET, socket.AF_INET6):
        raise SettingsError("the socket unit must pass listening TCP sockets: use ListenStream=HOST:PORT")
    adopted.set_inheritable(False)
    return adopted


class ServiceManager:
    """Reports the daemon's status to systemd. Outside systemd, it does nothing."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None
        if self._socket:
            self._socket.setblocking(False)
        usec = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watchdog_seconds = int(usec) / 1e6 if ours and usec.isdecimal() else 0
        self._started = False
        self._failing = False

    async def run(self, trouble: Callable[[], str | None]) -> None:
        """Report status and feed the watchdog. This runs on the event loop, so systemd notices a hang.

        A daemon that cannot write still reports that it is ready, since a restart would not help it.
        """
        told = None
        feed_at = 0.0
        while self._socket:
            status = f"STATUS={one_line(trouble() or 'serving')}"
            if self._started:
                told = status if status == told or self._send(status) else None
            elif status.startswith("STATUS=starting"):
                # A rebuild of the index can outlast the start timeout, since its time grows with the journal.
                self._send(status, f"EXTEND_TIMEOUT_USEC={START_EXTENSION_USEC}")
            else:
                self._started, told = self._send("READY=1", status), status
            if self._watchdog_seconds and time.monotonic() >= feed_at and self._send("WATCHDOG=1"):
                feed_at = time.monotonic() + self._watchdog_seconds / 6
            await asyncio.sleep(min(REPORT_SECONDS, self._watchdog_seconds / 6 or REPORT_SECONDS))

    def reloading(self) -> None:
        if self._started:
            self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def reloaded(self) -> None:
        if self._started:
            self._started = self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _send(self, *fields: str) -> bool:
        if not self._socket:
            return False
        try:
            self._socket.sendto("\n".join(fields).encode(), self._address)
        except OSError as error:
            if not self._failing:
                log.warning("cannot notify systemd: %s", error.strerror or error)
            self._failing = True
        else:
            self._failing = False
        return not self._failing
