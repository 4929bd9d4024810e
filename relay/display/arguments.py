"""A call's arguments, laid out for the person who must judge it. No argument is left out, and none is cut."""

import hashlib
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Literal

import msgspec
from msgspec import Struct

from relay.views import ApprovalView

# Diffing takes quadratic time or worse. A longer change is shown as all removed, then all added.
MATCHED_LINES_MAX = 300

_PATHS = ("path", "file_path", "filePath")
_OLD_AND_NEW = (
    ("old_string", "new_string"),
    ("old_str", "new_str"),
    ("old_text", "new_text"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old", "new"),
)
_WHOLE_FILES = ("content", "file_text")
_PATCHES = ("diff", "patch", "patchText")

Sign = Literal[" ", "-", "+", "@"]
# Consecutive lines with the same sign: kept, removed, added, or `@` for a header.
Hunk = tuple[Sign, list[str]]
_SIGNS: dict[str, Sign] = {" ": " ", "-": "-", "+": "+"}
_HUNK_START = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")


class Part(Struct, omit_defaults=True):
    """A diff has `hunks`, and the other kinds have `text`."""

    kind: Literal["command", "diff", "field"]
    name: str
    text: str = ""
    hunks: list[Hunk] = []


def lay_out(arguments: dict[str, Any]) -> list[Part]:
    """Lay out a call's arguments: the command or the diff first, then every other argument."""
    rest = dict(arguments)
    parts = []
    if isinstance(rest.get("command"), str):
        parts.append(Part("command", "command", rest.pop("command")))
    path_name = next((name for name in _PATHS if _text(rest, name)), "")
    path = rest[path_name] if path_name else ""
    if diffs := list(_take_diffs(rest, path)):
        if path_name and any(diff.name == path for diff in diffs):
            del rest[path_name]
        parts += diffs
    return parts + [Part("field", name, _spell(value)) for name, value in rest.items()]


def lay_out_edit(asked: dict[str, Any], edited: dict[str, Any]) -> list[Part]:
    """A diff for each field that a person changed. `edited` is the whole new input, or only those fields."""
    return [
        Part("diff", name, hunks=_compare(_spell(asked.get(name, "")), _spell(value)))
        for name, value in edited.items()
        if value != asked.get(name)
    ]


def likeness(approval: ApprovalView, digest: str = "") -> str:
    """Return a key shared by requests that ask the same thing for the same reason, in any run.

    `digest` covers the content of a large call, which the view may lack.
    """
    # Cut or masked requests may differ in the hidden part, so they are never grouped.
    alone = approval.approval if approval.cut or approval.masked else None
    asked = (approval.tool, approval.class_, approval.reason, approval.input, approval.scopes, alone, digest)
    return hashlib.sha256(msgspec.json.encode((asked, approval.caveat), order="sorted")).hexdigest()


def _take_diffs(rest: dict[str, Any], path: str) -> Iterator[Part]:
    """Yield the arguments that can be shown as diffs, removing them from `rest`."""
    if path and (edit := _take_edit(rest, path)):
        yield edit
    for name, value in list(rest.items()):
        if isinstance(value, str) and name in _WHOLE_FILES and path:
            caption = f"{name}: the whole file" + ("" if value else " becomes empty")
            yield Part("diff", path, hunks=[("@", [caption]), *_compare("", rest.pop(name))])
        elif isinstance(value, str) and name in _PATCHES and value:
            yield Part("diff", path or name, hunks=_read_patch(rest.pop(name)))
        elif isinstance(value, list) and value and all(map(_edit_names, value)):
            for item in map(dict, rest.pop(name)):
                own = next((item.pop(key) for key in _PATHS if _text(item, key)), path)
                yield from filter(None, [_take_edit(item, own)])
                if item.get("type") == "diff":
                    del item["type"]
                yield from (Part("field", key, _spell(other)) for key, other in item.items())


def _edit_names(fields: object) -> tuple[str, str] | None:
    if isinstance(fields, dict):
        for old, new in _OLD_AND_NEW:
            if isinstance(fields.get(new), str) and isinstance(fields.get(old), str | None):
                return old, new
    return None


def _take_edit(fields: dict[str, Any], path: str) -> Part | None:
    if not (names := _edit_names(fields)):
        return None
    return Part("diff", path, hunks=_compare(fields.pop(names[0], None) or "", fields.pop(names[1])))


def _compare(old_text: str, new_text: str) -> list[Hunk]:
    old, new = _lines(old_text), _lines(new_text)
    if old and new and old_text.endswith("\n") != new_text.endswith("\n"):
        (old if old_text.endswith("\n") else new).append("")
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    before, after = old[:start], old[len(old) - end :]
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    hunks: list[Hunk] = [(" ", before)]
    if max(len(old), len(new)) > MATCHED_LINES_MAX:
        hunks += [("-", old), ("+", new)]
    else:
        for change, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
            was, will_be = old[old_from:old_to], new[new_from:new_to]
            hunks += [(" ", was)] if change == "equal" else [("-", was), ("+", will_be)]
    hunks.append((" ", after))
    return [hunk for hunk in hunks if hunk[1]]


def _read_patch(patch: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    lines = _lines(patch)
    # How many old and new lines remain in the current hunk. A file header can only come once both run out.
    old = new = 0
    for number, line in enumerate(lines):
        sign = _SIGNS.get(line[:1], "@")
        if counts := _HUNK_START.match(line):
            old, new = int(counts[1] or 1), int(counts[2] or 1)
        elif old <= 0 and new <= 0 and _heads_a_file(lines, number):
            sign = "@"
        elif sign != "@" or not line:
            old, new = old - (sign != "+"), new - (sign != "-")
        if not hunks or hunks[-1][0] != sign:
            hunks.append((sign, []))
        hunks[-1][1].append(line if sign == "@" else line[1:])
    return hunks


def _heads_a_file(lines: list[str], number: int) -> bool:
    """Whether the line is the `---` or `+++` of a file header.

    A removed line that begins with `-- ` looks the same, so both lines must come just before a hunk.
    """
    start = number - lines[number].startswith("+++ ")
    return [line[:3] for line in lines[max(start, 0) : start + 3]] in (
        ["---", "+++", "@@ "],
        ["---", "+++", "@@"],
    )


def _shared(old: list[str], new: list[str]) -> int:
    differing = (n for n, (was, will_be) in enumerate(zip(old, new, strict=False)) if was != will_be)
    return next(differing, min(len(old), len(new)))


def _lines(text: str) -> list[str]:
    """Split at LF only: any other separator stays in its line, where it is made visible."""
    return text.removesuffix("\n").split("\n") if text else []


def _text(fields: dict[str, Any], name: str) -> bool:
    return isinstance(fields.get(name), str) and bool(fields[name])


def _spell(value: object) -> str:
    return (
        value
        if isinstance(value, str)
        else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    )
