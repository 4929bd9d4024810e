"""What a model is told when the relay keeps a call from running."""


def denial(by: str, note: str) -> str:
    return _with_note(f"Denied by {by}", note)


def cancellation(by: str, reason: str) -> str:
    return _with_note(f"The run was cancelled by {by}", reason)


def _with_note(words: str, note: str) -> str:
    return f"{words}: {note}" if note else words
