"""One call of Claude Code's hook: publishes its input, and answers it if it asks for permission.

Every call is a process of its own, so this imports as little as it can.
"""

import os
import re
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec

from relay import wire
from relay.client import naming, spool_recovery
from relay.client.address import Address
from relay.client.backlog import Backlog, settled
from relay.client.descriptors import write_all
from relay.client.errors import Refused, RelayError, Unreachable
from relay.client.masking import Mask
from relay.client.spool import Spool
from relay.client.sync_sender import Connection

PATIENCE_SECONDS = 0.6
# Headless, giving up denies a call, so a relay that is merely slow gets longer.
HEADLESS_PATIENCE_SECONDS = 3.0
# Kept back from the hook's timeout, for starting the interpreter and for the last word.
MARGIN_SECONDS = (1.0, 5.0)
RETRY_SECONDS = 0.5
# Apart from the terminal's requests, which the end of a turn abandons.
HEADLESS_TASK = "headless"
# As in the dialect, which is too slow to import here: these need an answer in words.
TERMINAL_TOOLS = ("AskUserQuestion", "ExitPlanMode")


class Options(msgspec.Struct):
    url: str | None = None
    headless: bool = False
    tools: re.Pattern[str] | None = None
    timeout: float = 600.0
    patience: float | None = None


class _Input(msgspec.Struct):
    session_id: str
    hook_event_name: str
    cwd: str | None = None
    tool_name: str = ""
    tool_input: Any = None
    tool_use_id: str = ""


class _Verdict(msgspec.Struct):
    """`allow` is None where no decision came."""

    allow: bool | None
    words: str = ""
    remember: bool = False
    stop: bool = False


class _Stopped(Exception):
    """Claude Code has ended the hook."""


class Hook:
    def __init__(self, data: bytes, options: Options, began: float) -> None:
        self._data = data
        self._input = _parse(data)
        self._options = options
        self._address = Address.parse(options.url)
        self._mask = Mask(self._address.token)
        self._line = self._mask.clean(data)
        self._spool = Spool()
        self._run = naming.as_run_id(self._input.session_id)
        self._asks = self._is_request()
        usual = HEADLESS_PATIENCE_SECONDS if self._asks and options.headless else PATIENCE_SECONDS
        self._patience = options.patience or usual
        margin = min(max(options.timeout / 10, MARGIN_SECONDS[0]), MARGIN_SECONDS[1], options.timeout / 2)
        self._deadline = began + options.timeout - margin
        self._id = self._input.tool_use_id or naming.new_id("call")
        self._connection: Connection | None = None
        self._refusal: Refused | None = None
        self._asked_at: tuple[str, int] | None = None

    def run(self) -> None:
        """Raises only before it has answered."""
        reach_by = min(time.monotonic() + self._patience, self._deadline)
        self._backlog = self._inherit(reach_by)
        try:
            if self._asks:
                self._conclude(self._ask(reach_by))
            else:
                self._publish(reach_by)
        finally:
            self._disconnect()
            self._backlog.close()
        if lost := len(self._backlog) - self._backlog.on_disk:
            print(
                f"relay: {lost} events are lost: the spool did not take them ({self._backlog.trouble})",
                file=sys.stderr,
            )
        if self._refusal and not (self._asks and self._options.headless):
            raise self._refusal

    def _is_request(self) -> bool:
        event, tool, options = self._input.hook_event_name, self._input.tool_name, self._options
        if tool in TERMINAL_TOOLS:
            return False
        if event == "PreToolUse" and options.headless:
            return options.tools is None or bool(options.tools.fullmatch(tool))
        return event == "PermissionRequest"

    def _inherit(self, deadline: float) -> Backlog:
        """Go on with what earlier calls of this session could not send, so that its events stay in order."""
        labels = naming.run_labels("claude-code", os.environ.get("CLAUDE_PROJECT_DIR") or self._input.cwd)
        newest = None
        for backlog in spool_recovery.claim_each(self._spool, self._address, self._run):
            if newest is not None:
                with suppress(RelayError):
                    spool_recovery.send(newest, self._address, deadline)
                newest.close()
            newest = backlog
        return Backlog.new(self._spool, self._address, self._run, labels) if newest is None else newest

    def _connect(self, deadline: float) -> Connection:
        self._disconnect()
        self._connection = Connection.open(self._address, self._backlog, deadline)
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _publish(self, deadline: float) -> None:
        try:
            try:
                connection = self._connect(deadline)
            finally:
                self._backlog.append(self._line)
            connection.send_all(deadline)
            if self._input.hook_event_name == "SessionStart":
                spool_recovery.send_all(self._spool, self._address, deadline=deadline)
        except Unreachable:
            pass
        except Refused as refusal:
            self._refusal = refusal

    def _ask(self, reach_by: float) -> _Verdict:
        try:
            try:
                connection = self._connect(reach_by)
            finally:
                self._append_request()
            _on_stop(_raise_stopped)
            threading.Thread(target=_stop_when_nobody_reads, daemon=True).start()
            return self._wait(connection)
        except _Stopped:
            return _Verdict(None, "the hook was stopped")
        except RelayError as error:
            self._disconnect()
            self._refusal = error if isinstance(error, Refused) else None
            return _Verdict(None, str(error))
        finally:
            _on_stop(signal.SIG_IGN)

    def _append_request(self) -> None:
        lines, call = [self._line], self._input
        if call.hook_event_name == "PreToolUse":
            from relay.dialects.claude_code import category_of

            arguments = call.tool_input if isinstance(call.tool_input, dict) else {"input": call.tool_input}
            request = {"id": self._id, "task": HEADLESS_TASK, "tool": call.tool_name, "input": arguments}
            request |= {"type": "relay.approval_requested", "class": category_of(call.tool_name)}
            lines.append(self._mask.clean(wire.encode(request)))
        self._backlog.append(*lines)
        self._asked_at = self._backlog.stream, self._backlog.end

    def _wait(self, connection: Connection | None) -> _Verdict:
        """Once the relay has been reached, a restart of it is waited out."""
        while (left := self._deadline - time.monotonic()) > 0:
            try:
                if connection is None:
                    connection = self._connect(time.monotonic() + min(left, HEADLESS_PATIENCE_SECONDS))
                    if self._asked_at and self._asked_at[0] != self._backlog.stream:
                        self._append_request()
                connection.send_all(self._deadline)
                while not (verdict := self._verdict_in(connection.heard)):
                    connection.listen(self._deadline)
                return verdict
            except Unreachable:
                connection = None
                # Jittered, without importing random.
                pause = RETRY_SECONDS * (0.5 + os.urandom(1)[0] / 255)
                time.sleep(max(0, min(pause, self._deadline - time.monotonic())))
        return _Verdict(None, "nobody decided before the hook's timeout")

    def _verdict_in(self, messages: list[wire.Message]) -> _Verdict | None:
        verdict = None
        for message in messages:
            here = (self._backlog.stream, getattr(message, "pos", 0)) == self._asked_at
            match message:
                case wire.Cancelled():
                    words = _with_note(f"The run was cancelled by {message.by}", message.reason)
                    return _Verdict(False, words, stop=True)
                case wire.Decision() if here and message.stream == self._backlog.stream:
                    words = _with_note(f"Denied by {message.by}", message.note)
                    verdict = _Verdict(message.allow, words, remember=message.scope == "run")
                case wire.Abandoned() if here:
                    verdict = _Verdict(None, "the request was abandoned")
                    self._asked_at = None
                case wire.Rejected() if here:
                    verdict = _Verdict(None, f"the relay did not accept the request: {message.reason}")
        return verdict

    def _conclude(self, verdict: _Verdict) -> None:
        decided, event = verdict.allow is not None, self._input.hook_event_name
        if not decided and self._options.headless:
            verdict = _Verdict(False, f"Not approved: {verdict.words}")
        if verdict.allow is not None:
            rules = getattr(_decode(self._data), "suggested_rules", []) if verdict.remember else []
            _answer(event, verdict, rules)
        # An abandoned request is closed already, and its id may by now be that of a newer one.
        if self._asked_at:
            task = HEADLESS_TASK if event == "PreToolUse" else ""
            id = self._id if task else getattr(_decode(self._line), "call_id", "")
            self._backlog.append(
                self._mask.clean(settled(id, verdict.allow, "" if decided else "the hook", task))
            )
        if self._connection:
            deadline = time.monotonic() + min(
                self._patience, max(self._deadline - time.monotonic(), PATIENCE_SECONDS)
            )
            with suppress(RelayError):
                self._connection.send_all(deadline)


