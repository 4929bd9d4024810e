import base64
import json
import re
import urllib.parse

import pytest

from relay.server.api.router import ROUTES
from relay.server.auth.tokens import TokenFile, view_only
from tests.server.support import NAMES, ROLES, bearer, handshake, issue, stalled_viewer, url_with
from tests.support import Daemon, Peer, Publisher, ask, line, relay, until

# Written out, so that a route cannot gain a role by a slip in the daemon's own table.
ALLOWED = {
    "/v1/publish": {"publish"},
    "/v1/publisher": {"publish"},
    "/v1/control": {"decide"},
}
READERS = {"view", "decide"}


def example_path(route):
    """Each named part of the pattern becomes 1."""
    return re.sub(r"\(\?P<\w+>[^)]*\)", "1", route.pattern).replace("\\", "")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("guarded"), auth=True).start()
    daemon.tokens = {role: issue(daemon, role) for role in ROLES}
    yield daemon
    daemon.close()
    assert "Traceback" not in daemon.log
    assert not any(token in daemon.log for token in daemon.tokens.values())


def status_of(daemon, route, headers):
    path = example_path(route)
    assert route.match(path) is not None
    return handshake(daemon, path, headers) if route.websocket else daemon.request(path, headers=headers)[0]


@pytest.mark.parametrize("route", [r for r in ROUTES if r.pattern.startswith("/v1/")], ids=example_path)
def test_each_route_admits_its_roles_and_no_others(guarded, route):
    for role, token in guarded.tokens.items():
        status = status_of(guarded, route, bearer(token))
        if role in ALLOWED.get(route.pattern, READERS):
            assert status in (101, 200, 400, 404), role
        else:
            assert status == 403, role
    assert status_of(guarded, route, {}) == 401
    assert status_of(guarded, route, bearer("relay_decide_" + "0" * 48)) == 401
    for token in guarded.tokens.values():
        assert status_of(guarded, route, bearer(token) | {"Origin": "https://elsewhere.example"}) == 403


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/metrics"])
def test_health_and_metrics_need_no_token(guarded, path):
    assert guarded.request(path)[0] == 200
    assert guarded.request(path, headers={"Origin": "https://elsewhere.example"})[0] == 403


def test_a_token_is_taken_as_bearer_or_basic_password_but_never_from_the_query(guarded):
    token = guarded.tokens["view"]
    basic = base64.b64encode(f"anyone:{token}".encode()).decode()
    for header in (f"Bearer {token}", f"bearer  {token} ", f"Basic {basic}"):
        status, _, body = guarded.request("/v1/whoami", headers={"Authorization": header})
        assert (status, json.loads(body)) == (200, {"name": "auditor", "role": "view"})
    assert guarded.request(f"/v1/whoami?token={token}&access_token={token}")[0] == 401


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Basic", "Basic !!!", "Basic /w==", "Digest x", "Bearer \xe9"]
)
def test_a_malformed_header_gets_401_without_a_password_prompt(guarded, header):
    status, headers, _ = guarded.request("/v1/runs", headers={"Authorization": header})
    assert (status, headers["WWW-Authenticate"]) == (401, 'Bearer realm="relay"')


def test_the_stored_hash_is_no_token(guarded):
    for entry in TokenFile(guarded.data_dir).entries():
        assert guarded.request("/v1/runs", headers=bearer(entry.key))[0] == 401


def test_a_browser_signs_in_by_subprotocol_and_the_token_is_not_echoed(guarded):
    token = guarded.tokens["decide"]
    assert urllib.parse.quote(token, safe="") == token
    origin = f"http://127.0.0.1:{guarded.port}"
    offer = {"subprotocols": ["relay.v1", f"relay.token.{token}"], "origin": origin}
    peer = guarded.peer("/v1/watch", options=offer)
    assert peer.socket.subprotocol == "relay.v1"
    assert token not in str(peer.socket.response.headers)
    assert handshake(guarded, "/v1/publish", **offer) == 403


def test_the_view_only_form_of_a_deciding_token_cannot_decide(guarded):
    headers = bearer(view_only(guarded.tokens["decide"]))
    assert json.loads(guarded.request("/v1/whoami", headers=headers)[2]) == {"name": "oncall", "role": "view"}
    assert handshake(guarded, "/v1/control", headers) == 403


@pytest.mark.parametrize(
    ("origin", "host", "status"),
    [
        ("https://relay.example", "relay.example", 200),
        ("https://relay.example", "Relay.Example:443", 200),
        ("http://[::1]:8765", "[::1]:8765", 200),
        ("https://relay.example:8443", "relay.example", 403),
        ("http://localhost:3000", "localhost:8765", 403),
        ("https://relay.example.elsewhere.example", "relay.example", 403),
        ("null", "relay.example", 403),
        ("http://[", "relay.example", 403),
    ],
)
def test_only_the_relays_own_pages_may_call_it(guarded, origin, host, status):
    assert guarded.request("/healthz", headers={"Origin": origin, "Host": host})[0] == status


