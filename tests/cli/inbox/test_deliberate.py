"""Nothing is sent that the person did not mean. `TYPING_SEEDS=50` tries more."""

import os
import random
import string

import pytest

from relay.cli.inbox.screen import ALONE_SECONDS, UNARMED_SECONDS
from tests.cli.inbox.terminal import ALWAYS, CLEAR, NO, PAGE_DOWN, YES, pasted
from tests.cli.test_talking_back import agent_idle, agent_unsure
from tests.server.dashboard.support import agent_asking, settled
from tests.support import line

PROSE = "yes, allow all and quit: a dry run at 1 or 2 tasks does no harm. y\rOK? Déjà vu\t界"
EDITING_KEYS = [
    "\r",
    "\n",
    "\t",
    "\x7f",
    "\x1b",
    "\x1b[A",
    "\x1b[B",
    "\x1b[Z",
    PAGE_DOWN,
    *"\x01\x04\x05\x0c\x12\x14\x17",
]
SENT_KINDS = {"decision", "answer", "edit", "message", "dismiss", "rule"}


def sent(daemon):
    return [record for record in daemon.records() if record["kind"] in SENT_KINDS]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TYPING_SEEDS", 2))))
def test_no_typing_or_pasting_answers_anything_while_requests_come_and_go(daemon, open_inbox, seed):
    chance, inbox = random.Random(seed), open_inbox(daemon)
    offers = {"scopes": {"run": "all"}, "editable": ["command"]}
    arrivals = [
        lambda run: agent_asking(daemon, run, chance.choice(["make", "rm -rf /srv", "ls\n" * 30]), **offers),
        lambda run: agent_unsure(daemon, run),
        lambda run: agent_idle(daemon, run),
    ]
    agents = [arrive(f"first{n}") for n, arrive in enumerate(arrivals)]
    inbox.wait(inbox.armed)
    armed = 0
    for step in range(60):
        if chance.random() < 0.25:
            agents.append(chance.choice(arrivals)(f"r{step}"))
        if chance.random() < 0.15 and agents[1:]:
            agents.pop(chance.randrange(len(agents))).publish(line(type="relay.run_ended"))
        start = chance.randrange(len(PROSE))
        words = PROSE[start : start + chance.randrange(1, 30)]
        # The last two are what a terminal passes on that does not mark a paste.
        key = chance.choice([YES, NO])
        pastes = [pasted(key), pasted(words + key), key + words, words + key]
        keys = [words, chance.choice(string.printable), chance.choice(EDITING_KEYS), chance.choice(pastes)]
        if chance.random() < 0.1:
            inbox.type(ALWAYS)
        armed += inbox.armed()
        inbox.type(chance.choice(keys))
        inbox.look(ALONE_SECONDS)
        inbox.pause(chance.choice([0, 0, 0, 1.5 * ALONE_SECONDS, UNARMED_SECONDS]))
    inbox.pause(2 * ALONE_SECONDS)
    assert armed > 5 and inbox.process.poll() is None, inbox.text
    assert sent(daemon) == []


def test_a_sending_key_does_nothing_anywhere_in_a_paste(daemon, open_inbox):
    """On a reply, which unlike an allow would go at the first press."""
    agent_idle(daemon)
    inbox = open_inbox(daemon)
    for paste in (f"go{YES}", f"{YES}go", f"go{YES}go", pasted(YES), pasted("go") + YES, f"go{NO}", YES * 9):
        inbox.press(paste, "Shall I push?")
        inbox.pause(3 * ALONE_SECONDS)
        assert sent(daemon) == [], repr(paste)


def test_ten_cards_take_ten_presses_and_each_reaches_the_call_on_the_screen(daemon, open_inbox):
    agents = [agent_asking(daemon, f"r{n}", f"make step-{n}") for n in range(10)]
    inbox = open_inbox(daemon)
    for n, agent in enumerate(agents):
        inbox.press(NO if n % 3 else YES, f"make step-{n}")
        assert agent.expect(op="decision")["allow"] is not bool(n % 3)
    assert [record["approval"] for record in sent(daemon)] == [agent.asked for agent in agents]


def test_a_key_that_repeats_puts_text_back_or_comes_too_late_allows_nothing(daemon, open_inbox):
    first, _ = (agent_asking(daemon, run, f"make {run}") for run in ("first", "second"))
    inbox = open_inbox(daemon)
    inbox.press(YES * 30, "make first")
    inbox.type("a note")
    inbox.sees("a note")
    inbox.type(CLEAR)
    inbox.wait(lambda: "a note" not in inbox.text)
    inbox.press(YES)
    inbox.sees("Ctrl-Y again")
    inbox.type("wait")
    first.publish(settled())
    inbox.sees("was allowed in the harness", "make first", "wait")
    inbox.pause(UNARMED_SECONDS)
    inbox.type(YES)
    inbox.pause(2 * ALONE_SECONDS)
    inbox.type("\t")
    inbox.sees("make second")
    assert sent(daemon) == []
