"""Keeps the latest snapshot of state in JetStream, for nodes that need messages it no longer retains."""

from typing import BinaryIO

import msgspec
from msgspec import Struct

from relay.cluster.link import Link, Outage
from relay.cluster.log import Origin, new_id


class Manifest(Struct):
    origin: Origin
    head: int
    id: str
    parts: int


async def find(link: Link) -> Manifest | None:
    data = await link.get("snapshot")
    return msgspec.json.decode(data, type=Manifest) if data else None


async def save(link: Link, origin: Origin, head: int, checkpoint: BinaryIO) -> None:
    """Store a snapshot in parts. The previous snapshot is deleted only once the new one is complete."""
    old, id, parts = await find(link), new_id(), 0
    while part := checkpoint.read(link.message_bytes_max):
        await link.put(f"snapshot.{id}.{parts}", part)
        parts += 1
    await link.put("snapshot", msgspec.json.encode(Manifest(origin, head, id, parts)))
    if old:
        await link.discard(f"snapshot.{old.id}.*")


async def load(link: Link, manifest: Manifest, file: BinaryIO) -> None:
    for number in range(manifest.parts):
        if not (part := await link.get(f"snapshot.{manifest.id}.{number}")):
            raise Outage("behind: the snapshot was replaced while it was read")
        file.write(part)
