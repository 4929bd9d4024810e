"""Follows docs/tutorial.md: commands in a shell, prompts in Claude Code, taps in a phone's browser."""

import re
from collections import deque

import pytest
from playwright.sync_api import expect

from tests.agents.processes import PATIENCE_SECONDS, Terminal
from tests.agents.script import Ask, Say, Shell
from tests.agents.watching import made, soon
from tests.server.dashboard.browser import PHONE, chromium
from tests.server.dashboard.support import button, card
from tests.support import ROOT, free_port, needs

pytestmark = [needs("chromium"), pytest.mark.timeout(400)]

TEXT = (ROOT / "docs/tutorial.md").read_text()
# Wider than any line, so that none wraps.
COLUMNS = 600


class Reader:
    """Someone who types the tutorial's commands in order, and checks their output against the page."""

    def __init__(self, agent):
        self.agent, self.address = agent, f"127.0.0.1:{free_port()}"
        blocks = "".join(re.findall(r"```console\n(.*?)```", TEXT, re.S))
        self.commands = deque(step.partition("\n")[::2] for step in re.split(r"^\$ ", blocks, flags=re.M)[1:])
        self.prompts = deque(re.findall(r"^> (.*)", TEXT, re.M))

    def open_terminal(self):
        variables = self.agent.environment | {"PS1": "$ ", "RELAY_LISTEN": self.address}
        terminal = Terminal(["bash", "--norc"], self.agent.home, variables, pastes=True, columns=COLUMNS)
        self.agent.started.append(terminal)
        terminal.expect(r"\$$")
        return terminal

    def run(self, terminal, ends=True, pasted=None):
        """Type the next command. `pasted` stands in for one with a `…`, or answers one that asks."""
        command, output = (text.replace("127.0.0.1:8765", self.address) for text in self.commands.popleft())
        if "…" in command:
            assert re.fullmatch(self._pattern(command), pasted)
            command, pasted = pasted, None
        terminal.press("\x0c")
        terminal.expect(r"\A\$$")
        terminal.enter(command)
        if pasted:
            terminal.expect(r":$")
            terminal.press(pasted + "\r")
        if ends:
            terminal.expect(r"\n\$$")
            assert re.search(self._pattern(output) + r"\$\Z", terminal.text), terminal.text
        else:
            terminal.expect(self._pattern(output.strip()))

    def prompt(self, *steps):
        return self.agent.script(*steps, prompt=self.prompts.popleft())

    def _pattern(self, shown):
        """`…` matches any text, a number any number, and the spaces of a table any width."""
        shown = shown.replace("~/", f"{self.agent.home}/")
        pattern = re.sub(r"\d+", r"\\d+", re.sub(r"(\\ )+", " +", re.escape(shown)))
        return pattern.replace("…\\\n", r"(?s:.*)\n").replace("…", ".*")


def reply(phone, last_words, text):
    card(phone, last_words).get_by_label("Reply to the agent").fill(text)
    button(card(phone, last_words), "Send").tap()


def test_the_tutorial_works_as_written(make_agent):
    agent = make_agent("claude-code")
    (agent.home / ".claude/settings.json").unlink()
    agent.project = agent.home / "shop"
    reader = Reader(agent)

    reader.run(first := reader.open_terminal(), ends=False)
    export, link = (first.expect(pattern)[0] for pattern in (r"export \S+", r"http\S+#token=\S+"))

    second = reader.open_terminal()
    reader.run(second, pasted=export)
    for _ in ("connect", "doctor", "mkdir"):
        reader.run(second)
    reader.run(second, ends=False)
    second.expect("Yes, I trust this folder")
    second.press("\x1b[B")
    second.press("\r")
    second.expect(agent.ready)

    with chromium() as browser:
        phone = browser.new_context(**PHONE).new_page()
        phone.set_default_timeout(PATIENCE_SECONDS * 1000)
        phone.goto(link)

        second.enter(reader.prompt(Shell("mkdir notes"), Say("I made the folder.")))
        second.expect(agent.dialog)
        button(card(phone, "mkdir notes"), "Allow").tap()
        second.expect("I made the folder.")
        assert made(agent) == {"notes"}

        question = Ask("Which format?", ["Markdown", "Plain text"])
        second.enter(reader.prompt(question, Shell("echo Milk > notes/first.md"), Say("I wrote a note.")))
        phone.get_by_role("radio", name="Markdown").tap()
        button(card(phone, "Which format?"), "Answer").tap()
        button(card(phone, "echo Milk"), "Allow").tap()

        reply(phone, "I wrote a note.", reader.prompt(Shell("git add notes/first.md"), Say("It is staged.")))
        button(card(phone, "git add notes"), "Always allow…").tap()
        card(phone, "git add notes").get_by_role("button", name="Allow and add").tap()
        reply(phone, "It is staged.", reader.prompt(Shell("git add --all"), Say("All is staged.")))
        expect(card(phone, "All is staged.")).to_be_visible(timeout=PATIENCE_SECONDS * 1000)
    soon(lambda: b"notes/first.md" in (agent.project / ".git/index").read_bytes())

    third = reader.open_terminal()
    reader.run(third, pasted=link)
    while reader.commands:
        reader.run(third)
    assert not reader.prompts
