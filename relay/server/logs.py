"""The daemon's log: a line per message on standard error, as text or JSON, with no content and no secret."""

import json
import logging
import os
import re
import sys
import traceback
from contextlib import suppress

from relay import units
from relay.server.settings import Settings
from relay.text import visible

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
# A safety net: no code is meant to log a token or a URL's password.
_SECRETS = re.compile(r"\brelay_(?:publish|view|decide)_[0-9a-f]{8,}|(?<=://)[^\s/]+(?=@)")


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings.log_format == "json", _goes_to_journald()))
    # Below warnings, libraries log what they send and where to.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("relay").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, journald: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._journald = journald

    def format(self, record: logging.LogRecord) -> str:
        at, message = units.to_instant(record.created), record.getMessage()
        if record.name == "asyncio":
            # The lines after the first show the task or callback, with its arguments and its error.
            message = message.partition("\n")[0].partition("(")[0]
        message = visible(_SECRETS.sub("***", message))
        stack = _stack(record.exc_info[1]) if record.exc_info and record.exc_info[1] else []
        if self._as_json:
            fields = {"at": at, "level": record.levelname.lower(), "logger": record.name, "message": message}
            lines = [json.dumps(fields | ({"traceback": "\n".join(stack)} if stack else {}))]
        else:
            # journald keeps the time and the level itself.
            lead = "" if self._journald else f"{at[:23]}Z {record.levelname} "
            lines = [lead + message.replace("\n", " "), *stack]
        priority = f"<{_PRIORITIES.get(record.levelno, 6)}>" if self._journald else ""
        return "\n".join(priority + line for line in lines)


def _stack(error: BaseException) -> list[str]:
    """Format a traceback with the error's type but not its text, which may quote an event."""
    frames = "".join(traceback.format_tb(error.__traceback__)).splitlines()
    cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    lines = ["Traceback (most recent call last):", *frames, f"{type(error).__name__}{cause}"]
    if isinstance(error, BaseExceptionGroup):
        lines += [line for inner in error.exceptions for line in _stack(inner)]
    return lines


def _goes_to_journald() -> bool:
    """Whether stderr is journald's. JOURNAL_STREAM may be inherited, so compare it with the real stream."""
    with suppress(OSError, ValueError):
        stream = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False
