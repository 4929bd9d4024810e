"""Tracks requests for approval, and their answers."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    """The outcome of a request. It is truthy only if the call is allowed, or the question answered.

    After a decision, `how` is `person`, `rule` or `expired`, and `approval` is the approval's number. If no
    decision came, `how` is `cancelled`, `abandoned`, `timeout` or `failed`, and `note` says more.
    """

    allowed: bool
    how: str
    note: str = ""
    by: str = ""
    scope: str = "once"
    approval: int | None = None
    # For a question that was answered: what was chosen or written, in a list for each question.
    answers: list[list[str]] = field(default_factory=list, hash=False)
    # For a call that was edited: the fields that the person changed, with their new values.
    changes: dict[str, Any] = field(default_factory=dict, hash=False)
    # Set when `request_approval` allows the call: the input to run, with `changes` applied.
    input: dict[str, Any] | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def decided(self) -> bool:
        return self.approval is not None

    @property
    def text(self) -> str:
        """The answer to the first question."""
        return ", ".join(self.answers[0]) if self.answers else ""


class Request:
    """A request whose last line is the one that asks. Only its first answer counts."""

    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self.pos = 0
        self.outcome: Answer | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.lines))

    @property
    def waiting(self) -> bool:
        return self.outcome is None

    def answer(self, answer: Answer) -> None:
        if self.outcome is None:
            self.outcome = answer

    def fail(self, note: str) -> None:
        self.answer(Answer(False, "failed", note))


class OpenRequests:
    """One stream's unanswered requests. Each is identified only by the pos of the line that asks."""

    def __init__(self) -> None:
        self._by_pos: dict[int, Request] = {}
        # A request's lines stay in memory until it is answered, so it can be sent again after a restore.
        self.waiting_bytes = 0

    def add(self, pos: int, request: Request) -> None:
        self._by_pos[pos], request.pos = request, pos
        self.waiting_bytes += request.size

    def forget(self, request: Request) -> None:
        if self._by_pos.get(request.pos) is request:
            del self._by_pos[request.pos]
            self.waiting_bytes -= request.size

    def answer(self, pos: int, answer: Answer) -> None:
        if request := self._by_pos.get(pos):
            self.forget(request)
            request.answer(answer)

    def answer_all(self, answer: Answer) -> None:
        for pos in list(self._by_pos):
            self.answer(pos, answer)

    def fail_after(self, line: int, note: str) -> None:
        for pos in [pos for pos in self._by_pos if pos > line]:
            self.answer(pos, Answer(False, "failed", note))

    def fail_line(self, line: int, note: str) -> None:
        """Fail the request that this line is a part of."""
        for pos, request in list(self._by_pos.items()):
            if pos - len(request.lines) < line <= pos:
                self.answer(pos, Answer(False, "failed", note))

    def renumber(self, gone: int) -> list[Request]:
        """Renumber for a new stream that lacks the first `gone` lines. Returns the requests to resend."""
        waiting = [request for request in self._by_pos.values() if request.waiting]
        self._by_pos, self.waiting_bytes = {}, 0
        again = [request for request in waiting if request.pos - len(request.lines) < gone]
        for request in waiting:
            if request.pos - len(request.lines) >= gone:
                self.add(request.pos - gone, request)
        return again
