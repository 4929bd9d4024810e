"""A run's id and labels."""

import hashlib
import os
import re
from collections.abc import Mapping

from relay import wire
from relay.client.errors import RelayError


def new_id(prefix: str) -> str:
    return f"{id_prefix(prefix)}-{os.urandom(8).hex()}"


def as_run_id(name: str) -> str:
    """Turn a harness's session name into a run id. A name that is already a valid id is unchanged."""
    if wire.ID.fullmatch(name):
        return name
    return f"{id_prefix(name)}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def run_labels(harness: str, directory: str | None, given: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the host, project and harness labels, overridden by RELAY_LABELS and then by `given`."""
    labels = {"host": os.uname().nodename, "project": _project(directory), "harness": harness}
    return _fit(labels) | chosen_labels(given)


def chosen_labels(given: Mapping[str, str] | None) -> dict[str, str]:
    """Return the labels in RELAY_LABELS, overridden by `given`."""
    labels = _parse(os.environ.get("RELAY_LABELS", "")) | dict(given or {})
    for key in labels:
        if not wire.LABEL_KEY.fullmatch(key):
            raise RelayError(f"the label {key[:128]!r} is not {wire.LABEL_KEY_RULE}")
    return _fit(labels)


def _fit(labels: dict[str, str]) -> dict[str, str]:
    return {
        key: str(value)[: wire.LABEL_CHARS_MAX].encode(errors="replace").decode()
        for key, value in labels.items()
    }


def _parse(text: str) -> dict[str, str]:
    labels = {}
    for pair in filter(str.strip, re.split(r"[,\n]", text)):
        key, equals, value = map(str.strip, pair.partition("="))
        if not (equals and wire.LABEL_KEY.fullmatch(key)):
            raise RelayError(f"RELAY_LABELS: {pair.strip()!r} is not KEY=VALUE: write team=core,env=ci")
        labels[key] = value
    return labels


def _project(directory: str | None) -> str:
    """Return the name of the git repository that contains the directory, or else the directory's name."""
    try:
        start = place = os.path.abspath(directory or ".")
    except OSError:
        return ""
    while (parent := os.path.dirname(place)) != place:
        if os.path.exists(os.path.join(place, ".git")):
            return os.path.basename(place)
        place = parent
    return os.path.basename(start) or start


def id_prefix(name: str) -> str:
    """Reduce a name to the characters that an id may have, leaving room for a suffix."""
    return re.sub(r"[^A-Za-z0-9._:-]+", "-", name)[:100]
