"""Shows records and approvals to people. Text from agents is never markup, and never a control sequence."""

import shutil
import sys
import time
from datetime import datetime

import click
from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from relay import wire
from relay.dialects.base import describe_call
from relay.dialects.decoding import event_of
from relay.display import outcomes
from relay.display.arguments import Part, lay_out, lay_out_edit
from relay.display.questions import lay_out_question
from relay.display.records import describe_own
from relay.text import one_line, visible
from relay.units import spell_duration, to_seconds
from relay.views import ApprovalView

STATE_STYLES = {"running": "green", "waiting": "bold yellow", "lost": "red", "pending": "bold yellow"}
_ROLE_COLOURS = {"approval": "yellow", "said": "magenta", "delta": "magenta", "call": "cyan", "task": "blue"}
_HUNK_STYLES = {" ": "", "-": "red", "+": "green", "@": "cyan"}
_BAR = "\n  │ "
_BAR_CONTINUED = "\n  ┆ "
_CELLS_MIN = 20
_SPELLED_CHARACTER = r"<U\+[0-9A-F]{4,6}>"


def console() -> Console:
    """Return a console that neither wraps nor cuts lines when its output is a pipe."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 100_000)


def status(text: str) -> None:
    click.secho(text, err=True, dim=True)


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def ago(instant: str) -> str:
    return spell_duration(time.time() - to_seconds(instant))


def spell_labels(labels: dict[str, str]) -> str:
    return " ".join(f"{key}={one_line(value, 60)}" for key, value in labels.items())


def describe_record(record: wire.Record) -> tuple[str, str, str | None]:
    """A record's type, one safe line about it, and that line's colour."""
    if isinstance(record, wire.EventRecord):
        event = event_of(record)
        name, text, entry = one_line(record.type, 40), event.summarize(), event.entry()
    else:
        name, (text, entry) = record.kind, describe_own(record)
        if isinstance(record, wire.DecisionRecord):
            text = f"approval {record.approval} {text}"
            if record.input and record.changed:
                text += describe_call("", {name: record.input.get(name) for name in record.changed})
        if entry.detail and not isinstance(record, wire.RejectedRecord | wire.MessageRecord):
            text += f": {entry.detail}"
        text = one_line(text)
        if isinstance(record, wire.RunRecord):
            text = f"{text} {spell_labels(record.labels)}".rstrip()
    return name, text, _ROLE_COLOURS.get(entry.role) if entry.ok is None else "green" if entry.ok else "red"


def record_line(record: wire.Record, clock: str = "%H:%M:%S") -> str:
    """Format a record as one coloured line. `click.echo` drops the colours outside a terminal."""
    return _row(record, clock, *describe_record(record))


def text_lines(record: wire.Record, text: str, clock: str) -> str:
    """Format a streamed text. Lines after the first get a bar, so that none can pose as a record."""
    name, summary, colour = describe_record(record)
    first, *rest = map(visible, text.strip().split("\n"))
    # The summary starts with a verb, as in "thinks: ". Keep that.
    row = _row(record, clock, name, f"{summary.partition(':')[0]}: {first}", colour)
    return "\n        │ ".join([row, *rest])


def _row(record: wire.Record, clock: str, name: str, text: str, colour: str | None) -> str:
    moment = datetime.fromisoformat(record.at).astimezone().strftime(clock)
    place = click.style(f"{record.seq:>7} {moment}", dim=True)
    return f"{place} {click.style(record.run, bold=True)} {click.style(f'{name:<19} {text}', fg=colour)}"


def explain_figures(unpriced_runs: int, partial_runs: int) -> None:
    if unpriced_runs:
        status(f"runs whose tokens have no price, and are not in USD: {unpriced_runs:,}")
    if partial_runs:
        status(f"runs whose figures are lower bounds: {partial_runs:,}")


def spell_gap(gap: wire.Gap) -> str:
    return f"records {gap.first} to {gap.last} are gone: removed by retention, or damaged"


def approval_card(approval: ApprovalView) -> Text:
    """The whole request, with a person's edit or answers."""
    card = approval_heading(approval).append(request_body(approval, columns()))
    answers = [Part("field", "answer", ", ".join(chosen)) for chosen in approval.answers or ()]
    return card.append(quoted(lay_out_edit(approval.input, approval.edited_input or {}) + answers, columns()))


def columns() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def quoted(parts: list[Part], width: int | None) -> Text:
    """Format parts with a bar before each line, so that an agent's text cannot pose as another card."""
    text = Text()
    for part in parts:
        _append_part(text, part, width and max(_CELLS_MIN, width - len(_BAR)))
    text.highlight_regex(_SPELLED_CHARACTER, "reverse")
    return text


def request_body(approval: ApprovalView, width: int | None, asked: list[Part] | None = None) -> Text:
    """Format the text under a request's heading. `asked` is shown in place of its input, if given."""
    if asked is None:
        questions = [part for question in approval.questions or () for part in lay_out_question(question)]
        asked = questions or lay_out(approval.input)
    remarks = {"reason": approval.reason, "caveat": approval.caveat}
    card = quoted([Part("field", name, text) for name, text in remarks.items() if text] + asked, width)
    if approval.cut:
        card.append("\n  The harness cut this text short: the call may do more than it shows.", "red")
    if approval.masked and not approval.redacted:
        card.append("\n  A secret in this call was masked. The call runs with the real text.", "yellow")
    if approval.why:
        card.append(f"\n  {one_line(approval.why, 400)}", "dim")
    if approval.redacted and approval.state == "pending":
        card.append("\n  A secret was erased from this request, so it can only be denied.", "red")
    return card


def approval_heading(approval: ApprovalView) -> Text:
    heading = Text()
    heading.append(f"{approval.approval}", "bold")
    heading.append(f"  {approval.state}", STATE_STYLES.get(approval.state))
    if approval.allow is not None:
        heading.append(f", {spell_verdict(approval)}")
    heading.append(f"  {one_line(approval.tool)}", "cyan").append(f"  run {approval.run}")
    remarks = [f"asked {ago(approval.at)} ago"]
    if approval.deadline and approval.state == "pending":
        remarks.append(f"denied in {spell_duration(to_seconds(approval.deadline) - time.time())}")
    if approval.state in ("pending", "decided") and not approval.connected:
        remarks.append("agent offline")
    return heading.append(f"  {', '.join(remarks)}  {spell_labels(approval.labels)}".rstrip(), "dim")


def spell_verdict(approval: ApprovalView) -> str:
    return one_line(outcomes.in_short(approval))


def _append_part(card: Text, part: Part, cells: int | None) -> None:
    name = visible(part.name).replace("\n", "<U+000A>")
    if part.kind != "diff":
        first, *others = visible(part.text).split("\n")
        style = "bold" if part.kind == "command" else ""
        _append_line(card, f"{name}: ", first, style, cells)
        for line in others:
            _append_line(card, "    ", line, style, cells)
        return
    _append_line(card, "edit: ", name, "bold", cells)
    for sign, lines in part.hunks:
        for line in lines:
            _append_line(card, "", f"  {sign} {visible(line)}", _HUNK_STYLES[sign], cells)


def _append_line(card: Text, lead: str, text: str, style: str, cells: int | None) -> None:
    """Append a line, wrapped. The terminal's own wrapping would start lines without the bar."""
    whole = lead + text
    first, *others = (chop_cells(whole.expandtabs(), cells) if cells else [whole]) or [""]
    card.append(_BAR + first[: len(lead)], "dim").append(first[len(lead) :], style)
    for piece in others:
        card.append(_BAR_CONTINUED, "dim").append(piece, style)
