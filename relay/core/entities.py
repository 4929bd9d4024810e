"""The runs, streams, approvals and rules held in memory: those that are live, and those not yet archived."""

from collections.abc import Container, Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from relay.core.matching import Owners, fits
from relay.core.model import Approval, Entity, RuleEntry, Run, Stream
from relay.core.open_approvals import OpenApprovals
from relay.wire import RuleRecord

# A span is a range of seqs in which a run has records. Records this close together share a span, since
# reading past a few other records costs less than a seek.
SPAN_GAP_MAX = 256
_NONE_OPEN = OpenApprovals()


class Archive(Protocol):
    """Looks up entities that have left memory. The journal's index implements it."""

    def run(self, id: str) -> Run | None: ...
    def stream(self, run_number: int, id: str) -> Stream | None: ...
    def approval(self, number: int) -> Approval | None: ...
    def rule(self, name: str) -> RuleEntry | None: ...


class NoArchive:
    """For state that is held in memory alone."""

    def run(self, id: str) -> None: ...
    def stream(self, run_number: int, id: str) -> None: ...
    def approval(self, number: int) -> None: ...
    def rule(self, name: str) -> None: ...


class Changes(Struct):
    """The entities that the archive lacks. These are live objects: encode them before the next command."""

    entities: list[Entity] = []
    # For each run, the spans of its new records, as a flat list: first, last, first, last, and so on.
    spans: dict[str, list[int]] = {}


class Entities:
    def __init__(
        self, archive: Archive, horizon: int = 1, live: Iterable[Run] = (), rules: Iterable[RuleRecord] = ()
    ) -> None:
        self._archive = archive
        # Runs and approvals that ended before this seq count as forgotten, even if the archive still has
        # them.
        self.horizon = horizon
        self.runs = {run.id: run for run in live}
        self.streams: dict[tuple[int, str], Stream] = {}
        self.approvals: dict[int, Approval] = {}
        self.rules: dict[str, RuleEntry] = {}
        # The rules that were added and not removed, oldest first.
        self.journal_rules = {added.name: added for added in sorted(rules, key=lambda added: added.seq)}
        self.spans: dict[str, list[int]] = {}
        # Spans handed out by `take_changes`, kept here for readers until the archive has them.
        self.spans_taken: dict[str, list[int]] = {}
        self._changed_streams: set[tuple[int, str]] = set()
        self._changed_approvals: set[int] = set()
        self._changed_rules: set[str] = set()
        self.open_count = 0
        self.open_stored_bytes = 0
        self._open: dict[str, OpenApprovals] = {}
        for run in self.runs.values():
            for approval in filter(None, map(self.approval, run.open)):
                self.note_opened(approval)

    def run(self, id: str, owners: Owners = None) -> Run | None:
        run = self.runs.get(id) or self._archive.run(id)
        if run is None or (run.last_seq < self.horizon and run.ended):
            return None
        return run if owners is None or fits(owners, run.owner) else None

    def is_within(self, owners: Owners, id: str, seq: int) -> bool:
        """Whether a caller who is limited to `owners` may see the record `seq` of the run `id`.

        A record from before the run's first belongs to a forgotten run that had the same id.
        """
        return owners is None or bool((run := self.run(id, owners)) and run.number <= seq)

    def stream(self, run: Run, id: str) -> Stream | None:
        return self.streams.get((run.number, id)) or self._archive.stream(run.number, id)

    def approval(self, number: int) -> Approval | None:
        approval = self.approvals.get(number) or self._archive.approval(number)
        if approval is None or self.forgot(approval):
            return None
        if approval.open:
            self.approvals[number] = approval
        return approval

    def rule(self, name: str) -> RuleEntry | None:
        entry = self.rules.get(name) or self._archive.rule(name)
        return entry if entry and (entry.added or entry.last_seq >= self.horizon) else None

    def open_in(self, run: Run) -> OpenApprovals:
        return self._open.get(run.id, _NONE_OPEN)

    def note_opened(self, approval: Approval) -> None:
        if approval.run not in self._open:
            self._open[approval.run] = OpenApprovals()
        self._open[approval.run].add(approval)
        self.open_count += 1
        self.open_stored_bytes += approval.call.stored_bytes

    def note_closed(self, approval: Approval) -> None:
        self._open[approval.run].remove(approval)
        if not self._open[approval.run].count:
            del self._open[approval.run]
        self.open_count -= 1
        self.open_stored_bytes -= approval.call.stored_bytes

    def forgot(self, entity: Run | Approval) -> bool:
        if entity.last_seq >= self.horizon:
            return False
        return entity.ended if isinstance(entity, Run) else not entity.open

    def touch_run(self, run: Run, first: int, last: int) -> None:
        """Note that the records from `first` to `last` belong to this run."""
        self.runs[run.id] = run
        run.last_seq = last
        extend_spans(self.spans.setdefault(run.id, []), first, last)

    def touch_stream(self, stream: Stream) -> None:
        key = (stream.run_number, stream.id)
        self.streams[key] = stream
        self._changed_streams.add(key)

    def touch_approval(self, approval: Approval, seq: int) -> None:
        self.approvals[approval.number] = approval
        approval.last_seq = seq
        self._changed_approvals.add(approval.number)

    def touch_rule(self, entry: RuleEntry, seq: int) -> None:
        self.rules[entry.name] = entry
        entry.last_seq = seq
        self._changed_rules.add(entry.name)
        if entry.added:
            self.journal_rules[entry.name] = entry.added
        else:
            self.journal_rules.pop(entry.name, None)

    def take_changes(self) -> Changes:
        changes = Changes(
            [
                *map(self.runs.__getitem__, self.spans),
                *map(self.streams.__getitem__, self._changed_streams),
                *map(self.approvals.__getitem__, self._changed_approvals),
                *map(self.rules.__getitem__, self._changed_rules),
            ],
            self.spans,
        )
        self.spans_taken, self.spans = self.spans, {}
        self._changed_streams, self._changed_approvals, self._changed_rules = set(), set(), set()
        return changes

    def evict(self, connected: Mapping[str, Container[str]]) -> None:
        """Drop from memory whatever is not live. `connected` lists each run's connected streams.

        Everything that `take_changes` returned must be in the archive by now.
        """
        self.spans_taken = {}
        self.runs = {id: run for id, run in self.runs.items() if not run.ended or id in self.spans}
        in_use = {run.number: connected[id] for id, run in self.runs.items() if id in connected}
        self.streams = {
            key: stream
            for key, stream in self.streams.items()
            if key in self._changed_streams or stream.id in in_use.get(stream.run_number, ())
        }
        self.approvals = {
            number: approval
            for number, approval in self.approvals.items()
            if approval.open or number in self._changed_approvals
        }
        self.rules = {name: self.rules[name] for name in self._changed_rules}


def extend_spans(spans: list[int], first: int, last: int) -> None:
    if spans and first - spans[-1] <= SPAN_GAP_MAX:
        spans[-1] = last
    else:
        spans += (first, last)
