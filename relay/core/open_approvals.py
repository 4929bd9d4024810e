"""Indexes a run's open approvals, so that handling a line takes no longer when many are open."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from relay.core.model import Approval


class OpenApprovals:
    """One run's open approvals. Derived from the approvals themselves, and never stored."""

    def __init__(self) -> None:
        self.count = 0
        self.decided_count = 0
        self.stored_bytes = 0
        # The approvals with no decision yet, oldest first.
        self.pending_calls: dict[int, Approval] = {}
        self.pending_questions: dict[int, Approval] = {}
        # By call id and then task, and by stream and then number. The inner dicts are oldest first.
        self._by_call: dict[str, dict[str, Approval]] = {}
        self._decided_by_stream: dict[str, dict[int, Approval]] = {}
        # Each list is sorted by the age of the stream. A subagent counts as a task, and the key None lists
        # all.
        self._by_task: dict[str | None, list[Approval]] = {}

    def add(self, approval: Approval) -> None:
        call = approval.call
        self.count += 1
        self.stored_bytes += approval.call.stored_bytes
        self._by_call.setdefault(call.id, {})[call.task] = approval
        for task in (None, call.subagent or call.task):
            insort(self._by_task.setdefault(task, []), approval, key=_age)
        self._pending_like(approval)[approval.number] = approval
        if approval.decision:
            self.note_decision(approval)

    def note_decision(self, approval: Approval) -> None:
        self.decided_count += 1
        del self._pending_like(approval)[approval.number]
        self._decided_by_stream.setdefault(approval.stream, {})[approval.number] = approval

    def remove(self, approval: Approval) -> None:
        call = approval.call
        self.count -= 1
        self._pending_like(approval).pop(approval.number, None)
        self.stored_bytes -= approval.call.stored_bytes
        del self._by_call[call.id][call.task]
        if not self._by_call[call.id]:
            del self._by_call[call.id]
        for task in (None, call.subagent or call.task):
            listed = self._by_task[task]
            del listed[bisect_left(listed, _age(approval), key=_age)]
            if not listed:
                del self._by_task[task]
        if approval.decision:
            self.decided_count -= 1
            del self._decided_by_stream[approval.stream][approval.number]
            if not self._decided_by_stream[approval.stream]:
                del self._decided_by_stream[approval.stream]

    def of_call(self, task: str | None, id: str) -> list[Approval]:
        """Return the approvals for this call id, in one task, or in any if `task` is None."""
        by_task = self._by_call.get(id, {})
        return list(by_task.values()) if task is None else [by_task[task]] if task in by_task else []

    def of_task(self, task: str | None, newest_stream: int | None) -> list[Approval]:
        listed = self._by_task.get(task, [])
        end = None if newest_stream is None else bisect_left(listed, (newest_stream + 1, 0), key=_age)
        return _oldest_first(listed[:end])

    def decided_for(self, stream: str) -> list[Approval]:
        return _oldest_first(self._decided_by_stream.get(stream, {}).values())

    def _pending_like(self, approval: Approval) -> dict[int, Approval]:
        return self.pending_questions if approval.call.questions else self.pending_calls


def _age(approval: Approval) -> tuple[int, int]:
    return approval.stream_number, approval.number


def _oldest_first(approvals: Iterable[Approval]) -> list[Approval]:
    return sorted(approvals, key=lambda approval: approval.number)
