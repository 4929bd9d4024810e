"""Says why a line is no event, in words that tell its author what to change."""

import re

import msgspec

from relay.library_internals import problem_in

_ONE_PER_LINE = "write one object per line"


def explain_not_object(line: bytes) -> str | None:
    """Explain why a line cannot be a JSON object, or return None if it is UTF-8 and begins like one."""
    if b"\0" in line:
        return "not UTF-8 text: it holds zero bytes, as UTF-16 does; save the file as UTF-8"
    try:
        line.decode()
    except UnicodeDecodeError as error:
        return f"not UTF-8: byte {error.start + 1} is 0x{line[error.start]:02x}"
    if line.lstrip().startswith(b"{"):
        return None
    if line.startswith(b"["):
        return f"a JSON array, not an object: {_ONE_PER_LINE}, as jq -c '.[]' does"
    if re.match(rb'"[^"]*"\s*:|[\]}],?$', line):
        return f"not a JSON object, but a piece of pretty-printed JSON: {_ONE_PER_LINE}, as jq -c does"
    return "not a JSON object"


def explain_malformed(line: bytes, error: msgspec.DecodeError) -> str:
    if line.endswith((b"{", b"[")):
        return (
            f"not a whole JSON object, but the start of pretty-printed JSON: {_ONE_PER_LINE}, as jq -c does"
        )
    problem = problem_in(error)
    if problem.byte is not None and (word := re.match(rb"NaN|Infinity", line[problem.byte :])):
        return f"not valid JSON: {word[0].decode()} at byte {problem.byte} is no JSON number; write null"
    if problem.trailing:
        ending = "after a lone CR" if b"}\r{" in line else "after the object"
        return f"not valid JSON: trailing characters {ending}: {_ONE_PER_LINE}, ending in LF"
    return f"not valid JSON: {'the line is cut short' if problem.truncated else problem.text}"


def explain_misfit(name: str, error: msgspec.ValidationError) -> str:
    problem = problem_in(error)
    if problem.missing_field:
        return f"{name} lacks the field {problem._replace(text=problem.missing_field)}"
    return f"{name}: {problem.text[0].lower()}{str(problem)[1:300]}"
