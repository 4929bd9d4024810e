"""The child process's end of the pipes to `plugin.js`: one JSON object per line, each way."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from relay import wire
from relay.client.descriptors import write_all

LINE_BYTES_MAX = 64 << 20

Line = dict[str, Any]


class Hello(Struct):
    """The plugin's first line. `unattended` means `opencode run`, which `rejects` or allows every request."""

    directory: str
    worktree: str
    unattended: bool
    rejects: bool


class Plugin:
    async def lines(self) -> AsyncIterator[Line]:
        reader = asyncio.StreamReader(LINE_BYTES_MAX)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), sys.stdin
        )
        with suppress(OSError):
            while (line := await reader.readline()).endswith(b"\n"):
                # JavaScript's text may hold half a surrogate pair.
                yield msgspec.json.decode(wire.as_stored(line.rstrip()))

    def post(self, url: str, body: object = None) -> None:
        """Have the plugin post to OpenCode's own server, after all earlier posts."""
        self._write({"url": url, "body": body or {}})

    def release(
        self, number: int, *, refusal: str = "", allowed: Sequence[str] = (), changes: Line | None = None
    ) -> None:
        """Let a call go on, or fail it with `refusal`. `allowed` lists the permissions to grant it."""
        self._write({"release": number, "refusal": refusal, "allowed": allowed, "changes": changes or {}})

    def _write(self, line: Line) -> None:
        # OpenCode may be gone.
        with suppress(OSError):
            write_all(sys.stdout.fileno(), wire.encode(line))
