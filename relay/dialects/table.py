"""Every dialect, by the name that streams declare and records are stored with."""

from relay.dialects import acp, avatar, claude_code, codex, copilot, gemini, opencode, relay, speccoder
from relay.dialects.base import Other
from relay.dialects.dialect import Dialect
from relay.dialects.logs import LOGS

RELAY = relay.DIALECT
OTHER = Dialect("other", unread=Other)
# The dialects tried on a stream that declares none. Never add to it: later harnesses reuse these tags.
GUESSED = (avatar.DIALECT, speccoder.DIALECT, acp.DIALECT, claude_code.DIALECT)

_ALL = (*GUESSED, codex.DIALECT, gemini.DIALECT, copilot.DIALECT, opencode.DIALECT, *LOGS, RELAY, OTHER)
DIALECTS = {dialect.name: dialect for dialect in _ALL}
if len(DIALECTS) < len(_ALL):
    raise TypeError("two dialects have the same name")

EVENTS = tuple(kind for dialect in _ALL for kind in dialect.events)


def unknown_dialect(name: str) -> str:
    return f"there is no dialect {name[:64]!r}: choose one of {', '.join(sorted(DIALECTS))}"
