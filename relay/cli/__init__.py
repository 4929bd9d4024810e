"""The command line. A command's module is imported only when it runs."""

import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from relay import __version__
from relay.client.errors import RelayError

# Each module has a function named after each of its commands.
MODULES = {
    "serve": ("serve",),
    "demo": ("demo",),
    "agents": ("connect", "disconnect", "doctor"),
    "send": ("send",),
    "records": ("watch", "export"),
    "fleet": ("runs", "approvals", "approve", "deny", "cancel", "end"),
    "talking": ("answer", "tell", "dismiss"),
    "inbox": ("inbox",),
    "log": ("log",),
    "reports": ("usage",),
    "harnesses": ("acp", "hook", "speccoder", "flush"),
    "rules": ("rules",),
    "policy": ("notify",),
    "tokens": ("token", "login", "logout"),
    "journal": ("verify", "restored"),
    "redact": ("redact",),
    "service": ("service",),
    "completion": ("completion",),
}
# The sections of `relay --help`.
TASKS = {
    "Get started": ("demo", "serve", "service", "connect", "disconnect", "doctor", "login", "logout"),
    "Answer agents": ("inbox", "approvals", "approve", "deny", "answer", "tell", "dismiss", "cancel", "end"),
    "See what they do": ("runs", "watch", "log", "usage", "export"),
    "Decide less": ("rules", "notify"),
    "Connect other agents": ("acp", "speccoder", "hook", "send", "flush"),
    "Look after a relay": ("token", "verify", "redact", "restored", "completion"),
}


def find_command(name: str) -> click.Command | None:
    for module, names in MODULES.items():
        if name in names:
            command: click.Command = getattr(import_module(f"relay.cli.{module}"), name)
            return command
    return None


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in MODULES.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return find_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for task, names in TASKS.items():
            commands = {name: command for name in names if (command := find_command(name))}
            with formatter.section(task):
                formatter.write_dl([(n.ljust(width), c.get_short_help_str(100)) for n, c in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RelayError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="relay", message="%(prog)s %(version)s")
def relay() -> None:
    """A durable journal, live view and approval inbox for fleets of AI coding agents.

    To look around, run relay demo. relay COMMAND --help explains a command.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        # Agents' text may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
