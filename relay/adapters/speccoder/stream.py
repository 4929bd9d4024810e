"""Publishes one process's `--events` stream, holding back its requests.

A request shows only 60 characters of its call. The whole call is known once the process has exited, and
nobody should decide before that.
"""

from dataclasses import dataclass

from relay.client.publisher import Publisher
from relay.dialects import Event, speccoder

TRAILING_LINES_MAX = 100


@dataclass
class Held:
    request: speccoder.ApprovalRequested
    line: bytes


class Stream:
    def __init__(self, publisher: Publisher) -> None:
        self.result: speccoder.Result | None = None
        # By task.
        self.held: dict[str, Held] = {}
        self._publisher = publisher
        # Lines written between parking and exiting. They are held too, to keep the order.
        self._trailing: list[bytes] = []

    def add(self, line: bytes, event: Event | None) -> None:
        if isinstance(event, speccoder.Result):
            self.result = event
        if isinstance(event, speccoder.ApprovalRequested):
            self._release(event.task)
            self.held[event.task] = Held(event, line)
        elif self.held and self._precedes_exit(event) and len(self._trailing) < TRAILING_LINES_MAX:
            self._trailing.append(line)
        else:
            if isinstance(event, speccoder.ApprovalDecided | speccoder.TaskFinished) and not event.rests():
                held = self.held.get(event.task)
                settles = held and held.request.call == getattr(event, "call", None)
                self._release(event.task, withdraw=not settles)
            elif isinstance(event, speccoder.Result):
                self.finish()
            self._publish_trailing()
            self._publisher.publish(line)

    def finish(self) -> None:
        """Publish everything that is still held, and withdraw the requests among it."""
        for task in list(self.held):
            self._release(task)
        self._publish_trailing()

    def _precedes_exit(self, event: Event | None) -> bool:
        return event is not None and (event.rests() or isinstance(event, speccoder.Usage))

    def _release(self, task: str, withdraw: bool = True) -> None:
        """Publish a held request that the process has moved past, as when it repeats a decided one."""
        if held := self.held.pop(task, None):
            self._publisher.publish(held.line)
            if withdraw:
                self._publisher.settle(held.request.call, None, by="speccoder", task=task)

    def _publish_trailing(self) -> None:
        for line in self._trailing:
            self._publisher.publish(line)
        self._trailing = []
