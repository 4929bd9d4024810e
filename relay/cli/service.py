"""`relay service`: a relay under `systemctl --user`, which outlives the terminal."""

import os
import subprocess
import sys
from pathlib import Path

import click

from relay.adapters.hooks.command import relay_command
from relay.client.errors import RelayError
from relay.client.files import config_directory, replace_file
from relay.server import settings, startup_message
from relay.server.auth.tokens import TokenError, TokenFile
from relay.text import one_line

UNIT = "relay.service"
FIRST_SETTINGS = """\
# The settings of your own relay: see docs/reference/settings.md.
# After a change, run: systemctl --user restart relay

# Nothing is deleted unless you set a retention.
#retain_age = "90d"
"""
NEXT_STEPS = """\
The relay is running, and starts again whenever you log in.

  its settings   {config}
  its data       {data}
  its log        journalctl --user --unit relay

To keep it running while you are logged out, run: loginctl enable-linger"""


@click.group()
def service() -> None:
    """Keep a relay running on your own machine, under systemd."""


@service.command()
def install() -> None:
    """Install and start the user service. Run it again after an upgrade."""
    _systemctl("daemon-reload")
    config = config_directory() / "relay.toml"
    if not config.exists():
        replace_file(config, FIRST_SETTINGS.encode(), mode=0o600)
    try:
        # The service sees none of this shell's RELAY_* variables.
        chosen = settings.load({}, {}, config)
        replace_file(_unit_path(), _unit_text(config).encode(), mode=0o644)
        for action in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
            _systemctl(*action)
        click.echo(NEXT_STEPS.format(config=config, data=chosen.data_path))
        if not (chosen.no_auth or chosen.nats or TokenFile(chosen.data_path).entries()):
            _show_first_tokens(chosen)
    except (settings.SettingsError, TokenError) as error:
        raise RelayError(str(error)) from None


@service.command()
def remove() -> None:
    """Stop and remove the user service. Its settings and data stay."""
    if not _unit_path().exists():
        click.echo("the service is not installed")
        return
    _systemctl("disable", "--now", UNIT)
    _unit_path().unlink()
    _systemctl("daemon-reload")
    click.echo(f"stopped the service, and removed {_unit_path()}")


def _show_first_tokens(chosen: settings.Settings) -> None:
    # Show secrets only on a terminal, since other output may be logged.
    if sys.stdout.isatty():
        click.echo(startup_message.make_first_tokens(chosen, *settings.parse_address(chosen.listen)))
    else:
        click.echo("\nIt has no tokens yet. Run this again in a terminal, or use relay token create.")


def _unit_path() -> Path:
    return config_directory().parent / "systemd" / "user" / UNIT


def _unit_text(config: Path) -> str:
    variables = [f"RELAY_CONFIG={config}"]
    # The service must use the same default data directory as this user's commands.
    variables += [f"XDG_STATE_HOME={state}"] if (state := os.environ.get("XDG_STATE_HOME")) else []
    text = Path(__file__).with_name(UNIT).read_text().partition("\n")[2]
    text = text.replace("RELAY_CONFIG=%E/relay/relay.toml", " ".join(map(_quoted, variables)))
    return text.replace("%h/.local/bin/relay", " ".join(map(_quoted, relay_command())))


def _quoted(word: str) -> str:
    """Quote a word for a unit file."""
    return '"' + word.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("%"): "%%", ord("\n"): "\\n"}) + '"'


def _systemctl(*arguments: str) -> None:
    try:
        ran = subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True)
    except FileNotFoundError:
        raise RelayError("this system has no systemd: run relay serve in a terminal of its own") from None
    if ran.returncode:
        started = arguments[0] == "restart"
        remedy = "see journalctl --user --unit relay" if started else "run relay serve in a terminal instead"
        raise RelayError(f"systemctl --user {arguments[0]} failed ({one_line(ran.stderr.strip())}): {remedy}")
