"""A request for approval, and what comes of it."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from relay import wire
from relay.dialects import facts
from relay.dialects.decoding import NotAnEvent, decode_lines


@dataclass(frozen=True)
class Answer:
    """True only if the call is allowed.

    `how` is `person`, `rule` or `expired` for a decision, whose number is in `approval`. Where none came it
    is `cancelled`, `abandoned`, `timeout` or `failed`, and `note` says more.
    """

    allowed: bool
    how: str
    note: str = ""
    by: str = ""
    scope: wire.Scope = "once"
    approval: int | None = None

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def decided(self) -> bool:
        return self.approval is not None


@dataclass
class Request:
    """`lines` end in the one that asks."""

    lines: list[bytes]
    future: Future[Answer] = field(default_factory=Future)

    def answer(self, answer: Answer) -> None:
        # The asker may withdraw at any moment.
        with suppress(InvalidStateError):
            self.future.set_result(answer)

    def fail(self, note: str) -> None:
        self.answer(Answer(False, "failed", note))

    def flaw(self) -> str | None:
        """Why no decision could ever come. The relay says so too, but a lost connection loses its word."""
        if not (self.lines and all(self.lines)):
            return "the request is blank"
        event = decode_lines(self.lines[-1:])[0]
        if isinstance(event, NotAnEvent):
            return str(event)
        return (
            None
            if any(isinstance(fact, facts.Asked) for fact in event.facts())
            else "the event is no request"
        )


class OpenRequests:
    """One stream's requests, by the pos of the line that asks. Nothing else identifies them."""

    def __init__(self) -> None:
        self._by_pos: dict[int, Request] = {}

    def add(self, pos: int, request: Request) -> None:
        self._by_pos = {pos: other for pos, other in self._by_pos.items() if not other.future.done()}
        self._by_pos[pos] = request

    def answer(self, pos: int, answer: Answer) -> None:
        if request := self._by_pos.pop(pos, None):
            request.answer(answer)

    def answer_all(self, answer: Answer) -> None:
        for pos in list(self._by_pos):
            self.answer(pos, answer)

    def fail_line(self, line: int, note: str) -> None:
        """Fail the request that this line is a part of."""
        for pos, request in list(self._by_pos.items()):
            if pos - len(request.lines) < line <= pos:
                self.answer(pos, Answer(False, "failed", note))

    def renumber(self, gone: int) -> list[Request]:
        """The stream starts over without its first `gone` lines. Returns those that must be asked again."""
        waiting = {pos: request for pos, request in self._by_pos.items() if not request.future.done()}
        self._by_pos = {pos - gone: r for pos, r in waiting.items() if pos - len(r.lines) >= gone}
        return [request for pos, request in waiting.items() if pos - gone not in self._by_pos]
