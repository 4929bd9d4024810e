"""The questions in a call of an agent's tool for asking its user."""

import msgspec
from msgspec import Struct


class Question(Struct):
    """As `relay.question_asked` has it."""

    text: str
    options: list[str] = []
    descriptions: list[str] = []
    multiple: bool = False


class _Option(Struct):
    label: str
    description: str = ""


class _Choice(Struct, rename="camel"):
    question: str
    options: list[_Option] = []
    multi_select: bool = False
    type: str = ""


class _Choices(Struct):
    questions: list[_Choice]


def questions_in(input: object) -> list[Question]:
    """From the input of a tool that asks, in the form that Claude Code, Codex and Gemini CLI share."""
    try:
        choices = msgspec.convert(input, _Choices).questions
    except msgspec.ValidationError:
        return []
    questions = []
    for choice in choices:
        options = [_Option("Yes"), _Option("No")] if choice.type == "yesno" else choice.options
        labels, descriptions = [one.label for one in options], [one.description for one in options]
        questions.append(Question(choice.question, labels, descriptions, choice.multi_select))
    return questions
