"""One table of scenarios, for each of the three ways in which lines reach the relay."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from tests.client.support import Wire, events, narrow_proxy, numbers, pending, popen, start_with_tokens
from tests.server.support import running
from tests.support import PATIENCE_SECONDS, RELAY, ask, find_program, free_port, needs, until

PUBLISHER = """
import json, sys
from relay.client import Publisher
with Publisher("r1") as client:
    for text in sys.stdin:
        if "approval_requested" in text:
            print(json.dumps({"allow": client.ask(text).result().allowed}), flush=True)
        else:
            client.publish(text)
    sys.exit(not client.flush(30))
"""


class Piped:
    """A process that takes lines on standard input, and prints an object for each decision."""

    def __init__(self, command, url, **variables):
        self.process = popen(*command, RELAY_URL=url, **variables)

    def publish(self, *events):
        self.process.stdin.write("".join(json.dumps(event) + "\n" for event in events).encode())
        self.process.stdin.flush()

    def ask(self, command):
        self.publish(json.loads(ask(command, command)))

    def allowed(self):
        return json.loads(self.process.stdout.readline()).get("allow", False)

    def finish(self):
        return self.process.communicate(timeout=2 * PATIENCE_SECONDS)[1].decode()

    def close(self):
        with self.process:
            self.process.kill()


class Hooks:
    """A process for each line."""

    def __init__(self, url, **variables):
        self.variables, self.errors, self.process = {"RELAY_URL": url, **variables}, b"", None

    def _start(self, fields):
        self.process = popen(*RELAY, "hook", "claude-code", "--patience", 20, **self.variables)
        self.process.stdin.write(json.dumps({"session_id": "r1", **fields}).encode())
        self.process.stdin.close()

    def publish(self, *events):
        for event in events:
            self._start({"hook_event_name": "Notification", **event})
            with self.process:
                self.errors += self.process.stderr.read()

    def ask(self, command):
        self._start(
            {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": command}}
        )

    def allowed(self):
        with self.process:
            output = self.process.stdout.read()
        return (
            json.loads(output)["hookSpecificOutput"]["decision"]["behavior"] == "allow" if output else False
        )

    def finish(self):
        return self.errors.decode()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


SENDERS = {
    "client": lambda *place, **variables: Piped([sys.executable, "-c", PUBLISHER], *place, **variables),
    "send": lambda *place, **variables: Piped([*RELAY, "send", "--run", "r1", "-"], *place, **variables),
    "hook": Hooks,
}


@pytest.fixture(params=SENDERS)
def sender(request):
    made = []
    yield lambda url, **variables: made.append(SENDERS[request.param](url, **variables)) or made[-1]
    for one in made:
        one.close()


def test_lines_arrive_once_and_in_order_masked_and_labelled(sender, daemon):
    one = sender(daemon.url, RELAY_MASK="hunter\\d", RELAY_LABELS="team=core")
    one.publish({"n": 0, "text": "a hunter2 b"}, {"n": 1})
    one.finish()
    assert numbers(daemon) == [0, 1] and events(daemon)[0]["text"] == "a [masked] b"
    assert daemon.run("r1")["labels"]["team"] == "core"


def test_a_decision_reaches_its_request_across_a_restart(sender, daemon):
    one = sender(daemon.url)
    for command, allow in (("first", False), ("second", True)):
        one.ask(command)
        waiting = pending(daemon)
        if allow:
            daemon.restart()
        daemon.decide(waiting["approval"], allow)
        assert (waiting["input"]["command"], one.allowed()) == (command, allow)
    assert len(daemon.approvals()) == 2


def test_a_decision_that_was_lost_on_its_way_comes_again(sender, daemon):
    with closing(Wire(daemon)) as hop:
        one = sender(hop.url)
        one.ask("make")
        number = pending(daemon)["approval"]
        hop.deaf = True
        daemon.decide(number)
        hop.deaf = False
        hop.cut()
        assert one.allowed() and len(daemon.approvals()) == 1


def test_after_a_restore_the_request_is_asked_again(sender, daemon, tmp_path):
    shutil.copytree(daemon.journal_dir, tmp_path / "backup")
    one = sender(daemon.url)
    one.ask("make")
    pending(daemon)
    daemon.kill()
    shutil.rmtree(daemon.data_dir)
    shutil.copytree(tmp_path / "backup", daemon.journal_dir)
    daemon.decide(pending(daemon.start())["approval"])
    assert one.allowed()


def test_a_cancel_denies_the_request(sender, daemon):
    one = sender(daemon.url)
    one.ask("make")
    pending(daemon)
    daemon.control(op="cancel", run="r1")
    assert not one.allowed()


def test_a_line_too_large_for_the_relay_leaves_a_note(sender, start_daemon):
    daemon = start_daemon("--max-frame-size", "2KiB")
    one = sender(daemon.url)
    one.publish({"text": "x" * 3000}, {"n": 1})
    one.finish()
    assert "left out" in events(daemon)[0]["text"] and numbers(daemon) == [1]


def test_frames_shrink_for_a_proxy_and_only_what_cannot_pass_is_left_out(sender, daemon):
    with narrow_proxy(daemon) as url:
        one = sender(url)
        one.publish({"text": "x" * 9000}, *({"n": n, "text": "x" * 7000} for n in range(3)))
        one.finish()
    assert "left out" in events(daemon)[0]["text"] and numbers(daemon) == [0, 1, 2]


def test_the_next_node_is_tried(sender, daemon):
    one = sender(f"ws://127.0.0.1:{free_port()},{daemon.url}")
    one.publish({"n": 0})
    one.finish()
    assert numbers(daemon) == [0]


def test_a_refused_token_is_named_as_the_cause_and_not_shown(sender, make_daemon):
    _, url = start_with_tokens(make_daemon)
    one = sender(url.replace("@", "wrong@"))
    one.publish({"n": 0})
    assert "does not know that token" in (errors := one.finish()) and "wrong" not in errors


def test_a_redirect_is_not_followed(sender, daemon):
    def redirect(connection, request):
        response = connection.respond(302, "")
        response.headers["Location"] = f"{daemon.url}{request.path}"
        return response

    with narrow_proxy(daemon, process_request=redirect) as url:
        one = sender(url)
        one.publish({"n": 0})
        assert "answered 302" in one.finish() and daemon.runs() == []


@pytest.fixture
def tinyproxy(tmp_path):
    """Its address with a login, and a function that counts its tunnels."""
    port, log = free_port(), tmp_path / "proxy.log"
    (config := tmp_path / "proxy.conf").write_text(
        f"Port {port}\nListen 127.0.0.1\nTimeout 60\nLogLevel Connect\nBasicAuth agent sesame\n"
    )
    with running(find_program("tinyproxy"), "-d", "-c", config, log=log):
        until(
            lambda: (
                subprocess.run(
                    ["bash", "-c", f": </dev/tcp/127.0.0.1/{port}"], capture_output=True
                ).returncode
                == 0
            )
        )
        yield f"http://agent:ses%61me@127.0.0.1:{port}", lambda: log.read_text().count("CONNECT 127.1:")


def elsewhere(url):
    """The same host, by a name that does not look like loopback."""
    return url.replace("127.0.0.1", "127.1")


@needs("tinyproxy")
def test_a_forward_proxy_is_used_but_not_for_loopback_or_no_proxy(sender, make_daemon, tinyproxy):
    (daemon, url), (proxy, tunnels) = start_with_tokens(make_daemon), tinyproxy
    nowhere = f"http://127.0.0.1:{free_port()}"
    for n, (address, variables) in enumerate(
        [
            (url, {"HTTPS_PROXY": nowhere}),
            (elsewhere(url), {"HTTPS_PROXY": nowhere, "NO_PROXY": "example.com, 127.1"}),
            (elsewhere(url), {"HTTPS_PROXY": proxy}),
        ]
    ):
        one = sender(address, **variables)
        one.publish({"n": n})
        one.finish()
    assert numbers(daemon) == [0, 1, 2] and until(tunnels) == 1


@needs("tinyproxy")
def test_lists_use_the_proxy_too_and_its_refusal_is_named(make_daemon, tinyproxy):
    (daemon, _), (proxy, tunnels) = start_with_tokens(make_daemon), tinyproxy
    assert daemon.cli("runs", RELAY_URL=elsewhere(daemon.url), HTTP_PROXY=proxy).returncode == 0 and until(
        tunnels
    )
    for value, words in (
        (proxy.replace("me@", "wrong@"), b"through the proxy"),
        ("socks5://h:1", b"no HTTP proxy"),
    ):
        refused = daemon.cli("runs", RELAY_URL=elsewhere(daemon.url), HTTPS_PROXY=value)
        assert words in refused.stderr and b"NO_PROXY" in refused.stderr and b"wrong" not in refused.stderr
