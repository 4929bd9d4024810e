"""The process that the plugin starts. It reads OpenCode's events until its standard input ends."""

import argparse
import asyncio
import sys

from relay.adapters.opencode.bridge import Bridge
from relay.adapters.opencode.plugin import Plugin
from relay.client import saved
from relay.client.errors import RelayError
from relay.units import Duration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connection", required=True, help="the file that relay connect saved")
    parser.add_argument("--timeout", type=Duration.parse, default=600.0, help="for a call of opencode run")
    given = parser.parse_args()
    try:
        asyncio.run(Bridge(Plugin(), saved.load(given.connection), given.timeout).run())
    except RelayError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
