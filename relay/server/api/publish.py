"""`/v1/publish`: lines in; acks, decisions, messages and cancels out."""

import asyncio
import re
import uuid
from collections import deque
from functools import partial
from http import HTTPStatus

import msgspec

from relay import units, wire
from relay.core import commands, messages
from relay.core.quotas import Limit
from relay.dialects.table import DIALECTS, unknown_dialect
from relay.server.api.request import Request
from relay.server.net.request import Refusal
from relay.server.quotas.held_lines import HeldLines
from relay.server.state.hub import RECORD_BYTES, Unavailable
from relay.server.state.order import Reply
from relay.wire import Close, Message

# The most that one publisher submits before others get the event loop, however large its frames.
TURN_BYTES_MAX = 256 << 10
# A read up to this size waits until the event loop has read its other sockets. Handling such reads in a row,
# with no system call between them to empty the processor's caches, takes a third less time.
SMALL_READ_BYTES = 4096
MESSAGES_IN_A_FRAME_MAX = 256
# A peer that neither answers a ping nor hangs up within this time is assumed to be alive.
PROOF_SECONDS_MAX = 3.0
# These streams are not sent their earlier rejections: `relay send` works them out, and version 0.1 fails if
# it gets them again.
_FILE_STREAM = re.compile(r"file-[0-9a-f]{12}-\d+")


def serve(request: Request) -> None:
    hub, settings, caller = request.services.hub, request.services.settings, request.caller
    run, stream, labels = _id(request, "run"), _id(request, "stream"), request.labels()
    for key, value in labels.items():
        if not wire.LABEL_KEY.fullmatch(key) or len(value) > wire.LABEL_CHARS_MAX:
            raise Refusal(
                HTTPStatus.BAD_REQUEST,
                f"a label's key is {wire.LABEL_KEY_RULE}, and its value at most "
                f"{wire.LABEL_CHARS_MAX} characters: {key[:128]!r} is not",
            )
    if (dialect := request.query.get("dialect")) is not None and dialect not in DIALECTS:
        raise Refusal(HTTPStatus.BAD_REQUEST, unknown_dialect(dialect))
    understands_held = request.flag("held")
    history, trusted = request.flag("history"), caller.role is None
    opening = commands.Open(units.now(), run, stream, caller.name, labels, trusted, settings.max_labels)
    # Unknown values are ignored, so that clients of later versions can still connect.
    if messages.TAKES in request.query.get("takes", "").split(",") and not history:
        opening.takes = [messages.TAKES]
    if hub.may_lag:
        raise Unavailable(hub.trouble)  # A refused handshake makes a client or proxy try the next node.
    if hub.trouble is None and (refusal := request.queries.refusal(opening)):
        raise Refusal(HTTPStatus.FORBIDDEN if refusal.by else HTTPStatus.BAD_REQUEST, refusal.message)
    if limit := (account := request.services.quotas.account(caller.name)).limit_on_opening(run, stream):
        # Not 503, which would make a proxy stop using this node for all other tokens too.
        raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, account.refuse(limit), {"Retry-After": "3"})
    if request.upgrade(hub.order.fit_frame(settings.max_frame_size)):
        PublishEndpoint(request, opening, history, dialect or "", understands_held)


def _id(request: Request, name: str) -> str:
    id = request.query.get(name)
    if id is None:
        return f"{name}-{uuid.uuid4().hex[:16]}"
    if not wire.ID.fullmatch(id):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be {wire.ID_RULE}")
    return id


