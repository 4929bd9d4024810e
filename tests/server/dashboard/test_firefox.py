"""A smoke test in the system's Firefox, over WebDriver BiDi: Playwright drives only its own build."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest
from websockets.sync.client import connect

from tests.server.dashboard.support import agent_asking, turn
from tests.support import PATIENCE_SECONDS, environment, free_port, needs, until

pytestmark = needs("firefox-esr")

# It resolves no name, and so makes no connections of its own.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "fission.autostart": False}
CONTROL, SHIFT, ENTER = "\ue009", "\ue008", "\ue006"


class Firefox:
    def __init__(self, socket):
        self.socket, self.calls, self.faults = socket, 0, []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.tab = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self.calls += 1
        self.socket.send(json.dumps({"id": self.calls, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(PATIENCE_SECONDS))).get("id") != self.calls:
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, expression):
        found = self.call(
            "script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=True
        )
        return found["result"].get("value")

    def wait_for(self, text):
        until(lambda: text in self.evaluate("document.body.innerText"))

    def press(self, *chords):
        """Each is one key, or several that are held together."""
        actions = []
        for keys in chords:
            actions += [{"type": "keyDown", "value": key} for key in keys]
            actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self.call(
            "input.performActions",
            context=self.tab,
            actions=[{"type": "key", "id": "keys", "actions": actions}],
        )


@pytest.fixture
def firefox(tmp_path):
    def attach():
        with suppress(OSError):
            return connect(f"ws://127.0.0.1:{port}/session", proxy=None)

    port, profile = free_port(), tmp_path / "profile"
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [
        "firefox-esr",
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        f"--remote-debugging-port={port}",
    ]
    with subprocess.Popen(command, env=environment(HOME=str(tmp_path)), start_new_session=True) as process:
        try:
            with until(attach, 90) as socket:
                yield (browser := Firefox(socket))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert not browser.faults


def test_firefox_answers_by_chord_alone_and_draws_every_view(daemon, firefox):
    first, second = agent_asking(daemon, "first", "make one"), agent_asking(daemon, "second", "make two")
    idle = daemon.publisher("idle", takes="messages")
    idle.publish(*turn("Fix it", "Shall I push?"))
    home = f"http://127.0.0.1:{daemon.port}/#/"
    firefox.open(home)
    firefox.wait_for("Shall I push?")

    # The `a` puts the focus on Allow, which Space and Enter must not press.
    firefox.press(*"ja ", ENTER, *"dno", ENTER, *"way", CONTROL + ENTER)
    assert first.expect(op="decision")["note"] == "no\nway"
    firefox.press(CONTROL + SHIFT + ENTER)
    second.expect(op="decision", allow=True)
    firefox.press(*"myes", CONTROL + ENTER)
    idle.expect(op="message", text="yes")

    for place, text in (("history", "make two"), ("fleet", "Fix it"), ("runs/idle", "Shall I push?")):
        firefox.open(home + place)
        until(lambda: firefox.evaluate("document.querySelector('h1')?.textContent") not in (None, "Inbox"))
        firefox.wait_for(text)
