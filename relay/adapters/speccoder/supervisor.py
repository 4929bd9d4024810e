"""Runs speccoder, and restarts it after each decision. All its processes are published as one run."""

import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from relay import wire
from relay.adapters import children
from relay.adapters.speccoder.program import NEEDS_HUMAN, Parked, Program, Undelivered, parked_in
from relay.adapters.speccoder.stream import Stream
from relay.client.address import Address
from relay.client.descriptors import write_all
from relay.client.publisher import Publisher
from relay.client.requests import Answer
from relay.client.sender import answer_to
from relay.dialects import Event
from relay.dialects.decoding import decode_lines
from relay.text import one_line

# How often to list the parked calls. speccoder does not report one that is decided locally, or expires.
POLL_SECONDS = 3.0
# Another speccoder may hold the project's journal for a moment.
DELIVERY_PAUSES_SECONDS = (0.2, 1.0, 3.0)


@dataclass
class _Waiting:
    call: Parked
    id: str
    answer: Future[Answer]


class _Stop(Exception):
    """The run cannot go on. Its calls stay parked."""

    def __init__(self, outcome: str, status: int, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome
        self.status = status


class Supervisor:
    def __init__(self, program: Program, address: Address, run: str | None, labels: dict[str, str]) -> None:
        self._program = program
        self._process: subprocess.Popen[bytes] | None = None
        self._signal = 0
        self._wake: SimpleQueue[object] = SimpleQueue()
        self._waiting: list[_Waiting] = []
        self._not_found: list[Parked] = []
        self._publisher = Publisher(
            run,
            url=address,
            harness="speccoder",
            dialect="speccoder",
            labels=labels,
            directory=program.directory,
            on_cancel=self._cancel,
        )

    def run(self) -> int:
        """Supervise until the run ends, and return the last process's exit status."""
        children.on_stop_signal(self._interrupt)
        with self._publisher as publisher:
            try:
                return self._supervise()
            except _Stop as stop:
                _say(str(stop))
                for waiting in self._waiting:
                    self._settle(waiting, None, "the supervisor")
                publisher.end(stop.outcome)
                return stop.status
            except Exception:
                publisher.end("error")
                raise

    def _supervise(self) -> int:
        while True:
            stream, status = self._run_once()
            parked = stream.result is not None and stream.result.rests()
            if parked and not (self._signal or self._publisher.cancelled):
                self._ask(stream)
            stream.finish()
            if stream.result and not parked:
                return status
            self._check_stopped(status)
            if not parked:
                raise _Stop(
                    "interrupted", status or 1, f"speccoder exited with status {status}, and no result"
                )
            if not self._waiting:
                raise _Stop(
                    "needs_human", status, "speccoder lists no new call to decide: see speccoder approvals"
                )
            self._wait()

    def _run_once(self) -> tuple[Stream, int]:
        stream = Stream(self._publisher)
        with self._program.run() as process:
            self._process = process
            if self._signal or self._publisher.cancelled:
                process.send_signal(self._signal or signal.SIGINT)
            assert process.stdout is not None
            for text in process.stdout:
                for line in wire.split_lines(text):
                    event = decode_lines([line], "speccoder")[0]
                    stream.add(line, event if isinstance(event, Event) else None)
                    _show(line, event.summarize() if isinstance(event, Event) else None)
        return stream, children.exit_status(process.returncode)

    def _ask(self, stream: Stream) -> None:
        assert stream.result is not None
        named, listed = parked_in(stream.result.result.data), self._program.parked()
        tasks = {call.task for call in named} | stream.held.keys()
        calls = named if listed is None else [call for call in listed if call.task in tasks or not tasks]
        for call in calls:
            # Skip a call that could not be decided last time, or a rule that answers it would loop forever.
            if call.call and call.identity in [done.identity for done in self._not_found]:
                continue
            held = stream.held.pop(call.task, None)
            id = held.request.call if held else call.call or call.task
            arguments = call.arguments if isinstance(call.arguments, dict) else {"arguments": call.arguments}
            whole = {
                "id": id,
                "task": call.task,
                "tool": call.tool,
                "reason": call.explanation,
                "input": arguments,
                "scopes": call.scopes,
            }
            if held:
                answer = self._publisher.ask({"type": "relay.approval_details"} | whole, held.line)
            else:
                answer = self._publisher.ask({"type": "relay.approval_requested"} | whole)
            answer.add_done_callback(self._wake.put)
            self._waiting.append(_Waiting(call, id, answer))
            _say(f"{one_line(f'{call.task} {call.tool}')} waits for a decision in run {self._publisher.run}")
        self._not_found = []

    def _wait(self) -> None:
        while self._waiting:
            try:
                self._wake.get(timeout=POLL_SECONDS)
            except Empty:
                self._drop_those_decided_elsewhere()
            cancel = self._publisher.cancelled
            for waiting in list(self._waiting):
                if cancel:
                    self._deliver(waiting, answer_to(cancel))
                elif waiting.answer.done():
                    self._deliver(waiting, waiting.answer.result())
            self._check_stopped(NEEDS_HUMAN)

    def _drop_those_decided_elsewhere(self) -> None:
        if (listed := self._program.parked()) is not None:
            for waiting in list(self._waiting):
                if waiting.call.identity not in [call.identity for call in listed]:
                    self._waiting.remove(waiting)
                    self._settle(waiting, None, "speccoder")

    def _deliver(self, waiting: _Waiting, answer: Answer) -> None:
        if not answer.decided and answer.how != "cancelled":
            raise _Stop("needs_human", NEEDS_HUMAN, f"the call stays parked: {answer.note}")
        for pause in (*DELIVERY_PAUSES_SECONDS, None):
            try:
                taken = self._program.decide(waiting.call, answer)
                break
            except Undelivered as error:
                if pause is None or error.status != 1:
                    outcome = "needs_human" if error.status == NEEDS_HUMAN else "error"
                    raise _Stop(outcome, error.status, f"{error}; the call stays parked") from None
                time.sleep(pause)
        self._waiting.remove(waiting)
        if not taken:
            self._not_found.append(waiting.call)
        self._settle(waiting, answer.allowed if taken else None, "" if taken else "speccoder")

    def _settle(self, waiting: _Waiting, allowed: bool | None, by: str) -> None:
        waiting.answer.cancel()
        self._publisher.settle(waiting.id, allowed, by=by, task=waiting.call.task)

    def _check_stopped(self, status: int) -> None:
        if self._signal:
            raise _Stop("interrupted", 128 + self._signal, "interrupted")
        if cancel := self._publisher.cancelled:
            raise _Stop("cancelled", status or 1, f"the run was cancelled by {one_line(cancel.by)}")

    def _interrupt(self, number: int) -> None:
        self._signal = number
        self._stop_process(number)

    def _cancel(self, cancel: wire.Cancelled) -> None:
        self._stop_process(signal.SIGINT)

    def _stop_process(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)
        self._wake.put(None)


def _show(line: bytes, summary: str | None) -> None:
    """Print a summary to a terminal, or the raw line to a pipe. Like speccoder, ignore a closed output."""
    if sys.stdout.isatty():
        line = (summary or one_line(line.decode(errors="replace"))).encode()
    with suppress(OSError):
        write_all(sys.stdout.fileno(), line + b"\n")


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"relay: {text}", file=sys.stderr)