def fail_closed(data: bytes, problem: str) -> bool:
    """Deny after any error, unless the input is known to ask nothing. Returns whether it did."""
    event = "PreToolUse"
    with suppress(RelayError):
        event = _parse(data).hook_event_name
    if asks := event in ("PreToolUse", "PermissionRequest"):
        _answer(event, _Verdict(False, f"Not approved: {problem}"), [])
    return asks


def _answer(event: str, verdict: _Verdict, rules: list[dict[str, Any]]) -> None:
    behavior = "allow" if verdict.allow else "deny"
    answer: dict[str, Any]
    if event == "PreToolUse":
        answer = {"permissionDecision": behavior}
        if not verdict.allow:
            answer["permissionDecisionReason"] = verdict.words
    else:
        decision: dict[str, Any] = {"behavior": behavior}
        if not verdict.allow:
            decision |= {"message": verdict.words} | ({"interrupt": True} if verdict.stop else {})
        elif rules:
            # Claude Code suggests saving them in a file. A decision's scope ends with the run.
            grant = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
            decision["updatedPermissions"] = [grant]
        answer = {"decision": decision}
    output: dict[str, Any] = {"hookSpecificOutput": {"hookEventName": event} | answer}
    if verdict.stop and event == "PreToolUse":
        output |= {"continue": False, "stopReason": verdict.words}
    # Claude Code may be gone.
    with suppress(OSError):
        write_all(sys.stdout.fileno(), wire.encode(output))


def _parse(data: bytes) -> _Input:
    try:
        line = wire.as_stored(b" ".join(wire.split_lines(data)))
        return msgspec.json.Decoder(_Input, float_hook=float).decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RelayError(f"standard input is not a hook's JSON object in UTF-8: {error}") from None


def _decode(data: bytes) -> object:
    from relay.dialects.decoding import decode_lines

    return decode_lines([b" ".join(wire.split_lines(data))])[0]


def _with_note(words: str, note: str) -> str:
    return f"{words}: {note}" if note else words


def _on_stop(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handler)


def _raise_stopped(number: int, frame: object) -> None:
    # Once: a second signal must not break into the last word.
    _on_stop(lambda number, frame: None)
    raise _Stopped


def _stop_when_nobody_reads() -> None:
    """A Claude Code that is killed sends no signal, and its request would wait out the timeout."""
    output = select.poll()
    output.register(sys.stdout.fileno(), 0)
    if output.poll()[0][1] & (select.POLLERR | select.POLLHUP):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
