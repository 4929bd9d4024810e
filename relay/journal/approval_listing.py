"""SQL that lists and counts closed approvals in the index, so that the daemon need not decode them all."""

import re

import msgspec

from relay.core.listing import ApprovalQuery, Outcome
from relay.core.matching import Owners
from relay.journal.listing import Statement, globs

_CLOSED = "+state IN ('settled', 'abandoned')"
_HOW = "json_extract(body, '$.decision.how')"
# Rough filters by outcome. A substring search is several times faster than parsing the JSON. It may pass rows
# that do not match, but never drops one that does.
_MAY_HAVE: dict[Outcome, str] = {
    "allowed": "1",
    "denied": """(instr(body, '"allow":false') OR instr(body, '"allowed":false'))""",
    "rule": """instr(body, '"how":"rule"')""",
    "grant": "granted",
    "unanswered": f"coalesce({_HOW}, 'expired') = 'expired'",
}
# Whether an approval may contain a search term. A large call always passes, since its text is only in the
# journal. The run's row is searched too, for the goal and the labels.
_MAY_HOLD = """(body LIKE ? OR instr(body, '"stored":')
    OR EXISTS (SELECT 1 FROM runs WHERE id = run AND runs.body LIKE ?))"""
_OWNED = """EXISTS (SELECT 1 FROM runs, json_each(?) AS pattern
    WHERE runs.id = approvals.run AND runs.number <= approvals.number
        AND json_extract(runs.body, '$.owner') GLOB pattern.value)"""
# Approval numbers rise with time, except for imports, so a scan can stop at the last one before the period.
_AFTER_LAST_BEFORE = """number > coalesce((SELECT number FROM approvals
    WHERE json_extract(body, '$.at') < ? AND json_extract(body, '$.history') IS NULL
    ORDER BY number DESC LIMIT 1), 0)"""


def page(query: ApprovalQuery, before: int, limit: int, owners: Owners) -> Statement:
    """Select one page of closed approvals, newest first."""
    conditions: list[Statement] = [("number < ?", [before]), (_CLOSED, [])]
    if query.run is not None:
        conditions.append(("run = ?", [query.run]))
    if query.state is not None:
        conditions.append(("state = ?", [query.state]))
    if not query.grants:
        conditions.append(("NOT granted", []))
    if not query.ruled:
        conditions.append((f"{_HOW} IS NOT 'rule'", []))
    if query.since:
        conditions.append((_AFTER_LAST_BEFORE, [query.since]))
    if query.outcome:
        conditions.append((_MAY_HAVE[query.outcome], []))
    for term in query.terms:
        # JSON does not escape ASCII letters and digits, and LIKE ignores their case.
        if clue := max(re.findall("[a-z0-9]+", term), key=len, default=""):
            conditions.append((_MAY_HOLD, [f"%{clue}%"] * 2))
    where, values = _all_of(conditions, owners)
    return f"SELECT body FROM approvals WHERE {where} ORDER BY number DESC LIMIT ?", [*values, limit]


def rule_tally(since: str, held: list[int], owners: Owners) -> Statement:
    """Count decisions by rule name and verdict, skipping the approvals that are `held` in memory."""
    conditions: list[Statement] = [
        (_AFTER_LAST_BEFORE, [since]),
        (f"{_CLOSED} AND {_HOW} = 'rule' AND json_extract(body, '$.at') >= ?", [since]),
        ("+number NOT IN (SELECT value FROM json_each(?))", [msgspec.json.encode(held).decode()]),
    ]
    where, values = _all_of(conditions, owners)
    verdict = "json_extract(body, '$.decision.rule', '$.decision.allow')"
    counted = f"SELECT {verdict} AS verdict, count(*) AS calls FROM approvals WHERE {where} GROUP BY 1"
    return f"SELECT printf('[%s,%d]', verdict, calls) AS body FROM ({counted})", values


def _all_of(conditions: list[Statement], owners: Owners) -> Statement:
    if owners is not None:
        conditions = [*conditions, (_OWNED, [globs(owners)])]
    return " AND ".join(text for text, _ in conditions), [one for _, values in conditions for one in values]
