import socket

import pytest

from tests.support import ask, line


def pages(daemon, route, **query):
    found, page = [], {"cursor": None}
    while True:
        page = daemon.get(
            f"/v1/{route}", limit=3, **query, **({"cursor": page["cursor"]} if page["cursor"] else {})
        )
        found += page[route]
        if not page["cursor"]:
            return found


def test_lists_page_newest_first_across_memory_and_the_index(daemon):
    for n in range(10):
        ending = [line(type="relay.run_ended")] if n % 3 else []
        daemon.publisher(f"r{n}", **{"label.odd": n % 2}).publish(ask("a"), *ending)
        if n == 5:
            daemon.restart()

    def names(route, **query):
        return "".join(item["run"][1:] for item in pages(daemon, route, **query))

    assert names("runs") == names("approvals") == "9876543210"
    assert names("runs", state="waiting") == names("approvals", state="pending") == "9630"
    assert names("runs", state="ended") == names("approvals", state="abandoned") == "875421"
    assert names("runs", **{"label.odd": 1}) == "97531"
    assert names("runs", search="R4") == names("approvals", run="r4") == "4"
    assert (
        names("runs", state="other") == names("approvals", state="other") == names("approvals", run="'") == ""
    )


def test_a_run_has_the_promised_fields(daemon):
    daemon.publisher(**{"label.team": "a"}).publish(line(type="relay.usage", input_tokens=3, output_tokens=2))
    expected = {"run": "r1", "labels": {"team": "a"}, "state": "running", "connected": True, "outcome": None}
    expected |= {"events": 1, "input_tokens": 3, "output_tokens": 2, "usd": None}
    expected |= {"cache_read_tokens": 0, "cache_write_tokens": 0}
    assert expected.items() <= daemon.run("r1").items()
    assert daemon.get("/v1/runs")["head"] == 2


def test_head_has_the_headers_of_get_and_no_body(daemon):
    for path in ("/healthz", "/readyz", "/v1/runs", "/v1/approvals", "/v1/runs/none"):
        status, _, body = daemon.request(path)
        with socket.create_connection(("127.0.0.1", daemon.port)) as raw:
            raw.sendall(f"HEAD {path} HTTP/1.0\r\nHost: 127.0.0.1:{daemon.port}\r\n\r\n".encode())
            answer = raw.makefile("rb").read().decode()
        assert answer.startswith(f"HTTP/1.1 {status}") and answer.endswith("\r\n\r\n")
        assert f"Content-Length: {len(body)}\r\n" in answer


def test_a_wrong_request_gets_its_status(daemon):
    for path, status in {
        "/v1/runs/none": 404,
        "/v1/approvals/7": 404,
        "/none": 404,
        "/v1/runs?limit=x": 400,
        "/v1/runs?limit=0": 400,
        "/v1/runs?cursor=x": 400,
        "/v1/watch?after=-1": 400,
        "/v1/watch": 426,
    }.items():
        assert daemon.request(path)[0] == status, path
    assert daemon.request("/v1/runs", "DELETE")[0] == 405
    assert daemon.request("/v1/runs", "POST", body=b"{}")[0] == 400


@pytest.mark.parametrize("origin", ["https://example.org", "null", "http://127.0.0.1:1"])
def test_a_foreign_origin_is_refused(daemon, origin):
    for path in ("/v1/runs", "/v1/control", "/v1/watch", "/v1/publish"):
        assert daemon.request(path, headers={"Origin": origin})[0] == 403


def test_metrics_count_it_all(daemon):
    daemon.viewer()
    daemon.publisher().publish(line(type="turn_end"), line(type="made up"), "bad", ask("a1"), ask("a2"))
    daemon.decide(5)
    assert daemon.metric("relay_events_total", dialect="avatar", type="turn_end") == 1
    assert daemon.metric("relay_events_total", dialect="other", type="other") == 1
    assert daemon.metric("relay_events_total") == 4
    for name in ("rejected_total", "publishers", "viewers", "approvals_pending", "decisions_total"):
        assert daemon.metric(f"relay_{name}") == 1
    assert daemon.metric("relay_journal_commit_seconds_count") == 3


def test_the_cookies_of_other_services_are_no_obstacle_up_to_a_bound(daemon):
    assert daemon.request("/", headers={"Cookie": "a=" + "x" * 60_000})[0] == 200
    with socket.create_connection(("127.0.0.1", daemon.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\n" + b"Cookie: %b\r\n" % (b"x" * 43_700) * 3)
        assert raw.recv(12) == b"HTTP/1.1 431"
