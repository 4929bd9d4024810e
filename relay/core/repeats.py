"""Scope `run` where the harness does not offer it: the relay itself allows identical repeats of a call."""

import hashlib

import msgspec

from relay.core.model import Approval, Repeat, Run
from relay.dialects.facts import PLAN, Asked

# Beyond this many, a run's oldest allow is forgotten, and that call must be asked for again.
REPEATS_MAX = 200
# The rule name in the decision that allows a repeat.
RULE_NAME = "for this run"
COVERS = "this exact call, with the same tool and input, until the run ends"

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def fingerprint(call: Asked) -> str:
    """Return a hash of the call's tool and input, or "" if the relay never allows its repeats.

    Calls whose input is missing, cut or masked can look alike and still differ. A harness that offers the
    scope `run` handles repeats itself.
    """
    if call.stored:
        return call.stored.fingerprint
    if call.questions or call.category == PLAN or "run" in call.scopes:
        return ""
    if not call.input or call.cut or call.masked:
        return ""
    return hashlib.sha256(_encode_sorted((call.tool, call.input))).hexdigest()[:32]


def allow(run: Run, approval: Approval) -> None:
    made = approval.decision
    assert made is not None
    run.repeats.pop(approval.fingerprint, None)
    run.repeats[approval.fingerprint] = Repeat(approval.number, made.at, made.by)
    if len(run.repeats) > REPEATS_MAX:
        del run.repeats[next(iter(run.repeats))]