class PublishEndpoint:
    must_answer_pings = True

    def __init__(
        self, request: Request, opening: commands.Open, history: bool, dialect: str, understands_held: bool
    ) -> None:
        self._hub = hub = request.services.hub
        self._queries = request.queries
        self._soon = asyncio.get_running_loop().call_soon
        self._settings = settings = request.services.settings
        self._connection = request.connection
        self._opening = opening
        self._history = history
        self._dialect = dialect
        self.takes_messages = bool(opening.takes)
        self._last_handed = 0
        self._account = request.services.quotas.account(opening.owner)
        self._account.arrive(opening.run, opening.stream)
        self._understands_held = understands_held
        self._held: HeldLines | None = None
        # The run's seq from the welcome, or 0 before the welcome.
        self._run_seq = 0
        # Data that was read but not yet submitted. The socket is not read while any is left, which bounds it.
        self._frames: deque[bytes] = deque()
        self._offset = 0
        self._lines: list[bytes] = []
        # Whether lines must wait: at first for the welcome, and later for this publisher's turn.
        self._waiting = True
        self._blocked_by_peer = False
        self._turn_bytes = min(TURN_BYTES_MAX, hub.batch_bytes_max)
        self._outbox: list[bytes] = []
        self._ack = 0
        self._flush_due = False
        self._connection.endpoint = self
        self._limits = commands.Limits(
            int(settings.max_pending_size), int(settings.max_pending_total_size), settings.max_pending_total
        )
        # Set while a ping checks that the peer is alive: the stream's fence before the ping, and the timeout.
        self._proving: tuple[int | None, asyncio.TimerHandle] | None = None
        fence = self._fence()
        # Another node may have a connection for any stream of a run that exists.
        elsewhere = fence not in (None, commands.NO_RUN) and "stream" in request.query
        if elsewhere or self._queries.is_connected(opening.run, opening.stream):
            self._ask_for_proof()
        else:
            self._open(fence)

    def _fence(self) -> int | None:
        if self._hub.order.shared and self._queries.loaded:
            return self._queries.fence(self._opening.run, self._opening.stream)
        return None

    def _ask_for_proof(self) -> None:
        """Ping the peer before it takes over a stream.

        A handshake may be read long after its client gave up on it, as when this daemon was paused. Such a
        stale connection must not displace the client's newer one.
        """
        if self._frames:
            self._open(self._fence())
        elif self._connection.is_open:
            timer = asyncio.get_running_loop().call_later(PROOF_SECONDS_MAX, self._proved)
            self._proving = (self._fence(), timer)
            self._connection.probe(self._proved)

    def _proved(self) -> None:
        if self._proving:
            (fence, timer), self._proving = self._proving, None
            timer.cancel()
            if self._connection.is_open or self._frames:
                self._open(fence)

    def _open(self, fence: int | None) -> None:
        opening = msgspec.structs.replace(self._opening, at=units.now(), only_after=fence)
        replaced = self._hub.presence.arrive(opening.run, opening.stream, self)
        if replaced and replaced is not self:
            replaced.close(Close.REPLACED, "another connection took over this stream")
        self._hub.submit(opening, self._opened)

    def received(self, messages: list[bytes]) -> None:
        data = b"\n".join(messages)
        if self._held and not (self._frames or self._lines):
            self._held.keep(data)
            return
        self._frames.append(data)
        if self._waiting:
            self._proved()
            self._pace()
        elif len(data) > SMALL_READ_BYTES:
            self._take_turn()
        else:
            self._waiting = True
            self._soon(self._take_turn)

    def tell(self, message: Message) -> None:
        if isinstance(message, wire.Told):
            self.hand_messages()
        # Before the welcome, messages are dropped: the welcome is followed by all that the stream is owed.
        elif self._run_seq:
            if self._ack and isinstance(message, wire.Cancelled | wire.Held):
                # Ack first, so the client knows which lines are held, and if its prompt lifted a cancel.
                self._outbox.append(wire.encode(wire.Ack(self._ack)))
                self._ack = 0
            self._outbox.append(wire.encode(message))
            self._flush_soon()

    def hand_messages(self) -> None:
        """Send the messages that this connection has not had yet, if it is the run's message taker."""
        if not self._run_seq:
            return
        if owed := self._queries.messages_for(self, self._opening.run, self._last_handed, units.now()):
            self._last_handed = owed[-1].seq
            self._outbox += map(wire.encode, owed)
            self._flush()

    def writable(self) -> None:
        self._flush()
        self._unblock()
        self._pace()

    def close(self, code: int, reason: str) -> None:
        # The client sends unsubmitted lines again after its next welcome.
        self._frames.clear()
        self._lines = []
        self._connection.close(code, reason)
        self._leave()

    def closed(self) -> None:
        self._account.leave(self._opening.run, self._opening.stream)
        self._unblock()
        if not (self._frames or self._lines):
            self._leave()

    def _unblock(self) -> None:
        if self._blocked_by_peer:
            self._blocked_by_peer = False
            self._soon(self._take_turn)

    def _leave(self) -> None:
        hub, run = self._hub, self._opening.run
        self._end_hold()
        hub.presence.leave(run, self._opening.stream, self)
        if (
            self._history
            and hub.trouble is None
            and self._queries.loaded
            and not self._queries.is_connected(run)
        ):
            imported = self._queries.run(run)
            if imported and imported.history and not imported.live and not imported.ended:
                hub.submit(commands.End(units.now(), run, "relay", "expired", imported.last_seq))

    def _submit(self, lines: list[bytes], reply: Reply) -> None:
        if lines:
            opening, settings = self._opening, self._settings
            command = commands.Publish(
                at=units.now(),
                run=opening.run,
                stream=opening.stream,
                lines=lines,
                owner=opening.owner,
                history=self._history,
                nesting_max=settings.max_nesting,
                pending_max=settings.max_pending,
                run_seq=self._run_seq,
                dialect=self._dialect,
                limits=self._limits,
            )
            self._hub.submit(command, reply)

    def _take_turn(self) -> None:
        if self._connection.is_open and not self._connection.is_writable:
            self._waiting = self._blocked_by_peer = True
            self._pace()
            return
        hub, self._waiting = self._hub, False
        if hub.has_room and (lines := self._next_lines()):
            if self._account.limits_lines:
                self._submit_within_quota(lines)
                return
            self._end_hold()
            self._submit(lines, self._replied)
        if self._frames or self._lines:
            self._waiting = True
            if hub.has_room:
                self._soon(self._take_turn)
            else:
                hub.when_room(self._take_turn)
        elif not self._connection.is_open:
            # A client may send its last frames and hang up without waiting for their ack.
            self._leave()
        self._pace()

    def _submit_within_quota(self, lines: list[bytes]) -> None:
        """Submit the lines that fit the quota, and hold the rest.

        The next turn waits for the reply, because in a cluster the lines count against the quota only then.
        """

        def replied(replies: list[Message]) -> None:
            self._replied(replies)
            self._soon(self._take_turn)

        count, limit = self._account.fit(self._opening.run, lines, self._dialect, self._history)
        self._waiting, self._lines = True, lines[count:] + self._lines
        if count:
            self._end_hold()
            self._submit(lines[:count], replied)
        else:
            self._hold(limit)
        self._pace()

    def _hold(self, limit: Limit) -> None:
        if not (self._held and self._held.limit == limit):
            self._end_hold()
            reason, hang_up = self._account.refuse(limit), partial(self.close, Close.TRY_LATER)
            self._held = HeldLines(limit, reason, self._understands_held, self._resume, hang_up)
            self._account.held[self._held] = None
            self.tell(wire.Held(reason))
            self._flush()
        if self._frames:
            self._frames[0] = self._frames[0][self._offset :]
        self._held.keep(b"\n".join([*self._lines, *self._frames]), tried=True)
        self._lines, self._frames, self._offset = [], deque(), 0
        if not self._connection.is_open:
            self._leave()

    def _resume(self, data: bytes) -> None:
        self._frames.append(data)
        self._take_turn()

    def _end_hold(self) -> None:
        if self._held:
            del self._account.held[self._held]
            self._held = None

    def _next_lines(self) -> list[bytes]:
        if not self._lines and self._frames:
            frame, start = self._frames[0], self._offset
            self._offset = end = frame.find(b"\n", start + self._turn_bytes) + 1
            if not end:
                self._frames.popleft()
            self._lines = wire.split_lines(frame[start : end or None])
        count = self._turn_bytes // RECORD_BYTES + 1
        lines, self._lines = self._lines[:count], self._lines[count:]
        return lines

    def _pace(self) -> None:
        # Also pause for a client that does not read: only the newest ack is kept, but rejections would pile
        # up.
        self._connection.hold_reading(bool(self._frames or self._lines) or not self._connection.is_writable)

    def _opened(self, replies: list[Message]) -> None:
        first = replies[0]
        if isinstance(first, wire.Error) and first.code == "not_pending":
            self._ask_for_proof()
            return
        if _FILE_STREAM.fullmatch(self._opening.stream):
            replies = [message for message in replies if not isinstance(message, wire.Rejected)]
        if isinstance(first, wire.Welcome):
            self._run_seq = first.run_seq
            replies[0] = msgspec.structs.replace(
                first, frame_bytes_max=self._hub.order.fit_frame(self._settings.max_frame_size)
            )
            # In a frame of its own, for clients that read one frame and expect one message.
            self._connection.send(wire.encode(replies.pop(0)))
        self._replied(replies)
        if self._run_seq:
            self.hand_messages()
            self._soon(self._take_turn)

    def _replied(self, replies: list[Message]) -> None:
        for message in replies:
            if type(message) is wire.Ack:
                self._ack = message.pos
                self._flush_soon()
            elif isinstance(message, wire.Error):
                refused = Close.FORBIDDEN if message.by else Close.INVALID
                self.close(Close.TRY_LATER if message.code == "unavailable" else refused, message.message)
            else:
                self.tell(message)

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._hub.to_flush.append(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self._outbox:
            outbox, self._outbox = self._outbox, []
            for start in range(0, len(outbox), MESSAGES_IN_A_FRAME_MAX):
                self._connection.send(b"".join(outbox[start : start + MESSAGES_IN_A_FRAME_MAX]))
        if self._ack and self._connection.is_writable:
            self._connection.send(b'{"op":"ack","pos":%d}\n' % self._ack)
            self._ack = 0
