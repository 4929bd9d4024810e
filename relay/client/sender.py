"""A publisher's side of the protocol, with no socket and no clock.

A driver connects with `query`, hands each message to `receive`, writes what `next_frame` gives, and
calls `disconnected` at the end. `AsyncSender` and `SyncSender` are the two drivers.
"""

from collections.abc import Callable

from relay import wire
from relay.client.backlog import Backlog, stand_in
from relay.client.errors import Closed, OverQuota, not_a_relay
from relay.client.requests import Answer, OpenRequests, Request
from relay.text import one_line

# Lines are batched because each frame is costly, but a huge frame would delay its own acknowledgement.
BATCH_BYTES = 256 << 10
IN_FLIGHT_BYTES_MAX = 4 << 20
# When a proxy refuses a frame as too large, frames shrink, but not below this size.
FRAME_BYTES_MIN = 1024


class StartOver(Exception):
    """The relay no longer has all that it acknowledged, so the rest goes in a new stream."""


class Sender:
    """The protocol state of one publisher.

    `observe` is called with each message after the state is updated, and before the message answers a
    request.
    """

    def __init__(self, backlog: Backlog, observe: Callable[[wire.Message], None] = lambda _: None) -> None:
        self.backlog = backlog
        self.requests = OpenRequests()
        self.cancel: wire.Cancelled | None = None
        self.takes_messages = False
        self.welcomed = False
        # Set while the connection is open but a quota keeps the relay from taking more lines.
        self.held: OverQuota | None = None
        # Whether a request that a quota holds back waits. If not, it fails.
        self.waits_for_room = True
        # How many lines the relay has acknowledged, over all of this sender's streams.
        self.delivered = 0
        self._observe = observe
        self._relay_bytes_max = wire.FRAME_BYTES_MAX
        # The size of the smallest frame that a proxy has refused as too large.
        self._refused_bytes = wire.SEQ_MAX
        self._largest_frame = 0
        # For the latest prompt: what `delivered` will be once it is acknowledged, and its `before`.
        self._prompt = (0, 0)

    @property
    def query(self) -> dict[str, str]:
        return self.backlog.query | {"held": "1"} | ({"takes": "messages"} if self.takes_messages else {})

    @property
    def line_bytes_max(self) -> int:
        return min(self._relay_bytes_max, self._refused_bytes - 1)

    def add(self, lines: list[bytes], request: Request | None = None) -> None:
        self.backlog.append(*lines)
        if request:
            self.requests.add(self.backlog.end, request)
            self._fail_held_requests()

    def add_prompt(self, line: bytes, before: int = wire.SEQ_MAX) -> None:
        """Add a prompt, which makes the relay lift a person's cancel whose seq is below `before`."""
        self.add([line])
        self._prompt = (self.delivered + len(self.backlog), before)
        if self.cancel and self._is_lifted(self.cancel):
            self.cancel = None

    def _is_lifted(self, cancel: wire.Cancelled) -> bool:
        due, before = self._prompt
        return self.delivered < due and lifts(cancel, before)

    def next_frame(self) -> bytes:
        """Return the next frame, or nothing if there are no lines or too many are unacknowledged."""
        if not self.welcomed or self.backlog.sent_bytes >= IN_FLIGHT_BYTES_MAX:
            return b""
        room = min(BATCH_BYTES, self._relay_bytes_max, self._refused_bytes // 2)
        lines, pos = self.backlog.next_lines(room)
        frame = b"\n".join(lines)
        if len(frame) > self.line_bytes_max:
            self.receive(wire.Rejected(pos, too_large(frame, self.line_bytes_max)))
            frame = stand_in(frame)
        self._largest_frame = max(self._largest_frame, len(frame))
        return frame

    def receive(self, message: wire.Message | wire.Record) -> None:
        """Handle one message from the relay.

        Raises `StartOver` if the welcome does not match our stream, and `Refused` if the peer is not a relay.
        """
        if isinstance(message, wire.Record) or self.welcomed == isinstance(message, wire.Welcome):
            raise not_a_relay()
        before = len(self.backlog)
        match message:
            case wire.Ack():
                self.backlog.acknowledge(message.pos)
                self.held = None
            case wire.Held():
                self.held = OverQuota(one_line(message.reason, 400))
            case wire.Welcome():
                self._resume(message)
            case wire.Decision() | wire.Answered() | wire.Edited() if message.stream != self.backlog.stream:
                return
            case wire.Cancelled():
                if message == self.cancel or self._is_lifted(message):
                    return
                self.cancel = message
        self.delivered += before - len(self.backlog)
        self._observe(message)
        self._answer_requests(message)

    def disconnected(self, cause: BaseException) -> bool:
        """Reset after a disconnect. Returns True if the cause is now fixed, so a retry need not wait."""
        self.welcomed, self.held = False, None
        largest, self._largest_frame = self._largest_frame, 0
        if isinstance(cause, Closed) and cause.code == wire.Close.TOO_LARGE and largest > FRAME_BYTES_MIN:
            self._refused_bytes = largest
            return True
        return isinstance(cause, StartOver)

    def _resume(self, welcome: wire.Welcome) -> None:
        if not self.backlog.resume(welcome):
            again = self.requests.renumber(self.backlog.acknowledged)
            self.backlog.start_over()
            for request in again:
                self.add(request.lines, request)
            raise StartOver
        self.welcomed = True
        self._relay_bytes_max = welcome.frame_bytes_max or wire.FRAME_BYTES_MAX

    def _answer_requests(self, message: wire.Message) -> None:
        match message:
            case wire.Decision(approval, pos=pos, allow=allow, scope=scope, by=by, how=how, note=note):
                self.requests.answer(pos, Answer(allow, how, note, by, scope, approval))
            case wire.Answered(approval, pos=pos, answers=answers, by=by):
                self.requests.answer(pos, Answer(True, "person", by=by, approval=approval, answers=answers))
            case wire.Edited(approval, pos=pos, input=whole, by=by, note=note):
                changes = {name: whole[name] for name in message.changed}
                self.requests.answer(
                    pos, Answer(True, "person", note, by, approval=approval, changes=changes)
                )
            case wire.Abandoned():
                self.requests.answer(message.pos, Answer(False, "abandoned", "no decision will come"))
            case wire.Rejected():
                self.requests.fail_line(message.pos, f"the request was not accepted: {message.reason}")
            case wire.Held():
                self._fail_held_requests()
            case wire.Cancelled() if self.cancel:
                # The relay denies only the requests that it had at the time. Others may still be in flight.
                self.requests.answer_all(answer_to(message))

    def _fail_held_requests(self) -> None:
        if self.held and not self.waits_for_room:
            self.requests.fail_after(self.backlog.acknowledged, str(self.held))


def too_large(line: bytes, bytes_max: int) -> str:
    return f"{len(line):,} bytes: it is larger than {bytes_max:,} bytes, so a note took its place"


def lifts(cancel: wire.Cancelled, before: int) -> bool:
    return cancel.how == "person" and cancel.seq < before


def answer_to(cancel: wire.Cancelled) -> Answer:
    return Answer(False, "cancelled", cancel.reason or "the run was cancelled", cancel.by)
