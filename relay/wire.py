"""The messages and records of protocol version 1, shared by the daemon and its clients."""

import hashlib
import re
from enum import IntEnum
from io import BytesIO
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from zlib_ng.zlib_ng import crc32, crc32_combine

DEFAULT_PORT = 8765
FRAME_BYTES_MAX = 16 << 20
NOTE_CHARS_MAX = 10_000
SEQ_MAX = (1 << 63) - 1
STALE_HEADER = "Relay-Stale"
ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")
ID_RULE = "1 to 128 letters, digits or ._:-"
LABEL_KEY = re.compile(r"[A-Za-z0-9._/:-]{1,128}")
LABEL_KEY_RULE = "1 to 128 letters, digits or ._/:-"
LABEL_CHARS_MAX = 1024
# Matches the start of a quota refusal's reason. The group is what the quota counts.
OVER_QUOTA = r"the token \S+ is at its quota of \S+ (\w+)"

Role = Literal["publish", "view", "decide"]
# The values that the daemon accepts and writes. Readers take any str, so a future value breaks no client.
Scope = Literal["once", "task", "run"]
How = Literal["person", "rule", "expired"]
ErrorCode = Literal["invalid", "not_found", "not_pending", "unavailable"]
Ref = str | int | float | None
Remark = Annotated[str, Meta(max_length=NOTE_CHARS_MAX)]
Number = Annotated[int, Meta(ge=-SEQ_MAX, le=SEQ_MAX)]


class Close(IntEnum):
    DONE = 1000
    STOPPING = 1001
    INVALID = 1008
    TOO_LARGE = 1009
    TRY_LATER = 1013
    REVOKED = 4401
    FORBIDDEN = 4403
    REPLACED = 4409


class Message(Struct, tag_field="op", tag=str.lower, omit_defaults=True):
    """Anything sent over a connection that is not a line or a record."""


# From the daemon to a publisher.


class Welcome(Message):
    run: str
    stream: str
    pos: int
    last: str | None
    crc32: int
    # The seq of the run's first record, which distinguishes it from a forgotten run with the same id.
    run_seq: int = 0
    frame_bytes_max: int = 0


class Ack(Message):
    pos: int


class Rejected(Message):
    pos: int
    reason: str


class Held(Message):
    """The token is at a quota, so unacknowledged lines wait. The next ack ends the hold."""

    reason: str


class Decision(Message):
    approval: int
    id: str
    stream: str
    pos: int
    allow: bool
    scope: str
    by: str
    how: str
    note: str


class Answered(Message):
    approval: int
    id: str
    stream: str
    pos: int
    answers: list[list[str]]
    by: str


class Edited(Message):
    """Allows the changed call once. Not a `decision`, which an old client would apply to the original."""

    approval: int
    id: str
    stream: str
    pos: int
    input: dict[str, Any]
    by: str
    note: str
    # The fields that the person set. The others are the relay's copy, which may be masked.
    changed: list[str]


class Told(Message, tag="message"):
    """A person's message for the agent."""

    seq: int
    by: str
    text: str
    # After this many seconds the message shows as unconfirmed, and should not be given to the agent.
    expires_in: float | None = None


class Abandoned(Message):
    approval: int
    id: str
    pos: int


class Cancelled(Message, tag="cancel"):
    seq: int
    by: str
    reason: str
    # The run's next prompt lifts the cancel only if this is `person`.
    how: str = "person"


# From the daemon to a viewer.


class Hello(Message):
    journal: str
    first: int
    head: int


class Gap(Message):
    first: int = msgspec.field(name="from")
    last: int = msgspec.field(name="to")


class Stale(Message):
    """This node has lost its cluster, so new records no longer reach it."""

    reason: str


class Done(Message):
    head: int


# From a decider to the daemon, and its answers.


class DecideRequest(Message, tag="decide"):
    approval: Number
    allow: bool
    scope: Scope = "once"
    note: Remark | None = None
    at: str | None = None
    ref: Ref = None


class AnswerRequest(Message, tag="answer"):
    approval: Number
    answers: list[list[Remark]]
    at: str | None = None
    ref: Ref = None


class EditRequest(Message, tag="edit"):
    """`input` has only the fields that change."""

    approval: Number
    input: dict[str, Any]
    note: Remark | None = None
    at: str | None = None
    ref: Ref = None


class TellRequest(Message, tag="tell"):
    run: str
    text: Remark
    # An idempotency key chosen by the sender, so that a retry does not send the message twice.
    key: Annotated[str, Meta(max_length=128)] = ""
    ref: Ref = None


