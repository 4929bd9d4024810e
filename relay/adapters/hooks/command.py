"""`relay hook`: its options, and the settings that call it.

To Claude Code, exit status 2 blocks the agent and standard output is an answer. So errors exit with 1.
"""

import getopt
import math
import os
import re
import sys
import time

import msgspec

from relay.adapters.hooks import runner
from relay.adapters.hooks.runner import Options
from relay.client.address import Address
from relay.client.descriptors import read_chunks
from relay.client.errors import RelayError
from relay.units import Duration

HELP = """\
Usage: relay hook claude-code [OPTIONS]

  Publish the hook input on standard input, and answer its permission request.

Options:
  --settings       Print the settings that call this hook, with the other options given here.
  --headless       For claude -p: ask before each tool call, and deny when no decision comes.
  --tools PATTERN  With --headless, ask only for tools whose whole name matches, such as 'Bash|Write|Edit'.
  --timeout TIME   The hook's timeout in the settings. It gives up just before. Default: 600s.
  --patience TIME  How long to try to reach the relay. Default: 0.6s, or 3s for a headless request.
  --url URL        The relay. Default: RELAY_URL.
  -h, --help       Show this message and exit.
"""
_FLAGS = ["settings", "headless", "tools=", "timeout=", "patience=", "url=", "help"]
_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse"),
    *(
        "PostToolUseFailure",
        "Notification",
        "SubagentStart",
        "SubagentStop",
        "Stop",
        "StopFailure",
        "SessionEnd",
    ),
)


def main(arguments: list[str]) -> int:
    began, data = time.monotonic(), None
    try:
        given = _parse(arguments)
        if given.keys() & {"-h", "--help"}:
            print(HELP, end="")
        elif "--settings" in given:
            print(_settings(given))
        else:
            options = _options(given)
            if sys.stdin.isatty():
                raise RelayError("Claude Code runs this command: relay hook claude-code --settings shows how")
            runner.Hook(data := _read_input(), options, began).run()
    except Exception as error:
        problem = str(error) if isinstance(error, RelayError) else f"the hook failed: {type(error).__name__}"
        print(f"relay: {problem}", file=sys.stderr)
        # Also where the mistake is in this very option.
        headless = any(word.startswith("--hea") for word in arguments)
        if headless and "--settings" not in arguments and not sys.stdin.isatty():
            return 0 if runner.fail_closed(data or _read_input(), problem) else 1
        return 1
    return 0


def _read_input() -> bytes:
    return b"".join(read_chunks(sys.stdin.fileno()))


def _parse(arguments: list[str]) -> dict[str, str]:
    try:
        pairs, names = getopt.gnu_getopt(arguments, "h", _FLAGS)
    except getopt.GetoptError as error:
        raise RelayError(f"{error.msg}: see relay hook --help") from None
    if names != ["claude-code"] and not dict(pairs).keys() & {"-h", "--help"}:
        raise RelayError("name the harness: relay hook claude-code")
    return dict(pairs)


def _options(given: dict[str, str]) -> Options:
    options = Options(given.get("--url"), "--headless" in given)
    for name in ("timeout", "patience"):
        try:
            if (text := given.get(f"--{name}")) is not None:
                setattr(options, name, Duration.parse(text))
        except ValueError as error:
            raise RelayError(f"--{name}: {error}") from None
    if "--tools" in given:
        if not options.headless:
            raise RelayError("--tools needs --headless: otherwise Claude Code chooses when to ask")
        try:
            options.tools = re.compile(given["--tools"])
        except re.error as error:
            raise RelayError(f"--tools is not a regular expression: {error.msg}") from None
    return options


def _settings(given: dict[str, str]) -> str:
    import shlex

    options = _options(given)
    if options.url and Address.parse(options.url).token:
        raise RelayError("settings are often shared, so they get no token: put the URL in RELAY_URL")
    words = [*relay_command(), "hook", "claude-code"]
    for flag, value in given.items():
        if flag != "--settings":
            words += [flag] if flag == "--headless" else [flag, value]
    handler: dict[str, object] = {"type": "command", "command": shlex.join(words)}
    waiting = ("PermissionRequest", "PreToolUse") if options.headless else ("PermissionRequest",)
    timed = handler | {"timeout": math.ceil(options.timeout)}
    hooks = {event: [{"hooks": [timed if event in waiting else handler]}] for event in _EVENTS}
    return msgspec.json.format(msgspec.json.encode({"hooks": hooks})).decode()


def relay_command() -> list[str]:
    """This installation's command, whatever PATH and the working directory are."""
    script = os.path.join(os.path.dirname(sys.executable), "relay")
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "relay"]
