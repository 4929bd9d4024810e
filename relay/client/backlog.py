"""Holds one stream's unacknowledged lines: the older ones in a spool file, and the rest in memory."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import msgspec
from zlib_ng.zlib_ng import crc32

from relay import wire
from relay.client.address import Address
from relay.client.naming import new_id
from relay.client.spool import Header, Spool, SpoolFile


def note(text: str) -> bytes:
    return msgspec.json.encode({"type": "relay.note", "text": text})


def settled(id: str, allowed: bool | None, by: str = "", task: str = "") -> bytes:
    fields = {"type": "relay.approval_settled", "id": id, "allowed": allowed, "task": task}
    return msgspec.json.encode(fields | ({"by": by} if by else {}))


def delivered(message: wire.Told, resumes: bool = False) -> bytes:
    fields = {"type": "relay.message_delivered", "message": message.seq}
    return msgspec.json.encode(fields | ({"resumes": True} if resumes else {}))


def stand_in(line: bytes) -> bytes:
    """Return the note that replaces an oversized line. It is the same whatever the size limit was."""
    stored, text = wire.as_stored(line), _left_out(line).encode()
    return b'%b%d,%d],"text":"%b"}' % (wire.STAND_IN_START, len(stored), crc32(stored), text)


def _left_out(line: bytes) -> str:
    return f"an event of {len(line):,} bytes was left out: it is too large for the relay"


def _digests(line: bytes) -> list[str]:
    """Return the digest of each form that the relay may have stored the line in.

    These are the line itself, its stand-in, and the plain note that version 0.1 used as a stand-in.
    """
    return list(map(wire.line_digest, (wire.as_stored(line), stand_in(line), note(_left_out(line)))))


class Backlog:
    def __init__(self, spool: Spool, header: Header, file: SpoolFile | None = None) -> None:
        self._spool = spool
        self._header = header
        self._file = file
        self._memory: deque[bytes] = deque()
        self._last_line: bytes | None = None
        # The file offset of the first unacknowledged line.
        self._offset = header.skip
        self._sent = 0
        self.sent_bytes = 0
        self.memory_bytes = 0
        self.on_disk = 0
        self.acknowledged = header.pos
        # Why the last spill left lines in memory.
        self.trouble: str | None = None
        if file:
            size = self._offset
            for line in file.read(self._offset):
                self.on_disk += 1
                size += len(line) + 1
            # Cut off a partial last line, left by a process that died while writing it.
            file.truncate(size)

    @classmethod
    def new(
        cls, spool: Spool, address: Address, run: str, labels: dict[str, str], dialect: str = ""
    ) -> "Backlog":
        nodes = [str(node) for node in address.nodes]
        return cls(spool, Header(relay=nodes, run=run, stream=new_id("s"), labels=labels, dialect=dialect))

    def __len__(self) -> int:
        return self.on_disk + len(self._memory)

    @property
    def run(self) -> str:
        return self._header.run

    @property
    def stream(self) -> str:
        return self._header.stream

    @property
    def dialect(self) -> str:
        return self._header.dialect

    @property
    def query(self) -> dict[str, str]:
        labels = {f"label.{key}": value for key, value in self._header.labels.items()}
        declared = {"dialect": self.dialect} if self.dialect else {}
        return {"run": self.run, "stream": self.stream} | declared | labels

    @property
    def end(self) -> int:
        """The newest line's pos."""
        return self.acknowledged + len(self)

    @property
    def in_memory(self) -> int:
        return len(self._memory)

    @property
    def has_unsent(self) -> bool:
        return self._sent < len(self)

    def append(self, *lines: bytes) -> None:
        self._memory += lines
        self.memory_bytes += sum(map(len, lines)) + len(lines)
        if self._file:
            # Once there is a spool file, it must hold every line that is sent, or a process that takes it
            # over could not resume the stream.
            self.spill()

    def lines(self, skip: int = 0, skip_bytes: int = 0) -> Iterator[bytes]:
        if self._file and skip < self.on_disk:
            yield from islice(self._file.read(self._offset + skip_bytes), self.on_disk - skip)
        yield from islice(self._memory, max(0, skip - self.on_disk), None)

    def next_lines(self, bytes_max: int) -> tuple[list[bytes], int]:
        """Mark the next lines as sent, and return them with the last one's pos.

        They fit in `bytes_max`, except that a single line is returned whatever its size.
        """
        batch: list[bytes] = []
        size = 0
        for line in self.lines(self._sent, self.sent_bytes) if self.has_unsent else ():
            if batch and size + len(line) > bytes_max:
                break
            batch.append(line)
            size += len(line) + 1
        self._sent += len(batch)
        self.sent_bytes += size
        return batch, self.acknowledged + self._sent

    def acknowledge(self, pos: int) -> None:
        count = min(pos - self.acknowledged, len(self))
        if count <= 0:
            return
        from_disk, size = min(count, self.on_disk), 0
        for line in islice(self.lines(), from_disk):
            size += len(line) + 1
        self._offset += size
        self.on_disk -= from_disk
        for _ in range(count - from_disk):
            line = self._memory.popleft()
            self.memory_bytes -= len(line) + 1
            size += len(line) + 1
        self._last_line = line
        if not self._memory:
            self.trouble = None
        self.acknowledged += count
        self._sent, self.sent_bytes = max(0, self._sent - count), max(0, self.sent_bytes - size)
        if not self.on_disk:
            self._remove_file()

    def resume(self, welcome: wire.Welcome) -> bool:
        """Continue from the relay's position in the stream.

        Returns False if the relay's copy of the stream differs from ours, as after a restore from a backup.
        """
        self._sent = self.sent_bytes = 0
        ahead = welcome.pos - self.acknowledged
        if ahead < 0:
            return False
        if ahead > len(self):
            # The process that left this file sent more lines than it could spool. Stream ids are unique, so
            # the extra lines are its own.
            self.acknowledge(self.end)
            self.acknowledged, self._last_line, self._header.last = welcome.pos, None, [welcome.last or ""]
            return True
        known = _digests(next(islice(self.lines(), ahead - 1, None))) if ahead else self._last_digests()
        if welcome.pos and welcome.last not in known:
            return False
        self.acknowledge(welcome.pos)
        return True

    def start_over(self) -> None:
        """Move the remaining lines to a new stream, numbered from 1."""
        self._header.stream, self._header.last = new_id("s"), []
        self.acknowledged, self._last_line = 0, None
        if self._file:
            self._file.write_header(self._current_header())
        self.append(note("the relay no longer had all that it had acknowledged: events may be missing here"))

    def spill(self) -> None:
        """Move what is in memory to the spool, as far as there is room."""
        try:
            room, batch = self._spool.room() if self._memory else 0, []
            for line in self._memory:
                if (room := room - len(line) - 1) < 0:
                    break
                batch.append(line)
            if batch:
                self._file = self._file or self._spool.create(self._current_header())
                self._file.append(data := b"\n".join(batch) + b"\n")
                self._spool.count(len(data))
                self.on_disk += len(batch)
                self.memory_bytes -= len(data)
                for _ in batch:
                    self._memory.popleft()
            self.trouble = "it is full: see RELAY_SPOOL_SIZE" if self._memory else None
        except OSError as error:
            self.trouble = f"{error.strerror}: see RELAY_SPOOL_DIR"
            if not self.on_disk:
                self._remove_file()

    def close(self) -> None:
        """Spool the remaining lines, and unlock the file so that another process can send them."""
        self.spill()
        if not self.on_disk:
            self._remove_file()
        elif self._file:
            self._file.release()
            self._file = None

    def _last_digests(self) -> list[str]:
        return self._header.last if self._last_line is None else _digests(self._last_line)

    def _current_header(self) -> Header:
        return msgspec.structs.replace(
            self._header, pos=self.acknowledged, last=self._last_digests(), skip=self._offset
        )

    def _remove_file(self) -> None:
        if self._file:
            self._spool.count(-self._file.size)
            self._file.remove()
        self._file, self._offset = None, 0
