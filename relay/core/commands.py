"""The commands that change state. Each carries its time and limits, so every node applies it alike."""

from msgspec import Struct

from relay.core.ledger import READING
from relay.dialects.decoding import NESTING_MAX
from relay.wire import How, Scope

LABELS_MAX = 64
PENDING_MAX = 1000
RULES_MAX = 1000
# The fence of a stream whose run does not exist yet.
NO_RUN = -1


class Limits(Struct, frozen=True, array_like=True):
    """Limits on open approvals, besides `pending_max`. Only calls that are set aside count as bytes."""

    run_bytes: int = 128 << 20
    total_bytes: int = 1 << 30
    total_count: int = 50_000


class Open(Struct, tag=True):
    """A publisher connects. If `trusted`, it may publish to a run that another token owns."""

    at: str
    run: str
    stream: str
    owner: str
    labels: dict[str, str] = {}
    trusted: bool = False
    labels_max: int = LABELS_MAX
    # Write a fence record. A cluster needs one, since an earlier connection's lines may still be in flight.
    fences: bool = False
    # If set, open the stream only if its fence still has this value, meaning that nobody else has opened it.
    only_after: int | None = None
    takes: list[str] = []


class Place(Struct, array_like=True):
    """A stream's current fence, with the pos and CRC of the lines that it has so far."""

    fence: int = 0
    pos: int = 0
    crc32: int = 0


class Publish(Struct, tag=True):
    """A stream's next lines, as `split_lines` gives them."""

    at: str
    run: str
    stream: str
    lines: list[bytes]
    owner: str = ""
    history: bool = False
    nesting_max: int = NESTING_MAX
    pending_max: int = PENDING_MAX
    # If set, the seq of the run's first record. The lines are refused if retention has forgotten that run.
    run_seq: int = 0
    # If set, the lines apply only at this place: not twice, not out of order, and not after a newer
    # connection.
    only_at: Place | None = None
    # The dialect that the stream declared. If empty, each line's dialect is guessed.
    dialect: str = ""
    # A command from a node older than `limits` has reading 1, and `limits` does not apply to it.
    reading: int = READING
    limits: Limits = Limits()


class Decide(Struct, tag=True):
    at: str
    approval: int
    allow: bool
    by: str
    scope: Scope = "once"
    how: How = "person"
    note: str = ""
    rule: str | None = None
    # The request's time, which distinguishes it from one that had the same number before a restore.
    asked_at: str | None = None
    # `answers` makes the allow an answer, and `input` an edit. `changed` names the edited fields.
    answers: list[list[str]] | None = None
    # Kept as JSON, since it may hold numbers that the cluster's msgpack encoding cannot.
    input: bytes | None = None
    changed: list[str] = []
    # The deciding rules, each with its seq, or 0 for a rule in the settings file. The command is refused if
    # one has been removed since.
    rules: dict[str, int] = {}


class Tell(Struct, tag=True):
    at: str
    run: str
    by: str
    text: str
    expires_at: str
    key: str = ""


class Dismiss(Struct, tag=True):
    at: str
    run: str
    by: str
    since: str | None = None


class Cancel(Struct, tag=True):
    at: str
    run: str
    by: str
    reason: str = ""
    how: How = "person"


class End(Struct, tag=True):
    """End a run on its harness's behalf. With `if_last_seq`, only if the run has no later record."""

    at: str
    run: str
    by: str
    how: How = "person"
    if_last_seq: int | None = None


class Mark(Struct, tag=True):
    """Record that `key` was done for a run or for one of its approvals. A second time changes nothing."""

    at: str
    run: str
    key: str
    text: str = ""
    approval: int | None = None


class Forget(Struct, tag=True):
    """Give up the records before `first`, and the runs and approvals that had ended by then."""

    at: str
    first: int


class AddRule(Struct, tag=True):
    """Add a rule that is already validated. `rule` is JSON, for the same reason as `Decide.input`."""

    at: str
    name: str
    by: str
    rule: bytes
    expires_at: str | None = None
    # The id of the only run that the rule applies to, if there is one.
    run: str | None = None
    key: str = ""
    rules_max: int = RULES_MAX


class RemoveRule(Struct, tag=True):
    at: str
    name: str
    by: str
    how: How = "person"
    reason: str = ""
    seq: int | None = None


# The commands that a person can send.
Control = Decide | Tell | Dismiss | Cancel | End | AddRule | RemoveRule


class Limited(Struct, tag=True):
    """Apply `command` as if only the runs of the publishing tokens in `owners` existed."""

    owners: list[str]
    command: Control


Command = Open | Publish | Mark | Forget | Control | Limited
