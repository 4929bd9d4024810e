"""List prices come from a library's table, so these use models whose prices are settled history."""

import subprocess
import sys

import pytest

from relay.core import commands
from relay.core.budgets import Accounts, Budget
from relay.core.prices import Cost, Price
from tests.core.test_machine import machine
from tests.support import line

MILLION = 1_000_000
SONNET = "claude-sonnet-4-5"


def run_with(*lines, day="2026-03-02", dialect="", labels=None):
    core = machine()
    core.apply(
        commands.Publish(
            f"{day}T09:00:00.000000Z", "r", "s", [one.encode() for one in lines], dialect=dialect
        )
    )
    core.entities.runs["r"].labels = labels or {}
    return core.entities.runs["r"]


def used(model, **fields):
    return line(type="relay.usage", model=model, **{"input_tokens": MILLION} | fields)


@pytest.mark.parametrize("model", [SONNET, f"anthropic/{SONNET}", "Claude-Sonnet-4-5-20250929"])
def test_a_sum_of_calls_is_priced_at_the_base_tier_with_its_cache(model):
    tokens = {"input_tokens": 3 * MILLION, "cache_read_tokens": MILLION, "cache_write_tokens": MILLION}
    run = run_with(used(model, **tokens, output_tokens=MILLION))
    assert Accounts().cost(run) == Cost(3 + 0.3 + 3.75 + 15, estimated=True)


def test_a_run_has_the_prices_of_its_day():
    assert [Accounts().cost(run_with(used("o3"), day=day)).usd for day in ("2025-05-01", "2025-07-01")] == [
        10,
        2,
    ]


def test_a_setting_beats_the_list_and_the_harness_beats_both():
    accounts = Accounts(prices=[Price(model="claude-*", input=1, output=1)])
    assert accounts.cost(run_with(used(SONNET), used("o3"))) == Cost(1 + 2, estimated=True)
    assert accounts.cost(run_with(used(SONNET, usd=0.5))) == Cost(0.5)
    assert Accounts(prices=[Price(model="*", input=1, output=1)]).cost(run_with(used(None))) == Cost(None)


def test_tokens_without_a_price_make_the_cost_a_lower_bound():
    for model in ("home-made", None):
        assert Accounts().cost(run_with(used(model))) == Cost(None)
        assert Accounts().cost(run_with(used(model), used(SONNET))) == Cost(3, estimated=True, partial=True)


def test_a_label_names_the_model_where_the_harness_does_not():
    assert Accounts().cost(run_with(used(None), labels={"model": SONNET})).usd == 3


def test_what_a_log_holds_past_its_last_total_is_estimated():
    def message(id):
        body = {"id": id, "model": SONNET, "usage": {"input_tokens": MILLION}}
        return line(type="assistant", sessionId="s", message=body)

    total = line(
        type="cost-state", sessionId="s", totalCostUSD=5, modelUsage={SONNET: {"inputTokens": MILLION}}
    )
    assert Accounts().cost(run_with(message("a"), total, dialect="claude-code-log")) == Cost(5)
    run = run_with(message("a"), total, message("b"), dialect="claude-code-log")
    assert Accounts().cost(run) == Cost(8, estimated=True)
    assert Accounts(prices=[Price(dialect="claude-code", input=1, output=1)]).cost(run).usd == 6


def test_a_budget_in_usd_holds_for_a_harness_that_reports_only_tokens():
    accounts = Accounts([Budget(usd=2.5)])
    states = [accounts.spending(run_with(used(model))).state for model in ("o3", SONNET, "home-made")]
    assert states == ["within", "exceeded", "unmetered"]


def test_the_table_is_not_loaded_until_a_model_is_met():
    code = "import sys, relay.server.daemon, relay.cli; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
