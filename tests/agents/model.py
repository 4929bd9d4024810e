"""A model on loopback that follows scripts, and records what it was sent and what it served."""

import json
import re
import threading
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents.apis import APIS, CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, Answer
from tests.agents.script import Call, Fail, Say


@dataclass
class Request:
    """`script` is the prompt that it follows. A side call, such as for a title, has no tools or script."""

    body: dict
    model: str
    tools: dict
    script: str | None
    served: bool = True
    step: object = None

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    def repeats(self, earlier):
        """Whether the agent dropped the answer to that request, as Claude Code does when it is steered."""
        ours, theirs = ([m["role"] for m in one.body.get("messages", ())] for one in (self, earlier))
        return bool(ours) and ours.count("assistant") == theirs.count("assistant")


class Model:
    """A request takes the next step of the script that its latest prompt names, or else says "Done."."""

    def __init__(self):
        self.requests = []
        # What an agent tried to reach by way of its proxy settings, which lead here and no further.
        self.refused_hosts = []
        self._scripts = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps, prompt=None):
        """The prompt that starts these steps. `Agent.script` also takes `Shell` and `Subagent`."""
        prompt = prompt or f"Follow script {len(self._scripts) + 1}."
        self._scripts[prompt] = deque(steps)
        return prompt

    def steps_left(self, prompt):
        return len(self._scripts[prompt])

    def was_sent(self, text):
        return any(json.dumps(text, ensure_ascii=False)[1:-1] in request.text for request in self.requests)

    def served(self, side_calls=True):
        """The tokens of all answers so far. The input includes the cached tokens."""
        count = sum(request.served and (side_calls or bool(request.tools)) for request in self.requests)
        each = {"input_tokens": INPUT_TOKENS, "cached_tokens": CACHED_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {name: count * tokens for name, tokens in each.items()}

    def next_step(self, api, body, model):
        tools = api.tools(body)
        known = "|".join(map(re.escape, self._scripts))
        prompts = re.findall(known, "\n".join(api.user_texts(body))) if known else []
        request = Request(body, model, tools, prompts[-1] if prompts and tools else None, served=False)
        earlier = next((one for one in reversed(self.requests) if one.script == request.script), None)
        self.requests.append(request)
        if request.script and earlier and (isinstance(earlier.step, Fail) or request.repeats(earlier)):
            step, earlier.served = earlier.step, False
        else:
            step = steps.popleft() if (steps := self._scripts.get(request.script)) else Say("Done.")
        request.step = step
        while callable(step):
            step = step(request)
        request.served = not isinstance(step, Fail)
        return step


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.model.refused_hosts.append(self.path)
        self._reply(403, {})

    def do_GET(self):
        self._reply(404, {})

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self._reply(200, {"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            return self._reply(404, {})
        body = json.loads(data)
        name = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        match self.server.model.next_step(api, body, name):
            case Fail(status):
                error = {
                    "type": "invalid_request_error",
                    "code": status,
                    "message": "The script says to fail.",
                }
                return self._reply(status, {"type": "error", "error": error})
            case Say(text):
                answer = Answer(uuid.uuid4().hex[:16], name, text)
            case Call(tool, input, saying):
                answer = Answer(uuid.uuid4().hex[:16], name, saying, tool, input)
        if body.get("stream") or path.endswith(":streamGenerateContent"):
            return self._send(200, "text/event-stream", "".join(map(_event, api.stream(answer))))
        return self._reply(200, api.whole(answer))

    def _reply(self, status, body):
        self._send(status, "application/json", json.dumps(body))

    def _send(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"
