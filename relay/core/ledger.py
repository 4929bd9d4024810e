"""How each record changes runs, streams and approvals. Live traffic and recovery both come through here."""

from contextlib import suppress

from msgspec.structs import replace

from relay import wire
from relay.core import activity, calls, journal_rules, messages, redacted, spending, totals
from relay.core.activity import WORDS
from relay.core.approvals import Approvals
from relay.core.effects import Effects, Outgoing
from relay.core.entities import Entities
from relay.core.log_totals import LogTotals
from relay.core.model import ApprovalState, Run, Stream, as_cancelled
from relay.dialects import facts
from relay.dialects.base import Event
from relay.dialects.decoding import event_of
from relay.dialects.facts import Fact
from relay.units import to_instant, to_seconds

# The version of the rules that give an event its facts. Each record stores its own, so that an old journal
# keeps its meaning. Reading 1 uses `Event.facts_as_released`. From reading 2 on, details apply only to a
# request in the very next line, a cancelled run does not end as a failure, and the relay may allow a call's
# repeats.
READING = 2
REJECTIONS_MAX = 1000
# Rejections are repeated to each new connection, but only this many of the latest keep their reasons.
REASONS_MAX = 20
MARKS_MAX = 100
# Facts that may arrive after a run's end without restarting the run.
_MAY_FOLLOW_END = (
    *(facts.Spent, facts.Counted, facts.Billed, facts.Metered),
    *(facts.Settled, facts.Ended, facts.TurnEnded, facts.Attached, facts.Delivered),
)
_SIGNS_OF_WORK = (facts.Prompted, facts.Said, facts.Working)


