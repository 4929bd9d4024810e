"""A request for approval, and what comes of it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    """True only if the call is allowed, or the question answered.

    `how` is `person`, `rule` or `expired` for a decision, whose number is in `approval`. Where none came it
    is `cancelled`, `abandoned`, `timeout` or `failed`, and `note` says more.
    """

    allowed: bool
    how: str
    note: str = ""
    by: str = ""
    scope: str = "once"
    approval: int | None = None
    # For a question that was answered: what was chosen or written, in a list for each question.
    answers: list[list[str]] = field(default_factory=list, hash=False)
    # For a call that was edited: the fields that replace its own.
    changes: dict[str, Any] = field(default_factory=dict, hash=False)
    # From `request_approval`, where it allows: the input to run, with those changes.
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
    """`lines` end in the one that asks. The first answer stands."""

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
    """One stream's requests, by the pos of the line that asks. Nothing else identifies them."""

    def __init__(self) -> None:
        self._by_pos: dict[int, Request] = {}
        # Their lines are held until they are answered, to be asked again after a restore.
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
        """The stream starts over without its first `gone` lines. Returns those that must be asked again."""
        waiting = [request for request in self._by_pos.values() if request.waiting]
        self._by_pos, self.waiting_bytes = {}, 0
        again = [request for request in waiting if request.pos - len(request.lines) < gone]
        for request in waiting:
            if request.pos - len(request.lines) >= gone:
                self.add(request.pos - gone, request)
        return again
