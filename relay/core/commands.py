"""Everything that changes state. A command carries its own time and limits, so any node applies it alike."""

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
    """On open approvals, beside their number in a run. Bytes are those of calls that are set aside."""

    run_bytes: int = 128 << 20
    total_bytes: int = 1 << 30
    total_count: int = 50_000


class Open(Struct, tag=True):
    """A publisher connects. `trusted` lets it into another owner's run."""

    at: str
    run: str
    stream: str
    owner: str
    labels: dict[str, str] = {}
    trusted: bool = False
    labels_max: int = LABELS_MAX
    # Needed where lines may still be on their way from another node.
    fences: bool = False
    # If set, the stream is opened only if nobody else has opened it since it had this fence.
    only_after: int | None = None
    takes: list[str] = []


class Place(Struct, array_like=True):
    """Where a stream stands."""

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
    # If set, the lines are for the run that began with this record, which retention may since have forgotten.
    run_seq: int = 0
    # If set, the lines apply only just there: not twice, not out of turn, and not after a newer connection.
    only_at: Place | None = None
    # As the stream declared it. Empty where it did not, and each line's is guessed.
    dialect: str = ""
    # A command from a node that knew no `limits` has reading 1, and none apply to it.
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
    # Tells the request apart from one that had the same number before a restore.
    asked_at: str | None = None
    # One of these makes an allow an answer, or an edit. `changed` names the fields in which `input` is new.
    answers: list[list[str]] | None = None
    # As JSON, which may hold numbers that a cluster's own encoding cannot.
    input: bytes | None = None
    changed: list[str] = []
    # The rules that decide, each with its seq, or 0 for one of the file. None may have been removed since.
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
    """Close a run from outside. With `if_last_seq`, only if it has not spoken since."""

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
    """Give up the records before `first`, and with them the runs and approvals that were over by then."""

    at: str
    first: int


class AddRule(Struct, tag=True):
    """`rule` has been checked already. It is JSON, for the same reason as an edit's `input`."""

    at: str
    name: str
    by: str
    rule: bytes
    expires_at: str | None = None
    # The one run that it is for, if any.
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


# What a person can ask for.
Control = Decide | Tell | Dismiss | Cancel | End | AddRule | RemoveRule


class Limited(Struct, tag=True):
    """For this command, only the runs of the publishing tokens that `owners` names exist."""

    owners: list[str]
    command: Control


Command = Open | Publish | Mark | Forget | Control | Limited