class Ledger:
    def __init__(self, entities: Entities, head: int) -> None:
        self.entities = entities
        self.head = head
        self.effects = Effects()

    def take_effects(self) -> Effects:
        effects, self.effects = self.effects, Effects()
        return effects

    def enter(self, record: wire.Record) -> None:
        """Apply the next record. Earlier ones may be missing, if the journal is damaged."""
        self.head = record.seq
        if record.run:
            self._enter_for_run(record)
        else:
            self._enter_for_relay(record)

    def _enter_for_relay(self, record: wire.Record) -> None:
        """Apply a record that belongs to no run. An unknown kind is ignored."""
        match record:
            case wire.RetentionRecord():
                self.entities.horizon = record.first
            case wire.RuleRecord():
                journal_rules.add(self.entities, record)
                self.effects.rules_changed = True
            case wire.RemovalRecord():
                journal_rules.remove(self.entities, record.name, record.seq)
                self.effects.rules_changed = True

    def _enter_for_run(self, record: wire.Record) -> None:
        run = self.entities.run(record.run) or Run(
            id=record.run, number=record.seq, owner="", started_at=record.at, last_at=record.at, last_seq=0
        )
        self.touch(run, record.seq)
        match record:
            case wire.RunRecord():
                run.owner, run.labels = record.owner, record.labels
                run.takes = record.takes or run.takes
            case wire.EventRecord():
                stream, event = self.stream(run, record.stream, record.seq, record.at), event_of(record)
                run.history = record.history
                known = facts_of(event, record.reading)
                known = redacted.facts_as_before(known, record.redacted) if record.redacted else known
                self.enter_event(run, stream, record.seq, record.pos, record.at, event, known, record.reading)
                self._advance_past(run, stream, record, bytes(record.event), [event])
            case wire.RejectedRecord():
                run.history = record.history
                stream = self.stream(run, record.stream, record.seq, record.at)
                self.enter_rejection(run, stream, record.pos, record.reason)
                self._advance_past(run, stream, record, record.line.encode(), [])
            case wire.DecisionRecord():
                approval = self.entities.approval(record.approval)
                if approval and approval.state is ApprovalState.PENDING:
                    self._approvals(run, record.seq, record.at).decide(approval, record)
                    journal_rules.count_uses(self.entities, record)
            case wire.CancelRecord():
                run.cancel = record
                self.effects.outgoing.append(Outgoing(run.id, None, as_cancelled(record)))
            case wire.MessageRecord():
                messages.add(run, record)
                self.effects.outgoing.append(
                    Outgoing(run.id, None, wire.Told(record.seq, record.by, record.text))
                )
            case wire.DismissRecord():
                run.dismissed = run.idle_since is not None
            case wire.EndRecord():
                self._approvals(run, record.seq, record.at).abandon()
                # A log that stops in mid-turn may be from a session that is still working, so it gets no
                # outcome.
                ended = facts.Ended(None if run.log and not run.live else record.outcome)
                self._close(run, ended, record.seq, record.at if run.live else run.last_at)
            case wire.FenceRecord():
                self.stream(run, record.stream, record.seq, record.at).fence = record.seq
            case wire.MarkRecord():
                self._mark(run, record)

    def touch(self, run: Run, first: int) -> None:
        self.entities.touch_run(run, first, self.head)
        self.effects.runs[run.id] = run

    def stream(self, run: Run, id: str, seq: int, at: str) -> Stream:
        stream = self.entities.stream(run, id) or Stream(run.number, id, seq, at)
        if not stream.pos:
            stream.number, stream.began_at = seq, at  # Count from the first line, not from an earlier fence.
        self.entities.touch_stream(stream)
        return stream

    def enter_event(
        self,
        run: Run,
        stream: Stream,
        seq: int,
        pos: int,
        at: str,
        event: Event,
        known: tuple[Fact, ...],
        reading: int,
        call: facts.Asked | None = None,
    ) -> None:
        """Apply an event's facts. May be skipped for a live event with none, unless the run has ended.

        `call` is the result of `call_asked` for the first fact, if the caller has computed that already.
        """
        if run.history and not run.live:
            at = _date(run, event, at)
            if event.logged:
                # A log never says that its session is over, so each turn's end ends the run until more work
                # follows.
                run.started_by = 0
                if known and facts.TurnEnded in map(type, known):
                    known = (*known, facts.Ended(None, assumed=True))
        if run.history and run.live:
            # An import into a live run is old news, and must not change whether the run is working.
            known = tuple(
                fact for fact in known if not isinstance(fact, facts.Started | facts.Ended | facts.Activity)
            )
            if reading > 1 and run.usage_live:
                # The import is this session's own log, so its usage has been counted already.
                known = tuple(fact for fact in known if not isinstance(fact, facts.Spent | facts.Counted))
        elif run.ended_at is not None and _starts_again(event, known):
            run.ended_at, run.ended_seq, run.outcome, run.failed = None, 0, None, False
            run.resumed = run.live
        if not (run.live or run.history):
            run.live = True  # `advance` sets this too, but only after the whole frame.
        if known and at[spending.HOUR] != run.hour:
            spending.begin_hour(run, at)
        for fact in known:
            # Most common first, and compared with `is`: a `match` on classes costs several times as much.
            if type(fact) is facts.Said:
                activity.hear(run, fact)
            elif type(fact) is facts.Working:
                activity.work(run, fact)
            elif type(fact) is facts.Spent:
                totals.spend(run, fact.usage, fact.model, fact.partial)
            elif type(fact) is facts.Called:
                activity.resume(run)
                if stream.grant is not None:
                    self._approvals(run, seq, at).name_grant(
                        stream.grant, self.set_aside(facts.Asked("", fact.tool, input=fact.input), seq)
                    )
                    stream.grant = None
            elif type(fact) is facts.Asked:
                if call is None or fact is not known[0]:
                    call = self.call_asked(stream, seq, pos, fact, reading)
                self._approvals(run, seq, at).ask(stream, pos, event.dialect, call, reading)
            elif type(fact) is facts.Settled:
                # Hooks settle every call that has run, and for most of those nobody was asked.
                if run.open or fact.granted or stream.imported or run.history:
                    self._approvals(run, seq, at).settle(stream, event.dialect, fact)
            elif type(fact) is facts.TaskStopped:
                if fact.total or run.meters:
                    totals.meter(run, fact)
                if not (fact.parked or run.history):
                    if run.open:
                        self._approvals(run, seq, at).abandon(fact.task, stream.number)
                    activity.stop_subagent(run, fact.task, seq, at)
            elif type(fact) is facts.TurnEnded:
                activity.end_turn(run, fact, seq, at)
            elif type(fact) is facts.Prompted:
                run.started_by = max(run.started_by, stream.number)
                activity.prompt(run, fact)
            elif type(fact) is facts.Started:
                run.started_by = max(run.started_by, stream.number)
                earlier, run.goal = run.goal, fact.goal[WORDS] or run.goal
                activity.keep_prompt(run, earlier)
                if fact.goal:
                    activity.resume(run)
            elif type(fact) is facts.Ended:
                if run.open and not run.history:
                    self._approvals(run, seq, at).abandon(newest_stream=stream.number)
                if not run.open and run.started_by <= stream.number:
                    self._close(run, activity.as_it_went(run, fact) if reading > 1 else fact, seq, at)
            elif type(fact) is facts.Detailed:
                stream.details, stream.details_pos = self.set_aside(fact.call, seq), pos
            elif type(fact) is facts.Counted:
                totals.count(run, fact)
            elif type(fact) is facts.Delivered:
                if not run.history:
                    messages.confirm(run, fact.message, at)
            elif type(fact) is facts.Erred:
                run.error = fact.text[WORDS]
            elif type(fact) is facts.Attached:
                activity.attach(run, fact)
            elif isinstance(fact, facts.Logged):
                totals.read_log(run, stream, fact, _own_seconds(event))
            elif isinstance(fact, (facts.Billed, facts.Metered, facts.Attempted)):
                totals.meter(run, fact)

    def enter_rejection(self, run: Run, stream: Stream, pos: int, reason: str) -> None:
        run.rejected += 1
        run.live |= not run.history
        # The rejected line may have been the call that a grant let through, so do not credit a later call to
        # it.
        stream.grant = None
        told = stream.rejections
        told.append((pos, reason))
        del told[:-REJECTIONS_MAX]
        if len(told) > REASONS_MAX:
            told[-REASONS_MAX - 1] = (told[-REASONS_MAX - 1][0], "")

    def call_asked(self, stream: Stream, seq: int, pos: int, own: facts.Asked, reading: int) -> facts.Asked:
        """Return the call that the request at `pos` asks for: the details sent ahead of it, or else `own`."""
        details = stream.details
        if (
            details
            and not own.questions
            and (details.task, details.id) == (own.task, own.id)
            and (reading < 2 or stream.details_pos == pos - 1)
        ):
            return replace(
                details, category=details.category or own.category, subagent=details.subagent or own.subagent
            )
        return self.set_aside(own, seq)

    def set_aside(self, call: facts.Asked, seq: int) -> facts.Asked:
        if (kept := calls.set_aside(call, seq)) is not call:
            self.effects.calls[seq] = call
        return kept

    def advance(
        self, run: Run, stream: Stream, pos: int, at: str, stored: list[bytes], events: list[Event]
    ) -> None:
        """Move a stream past consecutive lines. The result does not depend on how lines are batched."""
        stream.pos = pos
        stream.last = wire.line_digest(stored[-1])
        stream.crc32 = wire.stream_crc32(stored, stream.crc32)
        run.events += len(events)
        if not run.history:
            run.last_at, run.live = at, True
        for event in reversed(events):
            if not event.quiet:
                run.doing = event.describe()[WORDS]
                break
        # Unknown events and those that an adapter adds say nothing about which harness this is.
        for event in reversed(events):
            if event.dialect not in ("other", "relay"):
                run.dialect, run.resting = event.dialect, event.rests()
                break

    def _advance_past(
        self,
        run: Run,
        stream: Stream,
        record: wire.EventRecord | wire.RejectedRecord,
        line: bytes,
        events: list[Event],
    ) -> None:
        crc32 = stream.crc32
        self.advance(run, stream, record.pos, record.at, [line], events)
        if original := record.redacted:
            # Keep the original line's checksums. If they differed from the publisher's, it would resend the
            # secret.
            stream.last, stream.crc32 = original.digest, original.continue_crc32(crc32)

    def _approvals(self, run: Run, seq: int, at: str) -> Approvals:
        return Approvals(self.entities, self.effects, run, seq, at)

    def _close(self, run: Run, fact: facts.Ended, seq: int, at: str) -> None:
        activity.end(run, fact, seq, at)
        messages.give_up(run)
        journal_rules.end_with(self.entities, run, seq)
        run.repeats = {}

    def _mark(self, run: Run, record: wire.MarkRecord) -> None:
        marks = run.marks
        if record.approval is not None:
            if not (approval := self.entities.approval(record.approval)):
                return
            self.entities.touch_approval(approval, record.seq)
            marks = approval.marks
        if series := _series_of(record.key):
            for earlier in [key for key in marks if _series_of(key) == series]:
                del marks[earlier]
        marks[record.key] = record.at
        if len(marks) > MARKS_MAX:
            del marks[next(iter(marks))]


