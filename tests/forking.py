"""Starts `relay` by forking a Python that has done its imports, which are nine tenths of what a start costs.

The result is a process of its own, with the given environment and standard streams, that runs `main` and
exits as usual. Run as a program, this file is that waiting Python: the template.
"""

import gc
import itertools
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module

# Not the modules of the commands, whose options read the environment as they are imported.
IMPORTED = (
    *("click", "rich.console", "rich.table", "uvloop", "websockets.asyncio.client"),
    *("relay.cli.terminal", "relay.client.api", "relay.client.upload", "relay.server.daemon"),
)
# These act before the imports do, so a process that differs in one is started from scratch.
_READ_AT_START = re.compile(r"PYTHON|LD_|LC_|LANG")
_FIRST_ENVIRONMENT = dict(os.environ)

_turns = itertools.count()
_sending = threading.Lock()


def start(arguments, env, stdin, stdout, stderr):
    """The streams are open files."""
    differing = {name for name, _ in env.items() ^ _FIRST_ENVIRONMENT.items()}
    if any(map(_READ_AT_START.match, differing)):
        command = [sys.executable, "-m", "relay", *arguments]
        return subprocess.Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr)
    return Forked(arguments, env, [stdin, stdout, stderr])


class Forked:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, arguments, env, streams):
        self.args, self.returncode = arguments, None
        ours, theirs = socket.socketpair()
        # Two by turns, so that a restarted daemon and a cluster's nodes differ in the order of their sets.
        with theirs, _sending:
            _, template = _template(next(_turns) % 2)
            socket.send_fds(template, [b"."], [file.fileno() for file in (theirs, *streams)])
        with ours:
            self._keeper = ours.makefile("rb", buffering=0)
            ours.sendall(json.dumps([arguments, env, os.getcwd()]).encode() + b"\n")
        self.pid = int(self._keeper.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            waiting = select.poll()
            waiting.register(self._keeper, select.POLLIN)
            if not waiting.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._keeper:
                self.returncode = int(self._keeper.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _template(number):
    """It exits when its socket closes, with the tests."""
    ours, theirs = socket.socketpair()
    with theirs:
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        return subprocess.Popen(command, env=_FIRST_ENVIRONMENT, pass_fds=[theirs.fileno()], **quiet), ours


def _fork_on_request(requests):
    """Returns in each new process, with its caller's socket and its streams."""
    with requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                return socket.socket(fileno=descriptors[0]), descriptors[1:]
            for descriptor in descriptors:
                os.close(descriptor)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def _become_relay(caller, streams):
    """Only a parent learns how a process ended, so one stays behind to tell the caller."""
    with caller, caller.makefile("rb") as request:
        arguments, env, directory = json.loads(request.readline())
        pid = os.fork()
        for number, descriptor in enumerate(streams):
            if not pid:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if pid:
            with suppress(OSError):
                caller.sendall(b"%d\n" % pid)
                caller.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv[1:] = arguments
    import_module("relay.__main__").main()


if __name__ == "__main__":
    for name in IMPORTED:
        import_module(name)
    gc.freeze()
    _become_relay(*_fork_on_request(socket.socket(fileno=int(sys.argv[1]))))
