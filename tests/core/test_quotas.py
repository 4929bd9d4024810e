import pytest

from relay.core.quotas import Quota, fitting_lines, limits_of
from relay.dialects.decoding import decode_lines
from relay.dialects.facts import Asked
from tests.support import ask, line


def settle(id, **fields):
    return line(type="relay.approval_settled", id=id, allowed=True, **fields)


def test_each_limit_comes_from_the_first_quota_that_names_the_token_and_sets_it():
    quotas = [Quota(token="web-*", runs=50), Quota(token=["db"], requests=2), Quota(runs=5, connections=9)]
    assert limits_of(quotas, "web-ci") == {"runs": 50, "connections": 9}
    assert limits_of(quotas, "db") == {"requests": 2, "runs": 5, "connections": 9}
    assert limits_of(quotas[:2], "other") == {}


@pytest.mark.parametrize(
    ("lines", "room", "count"),
    [
        (["{}", "oops", ask("a"), "{}"], 0, 2),
        ([ask("a"), "{}", ask("b")], 1, 2),
        ([ask("a"), settle("a"), ask("b")], 0, 2),
        ([ask("a"), settle("old")], 0, 2),
        ([ask("a"), settle("decided already")], 0, 0),
        ([ask("a"), ask("a", task="t"), settle("a", task="t")], 0, 0),
        ([ask("a"), ask("b"), line(type="relay.run_ended")], 0, 3),
        (["{}", settle("old")], -5, 2),
    ],
)
def test_lines_fit_as_far_as_the_requests_that_they_leave_waiting_do(lines, room, count):
    events = decode_lines([text.encode() for text in lines])
    assert fitting_lines(events, [Asked("old", "shell")], room) == count