def latest_mark(series: str, seq: int) -> str:
    """Return a mark key that replaces the series' earlier marks, so they cannot crowd out other marks."""
    return f"latest:{seq}:{series}"


def _series_of(key: str) -> str | None:
    return key.split(":", 2)[-1] if key.startswith("latest:") else None


def facts_of(event: Event, reading: int) -> tuple[Fact, ...]:
    return event.facts() if reading > 1 else event.facts_as_released()


def _starts_again(event: Event, known: tuple[Fact, ...]) -> bool:
    if event.logged:
        return any(isinstance(fact, _SIGNS_OF_WORK) for fact in known)
    return not (known and isinstance(known[0], _MAY_FOLLOW_END))


def _date(run: Run, event: Event, imported_at: str) -> str:
    """Update an imported run's dates from this event, and return the time to use for the event."""
    own = date_imported(event, imported_at)
    at = run.last_at = own or run.last_at
    run.started_at = min(run.started_at, at)
    if event.logged:
        # A session's files overlap in time, and may come in any order.
        run.log = run.log or LogTotals()
        run.log.dated = max(run.log.dated, own or "")
        at = run.last_at = run.log.dated or at
    return at


def _own_seconds(event: Event) -> float:
    with suppress(ValueError, OverflowError, OSError):
        return to_seconds(event.timestamp() or "")
    return 0


def date_imported(event: Event, imported_at: str) -> str | None:
    """Return an imported event's own timestamp, capped at the import's time. None if it has no valid one."""
    with suppress(ValueError, OverflowError, OSError):
        return min(imported_at, to_instant(to_seconds(event.timestamp() or "")))
    return None
