from pytest import approx

from relay.core import spending, totals
from relay.core.model import Run
from relay.core.prices import Price, cost_of
from relay.dialects.facts import Usage

PRICES = [Price(model="big", input=9e6, output=0), Price(model="small", input=1e6, output=0)]


def shares(*reports):
    run = Run("r", 1, "", "2026-03-01T00", "2026-03-09T00", 1)
    for at, usage, model in reports:
        if at != run.hour:
            spending.begin_hour(run, at)
        totals.spend(run, usage, model, False)
    return spending.shares_of(run, cost_of(run, run.consumption(), PRICES), PRICES)


def test_what_was_reported_lies_in_the_hour_of_its_report():
    reports = [("T09", Usage(10, usd=3), "m"), ("T10", Usage(), ""), ("T11", Usage(30, usd=1), "m")]
    assert shares(*reports) == [("T09", "m", 10, 3), ("T11", "m", 30, 1)]


def test_an_estimate_is_shared_among_models_by_their_prices():
    found = shares(("T09", Usage(1), "big"), ("T09", Usage(1), "small"))
    assert found == [("T09", "big", 1, approx(9)), ("T09", "small", 1, approx(1))]


def test_a_long_run_keeps_a_bounded_number_of_hours_and_its_whole_total():
    found = shares(*((f"T{hour:03}", Usage(1, usd=2), "m") for hour in range(300)))
    assert len(found) == spending.HOURS_MAX and found[-1] == ("T299", "m", approx(1), approx(2))
    assert sum(share.usd for share in found) == approx(600)
