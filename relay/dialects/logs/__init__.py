"""The logs that agents write by themselves, which `relay send` reads."""

from relay.dialects.logs import claude_code, codex, gemini, opencode

LOGS = (claude_code.DIALECT, codex.DIALECT, gemini.DIALECT, opencode.DIALECT)
