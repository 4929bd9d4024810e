"""Statements over the closed approvals in the index, which spare the daemon decoding each of them."""

import re

import msgspec

from relay.core.listing import ApprovalQuery, Outcome
from relay.core.matching import Owners
from relay.journal.listing import Statement, globs

_CLOSED = "+state IN ('settled', 'abandoned')"
_HOW = "json_extract(body, '$.decision.how')"
# Looking for bytes is several times faster than parsing, and may only let too many rows through.
_MAY_HAVE: dict[Outcome, str] = {
    "allowed": "1",
    "denied": """(instr(body, '"allow":false') OR instr(body, '"allowed":false'))""",
    "rule": """instr(body, '"how":"rule"')""",
    "grant": "granted",
    "unanswered": f"coalesce({_HOW}, 'expired') = 'expired'",
}
# A call that is set aside has its text in the journal. The goal and the labels are the run's.
_MAY_HOLD = """(body LIKE ? OR instr(body, '"stored":')
    OR EXISTS (SELECT 1 FROM runs WHERE id = run AND runs.body LIKE ?))"""
_OWNED = """EXISTS (SELECT 1 FROM runs, json_each(?) AS pattern
    WHERE runs.id = approvals.run AND runs.number <= approvals.number
        AND json_extract(runs.body, '$.owner') GLOB pattern.value)"""
# Numbers rise with time, but for imports, so this ends a scan at the start of a period.
_AFTER_LAST_BEFORE = """number > coalesce((SELECT number FROM approvals
    WHERE json_extract(body, '$.at') < ? AND json_extract(body, '$.history') IS NULL
    ORDER BY number DESC LIMIT 1), 0)"""


def page(query: ApprovalQuery, before: int, limit: int, owners: Owners) -> Statement:
    """Newest first."""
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
        # JSON leaves ASCII letters and digits as they are, and LIKE ignores their case.
        if clue := max(re.findall("[a-z0-9]+", term), key=len, default=""):
            conditions.append((_MAY_HOLD, [f"%{clue}%"] * 2))
    where, values = _all_of(conditions, owners)
    return f"SELECT body FROM approvals WHERE {where} ORDER BY number DESC LIMIT ?", [*values, limit]


def rule_tally(since: str, held: list[int], owners: Owners) -> Statement:
    """Each rule's name and verdict with their count, less the approvals that are `held` in memory."""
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
