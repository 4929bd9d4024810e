"""Finds out from the journal's records whether a requested call ran, and how it ended."""

from collections import OrderedDict
from functools import partial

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


class Results:
    """Caches its answers, since an open History page asks for the same ones repeatedly."""

    def __init__(self) -> None:
        # Each result with the run's last seq when it was read, or with None if the result is final.
        self._known: OrderedDict[tuple[int, str], tuple[str | None, int | None]] = OrderedDict()

    async def of(self, queries: Queries, approval: ApprovalView) -> str | None:
        """`finished`, `failed` or `running`. None where the call did not run, or its harness does not say."""
        if approval.allow is False or approval.questions or not (run := queries.run(approval.run)):
            return None
        key, last = (approval.approval, approval.at), run.last_seq
        if key not in self._known or self._known[key][1] not in (None, last):
            last = min(last, queries.durable)
            state, final = await _read(queries, approval, last)
            self._known[key] = state, None if final else last
            if len(self._known) > KEPT_MAX:
                self._known.popitem(last=False)
        return self._known[key][0]


async def _read(queries: Queries, approval: ApprovalView, last: int) -> tuple[str | None, bool]:
    """Return the call's result as of seq `last`, and whether that is final."""
    calls, number = Calls(), approval.approval
    # A call that had no result before the next prompt is not running any more.
    prompted = False

    def fold(lines: list[bytes]) -> Call | None:
        nonlocal prompted
        own = None
        for record in map(wire.decode_record, lines):
            event = event_of(record) if isinstance(record, wire.EventRecord) else None
            found = calls.add(record, event)
            if event and not found and record.seq > number:
                entry = event.entry()
                prompted |= entry.role == "prompt" and not entry.task
            if found and record.seq == number:
                own = found[1]
            if (known := own or call) and known.result_seq:
                break
        return own

    call: Call | None = None
    before = await queries.records_before(approval.run, number + 1, RECORDS_BEFORE)
    if not (call := await queries.off_loop(lambda: fold(before))):
        return None, True
    after, stride, count = number, FIRST_READ_SEQS, 0
    while not call.result_seq and after < last and count < RECORDS_AFTER_MAX:
        pieces, after = await queries.records_after(Filter(approval.run), after, min(after + stride, last))
        lines = lines_in(pieces)
        await queries.off_loop(partial(fold, lines))
        stride, count = stride * 4, count + len(lines)
    if call.result_seq or count >= RECORDS_AFTER_MAX:
        return call.state if call.state in ("finished", "failed") else None, True
    return "running" if call.state == "started" and "call" in call.steps and not prompted else None, False
