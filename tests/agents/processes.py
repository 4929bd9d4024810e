"""An agent's process, with its output in a file or on an emulated terminal."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress

import pexpect
import pyte

from tests.support import until

# Only a failing test waits this long. An agent may take many seconds to start on a busy machine.
PATIENCE_SECONDS = 90
ROWS, COLUMNS = 50, 160


def _kill_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


class Headless:
    def __init__(self, command, directory, environment, log):
        self._log = log
        with log.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.process = subprocess.Popen(
                command, cwd=directory, env=environment, start_new_session=True, **streams
            )

    @property
    def text(self):
        return self._log.read_text(errors="replace")

    def wait(self):
        """The exit status."""
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        _kill_group(self.process.pid)
        self.process.wait()


class _Screen(pyte.Screen):
    def report_device_status(self, mode, private=False):
        # pyte fails on the private form of this query, which some agents send.
        if not private:
            super().report_device_status(mode)

    def select_graphic_rendition(self, *attributes, private=False):
        """Colours do not matter here."""


class Terminal:
    # Keyboard protocols and queries, whose ends pyte would print as text.
    _UNKNOWN = re.compile(rb"\x1b\[[<>=][0-9;]*[a-zA-Z]|\x1b\[\?[0-9;]*(u|\$p)|\x1b[P_].*?\x1b\\")

    def __init__(self, command, directory, environment, pastes, columns=COLUMNS):
        self._pastes = pastes
        program, *arguments = command
        self.process = pexpect.spawn(
            program, arguments, cwd=directory, env=environment, dimensions=(ROWS, columns)
        )
        # Agents ignore a key that follows a dialog or another key faster than a person could.
        self.process.delaybeforesend = 0.3
        self._screen = _Screen(columns, ROWS)
        self._screen.write_process_input = lambda text: os.write(self.process.child_fd, text.encode())
        self._lock = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        stream = pyte.ByteStream(self._screen)
        with suppress(OSError):
            while data := os.read(self.process.child_fd, 1 << 16):
                with self._lock:
                    stream.feed(self._UNKNOWN.sub(b"", data))

    @property
    def text(self):
        """What is on the screen."""
        with self._lock:
            rows = [self._screen.buffer[y] for y in range(ROWS)]
            return "\n".join(
                "".join(row[x].data for x in range(self._screen.columns)).rstrip() for row in rows
            ).rstrip()

    def expect(self, pattern):
        """Wait until the screen matches a regular expression."""
        return until(lambda: re.search(pattern, self.text), PATIENCE_SECONDS)

    def press(self, keys):
        self.process.send(keys)

    def hold(self, key, condition):
        """Repeat a key, as a keyboard does, until the condition holds."""

        def repeat():
            os.write(self.process.child_fd, key.encode())
            return condition()

        until(repeat, PATIENCE_SECONDS)

    def enter(self, text):
        """Type a line. An Enter that arrives together with the text would count as part of a paste."""
        before = self.text.count(text)
        self.press(f"\x1b[200~{text}\x1b[201~" if self._pastes else text)
        until(lambda: self.text.count(text) > before, PATIENCE_SECONDS)
        self.press("\r")

    def wait(self):
        until(lambda: not self.process.isalive(), PATIENCE_SECONDS)
        return self.process.exitstatus

    def kill(self):
        if not self.process.closed:
            # A shell gives the command that it runs a group of its own.
            with suppress(OSError):
                _kill_group(os.tcgetpgrp(self.process.child_fd) or self.process.pid)
            _kill_group(self.process.pid)
            self._reader.join(1)
            self.process.close()
