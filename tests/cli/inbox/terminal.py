"""`relay inbox` on a real pseudo-terminal, with an emulator that keeps what a person would see."""

import os
import pty
import select
import subprocess
import termios
import time

import pyte

from relay.cli.inbox.screen import ALONE_SECONDS
from tests.support import PATIENCE_SECONDS, RELAY, environment

YES, NO, EDIT, REACH, APART, CLEAR, QUIT = "\x19", "\x0e", "\x05", "\x12", "\x0f", "\x15", "\x03"
ALWAYS, TICK, TIME, DOWN, ESCAPE = "\x01", "\x14", "\x0c", "\x1b[B", "\x1b"
PAGE_DOWN = "\x1b[6~"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, daemon, *flags):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 80))
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)
        self.process = subprocess.Popen(
            [*RELAY, "inbox", *flags],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            env=environment(RELAY_URL=daemon.url, TERM="xterm"),
        )

    @property
    def text(self):
        return "\n".join(row.rstrip() for row in self.screen.display)

    def look(self, seconds=0):
        """Take in all that the program has drawn, waiting that long for its start."""
        while select.select([self.keyboard], [], [], seconds)[0]:
            self.stream.feed(os.read(self.keyboard, 1 << 16))
            seconds = 0.01

    def pause(self, seconds):
        """The time between keys is a part of what is tested."""
        time.sleep(seconds)
        self.look()

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        self.look()
        while not condition():
            assert time.monotonic() < deadline and "Traceback" not in self.text, self.text
            self.look(0.1)
        return self.text

    def sees(self, *words):
        return self.wait(lambda: all(one in self.text for one in words))

    def armed(self):
        return any(
            row.startswith(("Ctrl-Y", "Ctrl-N")) and self.screen.buffer[number][0].bold
            for number, row in enumerate(self.screen.display)
        )

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def press(self, key, *words):
        """As a person does who has read these words: by itself, once the keys are shown to count."""
        self.wait(lambda: all(one in self.text for one in words) and self.armed())
        self.pause(1.5 * ALONE_SECONDS)
        self.type(key)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)
