"""Adds what a harness reports to its run's usage, so that nothing counts twice."""

from msgspec.structs import astuple

from relay.core.activity import WORDS
from relay.core.model import Run
from relay.core.usage import NOTHING, Meter
from relay.dialects import facts
from relay.dialects.facts import Usage

METERS_MAX = 1000
COUNTERS_MAX = 200
MODELS_MAX = 32


def spend(run: Run, usage: Usage, model: str, partial: bool) -> None:
    run.usage = run.usage.plus(usage)
    run.usage_partial |= partial
    run.usage_live |= not run.history
    if model and usage != NOTHING:
        run.model = model = model[WORDS]
        if model in run.models or len(run.models) < MODELS_MAX:
            run.models[model] = run.models.get(model, NOTHING).plus(usage)


def count(run: Run, fact: facts.Counted) -> None:
    if fact.from_start and not (run.history or run.usage_live):
        run.usage, run.models, run.counters, run.usage_partial = NOTHING, {}, {}, False
    key = fact.key[WORDS]
    before = run.counters.pop(key, NOTHING)
    # Reports may come late or twice, so no count ever falls.
    pairs = zip(astuple(before), astuple(fact.usage), strict=True)
    run.counters[key] = now = Usage(*(old if new is None else max(old or 0, new) for old, new in pairs))
    spend(run, now.minus(before), fact.model, fact.partial)
    if len(run.counters) > COUNTERS_MAX:
        del run.counters[next(iter(run.counters))]


def meter(run: Run, fact: facts.Metered | facts.Attempted | facts.TaskStopped) -> None:
    task = fact.task[WORDS]
    meter = run.meters.pop(task, None) or Meter()
    before = meter.total
    over = False
    if isinstance(fact, facts.Metered):
        meter.read(fact.usage)
    elif isinstance(fact, facts.Attempted):
        meter.begin(fact.attempt[WORDS])
    elif fact.total:
        meter.correct(fact.total)
        over = not (fact.parked or fact.resumable)
    run.usage = run.usage.plus(meter.total.minus(before))
    if not over and (meter.attempt is not None or meter.total != NOTHING):
        run.meters[task] = meter
    if len(run.meters) > METERS_MAX:
        del run.meters[next(iter(run.meters))]
