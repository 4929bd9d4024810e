"""`relay inbox`: answer approvals in a terminal, oldest first, a key each."""

import asyncio
import math
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
from rich.cells import cell_len
from rich.text import Text

from relay import wire
from relay.cli import terminal
from relay.cli.connecting import connects
from relay.cli.options import check_run, label_option
from relay.client import api, transport
from relay.client.address import Address
from relay.client.errors import Refused, Unreachable
from relay.display import outcomes
from relay.display.arguments import likeness
from relay.text import one_line
from relay.views import ApprovalView

POLL_SECONDS = 1.0
# A key that was meant for the card before must not answer this one.
UNARMED_SECONDS = 0.4
CONFIRMATION_SECONDS_MAX = 1.0
PROMPT_ROWS = 3
_QUIT = ("q", "\x04", "")

Group = list[ApprovalView]


class _Quit(Exception):
    pass


@click.command()
@click.option("--run", metavar="ID", callback=check_run, help="Only this run's.")
@label_option("Only those of runs with this label. May be repeated.")
@connects("decide")
def inbox(address: Address, run: str | None, labels: dict[str, str]) -> None:
    """Answer approvals as they come, a key each."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise click.UsageError(
            "relay inbox needs a terminal: use ssh -t, or in a script relay approvals, approve and deny"
        )
    asyncio.run(_check_may_decide(address))
    with suppress(_Quit, KeyboardInterrupt), _single_keys():
        Inbox(address, run, labels).serve()
    click.echo()


async def _check_may_decide(address: Address) -> None:
    await (await transport.connect(address, "/v1/control")).close()


class Inbox:
    def __init__(self, address: Address, run: str | None, labels: dict[str, str]) -> None:
        self._address = address
        self._run = run
        self._labels = labels
        self._console = terminal.console()
        self._skipped: set[int] = set()
        # Members of a group that are to be asked about one by one.
        self._apart: set[int] = set()
        self._away = False

    def serve(self) -> None:
        while True:
            pending = self._wait_for_requests()
            first = pending[0]
            alike = likeness(first)
            group = [first] + [
                other
                for other in pending[1:]
                if self._apart.isdisjoint((first.approval, other.approval)) and likeness(other) == alike
            ]
            self._show(group, len(pending))
            self._ask(group)

    def _pending(self) -> Group | None:
        """Oldest first, or None while the relay is away."""
        try:
            found = list(api.approvals(self._address, state="pending", run=self._run))[::-1]
        except Unreachable as error:
            if not self._away:
                self._say(f"{error}; trying again", "red")
            self._away = True
            return None
        if self._away:
            self._say("connected again", "dim")
        self._away = False
        numbers = {view.approval for view in found}
        self._skipped &= numbers
        self._apart &= numbers
        return [view for view in found if self._labels.items() <= view.labels.items()]

    def _wait_for_requests(self) -> Group:
        announced = waited = False
        while not (fresh := [view for view in self._pending() or [] if view.approval not in self._skipped]):
            if not announced and not self._away:
                again = f"  {len(self._skipped)} skipped: [b] brings them back" if self._skipped else ""
                self._say(f"Nothing waits. Watching for requests.{again}  [q] quit", "dim")
                announced = True
            waited = True
            if _read_key(POLL_SECONDS) == "b":
                self._skipped.clear()
        if waited:
            self._console.bell()
        return fresh

    def _show(self, group: Group, waiting: int) -> None:
        self._console.print()
        self._console.rule(Text(f"{waiting} waiting"), align="left", style="dim")
        shown = terminal.approval_card(group[0])
        if group[1:]:
            shown.append(f"\nThe same is asked in {len(group) - 1} more:", "bold")
        for other in group[1:]:
            shown.append("\n").append(terminal.approval_heading(other))
        for scope in _scopes(group[0]).values():
            shown.append(
                f"\nAllowing for this {scope} covers {one_line(group[0].scopes[scope], 2000)}.", "dim"
            )
        self._console.print(shown, soft_wrap=True)
        # Blank lines could otherwise leave a harmless end on the screen, and nothing else.
        width, height = self._console.size
        rows = sum(max(1, math.ceil(cell_len(line) / width)) for line in shown.plain.split("\n"))
        if rows > height - PROMPT_ROWS:
            self._say(f"This takes {rows:,} lines: scroll up to read it from its start.", "bold yellow")

    def _ask(self, group: Group) -> None:
        scopes, everyone = _scopes(group[0]), f" all {len(group)}" if group[1:] else ""
        choices = {"a": f"allow{everyone}"} | {
            key: f"allow for this {scope}" for key, scope in scopes.items()
        }
        choices |= {"d": f"deny{everyone}"} | ({"o": "one by one"} if everyone else {}) | {"s": "skip"}
        time.sleep(UNARMED_SECONDS)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        self._say("  ".join(f"[{key}] {words}" for key, words in choices.items()) + "  [q] quit", "bold")
        while (key := _read_key(POLL_SECONDS)) not in choices:
            if key is None and self._answered_elsewhere(group):
                return
        if key in ("s", "o"):
            (self._skipped if key == "s" else self._apart).update(view.approval for view in group)
        elif key == "d":
            if (note := _read_line("Note for the agent (Enter denies, Ctrl-D goes back): ")) is not None:
                self._decide(group, False, "once", note)
        else:
            self._decide(group, True, scopes.get(key or "", "once"), "")

    def _answered_elsewhere(self, group: Group) -> bool:
        if (pending := self._pending()) is None:
            return False
        waiting = {(view.approval, view.at) for view in pending}
        gone = [view for view in group if (view.approval, view.at) not in waiting]
        for view in gone:
            now = self._look_up(view)
            self._say(f"{view.approval} was {terminal.spell_verdict(now) if now else 'closed'}", "yellow")
        return bool(gone)

    def _decide(self, group: Group, allow: bool, scope: wire.Scope, note: str) -> None:
        decided = []
        for view in group:
            try:
                asyncio.run(
                    api.decide(view.approval, allow, scope=scope, note=note, at=view.at, url=self._address)
                )
            except (Refused, Unreachable) as error:
                self._say(str(error), "yellow")
                if isinstance(error, Unreachable):
                    break
            else:
                decided.append(view)
        patience = time.monotonic() + CONFIRMATION_SECONDS_MAX
        for view in decided:
            while (now := self._look_up(view)) and now.state == "decided" and now.connected:
                if time.monotonic() > patience:
                    break
                time.sleep(0.05)
            verdict = "allowed" if allow else "denied"
            sequel = outcomes.sequel(now).text if now else "on its way"
            self._say(f"{verdict} {view.approval}: {sequel}", "green" if allow else "red")

    def _look_up(self, view: ApprovalView) -> ApprovalView | None:
        with suppress(Refused, Unreachable):
            return transport.get(self._address, f"/v1/approvals/{view.approval}", {}, ApprovalView)
        return None

    def _say(self, words: str, style: str) -> None:
        self._console.print(Text(words, style), soft_wrap=True)


def _scopes(view: ApprovalView) -> dict[str, wire.Scope]:
    """The wider scopes that the harness honours, by key."""
    keys: dict[str, wire.Scope] = {"t": "task", "r": "run"}
    return {key: scope for key, scope in keys.items() if scope in view.scopes}


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _read_key(seconds: float) -> str | None:
    """All that one read gives is one key: an arrow's escape sequence or a paste then matches no choice."""
    if not select.select([sys.stdin], [], [], seconds)[0]:
        return None
    if (key := os.read(sys.stdin.fileno(), 4096).decode(errors="replace")) in _QUIT:
        raise _Quit
    return key


def _read_line(prompt: str) -> str | None:
    """None unless Enter ended it."""
    single_keys = termios.tcgetattr(sys.stdin)
    whole_lines = single_keys.copy()
    whole_lines[tty.LFLAG] |= termios.ICANON | termios.ECHO
    whole_lines[tty.IFLAG] |= termios.ICRNL
    termios.tcsetattr(sys.stdin, termios.TCSANOW, whole_lines)
    try:
        click.echo(prompt, nl=False)
        typed = os.read(sys.stdin.fileno(), wire.NOTE_CHARS_MAX).decode(errors="replace")
        return typed.strip() if typed.endswith("\n") else None
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, single_keys)
