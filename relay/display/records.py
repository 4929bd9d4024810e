"""A record in words, for the terminal and the page."""

from relay import wire
from relay.dialects.base import Entry
from relay.display import outcomes, rules


def describe_own(record: wire.Record) -> tuple[str, Entry]:
    """Return the summary and the timeline entry of a record that the relay wrote itself."""
    match record:
        case wire.DecisionRecord():
            lines = [", ".join(chosen) for chosen in record.answers or ()] or [record.note]
            entry = Entry("approval", "\n".join(lines), ok=record.allow, arguments=record.input or {})
            return str(outcomes.of_decision(record)), entry
        case wire.MessageRecord():
            return f"message from {record.by}: {record.text}", Entry(
                "prompt", record.text, f"message-{record.seq}"
            )
        case wire.DismissRecord():
            return f"dismissed by {record.by}", Entry("note", minor=True)
        case wire.RejectedRecord():
            return f"line {record.pos} was rejected: {record.reason}", Entry("note", record.line, ok=False)
        case wire.RunRecord():
            return f"published by {record.owner}", Entry("note")
        case wire.CancelRecord():
            source = outcomes.source_of(record.how, record.by)
            return f"asked to stop {source}", Entry("note", record.reason, ok=False)
        case wire.EndRecord():
            return f"ended by {record.by}", Entry("task")
        case wire.MarkRecord():
            return record.text or record.key, Entry("note", minor=not record.text)
        case wire.RuleRecord():
            return f"rule {record.name} added by {record.by}", Entry(
                "note", rules.describe(record.rule, record.owners)
            )
        case wire.RemovalRecord():
            what = f"removed by {record.by}" if record.how == "person" else "ended"
            return f"rule {record.name} {what}", Entry("note", record.reason)
        case wire.RetentionRecord():
            return f"records before {record.first} were given up", Entry("note")
    return record.kind, Entry("note")
