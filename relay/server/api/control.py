"""`/v1/control`: what a person does to an approval, a run or the rules."""

import asyncio
import time
from collections import deque
from functools import partial
from itertools import chain

import msgspec

from relay import units, wire
from relay.core import commands
from relay.dialects.decoding import NESTING_MAX, nests_deeper
from relay.library_internals import problem_in
from relay.server.api import rules
from relay.server.api.request import Request
from relay.server.state.hub import Unavailable
from relay.server.state.store import DISK_ERRORS, describe_trouble
from relay.wire import Message

FRAME_BYTES_MAX = 1 << 20
UNANSWERED_MAX = 1000
# An edited call stays in memory and in the index, whole.
EDITED_BYTES_MAX = 1 << 20


class _Referenced(msgspec.Struct):
    ref: wire.Ref = None


_decode_request = msgspec.json.Decoder(wire.Request).decode
_decode_ref = msgspec.json.Decoder(_Referenced).decode
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_BAD_INPUT = (msgspec.DecodeError, ValueError, RecursionError)


def serve(request: Request) -> None:
    if request.upgrade(FRAME_BYTES_MAX):
        request.connection.endpoint = Decider(request)


class Decider:
    must_answer_pings = True

    def __init__(self, request: Request) -> None:
        self._hub = request.services.hub
        self._connection = request.connection
        self._by = request.caller.name
        self._request = request
        self._unanswered = 0
        # An edit must read its call first. Requests wait behind it, so that they take effect in order.
        self._queue: deque[wire.Request] = deque()
        self._editing: asyncio.Task[None] | None = None

    def received(self, messages: list[bytes]) -> None:
        frames = list(map(wire.split_lines, messages))
        if max(map(len, frames)) > UNANSWERED_MAX:
            self._connection.close(wire.Close.TOO_LARGE, f"a frame may hold {UNANSWERED_MAX} requests")
            return
        for line in map(wire.as_stored, chain.from_iterable(frames)):
            self._unanswered += 1
            try:
                request = _decode_request(line)
                # An edit is stored inside other objects, which must still be readable.
                if nests_deeper(line, NESTING_MAX):
                    raise ValueError(f"nested deeper than {NESTING_MAX} levels")
            except _BAD_INPUT as error:
                reason = str(problem_in(error))[:300]
                self._answer(_ref_of(line), [wire.Error("invalid", reason)])
            else:
                self._queue.append(request)
        self._submit_queued()
        self.writable()

    def writable(self) -> None:
        self._connection.hold_reading(self._unanswered >= UNANSWERED_MAX or not self._connection.is_writable)

    def closed(self) -> None:
        pass

    def _submit_queued(self) -> None:
        while self._queue and not self._editing:
            request = self._queue.popleft()
            if isinstance(request, wire.EditRequest):
                self._editing = asyncio.create_task(self._submit_edit(request))
            else:
                self._submit(request.ref, self._command(request))

    def _submit(self, ref: wire.Ref, command: commands.Control | wire.Error) -> None:
        """Submit a command, limited to the runs that the caller may see.

        Every request passes through here.
        """
        if isinstance(command, wire.Error):
            self._answer(ref, [command])
            return
        owners = self._request.caller.owners
        limited = command if owners is None else commands.Limited(list(owners), command)
        self._hub.submit(limited, partial(self._answer, ref))

    async def _submit_edit(self, request: wire.EditRequest) -> None:
        try:
            edit = await self._edit(request)
        except Unavailable as error:
            edit = wire.Error("unavailable", str(error))
        except DISK_ERRORS as error:
            self._hub.note_error(error)
            edit = wire.Error("unavailable", describe_trouble(error))
        finally:
            self._editing = None
        self._submit(request.ref, edit)
        self._submit_queued()

    async def _edit(self, request: wire.EditRequest) -> commands.Decide | wire.Error:
        number, queries, services = request.approval, self._request.queries, self._request.services
        if not await self._hub.order.catch_up():
            raise Unavailable(self._hub.trouble or "this node is behind its cluster")
        approval = await queries.durably(lambda: queries.approval(number))
        if not approval or request.at not in (None, approval.at):
            return wire.Error("not_found", f"there is no approval {number}")
        (call,) = await queries.whole_calls([approval.call])
        edited = msgspec.structs.replace(call, input=call.input | request.input)
        whole = msgspec.json.encode(edited.input)
        if call.cut or len(whole) > EDITED_BYTES_MAX:
            return wire.Error("invalid", f"approval {number} cannot be edited: its call is cut, or too large")
        for name in call.editable:
            if (kind := _kind_of(call.input.get(name))) not in (None, _kind_of(edited.input.get(name))):
                return wire.Error("invalid", f"the field {name} must stay {kind}")
        if approval.state == "pending" and (rule := services.policy.denies(approval, edited)):
            return wire.Error("invalid", f"the rule {rule} denies the edited call")
        edit = commands.Decide(
            units.now(), number, True, self._by, note=request.note or "", asked_at=approval.at
        )
        edit.input, edit.changed = whole, list(request.input)
        return edit

    def _command(self, request: wire.Request) -> commands.Control | wire.Error:
        at, by = units.now(), self._by
        match request:
            case wire.AnswerRequest(approval, answers, asked_at):
                return commands.Decide(at, approval, True, by, asked_at=asked_at, answers=answers)
            case wire.TellRequest(run, text, key):
                expires_at = units.to_instant(time.time() + self._request.services.settings.message_timeout)
                return commands.Tell(at, run, by, text, expires_at, key)
            case wire.DismissRequest(run, since):
                return commands.Dismiss(at, run, by, since)
            case wire.DecideRequest(approval, allow, scope, note, asked_at):
                return commands.Decide(at, approval, allow, by, scope, note=note or "", asked_at=asked_at)
            case wire.CancelRequest(run, reason):
                return commands.Cancel(at, run, by, reason or "")
            case wire.EndRequest(run):
                return commands.End(at, run, by)
            case wire.AddRuleRequest():
                return rules.addition(self._request, request)
            case wire.RemoveRuleRequest():
                return rules.removal(self._request, request)
        raise TypeError(request)

    def _answer(self, ref: wire.Ref, replies: list[Message]) -> None:
        self._unanswered -= 1
        self._connection.send(wire.encode(msgspec.structs.replace(replies[0], ref=ref)))
        self.writable()


def _kind_of(value: object) -> str | None:
    """Name a value's JSON type. An edit must keep it, since the agent gets the field unconverted."""
    return _KINDS.get(type(value))


def _ref_of(line: bytes) -> wire.Ref:
    try:
        return _decode_ref(line).ref
    except _BAD_INPUT:
        return None
