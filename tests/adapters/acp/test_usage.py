import pytest

from tests.adapters.acp.support import CLAUDE
from tests.support import until

FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "usage_partial")
MODEL = {"models": {"currentModelId": "a-model"}}


def usage(input, output, read=0, written=0, **more):
    counts = {"inputTokens": input, "outputTokens": output, "cachedReadTokens": read}
    return {"usage": counts | {"cachedWriteTokens": written} | more}


def quota(input, output, **models):
    rows = [{"model": name, "token_count": counts["usage"]} for name, counts in models.items()]
    total = {"input_tokens": input, "output_tokens": output}
    return {"_meta": {"quota": {"token_count": total, "model_usage": rows}}}


CACHED = [usage(5, 20, 0, 40_000, totalTokens=40_025), usage(5, 50, 40_000, 100, totalTokens=40_155)]
# An agent's name, the results of its turns, and the right value of each of FIELDS.
TOTALS = [
    (None, CACHED, (80_110, 70, 40_000, 40_100, False)),
    (None, [usage(1200, 50, 200, totalTokens=1250)], (1200, 50, 200, 0, False)),
    (None, [usage(100, 20), {}], (100, 20, 0, 0, True)),
    (None, [usage(-5, "many")], (0, 0, 0, 0, False)),
    ("gemini-cli", [quota(12_000, 300)], (12_000, 300, 0, 0, False)),
    ("gemini-cli", [usage(1200, 50, 200, thoughtTokens=30, totalTokens=1280)], (1200, 80, 200, 0, False)),
    (
        CLAUDE,
        [usage(10, 1) | quota(10, 1, helper=usage(5, 1), **{"a-model": usage(10, 1)})],
        (15, 2, 0, 0, False),
    ),
    ("OpenCode", [usage(1000, 50, 200)] * 2, (2400, 100, 400, 0, True)),
    ("Copilot", [usage(2400, 100, 400), usage(3600, 150, 600)], (3600, 150, 600, 0, False)),
]


def test_each_agents_way_of_counting_gives_the_right_totals(daemon, converse):
    for number, (name, results, right) in enumerate(TOTALS):
        talk = converse(daemon, name, opened=MODEL, run=f"r{number}")
        for result in results:
            talk.end_turn(talk.prompt(), **result)
        run = talk.close()
        assert tuple(run[field] for field in FIELDS) == right, (name, results)
        assert run["model"] == ("a-model" if right[0] else "")


@pytest.mark.parametrize("limit", ["tokens = 20000", "usd = 5"])
def test_a_budget_counts_cached_tokens_and_the_cost_before_a_resume(start, converse, limit):
    daemon = start(f'[[budget]]\n{limit}\naction = "cancel"\n')
    for method, costs in (("session/new", (2.5, 4.0)), ("session/load", (1.5,))):
        talk = converse(daemon, method=method)
        turn = talk.prompt()
        for usd in costs:
            talk.update("usage_update", used=9000, size=200_000, cost={"amount": usd, "currency": "USD"})
        if method == "session/new":
            talk.end_turn(turn)
            assert (talk.close()["usd"], talk.agent.unread()) == (4.0, [])
    talk.end_turn(turn, **CACHED[0])
    # The run is cancelled. So is a turn that the editor then starts.
    run = talk.run_with(outcome="cancelled", failed=False)
    assert (run["usd"], run["input_tokens"]) == (5.5, 40_005)
    talk.agent.unread(), talk.prompt()
    assert until(talk.agent.unread)[0]["method"] == "session/cancel"
