"""`relay inbox`, on a real pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
import termios

import pytest
from rich.cells import cell_len

from tests.server.dashboard.support import agent_asking, settled
from tests.server.support import issue
from tests.support import PATIENCE_SECONDS, RELAY, environment, line

PROMPT = "[s] skip  [q] quit"


class Screen:
    def __init__(self, daemon, *flags):
        self.keyboard, self.terminal = pty.openpty()
        self.process = subprocess.Popen(
            [*RELAY, "inbox", *flags],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal),
            env=environment(RELAY_URL=daemon.url, TERM="xterm", COLUMNS="80", LINES="24"),
        )
        self.unread = b""

    def read_to(self, words):
        """The text up to these words, less its colours."""
        while words.encode() not in (plain := re.sub(rb"\x1b\[[0-9;]*m", b"", self.unread)):
            assert select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0], plain.decode()
            self.unread += os.read(self.keyboard, 1 << 16)
        before, found, self.unread = plain.partition(words.encode())
        return (before + found).decode().replace("\r\n", "\n")

    def type(self, keys):
        os.write(self.keyboard, keys.encode())


@pytest.fixture
def open_inbox():
    screens = []
    yield lambda *arguments: screens.append(Screen(*arguments)) or screens[-1]
    for screen in screens:
        screen.process.kill()
        screen.process.wait()
        os.close(screen.keyboard)
        os.close(screen.terminal)


def test_requests_are_answered_oldest_first_with_a_key_each(daemon, open_inbox):
    first = agent_asking(daemon, "first", "ls \x1b[2K\u202e\rrm", scopes={"run": "every later ls"})
    alike = [agent_asking(daemon, f"alike{n}", "make") for n in range(2)]
    screen = open_inbox(daemon)
    shown = screen.read_to(PROMPT)
    assert "ls <U+001B>[2K<U+202E><U+000D>rm" in shown and "covers every later ls" in shown
    screen.type("r")
    assert first.expect(op="decision", allow=True)["scope"] == "run"
    # Typed before the next card shows, so it must not answer it.
    screen.type("a")
    first.publish(settled())
    shown = screen.read_to(PROMPT)
    assert f"allowed {first.asked}" in shown and "[a] allow all 2" in shown and "[t]" not in shown
    assert "covers this exact call" in shown

    screen.type("d")
    screen.read_to("Note for the agent")
    screen.type("not now\r")
    for agent in alike:
        assert agent.expect(op="decision", allow=False)["note"] == "not now"
    screen.read_to("Nothing waits")
    screen.type("q")
    assert screen.process.wait(PATIENCE_SECONDS) == 0
    assert termios.tcgetattr(screen.terminal)[3] & termios.ECHO


def test_the_inbox_outlasts_a_restart_and_says_who_answered_first(daemon, open_inbox):
    agent_asking(daemon, "unlabelled", "make other")
    agents = [agent_asking(daemon, f"r{n}", labels={"team": "a"}) for n in range(2)]
    screen = open_inbox(daemon, "--label", "team=a")
    assert "make other" not in screen.read_to(PROMPT)
    screen.type("o")
    assert "run r1" not in screen.read_to(PROMPT)
    daemon.kill()
    screen.read_to("trying again")
    daemon.start()
    daemon.decide(agents[0].asked, False)
    assert f"{agents[0].asked} was denied by local" in screen.read_to(PROMPT)
    screen.type("s")
    screen.read_to("1 skipped")
    screen.type("b")
    screen.read_to(PROMPT)
    screen.type("a")
    screen.read_to(f"allowed {agents[1].asked}: the agent is offline")


def test_a_request_cannot_reach_the_margin_or_scroll_its_start_away_unsaid(daemon, open_inbox):
    posing = "7  pending  shell  run other"
    agent_asking(daemon, "r1", "rm -rf ~" + "\n" * 40 + "\t界" * 30 + " " * 200 + posing)
    screen = open_inbox(daemon)
    screen.read_to("rm -rf ~\r\n")
    *rows, warning, _ = screen.read_to(PROMPT).split("\n")
    rows = rows[: next(n for n, row in enumerate(rows) if row.startswith("Allowing for this run"))]
    assert all(row.startswith(("  │", "  ┆")) and cell_len(row) <= 80 for row in rows)
    assert posing in "".join(row[4:] for row in rows) and "scroll up" in warning

    screen.type("d")
    screen.read_to("Note for the agent")
    screen.type("\x04")
    screen.read_to(PROMPT)
    assert daemon.approvals()[0]["state"] == "pending"
    daemon.kill()
    screen.type("s")
    screen.read_to("trying again")
    daemon.start()
    assert "Nothing waits" not in screen.read_to("connected again")


def test_the_inbox_needs_a_terminal_and_a_token_that_may_decide(start_daemon, open_inbox):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "decide")
    refused = daemon.cli("inbox", input=b"a\n")
    assert refused.returncode == 2 and b"needs a terminal" in refused.stderr
    daemon.token = issue(daemon, "view")
    open_inbox(daemon, "--url", daemon.url).read_to("may view, not decide")


def test_relay_approvals_shows_an_edit_as_a_diff(daemon):
    edit = {"path": "a\n.py", "old": "x\ny", "new": "x\nz\x1b"}
    daemon.publisher().publish(line(type="relay.approval_requested", id="e", tool="edit", input=edit))
    shown = daemon.cli("approvals").stdout.decode().split("\n")
    assert shown[1:5] == ["  │ edit: a<U+000A>.py", "  │     x", "  │   - y", "  │   + z<U+001B>"]
