"""Breaks a run's tokens and cost down by hour and by model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from relay.core.model import HourMark, Run
from relay.core.prices import Cost, Price, cost_of
from relay.core.usage import NOTHING, Consumption

HOURS_MAX = 100
# An instant begins with its hour in UTC, such as `2026-03-02T09`.
HOUR = slice(13)


class Share(NamedTuple):
    hour: str
    model: str
    tokens: float
    usd: float


def begin_hour(run: Run, at: str) -> None:
    """Note the run's totals before its first event of an hour."""
    run.hour = at[HOUR]
    mark = HourMark(run.hour, run.usage.tokens, run.usage.usd or 0)
    if run.hours and (run.hours[-1].tokens, run.hours[-1].usd) == (mark.tokens, mark.usd):
        run.hours.pop()
    run.hours.append(mark)
    if len(run.hours) > HOURS_MAX:
        # The two oldest hours become one.
        del run.hours[1]


def shares_of(run: Run, cost: Cost, prices: Sequence[Price]) -> list[Share]:
    """Split the run's totals by hour and model. Each hour is assumed to have the same mix of models."""
    tokens, usd = run.usage.tokens, cost.usd or 0
    if not (tokens or usd):
        return []
    last = HourMark(run.last_at[HOUR], tokens, run.usage.usd or 0)
    marks = [HourMark(run.hours[0].hour if run.hours else last.hour, 0, 0), *run.hours[1:], last]
    spans = list(pairwise(marks))
    hourly_tokens = _fractions([after.tokens - before.tokens for before, after in spans])
    hourly_usd = _fractions([after.usd - before.usd for before, after in spans])
    # Spread the cost like the tokens, since a log may state its cost only days after the work, on exit.
    if tokens and (cost.estimated or run.log):
        hourly_usd = hourly_tokens
    return [
        Share(mark.hour, model, tokens * of_tokens * model_tokens, usd * of_usd * model_usd)
        for model, model_tokens, model_usd in _models(run, prices)
        for (mark, _), of_tokens, of_usd in zip(spans, hourly_tokens, hourly_usd, strict=True)
        if of_tokens or of_usd
    ]


def _models(run: Run, prices: Sequence[Price]) -> list[tuple[str, float, float]]:
    """Return each model with its fraction of the tokens and its fraction of the cost."""
    models = {model: usage for model, usage in run.models.items() if usage.tokens}
    if len(models) < 2:
        return [(next(iter(models), run.model or run.labels.get("model", "")), 1, 1)]
    tokens = _fractions([usage.tokens for usage in models.values()])
    costs = [
        cost_of(run, Consumption(usage, {}, model, NOTHING), prices).usd or 0
        for model, usage in models.items()
    ]
    return list(zip(models, tokens, _fractions(costs) if any(costs) else tokens, strict=True))


def _fractions(amounts: Sequence[float]) -> list[float]:
    """Return each amount's share of the sum. A negative amount is a harness's correction, and gets 0."""
    whole = sum(amount for amount in amounts if amount > 0)
    return [amount / whole if amount > 0 else 0 for amount in amounts]
