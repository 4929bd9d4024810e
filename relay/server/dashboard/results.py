"""Finds out from the journal's records whether a requested call ran, and how it ended."""

from collections import OrderedDict, defaultdict, deque
from functools import partial
from typing import NamedTuple

from relay import wire
from relay.dialects.decoding import event_of
from relay.display.calls import Call, Calls
from relay.server.state.queries import Queries
from relay.server.state.record_search import Filter, lines_in
from relay.views import ApprovalView

KEPT_MAX = 10_000
# A call may be announced before its request, with a few others in between.
RECORDS_BEFORE = 30
RECORDS_AFTER_MAX = 2000
# The result is usually near, so the first read is short and each further one longer.
FIRST_READ_SEQS = 32


class _Result(NamedTuple):
    state: str | None
    # The run's last seq when this was read, or None if the result is final.
    as_of: int | None = None


class Results:
    """Caches its answers, since an open History page asks for the same ones repeatedly."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[int, str], _Result] = OrderedDict()

    async def of(self, queries: Queries, approvals: list[ApprovalView]) -> dict[int, str | None]:
        """Map approval numbers to `finished`, `failed` or `running`. Other calls are None or left out."""
        by_run: dict[str, dict[int, str]] = defaultdict(dict)
        for approval in approvals:
            if approval.allow is not False and not approval.questions:
                by_run[approval.run][approval.approval] = approval.at
        states: dict[int, str | None] = {}
        for id, asked in by_run.items():
            if not (run := queries.run(id)):
                continue
            kept = {number: self._known.get((number, at)) for number, at in asked.items()}
            results = {n: one for n, one in kept.items() if one and one.as_of in (None, run.last_seq)}
            results |= await _read(
                queries, id, sorted(asked.keys() - results), min(run.last_seq, queries.durable)
            )
            for number, result in results.items():
                states[number], self._known[number, asked[number]] = result.state, result
        while len(self._known) > KEPT_MAX:
            self._known.popitem(last=False)
        return states


async def _read(queries: Queries, run: str, numbers: list[int], last: int) -> dict[int, _Result]:
    """Follow all of one run's calls together, and skip the stretches in which none of them is open."""
    following = _Following(numbers)
    while following.ahead:
        after, stride = following.ahead[0], FIRST_READ_SEQS
        before = await queries.records_before(run, after + 1, RECORDS_BEFORE)
        await queries.off_loop(partial(following.begin, before))
        while following.open and after < last:
            pieces, after = await queries.records_after(Filter(run), after, min(after + stride, last))
            await queries.off_loop(partial(following.add, lines_in(pieces)))
            stride *= 4
    return following.results(last)


class _Following:
    """Takes a run's records in order, and watches the calls of some requests until each has a result."""

    def __init__(self, numbers: list[int]) -> None:
        self.ahead = deque(numbers)
        # Each call that has no result yet, with its request's number and the count of records at that time.
        self.open: dict[Call, tuple[int, int]] = {}
        self._final = dict.fromkeys(numbers, _Result(None))
        self._calls = Calls()
        self._count = self._reached = self._prompt_seq = 0

    def begin(self, lines: list[bytes]) -> None:
        """Add the records up to the next request, and move past it even if retention removed it."""
        number = self.ahead[0]
        self.add(lines)
        if self.ahead and self.ahead[0] == number:
            self.ahead.popleft()

    def add(self, lines: list[bytes]) -> None:
        for record in map(wire.decode_record, lines):
            if record.seq > self._reached:
                self._add(record)

    def results(self, last: int) -> dict[int, _Result]:
        def is_running(call: Call, number: int) -> bool:
            # A call that had no result before the next prompt is not running any more.
            return call.state == "started" and "call" in call.steps and self._prompt_seq < number

        return self._final | {
            number: _Result("running" if is_running(call, number) else None, last)
            for call, (number, _) in self.open.items()
        }

    def _add(self, record: wire.Record) -> None:
        self._count, self._reached = self._count + 1, record.seq
        event = event_of(record) if isinstance(record, wire.EventRecord) else None
        _, call = self._calls.add(record, event) or (None, None)
        while self.ahead and self.ahead[0] <= record.seq:
            if self.ahead.popleft() == record.seq and call:
                self.open[call] = record.seq, self._count
        if call and call.result_seq and call in self.open:
            number, _ = self.open.pop(call)
            self._final[number] = _Result(call.state if call.state in ("finished", "failed") else None)
        elif event and not call and (entry := event.entry()).role == "prompt" and not entry.task:
            self._prompt_seq = record.seq
        oldest = next(iter(self.open), None)
        if oldest and self._count - self.open[oldest][1] >= RECORDS_AFTER_MAX:
            del self.open[oldest]
