"""`elicitation/create`: a form's fields as questions, and their answers as the form's content."""

import math
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from relay.adapters.acp.agents import Agent
from relay.adapters.acp.dialogs import Dialog, Reply, caveat_on_notes, refusal_words
from relay.adapters.acp.messages import field_of, items_of
from relay.client import naming
from relay.client.requests import Answer
from relay.dialects.relay import QUESTIONS_MAX, Question

# Claude and Codex follow each question with a free-text field whose name has one of these suffixes.
_FREE_TEXT_SUFFIXES = ("_custom", "_note")
# Codex needs this option picked along with a free-text answer.
_NONE_OF_THESE = "None of the above"
_YES_OR_NO = {"Yes": True, "No": False}


@dataclass
class _Field:
    name: str
    text: str
    type: Any
    # Each option's value, by its label.
    options: dict[str, Any]
    descriptions: list[str]
    free_text_name: str = ""

    def question(self) -> Question:
        descriptions = self.descriptions if any(self.descriptions) else UNSET
        return Question(self.text, list(self.options), self.type == "array", descriptions)

    def content(self, answers: list[str]) -> dict[str, Any]:
        """Convert answers to form content. Raises `ValueError` if the field cannot hold them."""
        options = {words.casefold(): value for words, value in self.options.items()} | self.options
        picks, texts = [], []
        for answer in answers:
            if (value := options.get(answer, options.get(answer.strip().casefold()))) is not None:
                picks.append(value)
            else:
                texts.append(answer)
        content: dict[str, Any] = {}
        if texts and self.free_text_name:
            content[self.free_text_name] = ", ".join(texts)
            picks = picks or [value for words, value in self.options.items() if words == _NONE_OF_THESE]
        elif texts and self.options:
            raise ValueError(texts)
        elif texts:
            picks = texts if self.type == "array" else [self._typed(", ".join(texts))]
        return content | ({self.name: picks if self.type == "array" else picks[0]} if picks else {})

    def _typed(self, text: str) -> Any:
        if self.type == "integer":
            return int(text)
        if self.type == "number" and not math.isfinite(float(text)):
            raise ValueError(text)
        return float(text) if self.type == "number" else text


class FormDialog(Dialog):
    def __init__(self, params: dict[str, Any], properties: dict[str, Any], agent: Agent) -> None:
        self.id, self.cancelled = naming.new_id("form"), {"action": "cancel"}
        self._session, self._agent = params["sessionId"], agent
        message = _words(params, "message")
        fields: dict[str, _Field] = {}
        for name, schema in properties.items():
            owners = (fields.get(name.removesuffix(suffix)) for suffix in _FREE_TEXT_SUFFIXES)
            if (owner := next(filter(None, owners), None)) and owner.options:
                owner.free_text_name = name
            else:
                fields[name] = _read_field(name, schema)
        # A form without fields asks only whether to go ahead.
        self._fields = list(fields.values()) or [_Field("", "", "boolean", _YES_OR_NO, [])]
        first = self._fields[0]
        if (
            len(self._fields) == 1
            and first.free_text_name
            and not _words(properties[first.name], "description")
        ):
            first.text = ""
        first.text = "\n".join(filter(None, (message, first.text)))

    @classmethod
    def of(cls, params: Any, agent: Agent) -> "FormDialog | None":
        """Build the dialog, or return None for what only the editor may handle.

        That is a link to open, or a secret, which must not reach the journal.
        """
        match params:
            case {"sessionId": str(), "requestedSchema": {"properties": dict(properties)}}:
                if params.get("mode", "form") == "form" and _may_be_relayed(properties):
                    return cls(params, properties, agent)
        return None

    def events(self) -> list[object]:
        asked = {"id": self.id, "task": self._session, "questions": [one.question() for one in self._fields]}
        return [{"type": "relay.question_asked", "caveat": caveat_on_notes(self._agent, False)} | asked]

    def reply(self, answer: Answer) -> Reply:
        declined = {"action": "decline"}
        if not answer.allowed:
            return Reply(declined, answer.note and refusal_words("Your question was declined", answer))
        pairs, content = list(zip(self._fields, answer.answers, strict=False)), dict[str, Any]()
        try:
            for field, answers in pairs:
                content |= field.content(answers)
        except ValueError:
            # People may answer with any text, so an answer that the form cannot hold is sent as a message.
            said = "\n".join(f"{field.text}\n{', '.join(answers)}" for field, answers in pairs)
            return Reply(declined, f"The user's answer does not fit the form. It is:\n{said}")
        if not self._fields[0].name and not content.pop("", False):
            return Reply(declined)
        return Reply({"action": "accept", "content": content})

    def allows(self, result: Any) -> bool:
        return bool(field_of(result, "action") == "accept")


def questions_of(form: Any) -> list[Question]:
    """Return a form's fields as questions, or none at all if it asks for a secret."""
    match form:
        case {"requestedSchema": {"properties": dict(properties)}} if _may_be_relayed(properties):
            fields = [_read_field(name, schema) for name, schema in properties.items()]
            for first in fields[:1]:
                first.text = "\n".join(filter(None, (_words(form, "message"), first.text)))
            return [field.question() for field in fields]
    return []


def _may_be_relayed(properties: dict[str, Any]) -> bool:
    return len(properties) <= QUESTIONS_MAX and not any(map(_is_secret, properties.values()))


def _read_field(name: str, schema: Any) -> _Field:
    type = field_of(schema, "type")
    choices = field_of(schema, "items") if type == "array" else schema
    options, descriptions = dict[str, Any](_YES_OR_NO if type == "boolean" else {}), []
    plain = [{"const": value} for value in items_of(choices, "enum")]
    for choice in (*items_of(choices, "oneOf"), *items_of(choices, "anyOf"), *plain):
        value = field_of(choice, "const")
        if value is not None and (words := _words(choice, "title") or str(value)) not in options:
            options[words] = value
            descriptions.append(_words(choice, "description"))
    # Claude has the question in the description and its heading in the title. Codex has them reversed.
    parts = sorted(
        (_words(schema, "title"), _words(schema, "description")), key=lambda one: one.endswith("?")
    )
    text = ": ".join(filter(None, parts))
    return _Field(name, text or name, type, options, descriptions)


def _is_secret(schema: Any) -> bool:
    return bool(field_of(schema, "_meta", "codex", "isSecret") or field_of(schema, "format") == "password")


def _words(fields: Any, name: str) -> str:
    return text if isinstance(text := field_of(fields, name), str) else ""