def test_a_decision_is_signed_with_the_tokens_name_whatever_the_client_says(guarded):
    agent = Publisher(f"{url_with(guarded, guarded.tokens['publish'])}/v1/publish?run=signed")
    agent.publish(ask("a1"))
    decider = Peer(f"{url_with(guarded, guarded.tokens['decide'])}/v1/control")
    listed = guarded.request("/v1/approvals?run=signed", headers=bearer(guarded.tokens["view"]))[2]
    number = json.loads(listed)["approvals"][0]["approval"]
    decider.send(line(op="decide", approval=number, allow=True, by="someone-else"))
    assert agent.expect(op="decision")["by"] == NAMES["decide"]
    agent.close()
    decider.close()


def test_a_run_belongs_to_a_name_and_survives_rotation(guarded):
    first, other = issue(guarded, "publish", "first"), issue(guarded, "publish", "other")
    old = Publisher(f"{url_with(guarded, first)}/v1/publish?run=mine&stream=s")
    old.publish(line(type="x"))
    assert handshake(guarded, "/v1/publish?run=mine&stream=s", bearer(other)) == 403
    rotated = TokenFile(guarded.data_dir).rotate("first", overlap=3600)
    old.publish(line(type="x"))
    assert handshake(guarded, "/v1/publish?run=mine", bearer(first)) == 101
    assert handshake(guarded, "/v1/publish?run=mine", bearer(rotated)) == 101
    newest = TokenFile(guarded.data_dir).rotate("first", overlap=0)
    assert old.close_code() == 4401
    for token, status in ((first, 401), (rotated, 401), (newest, 101)):
        assert handshake(guarded, "/v1/publish?run=mine", bearer(token)) == status


@pytest.mark.parametrize(("role", "path"), list(zip(ROLES, ("publish", "watch", "control"), strict=True)))
def test_revoking_closes_that_tokens_connections_and_no_others(guarded, role, path):
    token = issue(guarded, role, f"gone-{role}")
    revoked = Peer(f"{url_with(guarded, token)}/v1/{path}")
    bystander = Peer(f"{url_with(guarded, guarded.tokens[role])}/v1/{path}")
    TokenFile(guarded.data_dir).revoke(f"gone-{role}")
    assert handshake(guarded, f"/v1/{path}", bearer(token)) == 401
    assert revoked.close_code() == 4401
    assert bystander.socket.ping().wait(30)
    bystander.close()


def test_expiry_closes_a_live_connection(guarded):
    token = issue(guarded, "view", "brief")
    viewer = Peer(f"{url_with(guarded, token)}/v1/watch")
    TokenFile(guarded.data_dir).rotate("brief", overlap=0.3)
    assert viewer.close_code() == 4401
    status, _, body = guarded.request("/v1/runs", headers=bearer(token))
    assert status == 401 and b"the token brief is expired" in body


def test_revoking_cuts_off_a_viewer_that_reads_nothing(start_daemon):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "publish")
    daemon.publisher().publish(*[line(type="x", text="x" * 100_000)] * 100)
    with stalled_viewer(daemon.port, issue(daemon, "view")):
        until(lambda: daemon.metric("relay_viewers") == 1)
        assert relay("token", "revoke", "auditor", "--data-dir", daemon.data_dir).returncode == 0
        until(lambda: daemon.metric("relay_viewers") == 0)


def test_a_damaged_token_file_changes_nothing_until_it_is_mended(start_daemon):
    daemon = start_daemon(auth=True)
    daemon.token = issue(daemon, "view")
    viewer, file = daemon.viewer(), TokenFile(daemon.data_dir).path
    file.write_text("{")
    assert daemon.runs() == []
    assert "tokens.json is damaged" in daemon.log
    file.unlink()
    assert viewer.close_code() == 4401


def test_no_auth_admits_anyone_on_loopback_but_no_rebound_name(daemon):
    assert daemon.get("/v1/whoami") == {"name": "local", "role": "decide"}
    page = daemon.peer("/v1/watch", options={"subprotocols": ["relay.v1", "relay.token.stale"]})
    assert page.socket.subprotocol == "relay.v1"
    for host in ("localhost:1", "LOCALHOST", "127.0.0.2:80", "[::1]:8765"):
        assert daemon.request("/v1/runs", headers={"Host": host})[0] == 200
    for host in ("rebound.example:8765", "127.0.0.1.rebound.example", "localhost.rebound.example", "["):
        assert daemon.request("/v1/runs", headers={"Host": host, "Origin": f"http://{host}"})[0] == 403
        assert daemon.request("/v1/runs", headers={"Host": host})[0] == 403
    assert handshake(daemon, "/v1/control", origin="https://elsewhere.example") == 403
