"""`relay acp`, `relay hook`, `relay speccoder` and `relay flush`."""

import os
import sys
from contextlib import closing

import click

from relay.adapters.acp import running
from relay.adapters.acp.headless import Headless
from relay.adapters.acp.sessions import Sessions
from relay.adapters.hooks import command as hook_command
from relay.adapters.speccoder.program import Program
from relay.adapters.speccoder.supervisor import Supervisor
from relay.cli.connecting import connects
from relay.cli.options import check_run, label_option
from relay.client import naming, spool_recovery
from relay.client.address import Address
from relay.client.errors import OverQuota, RelayError, Unreachable
from relay.client.masking import Mask
from relay.client.spool import Spool
from relay.text import one_line
from relay.units import Duration

_labels = label_option("Label the run. May be repeated.")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "--prompt", metavar="TEXT", help="Run this one prompt without an editor. - reads standard input."
)
@click.option(
    "--mode", metavar="NAME", help="With --prompt: the agent's mode, which decides what it asks for."
)
@click.option(
    "--stay",
    metavar="TIME",
    type=Duration.parse,
    help="With --prompt: wait this long after each turn for a message from the relay.",
)
@click.option("--run", metavar="ID", callback=check_run, help="Default: one run for each session.")
@_labels
@connects("publish")
def acp(
    address: Address,
    command: tuple[str, ...],
    prompt: str | None,
    mode: str | None,
    stay: float | None,
    run: str | None,
    labels: dict[str, str],
) -> None:
    """Run an ACP agent, behind an editor or without one.

    Give your editor this command in place of the agent's. The editor or the relay may then answer each
    permission request, whichever comes first.
    """
    # Check these settings now, since a publisher, which would check them, starts only with the first prompt.
    naming.run_labels("acp", None, labels)
    Mask(address.token)
    Spool()
    sessions = Sessions(address, run, labels)
    if prompt is None:
        if mode is not None or stay is not None:
            raise click.UsageError("--mode and --stay need --prompt: behind an editor, the editor does both")
        sys.exit(running.proxy(command, sessions))
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if not prompt.strip():
        raise click.BadParameter("it is empty", param_hint="--prompt")
    sys.exit(Headless(command, sessions).run(prompt.encode(errors="replace").decode(), mode, stay or 0.0))


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def hook(arguments: tuple[str, ...]) -> None:
    """Be the hook that relay connect installs."""
    sys.exit(hook_command.main(list(arguments)))


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("options", metavar="[SPECCODER'S RUN OPTIONS]...", nargs=-1, type=click.UNPROCESSED)
@click.option("--run", metavar="ID", callback=check_run, help="Default: a new one.")
@_labels
@click.option("--executable", metavar="FILE", default="speccoder", help="Default: speccoder, from PATH.")
@connects("publish")
def speccoder(
    address: Address, options: tuple[str, ...], run: str | None, labels: dict[str, str], executable: str
) -> None:
    """Run speccoder, and restart it after each decision.

    Options that are not listed here go to speccoder run. The exit status is speccoder's.
    """
    try:
        program = Program(executable, options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    sys.exit(Supervisor(program, address, run, labels).run())


@click.command()
@click.option("--redirect", is_flag=True, help="Also send events that were meant for another address.")
@connects("publish")
def flush(address: Address, redirect: bool) -> None:
    """Send the events that agents left in the spool.

    Exits with 1 while any remain there. The spool is in RELAY_SPOOL_DIR.
    """
    spool, sent, held = Spool(), 0, dict[str, OverQuota]()
    try:
        for path in spool.paths():
            try:
                sent += _flush_file(spool, path, address, redirect, held)
            except OverQuota:
                continue
            except Unreachable as error:
                click.echo(error, err=True)
                break
            except RelayError as error:
                click.echo(f"{one_line(path, 1000)}: {error}", err=True)
        for reason in dict.fromkeys(map(str, held.values())):
            click.echo(reason, err=True)
        left = len(spool.paths())
    except OSError as error:
        raise RelayError(f"cannot use {spool.directory} ({error.strerror}): check RELAY_SPOOL_DIR") from None
    remains = f"{left:,} {'file remains' if left == 1 else 'files remain'}" if left else "nothing remains"
    click.echo(f"sent {sent:,} event{'s' * (sent != 1)}; {remains} in {spool.directory}", err=True)
    sys.exit(bool(left))


def _flush_file(spool: Spool, path: str, address: Address, redirect: bool, held: dict[str, OverQuota]) -> int:
    backlog = spool_recovery.claim(spool, path, None if redirect else address)
    if backlog is None:
        if os.path.exists(path):
            raise RelayError("a running process has it, and will send it")
        return 0
    with closing(backlog):
        count = len(backlog)
        spool_recovery.send_in_turn(backlog, address, held)
    return count
