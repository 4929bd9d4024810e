"""The inbox's cards: what each shows, and what a yes or a no to it sends."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from rich.text import Text

from relay import wire
from relay.cli import terminal
from relay.cli.inbox.always_allow import NewRule, RuleChoice
from relay.client import api, naming
from relay.client.address import Address
from relay.dialects.facts import PLAN
from relay.display.arguments import Part, lay_out, lay_out_edit, likeness
from relay.display.questions import can_be_numbered, lay_out_question, read_answer
from relay.text import one_line, visible
from relay.views import ApprovalView, RunView

# An approval's number or a run's id, with a time, since a relay restored from a backup reuses numbers.
Key = tuple[int | str, str]


class Action(NamedTuple):
    """A request to the relay. `send` takes `url`, and returns the seq of the record that it made."""

    card: "Card"
    done: str
    send: Callable[..., Awaitable[int]]
    # Rules to add once the relay has accepted this action and all the others of its group.
    rules: Sequence[NewRule] = ()


class Reach(NamedTuple):
    """One way to allow a call. `send` gets the approval, the note and the relay's address."""

    words: str
    covers: str
    send: Callable[[ApprovalView, str, Address], Awaitable[int]]


class Card(ABC):
    kind: str
    # Whether the agent is blocked in mid-turn. Such cards come first.
    urgent = True

    def __init__(self, key: Key, name: str) -> None:
        self.key, self.name = key, name
        # The text typed for each of the card's fields, and the field that the text box shows.
        self.drafts: dict[str, str] = {}
        self.field = ""
        self.typed_in = False
        self.seen = False
        # Why the card no longer waits, if it was answered or closed elsewhere.
        self.closed = ""

    @property
    def draft(self) -> str:
        return self.drafts.get(self.field, "")

    @abstractmethod
    def heading(self) -> Text: ...

    @abstractmethod
    def body(self, width: int) -> Text: ...

    @abstractmethod
    def appearance(self) -> object:
        """Return a cheap value that changes whenever `body` would. A large call's body is slow to build."""

    @abstractmethod
    def label(self) -> str:
        """Return the text box's label."""

    @abstractmethod
    def keys(self) -> dict[str, str]:
        """What each key does on this card. A key that is missing does nothing."""

    @abstractmethod
    def yes(self) -> list[Action]:
        """Return the actions to send. The list is empty while there is more to fill in."""

    @abstractmethod
    def no(self) -> list[Action]: ...

    def press(self, key: str) -> None:  # noqa: B027 (most cards have no keys of their own)
        """Handle a key from `keys` that sends nothing."""


class RequestCard(Card):
    def __init__(self, view: ApprovalView) -> None:
        super().__init__((view.approval, view.at), str(view.approval))
        self.view = view

    def heading(self) -> Text:
        return terminal.approval_heading(self.view)

    def denial(self, done: str, note: str) -> Action:
        return Action(self, done, partial(api.decide, self.view.approval, False, note=note, at=self.view.at))


