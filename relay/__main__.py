"""The `relay` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        # A hook runs at every step of an agent: it cannot afford click, nor click's exit status 2.
        from relay.adapters.hooks import command

        sys.exit(command.main(sys.argv[2:]))

    from relay.cli import relay

    relay(prog_name="relay")


if __name__ == "__main__":
    main()
