"""Finds and edits the relay's hooks among all the hooks in an agent's settings.

Each event has a list. An entry in it is a handler, or a group with its handlers under `hooks`.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from relay.adapters.setup.settings_file import SettingsFile

_CALLS_RELAY = re.compile(r"""(?:^|[\s/'"])relay['"]?\s+hook\s""")


@dataclass(frozen=True)
class Hook:
    event: str
    # The index of its entry, and its index within that entry if the entry is a group.
    entry: int
    within: int | None
    command: str
    # The arguments after `relay hook`. None if the command does more than that, and so must be left alone.
    arguments: list[str] | None


def hooks_in(file: SettingsFile) -> list[Hook]:
    """List the hooks that call the relay, whether `relay connect` or a person wrote them."""
    events = file.get("hooks")
    if events is not None and not isinstance(events, dict):
        raise file.broken("its hooks are not an object")
    return [
        Hook(event, index, within, command, _arguments(command))
        for event, entries in (events or {}).items()
        for index, entry in enumerate(entries if isinstance(entries, list) else [])
        for within, command in commands_of(entry)
        if _CALLS_RELAY.search(command)
    ]


def set_hooks(file: SettingsFile, wanted: dict[str, list[Any]]) -> None:
    """Make the relay's hooks exactly `wanted`, and leave all other hooks as they are."""
    had = {hook.event for hook in hooks_in(file) if hook.arguments is not None}
    if wanted and file.get("hooks") is None:
        _put(file, [], "hooks", {})
    for event in [*wanted, *sorted(had - wanted.keys())]:
        _set_event(file, event, wanted.get(event, []))
    if had and not file.get("hooks"):
        file.json.remove(["hooks"])


def _set_event(file: SettingsFile, event: str, wanted: list[Any]) -> None:
    if file.get("hooks", event) is None:
        _put(file, ["hooks"], event, [])
    if not isinstance(entries := file.get("hooks", event), list):
        raise file.broken(f"its hooks.{event} is not a list")
    own = [hook for hook in hooks_in(file) if hook.event == event and hook.arguments is not None]
    whole: list[int] = []
    for hook in reversed(own):
        group = entries[hook.entry].get("hooks", [hook])
        if len(group) > sum(other.entry == hook.entry for other in own):
            file.json.remove(["hooks", event, hook.entry, "hooks", hook.within or 0])
        elif hook.entry not in whole:
            whole.insert(0, hook.entry)
    # Replace entries in place, since Codex ties its trust in each hook to the hook's index.
    for index, entry in zip(whole, wanted, strict=False):
        if entries[index] != entry:
            file.json.replace(["hooks", event, index], entry)
    for index in reversed(whole[len(wanted) :]):
        file.json.remove(["hooks", event, index])
    for entry in wanted[len(whole) :]:
        file.json.add(["hooks", event], entry)
    if not file.get("hooks", event):
        file.json.remove(["hooks", event])


def _put(file: SettingsFile, place: list[str], key: str, value: object) -> None:
    if key in file.get(*place):
        file.json.replace([*place, key], value)
    else:
        file.json.add(place, value, key)


def commands_of(entry: object) -> Iterator[tuple[int | None, str]]:
    group = entry.get("hooks") if isinstance(entry, dict) else None
    handlers: list[tuple[int | None, Any]] = (
        list(enumerate(group)) if isinstance(group, list) else [(None, entry)]
    )
    for within, handler in handlers:
        if isinstance(handler, dict) and isinstance(
            command := handler.get("command") or handler.get("bash"), str
        ):
            yield within, command


def _arguments(command: str) -> list[str] | None:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return None
    if "hook" not in words or "\n" in command or any(word and not word.strip("();<>|&") for word in words):
        return None
    at = words.index("hook")
    return words[at + 1 :] if at and words[at - 1].rpartition("/")[2] == "relay" else None
