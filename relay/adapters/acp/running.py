"""Runs an agent's process, and proxies between it and the editor that started `relay acp`."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence

from relay.adapters import children
from relay.adapters.acp.bridge import Bridge
from relay.adapters.acp.link import Link
from relay.adapters.acp.pipes import Outlet, in_background, read_lines
from relay.adapters.acp.sessions import Sessions

# How long an agent gets to exit after its input closes, and again after SIGTERM.
EXIT_SECONDS_MAX = 2.0


class AgentProcess:
    def __init__(self, command: Sequence[str]) -> None:
        # This silences the hooks that `relay connect` installed, so that nothing is reported or asked twice.
        environment = os.environ | {"RELAY_ACP": "1"}
        self.process = children.start(
            command, "check the command after --", stdin=subprocess.PIPE, bufsize=0, env=environment
        )
        assert self.process.stdin is not None
        self.input = Outlet(self.process.stdin.fileno(), self.process.stdin.close)
        # Whether a line of its output is being handled, and how many have been.
        self._passing = False
        self._passed = 0

    def pass_output(self, handle: Callable[[bytes], None]) -> None:
        """Pass each line of output to `handle`, until the agent has exited and its output is drained."""

        def read() -> None:
            assert self.process.stdout is not None
            for line in read_lines(self.process.stdout.fileno()):
                self._passing = True
                handle(line)
                self._passing, self._passed = False, self._passed + 1

        reading = in_background(read)
        self.process.wait()
        # A child that outlives the agent may hold the pipe open, so stop once no more lines arrive.
        passed = -1
        while reading.is_alive() and (self._passing or passed != self._passed):
            passed = self._passed
            reading.join(EXIT_SECONDS_MAX)

    def stop(self) -> None:
        self.input.close()
        for harder in (self.process.terminate, self.process.kill):
            try:
                self.process.wait(EXIT_SECONDS_MAX)
                return
            except subprocess.TimeoutExpired:
                harder()


def proxy(command: Sequence[str], sessions: Sessions) -> int:
    """Run the agent behind the editor on standard input and output, and return its exit status."""
    agent, asked_to_stop = AgentProcess(command), threading.Event()
    editor = Outlet(sys.stdout.fileno(), agent.input.close)
    bridge = Bridge(sessions, Link(agent.input.put, editor.put, attended=True))

    def pass_input() -> None:
        for line in read_lines(sys.stdin.fileno()):
            agent.input.wait_for_room()
            bridge.from_editor(line)
        asked_to_stop.set()
        agent.input.close()

    def pass_line(line: bytes) -> None:
        editor.wait_for_room()
        bridge.from_agent(line)

    def pass_signal(number: int) -> None:
        asked_to_stop.set()
        agent.process.send_signal(number)

    children.on_stop_signal(pass_signal)
    in_background(pass_input)
    agent.pass_output(pass_line)
    status = children.exit_status(agent.process.returncode)
    editor.close()
    bridge.close(None if asked_to_stop.is_set() or not status else f"exit status {status}")
    editor.join()
    return status
