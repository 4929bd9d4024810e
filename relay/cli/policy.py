"""`relay rules test` and `relay notify test`: try a settings file before the daemon does."""

import os
import sys
from collections import Counter
from pathlib import Path

import click
from msgspec import Struct
from rich.table import Column, Table

from relay import wire
from relay.cli import past, terminal
from relay.cli.connecting import connects
from relay.cli.options import json_option, label_option
from relay.cli.period import Period, local, period_options
from relay.client.address import Address
from relay.core.matching import listed
from relay.core.rules import judge
from relay.display.outcomes import in_short, person_allowed
from relay.server import settings
from relay.server.notify import delivery, wording
from relay.server.settings import Settings
from relay.text import one_line
from relay.views import ApprovalView


class Replay(Struct):
    """One past request, and how a settings file would have decided it."""

    approval: int
    at: str
    run: str
    call: str
    # allow, deny or ask, or expire if the answer came after the deadline.
    would: str
    rule: str | None
    note: str
    allow: bool | None
    by: str | None
    how: str | None
    outcome: str
    by_person: bool
    differs: bool


_settings_file = click.argument("file", type=Path, envvar="RELAY_CONFIG")


def _load(file: Path) -> Settings:
    try:
        return settings.load({}, os.environ, file)
    except settings.SettingsError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


@click.command("test")
@_settings_file
@period_options
@label_option("Only runs with this label. May be repeated.")
@click.option("--all", "show_all", is_flag=True, help="List every request, not only those that differ.")
@json_option
@connects("view")
def try_rules(
    address: Address, file: Path, period: Period, labels: dict[str, str], show_all: bool, as_json: bool
) -> None:
    """Show what FILE's rules would have decided, and where people did otherwise. Nothing is changed."""
    chosen = _load(file)
    if not chosen.rule and not chosen.approval_timeout:
        raise click.ClickException(f"{file} has no [[rule]] table and no approval_timeout to try")
    replays = [_replay(chosen, approval) for approval in past.approvals_within(address, period, labels)]
    replays.reverse()
    if as_json:
        terminal.write(wire.encode(replays))
    elif not replays:
        terminal.status(f"{file} is sound, but there are no past approvals to try it on")
    else:
        for replay in replays:
            if show_all or replay.differs:
                click.echo(_spell_replay(replay))
        terminal.console().print(_tabulate(chosen, replays))
        decided = sum(replay.would in ("allow", "deny") for replay in replays)
        differing = sum(replay.differs for replay in replays)
        click.echo(
            f"\nDecided by rule: {decided:,} of {len(replays):,}. Unlike what people did: {differing:,}."
        )


def _replay(chosen: Settings, approval: ApprovalView) -> Replay:
    ruling = judge(listed(chosen.rule), past.call_of(approval), approval.owner, approval.labels, approval.run)
    timeout = ruling.timeout or chosen.approval_timeout
    late = ruling.action == "ask" and timeout and past.waited_seconds(approval) >= timeout
    allowed = person_allowed(approval)
    would = "expire" if late else ruling.action
    return Replay(
        approval=approval.approval,
        at=approval.at,
        run=approval.run,
        call=past.spell_call(approval),
        would=would,
        rule=ruling.rule,
        note=ruling.note,
        allow=approval.allow if allowed is None else allowed,
        by=approval.by,
        how=approval.how,
        outcome=in_short(approval),
        by_person=allowed is not None,
        differs=allowed is not None and would != "ask" and allowed != (would == "allow"),
    )


def _spell_replay(replay: Replay) -> str:
    why = f" by rule {replay.rule}" if replay.rule else f" ({replay.note})" if replay.note else ""
    verdict = f"would {replay.would}{why}; {'but ' * replay.differs}{'is' if replay.how is None else 'was'}"
    return f"{replay.approval:>7} {local(replay.at)} {replay.run} {one_line(replay.call)}\n" + click.style(
        f"        {one_line(f'{verdict} {replay.outcome}', 400)}\n", fg="red" if replay.differs else None
    )


def _tabulate(chosen: Settings, replays: list[Replay]) -> Table:
    figures = ("REQUESTS", "PEOPLE ALLOWED", "PEOPLE DENIED", "DIFFER")
    table = Table(
        "RULE", "ACTION", *(Column(name, justify="right") for name in figures), box=None, pad_edge=False
    )
    for name, action in [*((rule.name, rule.action) for rule in listed(chosen.rule)), (None, "ask")]:
        own = [replay for replay in replays if replay.rule == name]
        answers = Counter(replay.allow for replay in own if replay.by_person)
        counts = (len(own), answers[True], answers[False], sum(replay.differs for replay in own))
        table.add_row(name or "(no rule)", action, *(f"{count:,}" for count in counts))
    return table


@click.group()
def notify() -> None:
    """Try the settings for notifications."""


@notify.command("test")
@_settings_file
@click.option("--to", "names", metavar="NAME", multiple=True, help="Only this destination. May be repeated.")
def try_notify(file: Path, names: tuple[str, ...]) -> None:
    """Send a test notification to each of FILE's destinations, from here. No daemon is needed."""
    chosen = _load(file)
    destinations = {destination.name: destination for destination in listed(chosen.notify)}
    if not destinations:
        raise click.ClickException(f"{file} has no [[notify]] table")
    if unknown := [name for name in names if name not in destinations]:
        raise click.UsageError(f"{file} has no destination {unknown[0]}, only {', '.join(destinations)}")
    failed = False
    for name in names or destinations:
        try:
            delivery.deliver(destinations[name], wording.trial(name, chosen.public_address))
        except delivery.Undelivered as error:
            failed = True
            click.echo(f"{name}: failed: {error}")
        else:
            click.echo(f"{name}: sent")
    if not chosen.public_url:
        terminal.status(f"links lead to {chosen.public_address}: set public_url for other devices")
    sys.exit(1 if failed else 0)
