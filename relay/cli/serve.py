"""`relay serve`."""

import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import prometheus_client
import uvloop

from relay.journal.disk import JournalError
from relay.server import daemon, logs, settings
from relay.server.auth.tokens import TokenError, TokenFile, publishers
from relay.server.net import tls
from relay.server.settings import SettingsError


def setting_options(command: Callable[..., None]) -> Callable[..., None]:
    # Defaults are shown in the help but not given to click, or they would override the RELAY_* variables.
    for name, about in reversed(settings.described().items()):
        help = about.description + (f"  [default: {about.default}]" if about.default else "")
        kind: dict[str, Any] = {"metavar": about.metavar} if about.metavar else {"is_flag": True}
        command = click.option(f"--{name.replace('_', '-')}", default=None, help=help, **kind)(command)
    return command


@click.command()
@click.option("--config", type=Path, envvar="RELAY_CONFIG", metavar="FILE", help="A TOML file of settings.")
@click.option("--check", is_flag=True, help="Check the settings, certificate and tokens, and start nothing.")
@setting_options
def serve(config: Path | None, check: bool, **flags: Any) -> None:
    """Run the daemon.

    Flags beat RELAY_* variables, which beat the TOML file. SIGHUP reads the file and the certificate again.
    A SIZE is like 64MiB or 2GB, and a DURATION like 90s, 15m, 12h or 30d.
    """
    read_settings = partial(settings.load, flags, os.environ, config)
    try:
        chosen = read_settings()
        tls.load(chosen)
    except SettingsError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    try:
        if check:
            entries = None if chosen.no_auth else TokenFile(chosen.data_path).entries()
            for warning in chosen.warnings(publishers(entries)):
                click.echo(f"Warning: {warning}", err=True)
            click.echo("the settings are sound")
            return
        logs.configure(chosen)
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        uvloop.run(daemon.serve(chosen, read_settings))
    except (SettingsError, JournalError, TokenError) as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        remedy = "fix that, or pass another --data-dir"
        raise click.ClickException(f"cannot use {chosen.data_path} ({error.strerror}): {remedy}") from None
    except Exception:
        # The log's formatter leaves out the error's text, which may quote an event.
        logging.getLogger(__name__).critical("stopped by a fault of the relay's own", exc_info=True)
        sys.exit(1)
