"""`relay verify` and `relay restored`: commands that work on a data directory itself."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os.path import expanduser
from pathlib import Path

import click

from relay import units, wire
from relay.cli import terminal
from relay.cli.options import json_option
from relay.journal import disk
from relay.journal import verify as verifying
from relay.journal.journal import Journal
from relay.server.settings import default_data_dir
from relay.text import one_line

data_dir_option = click.option(
    "--data-dir",
    type=lambda path: Path(expanduser(path)),
    metavar="DIR",
    envvar="RELAY_DATA_DIR",
    default=default_data_dir,
    help="The daemon's data directory.",
)


@contextmanager
def explained(data_dir: Path) -> Iterator[None]:
    try:
        yield
    except disk.JournalError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"cannot use {error.filename or data_dir}: {error.strerror}") from None


def require_journal(data_dir: Path) -> None:
    with explained(data_dir):
        if not (data_dir / "journal").is_dir():
            raise disk.JournalError(f"there is no journal in {data_dir}: pass the daemon's --data-dir")


@click.command()
@data_dir_option
@click.option(
    "--chain", metavar="SHA256", help="A chain head printed earlier, which the journal must still have."
)
@json_option
def verify(data_dir: Path, chain: str | None, as_json: bool) -> None:
    """Check the journal, changing nothing. The daemon may be running."""
    with explained(data_dir):
        report = verifying.verify(data_dir, chain and chain.strip().lower())
    if as_json:
        terminal.write(wire.encode(report))
    else:
        for line in [*report.problems, *report.notes]:
            click.echo(line)
        for made in report.redactions:
            how_much = f"records changed: {made.records:,}, places: {made.places:,}"
            click.echo(f"redacted by {one_line(made.by)} at {one_line(made.at)} ({how_much})")
            click.echo(f"  chain head before: {one_line(made.chain)}")
        verdict = "damaged" if report.problems else "ok"
        found = (
            f"{report.records:,} sound records in {report.segments:,} segment{'s' * (report.segments != 1)}"
        )
        click.echo(f"{verdict}: {found}, up to seq {report.head}")
        click.echo(f"chain head: {report.chain}")
    sys.exit(1 if report.problems else 0)


@click.command()
@data_dir_option
def restored(data_dir: Path) -> None:
    """Give a journal that came from a backup a new id, so that viewers start over."""
    require_journal(data_dir)
    with explained(data_dir), closing(disk.lock(data_dir)):
        disk.act_as_owner(data_dir / "journal")
        with closing(Journal(disk.Directory(data_dir / "journal"), 0, 0)) as journal:
            journal.repair(units.now())
            journal.renew(units.now())
    click.echo(f"the journal is now {journal.id}, and goes on after seq {journal.tip.head}")
