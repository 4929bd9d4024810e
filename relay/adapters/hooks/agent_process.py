"""What the process of a hook's agent tells: how it was started, and whether a person is at its keyboard."""

import os
import signal
import time
from collections import deque
from contextlib import suppress

import psutil

# Terminals also report the mouse and the focus, so a moment's input is not taken for a person's wish.
HELD_LOOKS, RECENT_LOOKS = 5, 8
# Linux notes a terminal's input only if the time that it has noted before is at least 8 s old.
SET_BACK_SECONDS = 16
_SHELLS = ("sh", "bash", "dash", "zsh", "fish")


class AgentProcess:
    """`words` is its command line. That is empty where the process is gone, or is not `program`."""

    def __init__(self, pid: int | None, program: str) -> None:
        self._program = program
        self.words: list[str] = []
        self.terminal: str | None = None
        self.executable = program
        with suppress(psutil.Error):
            process = psutil.Process(pid or os.getppid())
            if process.name() in _SHELLS:
                process = process.parent() or process
            self._process = process
            if self._is_program(words := process.cmdline()):
                self.words, self.terminal, self.executable = words, process.terminal(), process.exe()

    def _is_program(self, words: list[str]) -> bool:
        """A script's name comes after that of its interpreter, and the interpreter's options."""
        names = [os.path.basename(word) for word in words if not word.startswith("-")]
        first = next((name for name in names if not name.startswith(("node", "bun"))), "")
        return first.startswith(self._program)

    def has(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.words)

    def interrupt(self) -> None:
        """As Ctrl-C does."""
        with suppress(psutil.Error):
            self._process.send_signal(signal.SIGINT)

    def terminals_in(self, directory: str) -> set[str]:
        """Those in which this user runs the same program in that directory."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                own = process.uids().real == os.getuid() and self._is_program(process.cmdline())
                if own and os.path.samefile(process.cwd(), directory) and (terminal := process.terminal()):
                    found.add(terminal)
        return found


class Keyboard:
    """Sees that an agent reads from its terminal, by that device's access time. It reads no key itself."""

    def __init__(self, terminals: set[str]) -> None:
        self.terminals = set(terminals)
        self._looks: deque[bool] = deque(maxlen=RECENT_LOOKS)
        self._was_read()

    def is_held(self) -> bool:
        """Whether input has kept coming. Call this about four times a second."""
        self._looks.append(self._was_read())
        return sum(self._looks) >= HELD_LOOKS

    def _was_read(self) -> bool:
        """Since the last call."""
        read, old = False, time.time() - SET_BACK_SECONDS
        for terminal in list(self.terminals):
            try:
                if (found := os.stat(terminal)).st_atime > old:
                    os.utime(terminal, (old - 1, found.st_mtime))
                    read = True
            except OSError:
                self.terminals.remove(terminal)
        return read
