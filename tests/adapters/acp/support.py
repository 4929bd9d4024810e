"""A bridge in this process, with a real daemon behind it. The test plays the editor and the agent."""

import json
from itertools import count
from queue import SimpleQueue

from relay.adapters.acp.bridge import Bridge
from relay.adapters.acp.link import Link
from relay.adapters.acp.sessions import Sessions
from relay.client.address import Address
from tests.support import PATIENCE_SECONDS, line, until

SESSION = "a-session-with-a-long-id"
KINDS = ("allow_always", "allow_once", "reject_once")
CLAUDE = "@agentclientprotocol/claude-agent-acp"


def chose(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


def text_in(request):
    return request["params"]["prompt"][0]["text"]


class End:
    def __init__(self, send):
        self._send, self._heard = send, SimpleQueue()

    def put(self, data):
        for one in data.splitlines():
            self._heard.put(json.loads(one))

    def says(self, **fields):
        self._send(line(jsonrpc="2.0", **fields).encode() + b"\n")

    def hears(self):
        return self._heard.get(timeout=PATIENCE_SECONDS)

    def unread(self):
        return [self.hears() for _ in range(self._heard.qsize())]


class Conversation:
    def __init__(self, daemon, name=None, steers=False, opened=None, method="session/new", run=SESSION):
        self.daemon, self.run, self._ids = daemon, run, count(1)
        self.editor = End(lambda data: self.bridge.from_editor(data))
        self.agent = End(lambda data: self.bridge.from_agent(data))
        link = Link(self.agent.put, self.editor.put, attended=True)
        self.sessions = Sessions(Address.parse(daemon.url), run, {})
        self.bridge = Bridge(self.sessions, link)
        hello = {
            "protocolVersion": 1,
            "agentInfo": {"name": name},
            "_meta": {"steering": {"supported": steers}},
        }
        self.call("initialize", hello)
        self.call(method, {"sessionId": SESSION} | (opened or {}), cwd="/work/shop")

    def call(self, method, result, **params):
        self.editor.says(id=(id := next(self._ids)), method=method, params={"sessionId": SESSION} | params)
        self.agent.hears(), self.agent.says(id=id, result=result), self.editor.hears()

    def prompt(self, text="Fix the cart"):
        """Returns the request as the agent got it."""
        params = {"sessionId": SESSION, "prompt": [{"type": "text", "text": text}]}
        self.editor.says(id=next(self._ids), method="session/prompt", params=params)
        return self.agent.hears()

    def end_turn(self, prompt, reason="end_turn", **result):
        self.agent.says(id=prompt["id"], result={"stopReason": reason} | result)

    def update(self, kind, /, **fields):
        params = {"sessionId": SESSION, "update": {"sessionUpdate": kind} | fields}
        self.agent.says(method="session/update", params=params)

    def say(self, text, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def ask(self, options=None, **call):
        """Returns the request's id."""
        options = options or dict(zip(KINDS, KINDS, strict=True))
        offered = [{"optionId": id, "name": id, "kind": kind} for id, kind in options.items()]
        params = {"sessionId": SESSION, "toolCall": {"toolCallId": "t1"} | call, "options": offered}
        self.agent.says(id=(id := next(self._ids)), method="session/request_permission", params=params)
        return id

    def ask_to_run(self, command, **call):
        return self.ask(kind="execute", rawInput={"command": command}, **call)

    def tell(self, text):
        until(self.daemon.runs)
        self.daemon.control(op="tell", run=self.run, text=text)

    def run_with(self, **fields):
        return until(lambda: [run for run in self.daemon.runs() if fields.items() <= run.items()])[0]

    def close(self):
        """Returns the run, once the relay has all of it."""
        self.bridge.close(None)
        return self.daemon.run(self.run)
