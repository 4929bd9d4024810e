"""Adds what a harness reports to its run's usage, so that nothing counts twice."""

from relay.core.activity import WORDS
from relay.core.log_totals import FileTotals, LogTotals, excess, greater
from relay.core.model import Run, Stream
from relay.core.usage import NOTHING, Meter
from relay.dialects import facts
from relay.dialects.facts import Usage

METERS_MAX = 1000
COUNTERS_MAX = 200
MODELS_MAX = 32


def spend(run: Run, usage: Usage, model: str, partial: bool) -> None:
    run.usage_partial |= partial
    _add(run, run.log.not_yet_counted(usage) if run.log else usage, model)


def _add(run: Run, usage: Usage, model: str) -> None:
    run.usage = run.usage.plus(usage)
    run.usage_live |= not run.history
    if model and usage != NOTHING:
        run.model = model = model[WORDS]
        if model in run.models or len(run.models) < MODELS_MAX:
            # A new dict, since a `Consumption` may hold the old one.
            run.models = run.models | {model: run.models.get(model, NOTHING).plus(usage)}


def count(run: Run, fact: facts.Counted) -> None:
    if fact.from_start and not (run.history or run.usage_live):
        run.usage, run.models, run.counters, run.usage_partial = NOTHING, {}, {}, False
    key = fact.key[WORDS]
    before = run.counters.pop(key, NOTHING)
    # Reports may come late or twice, so no count ever falls.
    run.counters[key] = now = greater(before, fact.usage)
    spend(run, now.minus(before), fact.model, fact.partial)
    if len(run.counters) > COUNTERS_MAX:
        del run.counters[next(iter(run.counters))]


def read_log(run: Run, stream: Stream, fact: facts.Logged, at: float) -> None:
    """Add one row of a log to the run's usage. `at` is the row's own time, or 0."""
    log = run.log = run.log or LogTotals()
    file = stream.log = stream.log or FileTotals()
    model = file.model
    match fact:
        case facts.LogContext():
            file.learn(fact, at)
            run.model = run.model or file.model
            # An incomplete log does not make the total partial if hooks have reported the usage live.
            run.usage_partial |= fact.partial and not (run.history and run.usage_live)
            return
        case facts.Itemized():
            model = fact.model or model
            log.add(file, fact.thread, file.new_in_item(fact, at))
        case facts.Accrued():
            log.add(file, file.thread, file.new_in_reading(fact, at))
        case facts.Stated() if not file.forked:
            model = fact.model or model
            log.state(fact)
    if (missing := excess(log.total, run.usage)) != NOTHING:
        _add(run, missing, model)
        if not run.history:
            log.ahead = log.ahead.plus(missing)


def meter(run: Run, fact: facts.Billed | facts.Metered | facts.Attempted | facts.TaskStopped) -> None:
    task = fact.task[WORDS]
    meter = run.meters.pop(task, None) or Meter()
    before = meter.total
    over = False
    if isinstance(fact, facts.Metered):
        meter.read(fact.usage)
    elif isinstance(fact, facts.Billed):
        meter.bill(fact.usd)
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
