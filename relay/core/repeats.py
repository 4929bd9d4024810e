"""Scope `run` for a harness that has no scopes: the relay itself allows repeats of the very same call."""

import hashlib

import msgspec

from relay.core.model import Approval, Repeat, Run
from relay.dialects.facts import PLAN, Asked

# Past this number, a run's oldest is forgotten, and that call is asked for again.
REPEATS_MAX = 200
# What the decision of a repeat has in place of a rule's name.
RULE_NAME = "for this run"
COVERS = "this exact call, with the same tool and input, until the run ends"

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def fingerprint(call: Asked) -> str:
    """The same for calls with identical tool and input. Empty for one whose repeats the relay never allows.

    Calls whose input is missing, cut or masked look alike and may differ. A harness that offers scopes
    keeps them itself.
    """
    if call.stored:
        return call.stored.fingerprint
    if not call.input or call.cut or call.scopes or call.questions or call.category == PLAN or call.masked:
        return ""
    return hashlib.sha256(_encode_sorted((call.tool, call.input))).hexdigest()[:32]


def allow(run: Run, approval: Approval) -> None:
    made = approval.decision
    assert made is not None
    run.repeats.pop(approval.fingerprint, None)
    run.repeats[approval.fingerprint] = Repeat(approval.number, made.at, made.by)
    if len(run.repeats) > REPEATS_MAX:
        del run.repeats[next(iter(run.repeats))]
