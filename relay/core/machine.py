"""Applies commands in order: decides which records each one makes, and what its sender is told."""

from functools import cache

from msgspec import UNSET, json
from msgspec.structs import asdict

from relay import wire
from relay.core import calls, commands, deciding, messages, redacted
from relay.core.approvals import NAME_CHARS_MAX
from relay.core.commands import Command
from relay.core.ledger import Ledger, facts_of
from relay.core.matching import Owners
from relay.core.model import Run, Stream, as_cancelled
from relay.dialects.base import Event
from relay.dialects.decoding import NotAnEvent, decode_lines
from relay.dialects.facts import Asked
from relay.dialects.table import EVENTS
from relay.units import to_seconds
from relay.wire import Error, Message, Ok

# If a harness reports no prompts, nothing lifts its cancel. So a stream that begins more than this long after
# the cancel counts as new work, and is not told of it.
CANCEL_REACH_SECONDS = 600


def _heading(dialect: str, type: object, reading: int = 1) -> bytes:
    marked = b'"reading":%d,' % reading if reading > 1 else b""
    return b',"dialect":"%b","type":%b,%b"event":' % (dialect.encode(), wire.encode(type)[:-1], marked)


@cache
def _headings(reading: int) -> dict[type, bytes]:
    return {kind: _heading(kind.dialect, kind.__struct_config__.tag, reading) for kind in EVENTS}


# Record headings for the event types that never have facts, and so need no `reading` field.
_PLAIN_HEADINGS: dict[type, bytes] = {
    kind: _headings(1)[kind]
    for kind in EVENTS
    if (kind.facts, kind.facts_as_released) == (Event.facts, Event.facts_as_released)
}


