"""The `relay` command."""

import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        # A hook runs at every step of an agent: it cannot afford click, nor click's exit status 2.
        from relay.adapters.hooks import command

        sys.exit(command.main(sys.argv[2:]))

    # Imports make many objects and no garbage. Searching them for it would take a third of a short command.
    gc.disable()
    from relay.cli import find_command, relay

    find_command("".join(sys.argv[1:2]))
    gc.freeze()
    gc.enable()
    relay(prog_name="relay")


if __name__ == "__main__":
    main()
