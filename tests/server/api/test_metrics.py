import subprocess
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from relay import __version__
from relay.server.auth.tokens import TokenFile
from tests.server.support import bearer, fetch, issue, stalled_viewer
from tests.support import ROOT, Publisher, ask, free_port, line, needs, sample, until


def families(daemon):
    return list(text_string_to_metric_families(daemon.request("/metrics")[2].decode()))


def series(daemon):
    return {(s.name, tuple(s.labels.items())) for family in families(daemon) for s in family.samples}


@needs("promtool")
def test_metrics_pass_promtool_and_are_all_documented(daemon):
    daemon.publisher().publish(*sample("avatar/04-approval-allowed-then-denied.jsonl"), "not json")
    text = daemon.request("/metrics")[2]
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert check.returncode == 0, check.stderr
    page = (ROOT / "docs/reference/metrics.md").read_text()
    assert [f.name for f in families(daemon) if f.name.startswith("relay_") and f.name not in page] == []


def test_no_publisher_can_add_a_series(daemon):
    def publish(numbers):
        for n in numbers:
            url = f"{daemon.url}/v1/publish?run=r{n}&stream=s{n}&label.k{n}=v{n}"
            with closing(Publisher(url)) as publisher:
                made_up = [line(type=f"{prefix}t{n}-{m}") for m in range(20) for prefix in ("", "relay.")]
                asked = line(type="relay.approval_requested", id=f"a{n}", tool=f"tool{n}", input={})
                publisher.publish(*made_up, asked, line(type="relay.run_ended", outcome=f"o{n}"), f"bad{n}")

    before = series(daemon)
    publish(range(250))
    assert daemon.metric("relay_events_total", dialect="other") >= 5000
    assert series(daemon) == before


def test_metrics_follow_an_approval_from_request_to_delivery(daemon):
    def gauges():
        names = ("approvals_pending", "approval_oldest_pending_seconds")
        names += ("decisions_undelivered", "decision_oldest_undelivered_seconds")
        return [daemon.metric(f"relay_{name}") > 0 for name in names]

    agent = daemon.publisher()
    agent.publish(ask("a1"))
    assert gauges() == [True, True, False, False]
    daemon.restart()
    assert gauges() == [True, True, False, False]
    daemon.decide(daemon.approvals()[0]["approval"], allow=False)
    assert gauges() == [False, False, True, True]
    assert daemon.metric("relay_decisions_total", how="person", allow="false") == 1
    assert daemon.metric("relay_approval_wait_seconds_count") == 1
    assert daemon.metric("relay_approval_wait_seconds_sum") > 0
    daemon.publisher().publish(line(type="relay.approval_settled", id="a1", allowed=False))
    assert gauges() == [False] * 4


def test_ingest_and_spending_are_counted_once_and_not_again_after_a_restart(daemon):
    usage = line(type="relay.usage", input_tokens=1200, output_tokens=80, usd=0.25)
    daemon.publisher().publish(usage, usage, "{")
    expected = {
        "relay_events_total": 2,
        "relay_rejected_total": 1,
        "relay_model_tokens_total": 2560,
        "relay_model_cost_usd_total": 0.5,
    }
    assert {name: daemon.metric(name) for name in expected} == expected
    assert daemon.metric("relay_model_tokens_total", kind="output") == 160
    assert daemon.metric("relay_journal_head_seq") == 4
    size = sum(file.stat().st_size for file in daemon.journal_dir.iterdir())
    assert (
        0
        < daemon.metric("relay_journal_written_bytes_total")
        < daemon.metric("relay_journal_size_bytes")
        == size
    )
    assert 0 < daemon.metric("relay_disk_free_bytes") <= daemon.metric("relay_disk_size_bytes")
    assert daemon.metric("relay_build_info", version=__version__) == 1
    assert daemon.metric("process_resident_memory_bytes") > 0
    until(lambda: daemon.metric("relay_event_loop_lag_seconds_count"))
    daemon.restart(without_index=True)
    daemon.publisher().publish(line(type="relay.usage", input_tokens=1, output_tokens=0))
    assert [daemon.metric(name) for name in expected] == [1, 0, 1, 0]


def test_lag_is_that_of_the_slowest_viewer(daemon):
    daemon.viewer(run="another")
    daemon.publisher().publish(*[line(type="x", text="x" * 100_000)] * 100)
    until(lambda: daemon.metric("relay_viewer_lag_records") == 0)
    with stalled_viewer(daemon.port):
        assert 0 < daemon.metric("relay_viewer_lag_records") <= 101
    until(lambda: daemon.metric("relay_viewer_lag_records") == 0)


def test_damage_that_a_read_meets_is_counted(daemon):
    publisher = daemon.publisher()
    for text in ("first", "second", "third"):
        publisher.publish(line(type="x", text=text))
    daemon.stop()
    [segment] = daemon.journal_dir.glob("*.jsonl")
    segment.write_bytes(segment.read_bytes().replace(b"second", b"edited"))
    daemon.start().records()
    assert daemon.metric("relay_journal_damage_total") == 1


def test_refusals_are_counted_by_reason_and_expiry_is_foreseen(start_daemon):
    daemon = start_daemon(auth=True)
    assert daemon.metric("relay_auth_next_expiry_seconds") == float("inf")
    agent = issue(daemon, "publish", lifetime=7200)
    for headers in ({}, bearer("wrong"), bearer("wrong"), bearer(agent), {"Origin": "null"}):
        daemon.request("/v1/runs", headers=headers)
    expected = {"missing": 1, "unknown": 2, "role": 1, "origin": 1, "revoked": 0}
    assert {r: daemon.metric("relay_auth_refusals_total", reason=r) for r in expected} == expected
    TokenFile(daemon.data_dir).rotate("agent", overlap=600)
    until(lambda: daemon.metric("relay_auth_tokens", role="publish") == 2)
    assert daemon.metric("relay_auth_next_expiry_seconds") == pytest.approx(7200, abs=200)


def test_metrics_on_their_own_address_leave_the_main_one_and_bring_only_health(start_daemon):
    apart = f"127.0.0.1:{free_port()}"
    daemon = start_daemon("--metrics-listen", apart)
    assert "relay_ready 1.0" in fetch(f"http://{apart}/metrics")[1]
    statuses = [fetch(f"http://{apart}{path}")[0] for path in ("/healthz", "/readyz", "/v1/runs", "/")]
    assert statuses == [200, 200, 404, 404]
    assert daemon.request("/metrics")[0] == 404
