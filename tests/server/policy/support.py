"""What the tests of rules, budgets, notifications and reports share."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import ask, line, until

SECRET = "only-the-two-ends-know-this"
ALLOW_PYTEST = '[[rule]]\nname = "tests"\naction = "allow"\ncommand = "pytest"\n'
DENY_PUSH = (
    '[[rule]]\nname = "no push"\naction = "deny"\ncommand = "git push"\nnote = "Open a pull request."\n'
)


def add_rule(daemon, name="tests", lasts=None, **keys):
    rule = {"name": name, "action": "allow", "command": "pytest"} | keys
    return daemon.control(op="add_rule", rule=rule, **({} if lasts is None else {"for": lasts}))


def rules(daemon):
    return {rule["name"]: rule for rule in daemon.get("/v1/rules")["rules"]}


def decided_by_people(daemon, calls, run="r1", **query):
    """Each call is a command that is allowed, or with a leading `!` denied."""
    agent = daemon.publisher(run, **query)
    agent.publish(*(ask(f"a{agent.pos + n}", call.removeprefix("!")) for n, call in enumerate(calls)))
    decider = daemon.peer("/v1/control")
    for approval, call in zip(daemon.approvals(run=run)[-len(calls) :], calls, strict=True):
        decider.send(line(op="decide", approval=approval["approval"], allow=not call.startswith("!")))
        assert decider.next()["op"] == "ok"
    return agent


def states(daemon):
    return {approval["id"]: (approval["state"], approval["allow"]) for approval in daemon.approvals()}


def spend(input_tokens=0, output_tokens=0, **fields):
    return line(type="relay.usage", input_tokens=input_tokens, output_tokens=output_tokens, **fields)


def end(outcome, **fields):
    return line(type="relay.run_ended", outcome=outcome, **fields)


def marks(daemon, count=0):
    """The texts of the journal's marks, once there are at least so many."""
    until(lambda: len(daemon.records(kind="mark")) >= count)
    return [record["text"] for record in daemon.records(kind="mark")]


class Receiver(ThreadingHTTPServer):
    """Takes POSTs on loopback. It answers with `status`, once `awake` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status = 200
        self.awake = threading.Event()
        self.awake.set()
        self.tries = 0
        self.taken = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.awake.set()
        self.shutdown()
        self.server_close()

    def table(self, name="hook", **keys):
        """A [[notify]] table for a webhook here, which waits for nothing unless told to."""
        keys = {
            "webhook": f"http://{self.address}/{name}",
            "secret": SECRET,
            "after": 0,
            "gap": "50ms",
        } | keys
        rows = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        return f'[[notify]]\nname = "{name}"\n{rows}'

    def bodies(self, count=0):
        until(lambda: len(self.taken) >= count)
        return [json.loads(body) for _, _, body in self.taken]

    def notices(self, count=0):
        def gather():
            return [notice for body in self.bodies() for notice in body["notices"]]

        until(lambda: len(gather()) >= count)
        return gather()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        status = server.status
        server.tries += 1
        server.awake.wait()
        if status == 200:
            server.taken.append((self.path, self.headers, body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass
