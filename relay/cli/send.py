"""`relay send`."""

import asyncio
import signal
import sys
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, track

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, label_option
from relay.client.address import Address
from relay.client.log_files import PATTERN, File, by_session, files_in
from relay.client.naming import chosen_labels
from relay.client.source import Source
from relay.client.upload import Options, Upload
from relay.dialects.table import DIALECTS
from relay.text import one_line

REJECTIONS_SHOWN_MAX = 20
RUNS_NAMED_MAX = 3
PROGRESS_BAR_BYTES_MIN = 4 << 20
# After an interrupt, how long --follow may take to send the remaining lines.
STOP_SECONDS_MAX = 5


@dataclass
class _Count:
    runs: dict[str, None] = field(default_factory=dict)
    lines: int = 0
    new: int = 0
    rejected: int = 0

    def add(self, upload: Upload) -> None:
        lines = sum(stream.pos for stream in upload.streams.values())
        self.runs |= dict.fromkeys(upload.streams)
        self.lines += lines
        self.new += min(upload.sent, lines)
        self.rejected += len(upload.rejected)

    def __str__(self) -> str:
        if not (runs := self.runs):
            return "no lines to send"
        where = f"run {', '.join(runs)}" if len(runs) <= RUNS_NAMED_MAX else f"{len(runs):,} runs"
        rejected = f", {self.rejected:,} rejected" if self.rejected else ""
        return f"{self.lines:,} line{'s' * (self.lines != 1)} in {where} ({self.new:,} new{rejected})"


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--run", metavar="ID", callback=check_run, help="Default: each line's session_id, or the file's name."
)
@label_option("Label the run. May be repeated.")
@click.option("--follow", is_flag=True, help="Keep sending as the files grow, until interrupted.")
@click.option("--history", is_flag=True, help="Import old events: nothing in them waits for a decision.")
@click.option(
    "--dialect",
    type=click.Choice(sorted(DIALECTS)),
    help="Read the lines as this. Default: recognise a log, or guess for each line.",
)
@connects("publish")
def send(
    address: Address,
    files: tuple[str, ...],
    run: str | None,
    labels: dict[str, str],
    follow: bool,
    history: bool,
    dialect: str | None,
) -> None:
    """Publish files of JSON lines, or - for standard input.

    An agent's own log becomes one run for each session. With --history, a FILE may be a folder, such as
    ~/.claude/projects.

    Sending a file again adds only what is new. Decisions and cancels are printed as JSON lines.
    """
    options = Options(
        address, run, chosen_labels(labels), history, follow, dialect or "", on_status=terminal.status
    )
    if not history:
        options.on_message = lambda message: terminal.write(wire.encode(message))
    if not asyncio.run(_send_all(files, options)):
        sys.exit(1)


async def _send_all(files: tuple[str, ...], options: Options) -> bool:
    stop = asyncio.Event()
    if not options.follow:
        return all([await _send_named(name, options, stop) for name in files])
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return all(await asyncio.gather(*(_send(File(name), options, stop) for name in dict.fromkeys(files))))


async def _send_named(name: str, options: Options, stop: asyncio.Event) -> bool:
    if name == "-" or not Path(name).is_dir():
        return await _send(by_session([name], options.dialect)[0], options, stop)
    shown = one_line(name, 1000)
    if not options.history:
        click.echo(f"cannot read {shown}: it is a folder. Pass --history to import its files", err=True)
        return False
    if not (names := files_in(Path(name))):
        click.echo(f"{shown}: there is no {PATTERN} file in this folder", err=True)
        return False
    files, count, whole = by_session(names, options.dialect), _Count(), True
    console = Console(stderr=True)
    for file in track(files, "importing", console=console, transient=True, disable=not console.is_terminal):
        whole &= await _send(file, options, stop, count)
    click.echo(f"{shown}: {count}", err=True)
    return whole


async def _send(file: File, options: Options, stop: asyncio.Event, within: _Count | None = None) -> bool:
    """Send one file. With `within`, add its counts to that total and print no summary."""

    async def send_subagent(subagent: File) -> None:
        sent.append(await _send(subagent, options, stop, count))

    def show_rejection(line: int, reason: str) -> None:
        if len(upload.rejected) <= REJECTIONS_SHOWN_MAX or options.follow:
            click.echo(f"{shown} line {line}: {one_line(reason, 400)}", err=True)

    name, count = file.name, within or _Count()
    sent: list[bool] = []
    subagents = [(subagent.started_at, partial(send_subagent, subagent)) for subagent in file.subagents]
    shown = "standard input" if name == "-" else one_line(name, 1000)
    try:
        with closing(Source(name, options.follow)) as source:
            upload = Upload(source, replace(options, on_rejected=show_rejection), subagents)
            large = (
                source.size >= PROGRESS_BAR_BYTES_MIN
                and not (options.follow or within)
                and sys.stderr.isatty()
            )
            if not options.follow:
                await (_with_progress_bar(upload, shown) if large else upload.run())
            elif not await _follow(upload, stop):
                click.echo(f"{shown}: stopped before all was acknowledged: send it again", err=True)
                return False
    except OSError as error:
        click.echo(f"cannot read {shown}: {error.strerror}", err=True)
        return False
    count.add(upload)
    if not within:
        click.echo(f"{shown}: {count}", err=True)
    return all(sent) and not upload.rejected


async def _follow(upload: Upload, stop: asyncio.Event) -> bool:
    """Send until `stop` is set. Return whether everything written by then was acknowledged."""
    sending, stopping = asyncio.create_task(upload.run()), asyncio.create_task(stop.wait())
    await asyncio.wait([sending, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    upload.source.stopped = True
    try:
        await asyncio.wait_for(sending, STOP_SECONDS_MAX)
    except TimeoutError:
        return False
    return True


async def _with_progress_bar(upload: Upload, name: str) -> None:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(),
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar, sending = progress.add_task(name, total=upload.source.size), asyncio.create_task(upload.run())
        while not (await asyncio.wait([sending], timeout=0.1))[0]:
            progress.update(bar, completed=upload.source.offset)
        await sending
