"""`relay redact`: erases secrets from a data directory."""

import getpass
import os
import re
import sys
import termios
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from relay import units
from relay.cli.journal import data_dir_option, explained, require_journal
from relay.journal import disk
from relay.journal.redaction.directory import Findings, Redactor
from relay.journal.redaction.secrets import Secrets, erase, why_not_secret
from relay.text import visible

LISTED_MAX = 20
# White space and invisible characters, which copying from a page or joining files leaves around a text.
_AROUND = re.compile(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$")
# A text as it stands in a settings file, with its name or its quotes.
_NOT_ALONE = re.compile(r"""(export )?[A-Za-z_]\w*\s*(=|: )\s*[^=\s].*|(["'`]).*\3[,;]?""")


@click.command()
@click.argument("misplaced", nargs=-1, metavar="")
@data_dir_option
@click.option("--dry-run", is_flag=True, help="Only show what is found.")
@click.option("--yes", is_flag=True, help="Do not ask, even on a terminal.")
@click.option(
    "--by", metavar="NAME", help="Who erases, for relay verify to report. By default, your account."
)
def redact(misplaced: tuple[str, ...], data_dir: Path, dry_run: bool, yes: bool, by: str | None) -> None:
    """Erase texts from a data directory, whose daemon must be stopped.

    The texts come from standard input, one to a line. Each is replaced by [redacted], for good.
    """
    if misplaced:
        # Click's own error would print the secret.
        raise click.UsageError(
            "the texts come from standard input, and a file of them with < FILE. "
            "If you typed a secret here, remove it from your shell's history too"
        )
    require_journal(data_dir)
    with explained(data_dir), closing(_lock(data_dir)):
        secrets, by = _read_secrets(), (by or _account())[:128]
        terminal = None if yes or dry_run else _open_terminal()
        disk.act_as_owner(data_dir / "journal")
        redactor = Redactor(disk.Directory(data_dir / "journal"), data_dir, secrets)
        for line in _describe(redactor.findings, secrets):
            # The name of a run or a file may hold a secret too.
            click.echo(visible(erase(line, secrets.find(line))))
        if not redactor.findings.by_secret or dry_run:
            click.echo("nothing was changed")
            return
        if terminal is not None and not _confirm(terminal):
            raise click.ClickException("nothing was changed")
        chain = redactor.erase(by, units.now())
    click.echo(f"erased from {_count(redactor.findings.by_secret.total(), 'place')}")
    click.echo(f"chain head: {chain}")
    click.echo("The next start rebuilds the index. Backups, spools and agents' logs may hold copies.")


def _lock(data_dir: Path) -> disk.File:
    try:
        return disk.lock(data_dir)
    except disk.JournalError:
        raise click.ClickException(f"{data_dir} is locked by a running relay: stop it first") from None


def _read_secrets() -> Secrets:
    """Read the secrets, keyed by line number, so that messages can refer to one without showing it."""
    with _without_echo():
        data = sys.stdin.buffer.read()
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise click.ClickException(f"line {line} is not UTF-8 text: save the file as UTF-8") from None
    if "\0" in text:
        raise click.ClickException("the input holds zero bytes, as UTF-16 does: save the file as UTF-8")
    lines = (_AROUND.sub("", line) for line in re.split(r"\r\n|\r|\n", text))
    if not (texts := {number: line for number, line in enumerate(lines, 1) if line}):
        raise click.ClickException("there is no text to erase: give one to a line on standard input")
    for number, line_text in texts.items():
        if cause := why_not_secret(line_text):
            raise click.ClickException(f"line {number} {cause}: leave it out, or give more of the text")
        if _NOT_ALONE.fullmatch(line_text):
            click.echo(
                f"warning: line {number} seems to have a name or quotes, and is found only with them: "
                "give the secret alone",
                err=True,
            )
    first_numbers = {line_text: number for number, line_text in reversed(texts.items())}
    return Secrets({number: texts[number] for number in sorted(first_numbers.values())})


@contextmanager
def _without_echo() -> Iterator[None]:
    """Turn off the terminal's echo. `getpass` would read one line and drop the rest of a paste."""
    if not sys.stdin.isatty():
        yield
        return
    modes, silent = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    silent[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, silent)
    try:
        click.echo("Paste the texts, one to a line. They are not shown. End with Enter and Ctrl-D.", err=True)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)


def _open_terminal() -> int | None:
    """Open the terminal for the confirmation, if there is one. Standard input may be a file."""
    if sys.stdin.isatty():
        return sys.stdin.fileno()
    try:
        return os.open("/dev/tty", os.O_RDONLY) if sys.stderr.isatty() else None
    except OSError:
        return None


def _confirm(terminal: int) -> bool:
    click.echo("Erase them? This cannot be undone. [y/N] ", nl=False, err=True)
    return os.read(terminal, 100).strip().lower() in (b"y", b"yes")


def _account() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _describe(found: Findings, secrets: Secrets) -> Iterator[str]:
    for number in secrets.numbers:
        places = found.by_secret[number]
        yield f"line {number}: " + (f"found in {_count(places, 'place')}" if places else "nothing to erase")
    yield from _some([f"  {path}: {_count(places, 'place')}" for path, places in found.by_file.items()])
    runs = found.records_by_run.items()
    yield from _some([f"  run {run}: {_count(records, 'record')}" for run, records in runs if run])
    if found.calls:
        yield f"Calls change at seq {_listed(found.calls)}. Those that are pending can then only be denied."
    if found.rules:
        yield f"These rules change or end, so you may have to add them again: {_listed(sorted(found.rules))}."
    if found.staying_records:
        yield f"A text stays at seq {_listed(found.staying_records)}: in an id, a type or JSON's own syntax."
    for path in found.staying_files:
        yield f"A text stays in {path}, which is no part of the journal or the index."
    if found.unsearched:
        yield f"These are not the relay's, and were not searched: {_listed(found.unsearched)}."


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - LISTED_MAX
    return lines[:LISTED_MAX] + ([f"  and {more:,} more"] if more > 0 else [])


def _listed(items: Iterable[int | str]) -> str:
    return ", ".join(map(str.strip, _some(list(map(str, items)))))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