class CallCard(RequestCard):
    """A call or a plan. The field `""` is the note, and the other fields are arguments being edited."""

    def __init__(self, view: ApprovalView) -> None:
        super().__init__(view)
        self.kind = "plan" if view.class_ == PLAN else "call"
        # Identical calls, which are listed on this card and share its answer.
        self.others: list[CallCard] = []
        self.apart = self.kind == "plan"
        self.reaches = _reaches(view)
        # Set while the person chooses rules for "always allow".
        self.choice: RuleChoice | None = None

    @cached_property
    def likeness(self) -> str:
        return likeness(self.view)

    @property
    def note(self) -> str:
        return self.drafts.get("", "").strip()

    def body(self, width: int) -> Text:
        view, changes = self.view, self._changes()
        kept = {name: value for name, value in view.input.items() if name not in changes}
        place = [Part("field", "in", view.directory)] if view.directory else []
        body = terminal.request_body(view, width, place + lay_out_edit(view.input, changes) + lay_out(kept))
        if self.others:
            body.append(f"\nThe same is asked in {len(self.others)} more:", "bold")
        for other in self.others:
            body.append(f"\n{other.name}  run {other.view.run}  {terminal.spell_labels(other.view.labels)}")
            if other.view.directory != view.directory:
                body.append(f"  in {one_line(other.view.directory, 400) or 'an unknown directory'}", "yellow")
        if covers := self.reaches[0].covers:
            body = (
                Text(f"\nAllowing {self.reaches[0].words} covers {one_line(covers, 2000)}.", "yellow") + body
            )
        return self.choice.body() + "\n" + body if self.choice else body

    def appearance(self) -> object:
        others, choice = [other.key for other in self.others], self.choice and self.choice.appearance()
        return self._changes(), others, self.reaches[0], choice, self.view.redacted, self.view.why

    def label(self) -> str:
        return f"Edit {one_line(self.field, 40)}" if self.field else "Note for the agent"

    def keys(self) -> dict[str, str]:
        yes, no = ("accept", "send back") if self.kind == "plan" else ("allow", "deny")
        everyone = f" all {len(self.others) + 1}" if self.others else ""
        if self.view.redacted:
            return {"c-n": no}
        if self.choice:
            count = len(self.choice.rules())
            adding = {"c-y": f"allow{everyone} and add {count} rule{'s' * (count > 1)}"} if count else {}
            return adding | {"c-n": no + everyone} | self.choice.keys() | {"escape": "back"}
        if self.field:
            keys = {"c-y": "allow the edited call" if self._changes() else yes, "escape": "undo the edit"}
            return keys | {"tab": "next field"}
        if self._changes():
            return {"c-y": "allow the edited call", "c-n": no, "c-e": "edit", "escape": "undo the edit"}
        keys = {"c-y": f"{yes}{everyone} {self.reaches[0].words}".strip(), "c-n": no + everyone}
        if self.reaches[1:]:
            keys["c-r"] = self.reaches[1].words or "once"
        # No rule allows a call that it cannot read in full.
        if self.kind == "call" and not (self.view.cut or self.view.masked):
            keys["c-a"] = "always"
        if self.others:
            keys["c-o"] = "one by one"
        elif self._editable():
            keys["c-e"] = "edit"
        return keys

    def press(self, key: str) -> None:
        if key == "c-a":
            self.choice, self.reaches = RuleChoice(), _reaches(self.view)
        elif self.choice and key == "escape":
            self.choice = None
        elif self.choice:
            self.choice.press(key)
        elif key == "c-r":
            self.reaches = [*self.reaches[1:], self.reaches[0]]
        elif key == "c-o":
            for card in (self, *self.others):
                card.apart = True
            self.others = []
        elif key == "escape":
            self.field, self.drafts = "", {"": self.drafts.get("", "")}
        else:
            fields = ["", *self._editable(), ""]
            self.field, self.reaches = fields[fields.index(self.field) + 1], _reaches(self.view)
            self.drafts.setdefault(self.field, self.view.input[self.field] if self.field else "")

    def yes(self) -> list[Action]:
        if changes := self._changes():
            edit = partial(api.edit, self.view.approval, changes, note=self.note, at=self.view.at)
            return [Action(self, "edited and allowed", edit)]
        done, send = "accepted" if self.kind == "plan" else "allowed", self.reaches[0].send
        rules = self.choice.rules() if self.choice else ()
        cards = (self, *self.others)
        return [Action(card, done, partial(send, card.view, self.note), rules) for card in cards]

    def no(self) -> list[Action]:
        done = "sent back" if self.kind == "plan" else "denied"
        return [card.denial(done, self.note) for card in (self, *self.others)]

    def _editable(self) -> list[str]:
        """List the editable fields. Text with hidden characters is left out: the box cannot show them."""
        texts = ((name, self.view.input.get(name)) for name in self.view.editable)
        return [name for name, text in texts if isinstance(text, str) and visible(text) == text]

    def _changes(self) -> dict[str, str]:
        return {
            name: text for name, text in self.drafts.items() if name and text != self.view.input.get(name)
        }


def _reaches(view: ApprovalView) -> list[Reach]:
    """List the ways to allow a call: once, and then each wider scope that is on offer."""
    wider: tuple[wire.Scope, ...] = ("task", "run")
    return [Reach("", "", partial(_allow, "once"))] + [
        Reach(f"for this {scope}", view.scopes[scope], partial(_allow, scope))
        for scope in wider
        if scope in view.scopes
    ]


async def _allow(scope: wire.Scope, view: ApprovalView, note: str, url: Address) -> int:
    return await api.decide(view.approval, True, scope=scope, note=note, at=view.at, url=url)


