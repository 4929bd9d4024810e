"""How a request came out, in words. The terminal and the page both take theirs from here."""

from typing import Literal

from msgspec import Struct

from relay.core import repeats
from relay.dialects.facts import Settled
from relay.views import ApprovalView, DecisionView, RunView, SettlementView
from relay.wire import DecisionRecord

Tone = Literal["good", "bad", "warn", "plain"]

_VERDICTS = {True: "allowed", False: "denied", None: "closed"}
_ALLOWS = {"answer": "answered", "edit": "edited and allowed"}
# The `by` that the relay's clients and adapters report when they deny a call because no answer came.
_WAITERS = ("the agent", "the hook", "the plugin", "the adapter")
_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "plain"}
# The `by` that harnesses report for an answer that no person gave.
_NOBODY = frozenset({"auto", "nobody (expired)"})


class Verdict(Struct):
    """A verdict in parts, such as `allowed`, `for this run`, `by oncall`.

    The page replaces `source` with `by you` for its own decisions.
    """

    word: str
    tone: Tone
    scope: str = ""
    source: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.word, self.scope, self.source)))


class Sequel(Struct):
    """What the harness did after the verdict."""

    text: str = ""
    tone: Tone = "plain"


def source_of(how: str, by: str, rule: str | None = None) -> str:
    """Say who or what decided or cancelled. `how == "rule"` without a rule's name means a budget."""
    if how == "rule" and rule == repeats.RULE_NAME:
        return "by an earlier allow for this run"
    if how == "rule":
        return f"by rule {rule}" if rule else "by its budget"
    return "at its deadline" if how == "expired" else f"by {by}"


def of_decision(made: DecisionRecord | DecisionView) -> Verdict:
    scope = f"for this {made.scope}" if made.allow and made.scope != "once" else ""
    word = _ALLOWS.get(made.kind, _VERDICTS[made.allow])
    return Verdict(word, _TONES[made.allow], scope, source_of(made.how, made.by, made.rule))


def verdict(approval: ApprovalView) -> Verdict:
    """The decision that was made in the relay, or else the harness's own."""
    if approval.decision:
        return of_decision(approval.decision)
    if not approval.settlement:
        return Verdict("pending" if approval.state == "pending" else "not answered", "plain")
    return of_settlement(approval.settlement)


def of_settlement(word: Settled | SettlementView) -> Verdict:
    if _gave_up(word):
        return Verdict("not answered", "plain")
    source = "in the harness" + (f" ({word.by})" if word.by else "")
    source = "by an earlier, wider approval" if word.granted else source
    return Verdict(_VERDICTS[word.allowed], _TONES[word.allowed], source=source)


def unanswered(approval: ApprovalView) -> bool:
    """Whether nobody is known to have decided, in the relay or in the harness."""
    word = approval.settlement
    return not approval.decision and (not word or word.allowed is None or _gave_up(word))


def _gave_up(word: Settled | SettlementView) -> bool:
    return word.allowed is False and word.by in _WAITERS


def person_allowed(approval: ApprovalView) -> bool | None:
    """Whether a person allowed the call as asked. An edit counts as no. None if no person decided."""
    if approval.decision and approval.decision.kind == "edit":
        return False
    by_person = approval.how == "person" or (approval.how == "harness" and approval.by not in _NOBODY)
    return approval.allow if by_person and not unanswered(approval) else None


def sequel(approval: ApprovalView) -> Sequel:
    made, word = approval.decision, approval.settlement
    if approval.state == "abandoned":
        return Sequel("the agent never confirmed it" if made else "the agent stopped waiting")
    if approval.state == "decided" and approval.connected:
        return Sequel("waiting for the agent to confirm")
    if approval.state == "decided":
        return Sequel("the agent is offline, and is told when it is back", "warn")
    if not word:
        return Sequel()
    if word.granted:
        return Sequel("went ahead without asking")
    if word.allowed is None:
        return Sequel("the agent did not say how it came out")
    if not made:
        return Sequel("the agent stopped waiting" if _gave_up(word) else "reported by the agent")
    if word.allowed == made.allow:
        return Sequel("confirmed by the agent")
    return Sequel(f"but the harness {_VERDICTS[word.allowed]} it", "bad")


def of_message(run: RunView, seq: int) -> Sequel:
    """Say whether a person's message has reached the run's agent."""
    state = next((message.state for message in run.messages if message.seq == seq), None)
    if state == "delivered":
        return Sequel("the agent has it", "good")
    if state != "waiting":
        return Sequel("the agent never confirmed it", "warn")
    when = f". {run.reads_messages}" if run.reads_messages else ""
    return Sequel(f"the agent has not read it yet{when}")


def in_short(approval: ApprovalView) -> str:
    """The verdict, with the sequel only where the verdict alone would mislead."""
    made = approval.decision
    undone = made and (approval.state == "abandoned" or approval.allow != made.allow)
    return f"{verdict(approval)}, {sequel(approval).text}" if undone else str(verdict(approval))
