"""The least of an editor, in front of `relay acp` and a real agent."""

import json
import subprocess
import threading
from itertools import count

from tests.agents.processes import Headless
from tests.agents.watching import soon
from tests.support import RELAY


class Editor(Headless):
    def __init__(self, agent, daemon):
        self._log = agent.directory / f"editor{len(agent.started)}.log"
        command = [*RELAY, "acp", "--url", daemon.url, "--", *agent.acp_command]
        with self._log.open("wb") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            place = {"cwd": agent.project, "env": agent.environment, "start_new_session": True}
            self.process = subprocess.Popen(command, **place, **streams)
        agent.started.append(self)
        self.heard, self._ids, self._project = [], count(1), str(agent.project)
        threading.Thread(target=self._listen, daemon=True).start()
        self.call("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})

    def open(self, session=None, servers=()):
        """Start a session, or load an earlier one."""
        place = {"cwd": self._project, "mcpServers": list(servers)}
        if session:
            self.call("session/load", sessionId=session, **place)
        self.session = session or self.call("session/new", **place)["sessionId"]
        return self

    def prompt(self, text):
        """Returns the request's id, without waiting."""
        return self.request("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}])

    def request(self, method, **params):
        self._send(id=(id := f"editor-{next(self._ids)}"), method=method, params=params)
        return id

    def result(self, id):
        (response,) = soon(lambda: [message for message in self.heard if message.get("id") == id])
        assert "result" in response, response
        return response["result"]

    def call(self, method, **params):
        return self.result(self.request(method, **params))

    def dialog(self, command):
        def found():
            requests = (one for one in self.heard if one.get("method") == "session/request_permission")
            return [one for one in requests if command in json.dumps(one["params"]["toolCall"])]

        return soon(found)[-1]

    def choose(self, dialog, kind):
        option = next(option for option in dialog["params"]["options"] if option["kind"] == kind)
        self._send(
            id=dialog["id"], result={"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        )

    def quit(self):
        self.process.stdin.close()
        return self.wait()

    def kill(self):
        super().kill()
        self.process.stdin.close()

    def _send(self, **fields):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | fields).encode() + b"\n")
        self.process.stdin.flush()

    def _listen(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.heard.append(json.loads(line))
