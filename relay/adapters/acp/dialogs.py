"""What an agent asks of a person: how the relay shows it, and how each answer is put to the agent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from relay.adapters.acp.agents import Agent
from relay.client.requests import Answer
from relay.dialects.acp import ToolCall


@dataclass
class Reply:
    """`result` answers the agent's request. The protocol has no place in it for `words`."""

    result: dict[str, Any]
    words: str = ""


class Dialog(ABC):
    # The relay knows the request by this, within its session.
    id: str
    # The result that neither allows nor refuses.
    cancelled: dict[str, Any]
    # The agent ends its turn when this is refused, so any words must start another.
    refusal_ends_turn = False

    @abstractmethod
    def events(self) -> list[object]:
        """What to publish. The last of them asks."""

    @abstractmethod
    def reply(self, answer: Answer) -> Reply | None:
        """None if the agent offers no way to give this answer."""

    @abstractmethod
    def allows(self, result: Any) -> bool | None:
        """What a result means, whoever gave it. None if that is not known."""

    @property
    def lacks_input(self) -> bool:
        return False

    def learn(self, call: ToolCall) -> bool:
        """Take in an update of the call. Returns whether it brought the input that was lacking."""
        return False


def refusal_words(what: str, answer: Answer) -> str:
    """Tells the agent who refused, so that a rule's note does not pass for the user's."""
    who = {"person": "by the user", "rule": "by a rule"}.get(answer.how, "automatically")
    return f"{what} {who}: {answer.note}" if answer.note else f"{what} {who}."


def caveat_on_notes(agent: Agent, ends_turn: bool) -> str:
    return "" if agent.steers or ends_turn else "This agent reads a note only once its turn has ended."
