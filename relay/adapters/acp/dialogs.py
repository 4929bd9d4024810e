"""The interface for what an agent asks of a person: how it is published, and how it is answered."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from relay.adapters.acp.agents import Agent
from relay.client.requests import Answer
from relay.dialects.acp import ToolCall


@dataclass
class Reply:
    """`result` answers the agent's request. `words` are sent separately, as it has no place for them."""

    result: dict[str, Any]
    words: str = ""


class Dialog(ABC):
    # The request's id at the relay, unique within its session.
    id: str
    # The result that neither allows nor refuses.
    cancelled: dict[str, Any]
    # Whether the agent ends its turn on a refusal, so that any note must start a new turn.
    refusal_ends_turn = False

    @abstractmethod
    def events(self) -> list[object]:
        """Return the events to publish. The last one is the request."""

    @abstractmethod
    def reply(self, answer: Answer) -> Reply | None:
        """Translate an answer for the agent. Return None if the agent offers no matching option."""

    @abstractmethod
    def allows(self, result: Any) -> bool | None:
        """Return whether a result allows the request, or None if that cannot be told."""

    @property
    def lacks_input(self) -> bool:
        return False

    def learn(self, call: ToolCall) -> bool:
        """Apply an update of the call, and return whether it supplied the missing input."""
        return False


def refusal_words(what: str, answer: Answer) -> str:
    """Word a refusal for the agent.

    It says who refused, so that a rule's note is not taken for the user's.
    """
    who = {"person": "by the user", "rule": "by a rule"}.get(answer.how, "automatically")
    return f"{what} {who}: {answer.note}" if answer.note else f"{what} {who}."


def caveat_on_notes(agent: Agent, ends_turn: bool) -> str:
    return "" if agent.steers or ends_turn else "This agent reads a note only once its turn has ended."