class DismissRequest(Message, tag="dismiss"):
    run: str
    # The `needs_since` that the person saw, so that a later turn is not dismissed unread.
    since: str | None = None
    ref: Ref = None


class CancelRequest(Message, tag="cancel"):
    run: str
    reason: Remark | None = None
    ref: Ref = None


class EndRequest(Message, tag="end"):
    run: str
    ref: Ref = None


class AddRuleRequest(Message, tag="add_rule"):
    """`rule` has the keys of a `[[rule]]` table. `lasts` is a duration such as "8h", or seconds."""

    rule: dict[str, Any]
    lasts: str | float | None = msgspec.field(default=None, name="for")
    # An idempotency key chosen by the sender, so that a retry is not refused as a duplicate name.
    key: Annotated[str, Meta(max_length=128)] = ""
    ref: Ref = None


class RemoveRuleRequest(Message, tag="remove_rule"):
    name: str
    # The `seq` of the rule that the person saw, so that a later rule of that name is not removed by mistake.
    seq: Number | None = None
    ref: Ref = None


class Ok(Message):
    seq: int
    ref: Ref = None


class Error(Message):
    code: str
    message: str
    ref: Ref = None
    by: str | None = None


Request = (
    (DecideRequest | AnswerRequest | EditRequest)
    | (TellRequest | DismissRequest | CancelRequest | EndRequest)
    | (AddRuleRequest | RemoveRuleRequest)
)


class Record(Struct, kw_only=True):
    """One entry of the journal. Readers rely on these four fields coming first, in this order."""

    seq: int
    at: str
    kind: str
    run: str


class Original(Struct, omit_defaults=True):
    """Data about a line from before `relay redact` changed it, so its stream and requests still match."""

    # The original line's size with its newline, and its share of a welcome's `crc32` and `last`.
    size: int
    crc32: int
    digest: str
    # The ids of the calls that the line asks for or settles.
    ids: list[str] = []
    # Whether the redaction changed the tool or the input of the line's call.
    call: bool = False

    def continue_crc32(self, before: int) -> int:
        return crc32_combine(before, self.crc32, self.size)


class EventRecord(Record, kw_only=True):
    kind: str = "event"
    history: bool = False
    stream: str
    pos: int
    dialect: str
    type: str
    # The version of the rules that give the event its facts. See `relay.core.ledger.READING`.
    reading: int = 1
    redacted: Original | UnsetType = UNSET
    event: Raw


class RejectedRecord(Record, kw_only=True):
    kind: str = "rejected"
    history: bool = False
    stream: str
    pos: int
    reason: str
    redacted: Original | UnsetType = UNSET
    line: str


class RunRecord(Record, kw_only=True):
    """A run was first seen, or its labels changed."""

    kind: str = "run"
    owner: str
    labels: dict[str, str]
    takes: list[str] | UnsetType = UNSET


class DecisionRecord(Record, kw_only=True):
    """A decision. Its kind is `answer` if it has `answers`, and `edit` if it has a new `input`."""

    kind: str = "decision"
    approval: int
    id: str
    allow: bool
    scope: str
    by: str
    how: str
    note: str
    rule: str | None = None
    answers: list[list[str]] | UnsetType = UNSET
    input: dict[str, Any] | UnsetType = UNSET
    changed: list[str] | UnsetType = UNSET
    # `relay redact` erased a part of what the person wrote into `input`.
    redacted: bool | UnsetType = UNSET
    # The relay applies this scope itself, by allowing repeats, and tells the agent `once`.
    kept: bool | UnsetType = UNSET
    # All the rules, if several each allowed a part of the command. `rule` is the first of them.
    rules: list[str] | UnsetType = UNSET


class MessageRecord(Record, kw_only=True):
    kind: str = "message"
    by: str
    text: str
    expires_at: str
    key: str = ""


class DismissRecord(Record, kw_only=True):
    """A person has seen that the run's turn ended, and has no prompt for it."""

    kind: str = "dismiss"
    by: str


class CancelRecord(Record, kw_only=True):
    kind: str = "cancel"
    by: str
    how: str
    reason: str


class EndRecord(Record, kw_only=True):
    kind: str = "end"
    by: str
    how: str
    outcome: str


class MarkRecord(Record, kw_only=True):
    """Notes that the daemon did a one-time action for a run or an approval, such as notifying."""

    kind: str = "mark"
    approval: int | None
    key: str
    text: str


class FenceRecord(Record, kw_only=True):
    """In a cluster: a stream was opened, so lines still in flight from earlier connections are refused."""

    kind: str = "fence"
    stream: str


