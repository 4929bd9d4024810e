"""Follows the journal: every record once and in order, across reconnections."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from typing import TypeVar

from relay import wire
from relay.client import transport
from relay.client.address import Address
from relay.client.errors import Refused, Unreachable

Item = TypeVar("Item")


def watch(
    url: str | Address | None = None,
    *,
    after: int | None = None,
    run: str | None = None,
    types: Collection[str] = (),
    kinds: Collection[str] = (),
    follow: bool = True,
    on_status: Callable[[str], None] = lambda _: None,
) -> AsyncGenerator[wire.Record | wire.Gap, None]:
    """Yield the records after seq `after`, or by default from now on. A `Gap` replaces missing records.

    Without `follow`, it stops at the journal's end. With `follow`, it raises if the first connection fails,
    but after that reconnects for ever and reports to `on_status`. If it then finds a different journal, it
    starts from that journal's beginning.
    """
    return _watch(url, after, run, types, {"kind": ",".join(kinds)}, follow, on_status, lambda item, _: item)


def watch_lines(
    address: Address,
    after: int | None,
    run: str | None,
    types: Collection[str] = (),
    follow: bool = False,
    on_status: Callable[[str], None] = lambda _: None,
    filters: dict[str, str] | None = None,
) -> AsyncGenerator[tuple[wire.Record | wire.Gap, bytes], None]:
    """Like `watch`, but also yield each raw line, which keeps fields that this version does not know."""
    return _watch(
        address, after, run, types, filters or {}, follow, on_status, lambda item, line: (item, line)
    )


async def _watch(
    url: str | Address | None,
    after: int | None,
    run: str | None,
    types: Collection[str],
    filters: dict[str, str],
    follow: bool,
    on_status: Callable[[str], None],
    shape: Callable[[wire.Record | wire.Gap, bytes], Item],
) -> AsyncGenerator[Item, None]:
    """Implements `watch` and `watch_lines`.

    Neither wraps the other, because asyncio logs a traceback at exit if an unclosed generator closes another.
    """
    address = Address.parse(url)
    query = filters | {"type": ",".join(types), "follow": str(int(follow))}
    query |= {} if run is None else {"run": run}
    journal, waits, away = None, transport.backoff(), False
    while True:
        try:
            cursor = {} if after is None else {"after": str(after)}
            async with await transport.connect(address, "/v1/watch", query | cursor) as socket:
                async for item, line in transport.receive_lines(socket):
                    match item:
                        case wire.Record():
                            after = item.seq
                            yield shape(item, line)
                        case wire.Gap():
                            after = item.last
                            yield shape(item, line)
                        case wire.Hello():
                            # A lower head means that the journal was restored, except in a cluster, where a
                            # node may just be lagging.
                            went_back = item.head < (after or 0) and not address.nodes[1:]
                            if journal and (item.journal != journal or went_back):
                                on_status("the relay has another journal now: starting over")
                                journal, after = item.journal, 0
                                break
                            if away:
                                on_status("connected again")
                            if journal is None and after is not None and after > item.head:
                                raise Refused(
                                    f"the journal ends at seq {item.head}, before {after}", "invalid"
                                )
                            journal, after = item.journal, item.head if after is None else after
                            waits, away = transport.backoff(), False
                        case wire.Done():
                            return
                        case wire.Stale() if follow:
                            raise Unreachable(f"the relay has lost its cluster: {item.reason}")
                        case wire.Error():
                            raise Unreachable(item.message)
        except Unreachable as error:
            if journal is None or not follow:
                raise
            if not away:
                on_status(f"{error}; trying again")
            away = True
            await asyncio.sleep(next(waits))