class QuestionCard(RequestCard):
    """Shows its questions in turn. Each has a field, named by its index."""

    kind = "question"

    def __init__(self, view: ApprovalView) -> None:
        super().__init__(view)
        self.field = "0"

    @property
    def _questions(self) -> list[dict[str, object]]:
        return self.view.questions or [{"text": ""}]

    @property
    def _index(self) -> int:
        return int(self.field)

    def body(self, width: int) -> Text:
        question = self._questions[self._index]
        return terminal.request_body(self.view, width, lay_out_question(question, can_be_numbered(question)))

    def appearance(self) -> object:
        return self.field, self.view.redacted

    def label(self) -> str:
        question, count = self._questions[self._index], len(self._questions)
        label = f"Answer {self._index + 1} of {count}" if count > 1 else "Answer"
        if (chosen := self._answer(self._index)) and chosen != [self.draft.strip()]:
            return f"{label}: {one_line(', '.join(chosen))}"
        if not question.get("options"):
            return label
        choice = "number" if can_be_numbered(question) else "option"
        choice = f"{choice}s with commas between" if question.get("multiple") else f"one {choice}"
        return f"{label}: {choice}, or your own words"

    def keys(self) -> dict[str, str]:
        if self.view.redacted:
            return {"c-n": "decline"}
        last = self._index == len(self._questions) - 1
        keys = {"c-y": "send the answer" if last else "next question", "c-n": "decline"}
        return keys | ({"escape": "previous question"} if self._index else {})

    def press(self, key: str) -> None:
        self.field = str(self._index - 1)

    def yes(self) -> list[Action]:
        if not self._answer(self._index):
            return []
        if self._index < len(self._questions) - 1:
            self.field = str(self._index + 1)
            return []
        answers = [self._answer(index) for index in range(len(self._questions))]
        return [Action(self, "answered", partial(api.answer, self.view.approval, answers, at=self.view.at))]

    def no(self) -> list[Action]:
        return [self.denial("declined", self.draft.strip())]

    def _answer(self, index: int) -> list[str]:
        question = self._questions[index]
        return read_answer(question, self.drafts.get(str(index), ""), can_be_numbered(question))


class IdleCard(Card):
    kind = "idle run"
    urgent = False

    def __init__(self, view: RunView) -> None:
        super().__init__((view.run, view.needs_since or ""), view.run)
        self.view = view
        self._nonce = naming.new_id("m")

    def heading(self) -> Text:
        view = self.view
        remarks = f"  its turn ended {terminal.ago(self.key[1])} ago  {terminal.spell_labels(view.labels)}"
        return Text.assemble(("idle", "bold yellow"), f"  run {view.run}", (remarks, "dim"))

    def body(self, width: int) -> Text:
        view = self.view
        said = {"goal": view.goal, "said": view.last_said.strip()}
        said |= {"error": view.error, "note": view.reads_messages}
        body = terminal.quoted([Part("field", name, text) for name, text in said.items() if text], width)
        if view.messages and view.messages[-1].state == "unconfirmed":
            body.append(f"\nThe agent never confirmed its last message: {view.messages[-1].text}", "yellow")
        return body

    def appearance(self) -> object:
        return self.view.last_said, self.view.error, self.view.messages[-1:]

    def label(self) -> str:
        return "Reply" if self.view.takes else "This agent takes no messages: reply in its own terminal"

    def keys(self) -> dict[str, str]:
        return ({"c-y": "send the reply"} if self.view.takes else {}) | {"c-n": "dismiss"}

    def yes(self) -> list[Action]:
        if not (text := self.draft.strip()):
            return []
        # An idempotency key, so that sending the same text again after a failure delivers it only once.
        key = hashlib.sha256((self._nonce + text).encode()).hexdigest()
        return [Action(self, "replied to", partial(api.tell, self.view.run, text, key=key))]

    def no(self) -> list[Action]:
        return [Action(self, "dismissed", partial(api.dismiss, self.view.run, since=self.key[1]))]


def card_for(view: ApprovalView | RunView) -> RequestCard | IdleCard:
    if isinstance(view, RunView):
        return IdleCard(view)
    return CallCard(view) if view.questions is None else QuestionCard(view)
