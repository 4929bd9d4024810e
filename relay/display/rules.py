"""Describes a rule, given as the keys of its `[[rule]]` table, for the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from relay.core.matching import Owners, listed
from relay.views import Coverage


def describe(rule: Mapping[str, Any], owners: Owners = None) -> str:
    return f"{rule.get('action')} {calls_of(rule)}, for {runs_of(rule, owners)}"


def calls_of(rule: Mapping[str, Any]) -> str:
    """Say which calls the rule matches, such as `Bash: git status …, git diff …`."""
    # The ellipsis shows that more words may follow, which they may unless the rule is exact.
    commands = [command + ("" if rule.get("exact") else " …") for command in listed(rule.get("command"))]
    kinds = " of class ".join(_any_of(rule[key]) for key in ("tool", "class") if key in rule)
    details = [
        ", ".join(commands),
        *(f"{key} {_any_of(rule[key])}" for key in ("path", "host") if key in rule),
    ]
    words = ": ".join(filter(None, (kinds, "; ".join(filter(None, details)))))
    return (words or "any call") + (" (also in chains)" if rule.get("chains") else "")


def runs_of(rule: Mapping[str, Any], owners: Owners = None) -> str:
    """Say which runs the rule is for, such as `token ci, project=shop`.

    `owners` is the limit on the token that added the rule, which applies to the rule too.
    """
    conditions = [f"{key} {_any_of(rule[key])}" for key in ("run", "token") if key in rule]
    conditions += [f"{key}={_any_of(value)}" for key, value in rule.get("labels", {}).items()]
    if owners is None:
        return ", ".join(conditions) or "every run"
    within = f"the runs of {' or '.join(owners)}"
    return f"{', '.join(conditions)}, among {within}" if conditions else within


def coverage_of(past: Coverage) -> str:
    if not past.requests:
        return "It would have covered no other request so far."
    counts = {"denied or edited by a person": past.denied, "waiting now": past.waiting}
    among = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    requests = f"{past.requests:,} request{'s' * (past.requests > 1)}"
    return f"It would have covered {requests} so far{f' ({among})' if among else ''}."


def _any_of(patterns: str | list[str]) -> str:
    return " or ".join(listed(patterns))
