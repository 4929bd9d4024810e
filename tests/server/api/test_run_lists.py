"""Filters, order and totals of /v1/runs, for runs in memory and in the index alike."""

import json
import signal
from contextlib import closing

from bench import history
from relay.journal.listing import FEW
from relay.units import now
from tests.support import Daemon, ask, line, until

PRICE = '[price]\nmodel = "priced"\ninput = {}\noutput = 0\n'


def spend(tokens, **fields):
    return line(type="relay.usage", input_tokens=tokens, output_tokens=1, **fields)


def prompt(text):
    return line(type="relay.prompt", text=text)


def end(outcome="success"):
    return line(type="relay.run_ended", outcome=outcome)


def ids(daemon, **query):
    """Read two at a time, so that every cursor is tried."""
    found, page = [], {"cursor": ""}
    while page["cursor"] is not None:
        page = daemon.get("/v1/runs", limit=2, cursor=page["cursor"], **query)
        found += [run["run"] for run in page["runs"]]
    return " ".join(found)


def test_runs_are_filtered_sorted_and_added_up_wherever_they_are(start_daemon, tmp_path):
    (config := tmp_path / "relay.toml").write_text(PRICE.format(1e6))
    daemon = start_daemon("--config", config)
    dear = daemon.publisher("dear", **{"label.team": "billing"})
    dear.publish(prompt("Fix the invoices"), prompt("Now the  GRÖSSE"), spend(10, usd=250), end())
    daemon.publisher("guess", **{"label.team": "billing-eu"}).publish(
        spend(30, model="priced"), end("crashed")
    )
    daemon.publisher("free").publish(spend(500, partial=True), end("cancelled"))
    daemon.publisher("tie").publish(end())
    since = now()
    daemon.publisher("asks").publish(spend(20, usd=1), ask("a"))
    daemon.publisher("busy").publish(prompt("invoices: fix them"))
    dear.publish(spend(0))
    expected = [
        ({}, "busy asks tie free guess dear"),
        ({"sort": "usd"}, "dear guess asks busy tie free"),
        ({"sort": "tokens"}, "free guess asks dear busy tie"),
        ({"sort": "last_at"}, "dear busy asks tie free guess"),
        ({"sort": "attention"}, "asks busy tie free guess dear"),
        ({"failed": 1}, "guess"),
        ({"cancelled": 1}, "free"),
        ({"failed": 0, "cancelled": 0, "state": "ended"}, "tie dear"),
        ({"needs": "any"}, "asks"),
        ({"idle": 1}, ""),
        ({"since": since}, "busy asks dear"),
        ({"label.team": "billing"}, "dear"),
        ({"search": "FIX invoices"}, "busy dear"),
        ({"search": '"fix the" team=billing'}, "dear"),
        ({"search": "“the grösse”"}, "dear"),
        ({"search": "crashed"}, "guess"),
        ({"search": "%"}, ""),
    ]
    totals = {"runs": 6, "input_tokens": 560, "output_tokens": 5, "usd": 281}
    totals |= {"estimated_runs": 1, "partial_runs": 1, "unpriced_runs": 1}
    for _ in ("just published", "from the index"):
        assert [(query, ids(daemon, **query)) for query, _ in expected] == expected
        assert daemon.get("/v1/runs", totals=1, limit=1)["totals"] == totals
        assert daemon.get("/v1/runs", totals=1, search="team=billing")["totals"]["usd"] == 280
        daemon.restart()
    assert "totals" not in daemon.get("/v1/runs")

    config.write_text(PRICE.format(1e7))
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: ids(daemon, sort="usd").startswith("guess dear"))
    daemon.publisher("dear", "again").publish(prompt("more"), spend(1, usd=1))
    assert json.loads(daemon.cli("runs", "--totals", "--json").stdout)["usd"] == 552
    listed = daemon.cli("runs", "--failed", "--since", "1h", "--sort", "usd", "--search", "billing", "--json")
    assert [run["run"] for run in json.loads(listed.stdout)] == ["guess"]


def test_more_matches_than_are_looked_up_by_number_are_sorted_and_added_up_too(tmp_path):
    with closing(Daemon(tmp_path)) as daemon:
        history.build(daemon.data_dir, FEW + 50, lambda n: [spend(n % 1000, usd=1).encode(), end().encode()])
        daemon.start()
        for filters in ({}, {"search": "repo=invoice success", "label.repo": "invoice", "failed": 0}):
            first = daemon.get("/v1/runs", sort="tokens", totals=1, limit=1, **filters)
            rest = daemon.runs(sort="tokens", cursor=first["cursor"], limit=2, **filters)
            assert [run["run"] for run in first["runs"] + rest] == ["old1999", "old999", "old1998"]
            assert first["totals"]["runs"] == first["totals"]["usd"] == FEW + 50
        assert daemon.get("/v1/dashboard/labels") == ["repo=invoice"]
        assert sum(row[3] for row in daemon.get("/v1/dashboard/spending", by="model")) == FEW + 50


def test_a_parameter_that_cannot_be_meant_is_refused_by_name(daemon):
    for query in ("sort=cost", "since=yesterday", "failed=yes", "cursor=x_1&sort=usd", "totals=2"):
        status, _, body = daemon.request(f"/v1/runs?{query}")
        assert status == 400 and body.startswith(query.partition("=")[0].encode())
    assert daemon.request("/v1/runs?since=2026-12-24T22:00+01:00")[0] == 200
