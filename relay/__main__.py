"""The `relay` command."""

import gc
import os
import sys
import time


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        # A hook runs at every step of an agent, so it skips click: the import is slow, and click's exit
        # status 2 would block the agent.
        sys.exit(_run_hook(sys.argv[2:]))

    # Imports create many objects but no garbage. Collecting meanwhile would take a third of a short command.
    gc.disable()
    from relay.cli import find_command, relay

    find_command("".join(sys.argv[1:2]))
    gc.freeze()
    gc.enable()
    relay(prog_name="relay")


def _run_hook(arguments: list[str]) -> int:
    from relay.adapters.hooks.handover import hand_over

    began = time.monotonic()
    status, data = hand_over(arguments)
    if status is not None:
        # Nothing is buffered, and shutting Python down properly would take a tenth of the hook's time.
        os._exit(status)
    from relay.adapters.hooks import command

    return command.main(arguments, data, began)


if __name__ == "__main__":
    main()
