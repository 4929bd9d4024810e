"""Starts the daemon's parts, and stops them once, in order."""

import asyncio
import errno
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from relay.journal import disk
from relay.server import reloading, startup_message
from relay.server.api.router import NotReadyRouter, Router, routes_for
from relay.server.cluster.setup import make_hub
from relay.server.net import tls
from relay.server.net.acceptor import Acceptor
from relay.server.net.listeners import open_listeners
from relay.server.services import Services
from relay.server.settings import Settings
from relay.server.state.hub import RETRY_SECONDS
from relay.server.state.store import Store, describe_trouble
from relay.server.state.upkeep import Upkeep
from relay.server.systemd import ServiceManager

QUIET_START_SECONDS = 2
# How long the commit thread waits for the GIL before it forces a switch. The wait restarts whenever the event
# loop briefly releases the GIL, as it does for each frame, so this must be shorter than a frame takes.
SWITCH_SECONDS = 0.0001
REUSED_BUFFER_BYTES = 4 << 20
# Errors that are the disk's fault and may pass. Any other error means that --data-dir is wrong.
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
WRITE_REFUSALS = (errno.EROFS, errno.EACCES, errno.EPERM)

log = logging.getLogger(__name__)


async def serve(settings: Settings, read_settings: Callable[[], Settings] | None = None) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP calls `read_settings`."""
    sys.setswitchinterval(SWITCH_SECONDS)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each buffer of a
    # commit or a replay goes back to the kernel, and is faulted in again page by page.
    bytes(REUSED_BUFFER_BYTES)
    _exit_when_out_of_memory()
    try:
        await Daemon(settings, read_settings or (lambda: settings)).run()
    except ExceptionGroup as failed:
        _exit_if_out_of_memory(failed.exceptions[0])
        raise failed.exceptions[0] from None


def _exit_when_out_of_memory() -> None:
    """Exit on a MemoryError in any callback or thread, since it may have left state half changed."""

    def in_callback(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        _exit_if_out_of_memory(context.get("exception"))
        loop.default_exception_handler(context)

    def in_thread(failure: threading.ExceptHookArgs) -> None:
        _exit_if_out_of_memory(failure.exc_value)
        threading.__excepthook__(failure)

    asyncio.get_running_loop().set_exception_handler(in_callback)
    threading.excepthook = in_thread


def _exit_if_out_of_memory(error: BaseException | None) -> None:
    """Exit at once on a MemoryError. An orderly stop needs memory, and the journal survives a crash."""
    if isinstance(error, MemoryError):
        try:
            log.critical("out of memory: exiting, so that the service is restarted")
        finally:
            os._exit(1)


class Daemon:
    def __init__(self, settings: Settings, read_settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._read_settings = read_settings
        self._stop = asyncio.Event()
        self._reload = asyncio.Event()
        self._on_terminal = os.isatty(2)
        self._systemd = ServiceManager()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stop.set)
        loop.add_signal_handler(signal.SIGHUP, self._hung_up)
        context = tls.load(settings)
        self._acceptor = Acceptor(open_listeners(settings), context, settings.max_connections)

    async def run(self) -> None:
        with ExitStack() as held:
            held.enter_context(closing(self._systemd))
            held.callback(self._acceptor.close_listeners)
            if store := await self._open_store(held):
                await self._serve(Services(make_hub(store, self._settings), self._settings, self._acceptor))

    async def _open_store(self, held: ExitStack) -> Store | None:
        """Open the store, retrying while the disk fails and reporting that on /readyz. None on a stop."""
        path, not_ready = self._settings.data_path, NotReadyRouter()
        with ExitStack() as waiting:
            while not self._stop.is_set():
                try:
                    with ExitStack() as attempt:
                        attempt.enter_context(closing(disk.lock(path)))
                        store = Store(disk.Directory(path / "journal"), path, self._settings)
                        held.enter_context(attempt.pop_all())
                        return held.enter_context(closing(store))
                except OSError as error:
                    if not (error.errno in DISK_FAULTS or (error.errno in WRITE_REFUSALS and path.is_dir())):
                        raise
                    cause = describe_trouble(error)
                if not not_ready.cause:
                    self._acceptor.open(not_ready, not_ready)
                    waiting.callback(asyncio.create_task(self._systemd.run(lambda: not_ready.cause)).cancel)
                if cause != not_ready.cause:
                    log.error("%s; waiting until %s can be written", cause, path)
                    not_ready.cause = cause
                await asyncio.sleep(RETRY_SECONDS)
        return None

    async def _serve(self, services: Services) -> None:
        hub, acceptor = services.hub, self._acceptor
        async with asyncio.TaskGroup() as group:
            committing = group.create_task(hub.run())
            # Most starts are quick, so wait before accepting. During a long rebuild, /readyz must answer.
            with suppress(TimeoutError):
                await asyncio.wait_for(hub.ready.wait(), QUIET_START_SECONDS)
            gc.freeze()
            startup_message.announce(self._settings, acceptor.listeners)
            startup_message.show_way_in(self._settings, acceptor.listeners[0])
            acceptor.open(*(Router(services, routes) for routes in routes_for(acceptor.listeners)))
            chores = [
                group.create_task(chore)
                for chore in (
                    Upkeep(hub, self._settings).run(),
                    services.access.run(),
                    services.policy.run(),
                    services.quotas.run(),
                    services.feeds.run(),
                    services.metrics.run(),
                    self._systemd.run(lambda: hub.trouble),
                    self._ping(services),
                    self._reload_on_request(services),
                )
            ]
            await self._stop.wait()
            log.info("stopping")
            self._systemd.stopping()
            acceptor.close_listeners()
            for chore in chores:
                chore.cancel()
            hub.stop()
            await committing
            await services.quotas.save()
            await acceptor.close_connections()

    async def _ping(self, services: Services) -> None:
        while True:
            await asyncio.sleep(services.settings.ping_interval)
            await self._acceptor.ping()

    async def _reload_on_request(self, services: Services) -> None:
        while await self._reload.wait():
            self._reload.clear()
            self._systemd.reloading()
            await reloading.reload(services, self._read_settings)
            self._systemd.reloaded()

    def _hung_up(self) -> None:
        """Handle SIGHUP: reload, or stop if the terminal was closed, so the daemon does not linger unseen."""
        (self._stop if self._on_terminal and not os.isatty(2) else self._reload).set()