class Machine(Ledger):
    def apply(self, command: Command, owners: Owners = None) -> list[Message]:
        """Apply a command, and return its replies. Hold these and `effects` back until it is durable."""
        if isinstance(command, commands.Publish):
            return self._publish(command)
        match command:
            case commands.Limited():
                return self.apply(command.command, command.owners)
            case commands.Open():
                return self._open(command)
            case commands.Decide():
                return [self._decide(command, owners)]
            case commands.AddRule():
                return [self._add_rule(command, owners)]
            case commands.RemoveRule():
                return [self._remove_rule(command, owners)]
            case commands.Forget():
                if command.first > self.entities.horizon:
                    self._write(wire.RetentionRecord(seq=self.head + 1, at=command.at, first=command.first))
                return [Ok(self.head)]
        if not (run := self.entities.run(command.run, owners)):
            return [Error("not_found", f"there is no run {command.run[:128]}")]
        match command:
            case commands.Tell():
                return [self._tell(run, command)]
            case commands.Dismiss():
                return [self._dismiss(run, command)]
            case commands.Cancel():
                return [self._cancel(run, command)]
            case commands.End():
                return [self._end(run, command)]
            case commands.Mark():
                return [self._mark_once(run, command)]

    def fence(self, run_id: str, stream_id: str) -> int:
        """Return the stream's fence, which in a cluster changes whenever the stream is opened."""
        return self.place(run_id, stream_id).fence if self.entities.run(run_id) else commands.NO_RUN

    def place(self, run_id: str, stream_id: str) -> commands.Place:
        run = self.entities.run(run_id)
        stream = self.entities.stream(run, stream_id) if run else None
        return commands.Place(stream.fence, stream.pos, stream.crc32) if stream else commands.Place()

    def refusal(self, command: commands.Open) -> Error | None:
        """Return why the stream may not be opened, or None. `by` is set if another token owns the run."""
        run = self.entities.run(command.run)
        if run and not command.trusted and run.owner not in ("", command.owner):
            return Error("invalid", f"run {run.id} belongs to another token: choose another id", by=run.owner)
        if len(command.labels | (run.labels if run else {})) > command.labels_max:
            return Error("invalid", f"a run may have at most {command.labels_max} labels")
        if command.only_after not in (None, self.fence(command.run, command.stream)):
            return Error("not_pending", "another connection has opened this stream meanwhile")
        return None

    def _write(self, record: wire.Record) -> Ok:
        self.effects.records.append(wire.encode(record))
        self.enter(record)
        return Ok(record.seq)

    def _open(self, command: commands.Open) -> list[Message]:
        if refusal := self.refusal(command):
            return [refusal]
        known = self.entities.run(command.run) is not None
        run = self._declare(command.at, command.run, command.owner, command.labels, command.takes)
        # A run's very first connection has no earlier one to fence.
        if command.fences and known:
            self._write(wire.FenceRecord(seq=self.head + 1, at=command.at, run=run.id, stream=command.stream))
        stream = self.entities.stream(run, command.stream) or Stream(
            run.number, command.stream, 0, command.at
        )
        replies: list[Message] = [
            wire.Welcome(run.id, stream.id, stream.pos, stream.last, stream.crc32, run.number)
        ]
        replies += [left.as_message() for left in stream.unanswered]
        replies += [decided.as_decision() for decided in self.entities.open_in(run).decided_for(stream.id)]
        if cancel := run.cancel:
            began = stream.began_at if stream.pos else command.at
            if run.prompted or to_seconds(began) - to_seconds(cancel.at) <= CANCEL_REACH_SECONDS:
                replies.append(as_cancelled(cancel))
        return replies + [wire.Rejected(pos, reason or "see its record") for pos, reason in stream.rejections]

    def _declare(self, at: str, id: str, owner: str, labels: dict[str, str], takes: list[str]) -> Run:
        run = self.entities.run(id)
        labels = redacted.without_erased(labels, run.labels) if run else labels
        if run and run.owner and labels.items() <= run.labels.items() and set(takes) <= set(run.takes):
            return run
        if run:
            owner, labels = run.owner or owner, run.labels | labels
        self._write(
            wire.RunRecord(seq=self.head + 1, at=at, run=id, owner=owner, labels=labels, takes=takes or UNSET)
        )
        return self.entities.runs[id]

    def _publish(self, command: commands.Publish) -> list[Message]:
        """Apply a batch of lines. This is the hot path, so records wrap the original bytes.

        Most events have no facts, and skip `enter_event`.
        """
        if command.only_at and command.only_at != self.place(command.run, command.stream):
            return [Error("unavailable", "these lines came out of turn: connect again")]
        at, lines, history, effects = command.at, command.lines, command.history, self.effects
        run = self.entities.run(command.run)
        if command.run_seq and (run is None or run.number != command.run_seq):
            return [Error("unavailable", "retention has forgotten this run: connect again")]
        run = run or self._declare(at, command.run, command.owner, {}, [])
        run.history, used, first = history, run.consumption(), self.head + 1
        stream = self.stream(run, command.stream, first, at)
        origin = '"history":true,"stream"' if history else '"stream"'
        shared = f',"at":"{at}","kind":"event","run":"{run.id}",{origin}:"{stream.id}","pos":'.encode()
        join, digits = b"".join, json.encode
        seq, pos, reading = self.head, stream.pos, command.reading
        headings = _headings(reading)
        replies: list[Message] = []
        records, events = effects.records, decode_lines(lines, command.dialect, command.nesting_max)
        for event, line in zip(events, lines):  # noqa: B905 (the keyword costs more than a line does)
            seq += 1
            pos += 1
            heading = _PLAIN_HEADINGS.get(type(event))
            if heading is None or history or run.ended_at is not None:
                if type(event) is NotAnEvent:
                    replies.append(self._reject(run, stream, seq, pos, at, line, str(event)))
                    continue
                known, call = facts_of(event, reading), None
                heading = heading or headings.get(type(event)) or _heading(event.dialect, event.type)
                if known and type(known[0]) is Asked:
                    call = self.call_asked(stream, seq, pos, known[0], reading)
                    if reason := self._past_limits(run, call, command):
                        effects.calls.pop(seq, None)
                        events[seq - first] = NotAnEvent(reason)
                        replies.append(self._reject(run, stream, seq, pos, at, line, reason))
                        continue
                self.enter_event(run, stream, seq, pos, at, event, known, reading, call)
            records.append(join((b'{"seq":', digits(seq), shared, digits(pos), heading, line, b"}\n")))
        self.head = seq
        self.touch(run, first)
        effects.kinds += map(type, events)
        accepted = [event for event in events if isinstance(event, Event)] if replies else events
        self.advance(run, stream, pos, at, lines, accepted)  # type: ignore[arg-type]
        if run.usage is not used.usage:
            effects.usages.append((run, used, run.consumption()))
        replies.append(wire.Ack(pos))
        return replies

    def _past_limits(self, run: Run, call: Asked, command: commands.Publish) -> str | None:
        """Return why this request exceeds a limit, or None."""
        if len(run.open) >= command.pending_max:
            return f"the run already has {command.pending_max} open approvals"
        if command.reading == 1:
            return None
        limits, entities, size = command.limits, self.entities, call.stored_bytes
        if max(len(call.id), len(call.task), len(call.tool), len(call.category)) > NAME_CHARS_MAX:
            return f"a request's id, task, tool and class may have {NAME_CHARS_MAX:,} characters each"
        if size == calls.TOO_MANY_VALUES_BYTES:
            return f"a request's input may hold {calls.VALUES_MAX:,} values"
        if command.history:
            return None
        if entities.open_count >= limits.total_count:
            return f"the relay already has {limits.total_count:,} open approvals"
        if size and entities.open_in(run).stored_bytes + size > limits.run_bytes:
            return f"the run's open approvals would take more than {limits.run_bytes:,} bytes"
        if size and entities.open_stored_bytes + size > limits.total_bytes:
            return f"the relay's open approvals would take more than {limits.total_bytes:,} bytes"
        return None

    def _reject(
        self, run: Run, stream: Stream, seq: int, pos: int, at: str, line: bytes, reason: str
    ) -> Message:
        text, history = line.decode(), run.history
        record = wire.RejectedRecord(
            seq=seq, at=at, run=run.id, history=history, stream=stream.id, pos=pos, reason=reason, line=text
        )
        self.effects.records.append(wire.encode(record))
        self.enter_rejection(run, stream, pos, reason)
        return wire.Rejected(pos, reason)

    def _decide(self, command: commands.Decide, owners: Owners = None) -> Message:
        for name, seq in command.rules.items():
            if seq and not self._journal_rule(name, seq):
                return Error("not_pending", f"the rule {name} was removed meanwhile")
        approval = self.entities.approval(command.approval)
        if approval and not self.entities.is_within(owners, approval.run, approval.number):
            approval = None
        outcome = deciding.decide(approval, command, self.head + 1)
        return self._write(outcome) if isinstance(outcome, wire.Record) else outcome

    def _journal_rule(self, name: str, seq: int | None) -> wire.RuleRecord | None:
        added = self.entities.journal_rules.get(name)
        return added if added and seq in (None, added.seq) else None

    def _add_rule(self, command: commands.AddRule, owners: Owners) -> Message:
        rules, run = self.entities.journal_rules, None
        if command.run is not None:
            if not (run := self.entities.run(command.run, owners)):
                return Error("not_found", f"there is no run {command.run[:128]}")
            if run.ended:
                return Error("not_pending", f"run {run.id} has already ended")
        if earlier := rules.get(command.name):
            if command.key and (earlier.key, earlier.by) == (command.key, command.by):
                return Ok(earlier.seq)
            return Error(
                "invalid", f"there is a rule named {command.name}: remove it, or choose another name"
            )
        if len(rules) >= command.rules_max:
            return Error("invalid", f"the journal already has {len(rules):,} rules: remove some first")
        return self._write(
            wire.RuleRecord(
                seq=self.head + 1,
                at=command.at,
                name=command.name,
                by=command.by,
                rule=json.decode(command.rule),
                expires_at=command.expires_at,
                run_seq=run.number if run else 0,
                owners=None if owners is None else list(owners),
                key=command.key,
            )
        )

    def _remove_rule(self, command: commands.RemoveRule, owners: Owners) -> Message:
        at, name, by = command.at, command.name, command.by
        if not (added := self._journal_rule(name, command.seq)) or (owners is not None and added.by != by):
            return Error("not_found", f"there is no rule {name[:128]}")
        return self._write(
            wire.RemovalRecord(
                seq=self.head + 1, at=at, name=name, by=by, how=command.how, reason=command.reason
            )
        )

    def _tell(self, run: Run, command: commands.Tell) -> Message:
        for earlier in run.messages:
            if command.key and (earlier.key, earlier.by) == (command.key, command.by):
                return Ok(earlier.seq)
        return messages.refusal(run, command.text, command.at) or self._write(
            wire.MessageRecord(seq=self.head + 1, **asdict(command))
        )

    def _dismiss(self, run: Run, command: commands.Dismiss) -> Message:
        if not run.idle_since:
            return Error("not_pending", f"run {run.id} does not wait for a prompt")
        if command.since not in (None, run.idle_since):
            return Error("not_pending", f"run {run.id} has spoken since")
        if run.dismissed:
            return Ok(run.last_seq)
        return self._write(wire.DismissRecord(seq=self.head + 1, at=command.at, run=run.id, by=command.by))

    def _cancel(self, run: Run, command: commands.Cancel) -> Message:
        if run.ended:
            return Error("not_pending", f"run {run.id} has already ended")
        at, by, how, reason = command.at, command.by, command.how, command.reason
        ok = self._write(
            wire.CancelRecord(seq=self.head + 1, at=at, run=run.id, by=by, how=how, reason=reason)
        )
        for approval in self.entities.open_in(run).of_task(None, None):
            if not approval.decision:
                self._decide(
                    commands.Decide(at, approval.number, False, by, how=how, note=reason or "cancelled")
                )
        return ok

    def _end(self, run: Run, command: commands.End) -> Message:
        if run.ended:
            return Ok(run.ended_seq)
        if command.if_last_seq not in (None, run.last_seq):
            return Error("not_pending", f"run {run.id} has spoken since")
        at, by, how = command.at, command.by, command.how
        return self._write(
            wire.EndRecord(seq=self.head + 1, at=at, run=run.id, by=by, how=how, outcome="abandoned")
        )

    def _mark_once(self, run: Run, command: commands.Mark) -> Message:
        number, key = command.approval, command.key
        subject = run if number is None else self.entities.approval(number)
        if subject is None:
            return Error("not_found", f"there is no approval {number}")
        if key in subject.marks:
            return Error("not_pending", f"{key} was already done")
        return self._write(
            wire.MarkRecord(
                seq=self.head + 1, at=command.at, run=run.id, approval=number, key=key, text=command.text
            )
        )