class RetentionRecord(Record, kw_only=True):
    """Retention has given up the records before `first`. This record belongs to no run."""

    kind: str = "retention"
    run: str = ""
    first: int


class RuleRecord(Record, kw_only=True):
    """A person added a rule. This record belongs to no run, even if the rule is for a single run."""

    kind: str = "rule"
    run: str = ""
    name: str
    by: str
    rule: dict[str, Any]
    expires_at: str | None = None
    # For a rule with the key `run`, the seq of that run's first record.
    run_seq: int = 0
    # If `by` was limited to the runs of some publishing tokens, their patterns. The rule has the same limit.
    owners: list[str] | None = None
    key: str = ""


class RemovalRecord(Record, kw_only=True):
    """A journal rule was removed, by a person or because it expired. `reason` may say more."""

    kind: str = "removal"
    run: str = ""
    name: str
    by: str
    how: str
    reason: str


class _Heading(Struct):
    op: str | None = None


_encoder = msgspec.json.Encoder()
_heading = msgspec.json.Decoder(_Heading)
_unknown_record = msgspec.json.Decoder(Record)
_RECORDS = {
    kind.__name__.removesuffix("Record").lower(): msgspec.json.Decoder(kind)
    for kind in Record.__subclasses__()
}
_RECORDS["answer"] = _RECORDS["edit"] = _RECORDS["decision"]
_MESSAGES = {
    kind.__struct_config__.tag: msgspec.json.Decoder(kind)
    for kind in (
        *(Welcome, Ack, Rejected, Held, Decision, Answered, Edited, Told, Abandoned, Cancelled),
        *(Hello, Gap, Stale, Done, Ok, Error),
    )
}


def encode(item: object) -> bytes:
    """One line of JSON, with its newline."""
    return _encoder.encode(item) + b"\n"


def decode_record(line: bytes) -> Record:
    start = line.index(b'"kind":"') + len(b'"kind":"')
    kind = line[start : line.index(b'"', start)].decode()
    return _RECORDS.get(kind, _unknown_record).decode(line)


def decode_line(line: bytes) -> Message | Record | None:
    """Decode one line of a frame from the daemon. None for a message that this version does not know."""
    if line.startswith(b'{"seq":'):
        return decode_record(line)
    decoder = _MESSAGES.get(_heading.decode(line).op)
    return decoder.decode(line) if decoder else None


def split_lines(data: bytes) -> list[bytes]:
    """Return the non-blank lines, stripped of white space and of leading byte order marks."""
    # Faster than `split`, which looks at one byte at a time.
    lines = map(bytes.strip, BytesIO(data))
    if 0xEF in data:
        lines = map(_strip_marks, lines)
    return list(filter(None, lines))


def _strip_marks(line: bytes) -> bytes:
    return line[mark.end() :] if (mark := _BYTE_ORDER_MARKS.match(line)) else line


_BYTE_ORDER_MARKS = re.compile(rb"(?:\xef\xbb\xbf\s*)+")
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def as_stored(line: bytes) -> bytes:
    """Return a line from `split_lines` as the journal stores it: valid UTF-8, with no lone surrogates."""
    if not line.isascii():
        line = line.decode(errors="backslashreplace").encode()
    if b"\\ud" in line or b"\\uD" in line:
        line = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], line)
    return line


def line_digest(stored: bytes) -> str:
    """Return the digest that a welcome reports as `last`."""
    return hashlib.sha256(stored).hexdigest()


STAND_IN_START = b'{"type":"relay.note","replaces":['
_STAND_IN = re.compile(re.escape(STAND_IN_START) + rb"(\d{1,12}),(\d{1,10})\]")


def counted_bytes(stored: bytes) -> int:
    """How many bytes a line, with its newline, adds to what `stream_crc32` covers."""
    replaced = _STAND_IN.match(stored)
    return (int(replaced[1]) if replaced else len(stored)) + 1


def stream_crc32(stored: list[bytes], before: int) -> int:
    """Continue a welcome's `crc32` over more lines.

    A stand-in for an oversized line counts as that line, so a file matches its stream under any frame limit.
    """
    data = b"\n".join(stored)
    if data.rfind(STAND_IN_START) < 0:  # `rfind` is faster than `in` on long data.
        return crc32(b"\n", crc32(data, before))
    for line in stored:
        replaced = _STAND_IN.match(line)
        before = (
            crc32_combine(before, int(replaced[2]), int(replaced[1])) if replaced else crc32(line, before)
        )
        before = crc32(b"\n", before)
    return before
