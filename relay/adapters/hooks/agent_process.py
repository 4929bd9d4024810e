"""Inspects the agent that runs a hook: how it was started, and whether a person is at its keyboard."""

import os
import re
import signal
import time
from collections import deque
from contextlib import suppress

import psutil

from relay.library_internals import forget_terminals

# A key counts as held if 5 of the last 8 checks saw input. Brief input may be a mouse or focus report.
HELD_LOOKS, RECENT_LOOKS = 5, 8
# Linux updates a terminal's access time only if it is at least 8 s old, so each check sets it back.
SET_BACK_SECONDS = 16
_SHELLS = ("sh", "bash", "dash", "zsh", "fish")


class AgentProcess:
    """The agent's process. `words` is its command line, or empty if it is gone or is not `program`."""

    def __init__(self, pid: int | None, program: str, switches: str = "") -> None:
        """`switches` are the letters that another short flag may follow within one word, as in `-yp`."""
        self._program = program
        self._switches = switches
        self.words: list[str] = []
        self.terminal: str | None = None
        self.executable = program
        # A helper can be older than the terminal that a session runs in.
        forget_terminals()
        with suppress(psutil.Error):
            process = psutil.Process(pid or os.getppid())
            if process.name() in _SHELLS:
                process = process.parent() or process
            self._process = process
            if self._is_program(words := process.cmdline()):
                self.words, self.terminal, self.executable = words, process.terminal(), process.exe()

    def _is_program(self, words: list[str]) -> bool:
        """Whether a command line runs the program, directly or under node or bun."""
        names = [os.path.basename(word) for word in words if not word.startswith("-")]
        first = next((name for name in names if not name.startswith(("node", "bun"))), "")
        return first.startswith(self._program)

    def has(self, *flags: str) -> bool:
        return any(flag in flags for word in self.words for flag in self._flags_in(word))

    def _flags_in(self, word: str) -> list[str]:
        if not (group := re.match(r"-([A-Za-z]+)", word)):
            return [word.partition("=")[0]]
        count = len(group[1]) - len(group[1].lstrip(self._switches))
        return [f"-{letter}" for letter in group[1][: count + 1]]

    def is_redirected(self, descriptor: int) -> bool:
        """Whether this standard stream is known to be a pipe or a file. Only Linux tells."""
        try:
            target = os.readlink(f"/proc/{self._process.pid}/fd/{descriptor}") if self.words else None
        except OSError:
            return False
        return target not in (None, self.terminal, "/dev/tty")

    def interrupt(self) -> None:
        """Send SIGINT, as Ctrl-C does."""
        with suppress(psutil.Error):
            self._process.send_signal(signal.SIGINT)

    def terminals_in(self, directory: str) -> set[str]:
        """Return the terminals in which this user runs the same program in that directory."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                own = process.uids().real == os.getuid() and self._is_program(process.cmdline())
                if own and os.path.samefile(process.cwd(), directory) and (terminal := process.terminal()):
                    found.add(terminal)
        return found


class Keyboard:
    """Detects that an agent reads from its terminal, from the device's access time.

    It reads no key itself.
    """

    def __init__(self, terminals: set[str]) -> None:
        self.terminals = set(terminals)
        self._looks: deque[bool] = deque(maxlen=RECENT_LOOKS)
        self._was_read()

    def is_held(self) -> bool:
        """Whether input has kept arriving, as from a held key. Call this about four times a second."""
        self._looks.append(self._was_read())
        return sum(self._looks) >= HELD_LOOKS

    def _was_read(self) -> bool:
        """Whether any of the terminals was read since the last call."""
        read, old = False, time.time() - SET_BACK_SECONDS
        for terminal in list(self.terminals):
            try:
                if (found := os.stat(terminal)).st_atime > old:
                    os.utime(terminal, (old - 1, found.st_mtime))
                    read = True
            except OSError:
                self.terminals.remove(terminal)
        return read
