"""speccoder's command line: running, listing parked calls, and deciding one."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from relay import wire
from relay.adapters import children
from relay.client.errors import RelayError
from relay.client.requests import Answer
from relay.text import one_line

NOT_FOUND = 15
NEEDS_HUMAN = 23
COMMAND_SECONDS_MAX = 60
REMEDY = "install speccoder, or pass --executable"
# Options that every speccoder command must get, or it would act on another project or feature.
_SHARED_OPTIONS = ("-C", "--feature")


def _spelled(value: object) -> str:
    return " ".join((value if isinstance(value, str) else msgspec.json.encode(value).decode()).split())


class Presentation(Struct):
    risk: str | None = None
    claim: Any = None
    sandbox: Any = None
    options: list[Any] | None = None


class Parked(Struct):
    """A call that waits.

    `call` is speccoder's id for it, not the model's, and is empty in a parallel lane.
    """

    tool: str
    task: str = ""
    call: str | None = None
    arguments: Any = None
    reason: str | None = None
    covers: str | None = None
    kind: str = "approval"
    presentation: Presentation | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        return self.task, self.call or "", self.tool, self.arguments

    @property
    def explanation(self) -> str:
        """Why the call waits, with everything that speccoder's own prompt would say about it."""
        shown = self.presentation or Presentation()
        about = {"risk": shown.risk, "sandbox": shown.sandbox, "the model's claim": shown.claim}
        # One line each, so that the model's claim cannot pose as speccoder's own text.
        lines = [f"{name}: {_spelled(value)}" for name, value in about.items() if value not in (None, "")]
        return "\n".join(filter(None, [self.reason, *lines]))

    @property
    def scopes(self) -> dict[str, str]:
        """The scopes beyond `once` that speccoder offers. It would accept others too, without checking."""
        if not (self.call and (shown := self.presentation)):
            return {}
        if shown.options is None:
            offered = ["task"] if shown.risk == "high" else ["task", "run"]
        else:
            offered = [word for o in shown.options for word in (o.values() if isinstance(o, dict) else [o])]
        what = self.covers or "the same file, command or tool"
        words = {"task": f"{what}, for the rest of {self.task}", "run": f"{what}, in later tasks too"}
        return {scope: text for scope, text in words.items() if scope in offered}


class _Listing(Struct):
    pending: list[Parked]
    unreadable: Any = None


class _Result(Struct):
    message: str = ""
    data: Any = None


class Program:
    def __init__(self, executable: str, options: Sequence[str]) -> None:
        self._executable = executable
        self._shared: list[str] = []
        self._own: list[str] = []
        self.directory = "."
        words = iter(options)
        for word in words:
            name, value = _split_option(word)
            if name in _SHARED_OPTIONS:
                if (value := value or next(words, None)) is None:
                    raise ValueError(f"{name} needs a value")
                self._shared += [name, value]
                self.directory = os.path.join(self.directory, value) if name == "-C" else self.directory
            elif word == "--json":
                raise ValueError("--json cannot go with the --events that relay reads: leave it out")
            elif word not in ("--events", "--no-prompt") and (word != "run" or self._own):
                self._own.append(word)

    def run(self) -> subprocess.Popen[bytes]:
        command = [self._executable, *self._shared, "--events", "run", "--no-prompt", *self._own]
        # In a group of its own, so that it gets Ctrl-C once, from the supervisor.
        return children.start(command, REMEDY, stdin=subprocess.DEVNULL, process_group=0)

    def parked(self) -> list[Parked] | None:
        """List the parked calls, or return None if speccoder cannot list them."""
        status, result = self._json("report", "--approvals")
        with suppress(msgspec.ValidationError):
            listing = msgspec.convert(result.data, _Listing)
            if status in (0, NEEDS_HUMAN) and listing.unreadable is None:
                return [call for call in listing.pending if call.kind != "question"]
        return None

    def decide(self, call: Parked, answer: Answer) -> bool:
        """Deliver a decision. Return False if the call no longer waits."""
        # Without an id, the command decides whichever call the task waits on. So check that it is still this
        # one.
        if not call.call:
            if (listed := self.parked()) is None:
                raise Undelivered("speccoder cannot list its calls, and this one has no id", NEEDS_HUMAN)
            if call.identity not in [other.identity for other in listed]:
                return False
        # speccoder records the account that it runs under, so the real name goes in the note.
        note = one_line(f"by {answer.by} through relay{': ' if answer.note else ''}{answer.note}", 2000)
        target = [call.task, *(["--call", call.call] if call.call else [])]
        if answer.allowed:
            words = ["approve", *target, "--scope", _narrowed(answer.scope, call.scopes), "--note", note]
        else:
            words = ["reject", *target, "--reason", note]
        status, result = self._json("task", *words)
        if status not in (0, NOT_FOUND):
            raise Undelivered(
                f"speccoder task {words[0]} failed: {one_line(result.message, 400) or status}", status
            )
        return status == 0

    def _json(self, *words: str) -> tuple[int, _Result]:
        command = [self._executable, *self._shared, "--json", *words]
        with children.start(command, REMEDY, stdin=subprocess.DEVNULL, process_group=0) as process:
            try:
                output = process.communicate(timeout=COMMAND_SECONDS_MAX)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                return 1, _Result("it did not answer in time")
        status = children.exit_status(process.returncode)
        try:
            return status, msgspec.json.decode(wire.as_stored(output), type=_Result)
        except msgspec.DecodeError:
            return status, _Result()


class Undelivered(RelayError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def parked_in(data: Any) -> list[Parked]:
    """List the parked calls in a result: its own after `run --task`, or else those of its attempts."""
    attempts = data.get("attempts", [data]) if isinstance(data, dict) else []
    calls = {}
    for attempt in attempts if isinstance(attempts, list) else ():
        match attempt:
            case {"task": str(task), "pending": dict(pending)}:
                with suppress(msgspec.ValidationError):
                    calls[task] = msgspec.convert(pending | {"task": task}, Parked)
    return list(calls.values())


def _split_option(word: str) -> tuple[str, str | None]:
    if word.startswith("-C"):
        return "-C", word[2:].removeprefix("=") or None
    name, _, value = word.partition("=")
    return name, value or None


def _narrowed(wanted: str, offered: dict[str, str]) -> str:
    within = {"run": ("run", "task"), "task": ("task",)}.get(wanted, ())
    return next((scope for scope in within if scope in offered), "once")
