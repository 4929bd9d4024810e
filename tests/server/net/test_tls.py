import logging
import socket
import ssl
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from relay import client
from relay.cli import relay as relay_command
from relay.server import startup_message
from relay.server.net.listeners import Listener
from relay.server.settings import Settings
from tests.server.support import Certificates, fetch, issue, reload, running
from tests.support import RELAY, Peer, Publisher, ask, line, needs, until


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


@pytest.fixture
def secure(make_daemon, certificates):
    daemon = make_daemon()
    place = ("--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir)
    tls = ("--tls-cert", certificates.cert, "--tls-key", certificates.key)
    daemon.urls = {r: f"wss://x:{issue(daemon, r)}@127.0.0.1:{daemon.port}" for r in ("publish", "decide")}
    with running(*RELAY, "serve", *place, *tls, log=daemon.log_path) as daemon.process:
        until(lambda: fetch(f"https://127.0.0.1:{daemon.port}/readyz", certificates.trust))
        yield daemon


def run(*arguments, input=None, **variables):
    return CliRunner().invoke(relay_command, list(map(str, arguments)), input=input, env=variables)


def presented(daemon, certificates):
    plain = socket.create_connection(("127.0.0.1", daemon.port))
    with certificates.trust.wrap_socket(plain, server_hostname="localhost") as connection:
        return connection.getpeercert(binary_form=True)


def test_everything_works_over_tls_with_a_private_ca(secure, certificates):
    trust, ca = certificates.trust, str(certificates.ca_file)
    with closing(Publisher(f"{secure.urls['publish']}/v1/publish", ssl=trust)) as agent:
        agent.publish(ask("a1"), *[line(type="x", text="x" * 100_000)] * 50)
        with closing(Peer(f"{secure.urls['decide']}/v1/watch?after=0&follow=0", ssl=trust)) as viewer:
            viewer.expect(op="done")
        assert [record["seq"] for record in viewer.passed[1:]] == list(range(1, 53))
        assert "RELAY_CA" in run("approve", 2, RELAY_URL=secure.urls["decide"]).stderr
        assert run("approve", 2, RELAY_URL=secure.urls["decide"], RELAY_CA=ca).exit_code == 0
        assert agent.expect(op="decision")["allow"]
    assert run("login", secure.urls["decide"], "--ca", ca).exit_code == 0
    assert run("runs").exit_code == 0
    assert run("runs", "--url", secure.urls["decide"].replace("wss:", "ws:")).exit_code == 1


def test_sighup_brings_a_new_certificate_and_a_bad_one_is_refused(secure, certificates):
    with closing(Publisher(f"{secure.urls['publish']}/v1/publish", ssl=certificates.trust)) as agent:
        renewed = certificates.renew()
        assert presented(secure, certificates) != renewed
        reload(secure)
        assert presented(secure, certificates) == renewed
        old_key = certificates.key.read_bytes()
        certificates.renew()
        certificates.key.write_bytes(old_key)
        assert "is not the key of" in reload(secure)
        assert presented(secure, certificates) == renewed
        agent.publish(line(type="x"))


def test_a_handshake_that_never_ends_holds_up_neither_others_nor_the_stop(secure, certificates):
    with socket.create_connection(("127.0.0.1", secure.port)):
        assert fetch(f"http://127.0.0.1:{secure.port}/healthz") is None
        metrics = f"https://127.0.0.1:{secure.port}/metrics"
        until(lambda: "\nrelay_connections 2.0" in fetch(metrics, certificates.trust)[1])
        secure.process.terminate()
        assert secure.process.wait(5) == 0
    assert "ERROR" not in secure.log


def test_a_certificate_that_cannot_be_used_is_explained(certificates, tmp_path):
    cert, key, locked = certificates.cert, certificates.key, tmp_path / "locked.pem"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"passphrase"),
        )
    )
    (cut := tmp_path / "cut.pem").write_bytes(cert.read_bytes()[:200])
    for given, said in (
        ((key, cert), "holds no certificate"),
        ((cert, tmp_path / "missing.pem"), "missing.pem: No such file"),
        ((cert, locked), "has a passphrase"),
        ((certificates.ca_file, key), "is not the key of"),
        ((cut, key), "cannot use"),
    ):
        result = run("serve", "--check", "--tls-cert", given[0], "--tls-key", given[1])
        assert result.exit_code == 2 and said in result.stderr
    assert "set both" in run("serve", "--check", "--tls-cert", cert).stderr
    assert run("serve", "--check", "--tls-cert", cert, "--tls-key", key).exit_code == 0


@pytest.mark.parametrize(
    ("host", "tls", "warned"),
    [("0.0.0.0", None, True), ("0.0.0.0", "x.pem", False), ("127.0.0.1", None, False)],
)
def test_tokens_that_would_cross_a_network_in_clear_draw_a_warning(caplog, host, tls, warned):
    with socket.socket() as never_listening, caplog.at_level(logging.WARNING):
        never_listening.bind((host, 0))
        startup_message.announce(Settings(tls_cert=tls, tls_key=tls), [Listener(never_listening, False)])
    assert ("in clear" in caplog.text) == warned


@needs("openssl")
def test_a_ca_from_plain_openssl_is_trusted_also_where_python_is_strict(make_daemon, tmp_path, monkeypatch):
    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)

    names = "-addext subjectAltName=IP:127.0.0.1"
    key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"{key} -subj /CN=ca -keyout ca.key -out ca.pem")
    openssl(f"{key} -subj /CN=r -CA ca.pem -CAkey ca.key {names} -keyout r.key -out r.pem")
    daemon = make_daemon("--tls-cert", tmp_path / "r.pem", "--tls-key", tmp_path / "r.key")
    daemon._answers = lambda path: "listening" in daemon.log
    url, usual = daemon.start().url.replace("ws:", "wss:"), ssl.create_default_context

    def as_from_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_3_13)
    monkeypatch.setenv("RELAY_CA", str(tmp_path / "ca.pem"))
    assert list(client.runs(url)) == []
    with pytest.raises(client.Refused, match=r"check that .*ca\.pem holds its CA"):
        list(client.runs(url.replace("127.0.0.1", "localhost")))
