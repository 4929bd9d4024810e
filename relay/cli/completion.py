"""`relay completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    bash  relay completion bash > ~/.local/share/bash-completion/completions/relay
    zsh   echo 'eval "$(relay completion zsh)"' >> ~/.zshrc
    fish  relay completion fish > ~/.config/fish/completions/relay.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "relay", "_RELAY_COMPLETE").source())
