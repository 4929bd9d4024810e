"""An agent's question as lines of text, and what a person's typed answer chooses."""

from typing import Any

from relay.display.arguments import Part

# A question has the key `text`, and may have `options`, `descriptions` and `multiple`.
Question = dict[str, Any]


def lay_out_question(question: Question, numbered: bool = False) -> list[Part]:
    parts = [Part("field", "question", question["text"])]
    descriptions = dict(enumerate(question.get("descriptions", ()), 1))
    for number, option in enumerate(question.get("options", ()), 1):
        text = f"{option} ({descriptions[number]})" if descriptions.get(number) else option
        parts.append(Part("field", str(number) if numbered else "option", text))
    return parts


def can_be_numbered(question: Question) -> bool:
    """Whether options may be chosen by number.

    Not if any starts with a digit: among "1", "3" and "5 replicas", a typed 2 must not choose "3".
    """
    options = question.get("options", ())
    return bool(options) and not any(option.lstrip()[:1].isdigit() for option in options)


def read_answer(question: Question, typed: str, numbered: bool = False) -> list[str]:
    """Return the options that `typed` names, separated by commas, or else `typed` as a free answer."""
    typed, options = typed.strip(), question.get("options", ())
    named = {str(number): option for number, option in enumerate(options, 1)} if numbered else {}
    named |= {option.casefold(): option for option in options} | {option: option for option in options}

    def find(name: str) -> str | None:
        return named.get(name, named.get(name.casefold()))

    names = typed.split(",") if question.get("multiple") and find(typed) is None else [typed]
    chosen = [find(name.strip()) for name in names if name.strip()]
    if chosen and None not in chosen:
        return list(dict.fromkeys(filter(None, chosen)))
    return [typed] if typed else []
