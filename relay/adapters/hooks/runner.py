"""One call of any harness's hook: publishes its input, and answers with a decision, a cancel or a message."""

import time
from collections.abc import Callable

from relay import wire
from relay.adapters import refusals
from relay.adapters.hooks.harness import Asking, HookCall, Options, Verdict, relay_line
from relay.adapters.hooks.link import Link
from relay.adapters.hooks.session_state import SessionState
from relay.client.backlog import settled
from relay.client.masking import Mask
from relay.client.requests import Answer

PATIENCE_SECONDS = 0.6
# Longer when headless, where giving up on a slow relay denies the call.
HEADLESS_PATIENCE_SECONDS = 3.0
# The least and most time reserved from the hook's timeout, for starting Python and closing the request.
MARGIN_SECONDS = (1.0, 5.0)
# How many delivered messages are remembered. The relay lets far fewer wait for one run.
GIVEN_MAX = 100

# Prints an answer for the harness, and returns whether that worked.
Say = Callable[[object], bool]

_TIMED_OUT = Answer(False, "timeout", "nobody decided before the hook's timeout")


class Runner:
    def __init__(
        self, call: HookCall, options: Options, mask: Mask, state: SessionState, began: float
    ) -> None:
        self._call = call
        self._options = options
        self._state = state
        with state.locked() as call.state:
            self._earlier = call.catch_up()
            self.asking = call.asking(mask.clean)
            self._lines = [] if self.asking else call.lines()
        self.fails_closed = self.asking is not None and options.headless
        # Whether the agent waits for a prompt once this hook is answered. None if that has not changed.
        self.idle = call.idle
        self.answered = False
        usual = HEADLESS_PATIENCE_SECONDS if self.fails_closed else PATIENCE_SECONDS
        self._patience = options.patience or usual
        margin = min(max(options.timeout / 10, MARGIN_SECONDS[0]), MARGIN_SECONDS[1], options.timeout / 2)
        self._deadline = began + options.timeout - margin

    def reach_by(self) -> float:
        """Return the time at which an attempt to reach the relay, begun now, should give up."""
        now = time.monotonic()
        return now + min(self._patience, max(self._deadline - now, PATIENCE_SECONDS))

    def run(self, link: Link, say: Say, show: Say) -> None:
        """Handle the hook. `say` prints its answer, and `show` prints progress ahead of that."""

        def answer(output: object) -> bool:
            self.answered = True
            return say(output)

        if self.asking:
            if progress := self._call.progress():
                show(progress)
            self._ask(self.asking, link, answer)
        else:
            self._report(link, answer)

    def _report(self, link: Link, say: Say) -> None:
        call = self._call
        link.send([*self._earlier, *self._lines], is_prompt=call.is_prompt)
        if call.precedes_call and link.cancel:
            link.send(self._answer(_stop(link.cancel), say))
        # No messages in a cancelled turn: delivering one would lift the cancel before it stops the turn.
        elif (
            call.takes_messages
            and not call.subagent
            and (call.idle or not link.cancel)
            and give_messages(link, self._state, lambda text: say(call.tell(text)))
        ):
            self.idle = False
        else:
            self._answer(None, say)

    def _ask(self, asking: Asking, link: Link, say: Say) -> None:
        answer = link.ask([*self._earlier, *asking.lines], self._deadline, self._call.gives_way)
        answer = _TIMED_OUT if answer is None else answer
        verdict = _stop(link.cancel) if link.cancel else self._verdict_for(answer)
        lines = self._answer(verdict, say)
        # An abandoned request is closed already, and a newer request may have its id by now.
        if answer.how != "abandoned":
            by = "" if answer.decided or link.cancel else "timeout" if answer is _TIMED_OUT else "the hook"
            lines.insert(0, settled(asking.id, verdict.allow if verdict else None, by, asking.task))
        link.send(lines)

    def _verdict_for(self, answer: Answer) -> Verdict | None:
        """Turn an answer into a verdict. None leaves the call to the harness's own prompt."""
        if not answer.decided:
            return Verdict(False, f"Not approved: {answer.note}") if self._options.headless else None
        if not answer:
            return Verdict(False, refusals.denial(answer.by, answer.note))
        return Verdict(True, remember=answer.scope == "run", changes=answer.changes, answers=answer.answers)

    def _answer(self, verdict: Verdict | None, say: Say) -> list[bytes]:
        """Print the answer, and return any lines to publish as a result."""
        call = self._call
        with self._state.locked() as call.state:
            output = call.answer(verdict)
        if output is not None:
            say(output)
        if not (verdict and verdict.stop and call.stops_silently):
            return []
        self.idle = None if call.subagent else True
        return [relay_line("turn_ended", task=call.subagent)]


def give_messages(link: Link, session: SessionState, give: Callable[[str], bool]) -> bool:
    """Give the agent, as one text, the messages that no hook has given it. Return whether it got any."""
    if not (waiting := {f"{m.seq} {wire.line_digest(m.text.encode())}": m for m in link.messages()}):
        return False
    # A message from before a cancel must not set the agent to work again.
    if (cancel := link.cancel) and all(message.seq < cancel.seq for message in waiting.values()):
        return False
    # Mark them as given first. A message lost in a crash shows as unconfirmed, but a repeat would go
    # unnoticed.
    with session.locked() as state:
        given, confirmed = state.get("given", []), state.get("confirmed", [])
        fresh = [key for key in waiting if key not in given]
        state["given"] = [*given, *fresh][-GIVEN_MAX:]
    if not session.lasts:
        return False
    arrived = bool(fresh) and give("\n\n".join(_in_words(waiting[key]) for key in fresh))
    with session.locked() as state:
        if arrived:
            confirmed = state["confirmed"] = [*state.get("confirmed", []), *fresh][-GIVEN_MAX:]
        else:
            state["given"] = [key for key in state.get("given", []) if key not in fresh]
    # An earlier hook's confirmation may not have reached the relay.
    for key in filter(confirmed.__contains__, waiting):
        link.confirm(waiting[key])
    return arrived


def _in_words(message: wire.Told) -> str:
    return f"A message from {message.by}, who supervises this session through the relay:\n{message.text}"


def _stop(cancel: wire.Cancelled) -> Verdict:
    return Verdict(False, refusals.cancellation(cancel.by, cancel.reason), stop=True)
