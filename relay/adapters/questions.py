"""Reads the questions from a call of an agent's question tool."""

import msgspec
from msgspec import Struct

from relay.dialects.relay import Question


class _Option(Struct):
    label: str
    description: str = ""


class _Choice(Struct, rename="camel"):
    question: str
    options: list[_Option] = []
    multi_select: bool = False
    # OpenCode's name for `multi_select`.
    multiple: bool = False
    type: str = ""


class _Choices(Struct):
    questions: list[_Choice]


def questions_in(input: object) -> list[Question]:
    """Parse the form that Claude Code, Codex, Gemini CLI and OpenCode share.

    Other input gives no questions.
    """
    try:
        choices = msgspec.convert(input, _Choices).questions
    except msgspec.ValidationError:
        return []
    questions = []
    for choice in choices:
        options = [_Option("Yes"), _Option("No")] if choice.type == "yesno" else choice.options
        labels, descriptions = [one.label for one in options], [one.description for one in options]
        questions.append(
            Question(choice.question, labels, choice.multi_select or choice.multiple, descriptions)
        )
    return questions
