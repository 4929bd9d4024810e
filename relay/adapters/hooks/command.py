"""`relay hook`: its options, and the settings that call it.

A harness takes exit status 2 to block the agent, and standard output for an answer. So errors exit with 1.
"""

import getopt
import os
import re
import sys
import time
from collections.abc import Mapping
from importlib import import_module
from typing import cast

import msgspec

from relay.adapters.hooks.harness import HookCall, Options
from relay.client.address import Address
from relay.client.descriptors import read_chunks, write_all
from relay.client.errors import RelayError
from relay.units import Duration

HELP = """\
Usage: relay hook claude-code|codex|gemini|copilot [OPTIONS]

  Publish the hook input on standard input, and answer its permission request.

Options:
  --settings       Print the settings that call this hook, with the other options given here.
  --headless       With nobody at the terminal: ask before each tool call, and deny when no decision comes.
  --tools PATTERN  With --headless, ask only for tools whose whole name matches, such as 'Bash|Write|Edit'.
  --timeout TIME   The hook's timeout in the settings. It gives up just before. Default: 600s.
  --patience TIME  How long to try to reach the relay. Default: 0.6s, or 3s for a headless request.
  --url URL        The relay. Default: RELAY_URL.
  -h, --help       Show this message and exit.
"""
_FLAGS = ["settings", "headless", "tools=", "timeout=", "patience=", "url=", "help"]
# `relay connect` writes these.
_FLAGS += ["connection=", "agent=", "event=", "wake"]
# Each adapter's module and class. Only the one that is called is imported.
HARNESSES = {
    "claude-code": ("claude_code", "ClaudeCode"),
    "codex": ("codex", "Codex"),
    "gemini": ("gemini", "Gemini"),
    "copilot": ("copilot", "Copilot"),
}


def main(arguments: list[str], data: bytes | None = None, began: float | None = None) -> int:
    """Do the hook's work in this process. `data` is its input, if that has been read."""
    began, answered = began or time.monotonic(), False

    def answer(output: object) -> bool:
        nonlocal answered
        answered = True
        return _say(output)

    try:
        given, names = parse_arguments(arguments)
        if given.keys() & {"-h", "--help"}:
            print(HELP, end="")
            return 0
        adapter, options = _adapter_named(names), options_from(given)
        if "--settings" in given:
            print(_settings(adapter, given, options))
        elif sys.stdin.isatty():
            raise RelayError(f"the harness runs this command: relay connect {adapter.name} sets that up")
        elif not options.wake:
            # Imported here, so that a failed import, as on Windows, still leads to the denial below.
            from relay.adapters.hooks import direct

            data = _read_input() if data is None else data
            direct.run(*read_call(arguments, os.environ, data), began, answer, _say)
    except Exception as error:
        print(f"relay: {_explain(error)}", file=sys.stderr)
        # A second answer on standard output would corrupt the first.
        return 0 if answered else _fail(arguments, data, _explain(error))
    return 0


def read_call(arguments: list[str], environ: Mapping[str, str], data: bytes) -> tuple[HookCall, Options]:
    given, names = parse_arguments(arguments)
    options = options_from(given)
    options.environ = environ
    return _adapter_named(names)(data, options), options


def _adapter_named(names: list[str]) -> type[HookCall]:
    if len(names) != 1 or names[0] not in HARNESSES:
        raise RelayError(f"name the harness: relay hook {'|'.join(HARNESSES)}")
    return adapter_for(names[0])


def adapter_for(name: str) -> type[HookCall]:
    module, adapter = HARNESSES[name]
    return cast(type[HookCall], getattr(import_module(f"{__package__}.{module}"), adapter))


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "fcntl":
        return "the hook needs Linux or macOS: on Windows, run the agent under WSL"
    return str(error) if isinstance(error, RelayError) else f"the hook failed: {type(error).__name__}"


def _fail(arguments: list[str], data: bytes | None, problem: str) -> int:
    """Answer after an error, and return the exit status.

    With --headless this denies the call. It must work with invalid arguments too, so it does not parse them.
    """
    if "--settings" in arguments or sys.stdin.isatty():
        return 1
    adapter = adapter_for(next((word for word in arguments if word in HARNESSES), "claude-code"))
    headless = any(word.startswith("--hea") for word in arguments)
    data = _read_input() if data is None else data
    if (
        answer := adapter.refusal(data, f"Not approved: {problem}")
        if headless
        else adapter.fallback(data, problem)
    ):
        _say(answer)
        return 0
    return adapter.failure_status


def _say(answer: object) -> bool:
    try:
        write_all(sys.stdout.fileno(), msgspec.json.encode(answer) + b"\n")
    except OSError:
        # The harness is gone.
        return False
    return True


def _read_input() -> bytes:
    return b"".join(read_chunks(sys.stdin.fileno()))


def parse_arguments(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    try:
        pairs, names = getopt.gnu_getopt(arguments, "h", _FLAGS)
    except getopt.GetoptError as error:
        raise RelayError(f"{error.msg}: see relay hook --help") from None
    return dict(pairs), names


def options_from(given: dict[str, str]) -> Options:
    options = Options(given.get("--url"), "--headless" in given, connection=given.get("--connection"))
    options.event, options.wake = given.get("--event", ""), "--wake" in given
    options.agent = int(agent) if (agent := given.get("--agent", "")).isdecimal() else None
    for name in ("timeout", "patience"):
        try:
            if (text := given.get(f"--{name}")) is not None:
                setattr(options, name, Duration.parse(text))
        except ValueError as error:
            raise RelayError(f"--{name}: {error}") from None
    if "--tools" in given:
        if not options.headless:
            raise RelayError("--tools needs --headless: otherwise the harness chooses when to ask")
        try:
            options.tools = re.compile(given["--tools"])
        except re.error as error:
            raise RelayError(f"--tools is not a regular expression: {error.msg}") from None
    return options


def _settings(adapter: type[HookCall], given: dict[str, str], options: Options) -> str:
    import shlex

    if options.url and Address.parse(options.url).token:
        raise RelayError("settings are often shared, so they get no token: put the URL in RELAY_URL")
    words = [*relay_command(), "hook", adapter.name]
    for flag, value in given.items():
        if flag != "--settings":
            words += [flag] if flag == "--headless" else [flag, value]
    return msgspec.json.format(msgspec.json.encode(adapter.settings(shlex.join(words), options))).decode()


def hook_command(harness: str, connection: str) -> str:
    """The shell command that `relay connect` installs."""
    import shlex

    return shlex.join([*relay_command(), "hook", harness, "--connection", connection]) + " --agent=$PPID"


def relay_command() -> list[str]:
    """Return a command that runs this installation, whatever PATH and the working directory are."""
    script = os.path.join(os.path.dirname(sys.executable), "relay")
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "relay"]
