"""Codex's settings. Codex itself is asked about them, since only it knows which hooks it trusts."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from relay import __version__
from relay.adapters.setup.agent import PROBE_SECONDS_MAX, Finding, HookedAgent
from relay.adapters.setup.hook_list import hooks_in
from relay.client.errors import RelayError
from relay.text import one_line

_TRUST = "start codex, and trust the relay's hooks when it asks you to review them"


class Codex(HookedAgent):
    name = "codex"
    title = "Codex"
    program = "codex"
    usual_directory = ".codex"
    variable = "CODEX_HOME"
    hooks_name = "hooks.json"

    def steps_left(self) -> list[str]:
        return [*super().steps_left(), f"No hook runs until you {_TRUST}. That holds for codex exec too."]

    def check_settings(self) -> Iterator[Finding]:
        if not self.is_installed():
            yield Finding("note", "whether it trusts its hooks is not known: codex is not on PATH")
            return
        listed, settings = self._ask({"hooks/list": {}, "config/read": {"cwd": os.getcwd()}})
        yield from self._check_hooks(listed["data"][0])
        config, where = settings["config"], self.directory / "config.toml"
        if config.get("approval_policy") == "never":
            yield Finding("note", f'approval_policy is "never", so nothing will be asked: see {where}')
        elif config.get("approvals_reviewer") not in (None, "user"):
            yield Finding("note", f"approvals_reviewer lets it judge calls by itself: see {where}")
        elif (
            config.get("sandbox_mode") == "danger-full-access"
            and config.get("approval_policy") != "untrusted"
        ):
            yield Finding(
                "note", f"it has no sandbox to ask its way out of, so little will be asked: see {where}"
            )

    def _check_hooks(self, listed: dict[str, Any]) -> Iterator[Finding]:
        commands = {hook.command for hook in hooks_in(self._open())}
        own = [hook for hook in listed["hooks"] if hook.get("command") in commands]
        if commands and not own:
            said = "; ".join(map(str, listed.get("warnings", []) + listed.get("errors", [])))
            cause = one_line(said, 400) or "is features.hooks off in config.toml?"
            yield Finding("problem", f"Codex does not load the relay's hooks: {cause}")
        elif any(hook["trustStatus"] not in ("trusted", "managed") for hook in own):
            yield Finding("problem", f"Codex does not trust its hooks yet: {_TRUST}")
        elif not all(hook["enabled"] for hook in own):
            yield Finding("problem", "some of its hooks are turned off: turn them on under /hooks in Codex")
        elif own:
            yield Finding("ok", "Codex trusts its hooks")

    def _ask(self, requests: dict[str, object]) -> list[Any]:
        """Send requests to `codex app-server`, and return their results in order."""
        hello = {"initialize": {"clientInfo": {"name": "relay", "version": __version__}}}
        pipe, results = subprocess.PIPE, []
        with subprocess.Popen(
            [self.program, "app-server"], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0
        ) as server:
            assert server.stdin and server.stdout
            (timer := threading.Timer(PROBE_SECONDS_MAX, _end_group, [server.pid])).start()
            try:
                for method, params in (hello | requests).items():
                    request = {"id": method, "method": method, "params": params}
                    os.write(server.stdin.fileno(), json.dumps(request).encode() + b"\n")
                    answer = next(one for one in map(json.loads, server.stdout) if one.get("id") == method)
                    if "error" in answer:
                        raise RelayError(
                            f"Codex answers {method} with: {one_line(answer['error']['message'], 400)}"
                        )
                    results.append(answer["result"])
            except (OSError, StopIteration, ValueError, KeyError):
                raise RelayError("codex app-server does not answer: see whether codex starts") from None
            finally:
                timer.cancel()
                _end_group(server.pid)
        return results[1:]


def _end_group(leader: int) -> None:
    """Kill the whole process group, since npm's `codex` is a launcher with the real program as its child."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
