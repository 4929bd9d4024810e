import json
import re
import shlex
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest
import yaml

from relay.server import settings
from tests.server.support import Certificates, bearer, fetch, issue, running
from tests.support import (
    RELAY,
    ROOT,
    Peer,
    Publisher,
    ask,
    environment,
    find_program,
    free_port,
    line,
    needs,
    relay,
    until,
)

DEPLOY = ROOT / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/relay.rules.yml").read_text())["groups"][0]["rules"]
NGINX_MAIN = """
daemon off; master_process off; pid {0}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path {0}; proxy_temp_path {0};
    fastcgi_temp_path {0}; uwsgi_temp_path {0}; scgi_temp_path {0};
    include {0}/site.conf;
}}
"""


def adapted(path, replacements):
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def test_the_example_settings_hold_as_they_are_and_with_every_line_uncommented(tmp_path):
    assert settings.load({}, {}, DEPLOY / "relay.toml") == settings.Settings(data_dir="/var/lib/relay")
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", (DEPLOY / "relay.toml").read_text()))
    everything = settings.load({}, {}, tmp_path / "all.toml")
    assert everything.tls_cert and everything.rule and everything.notify


@pytest.fixture
def install(tmp_path):
    """Runs the script under a scratch root. In place of pip's downloads, a release runs this checkout."""
    python = tmp_path / "python"
    python.write_text(f"""#!/bin/sh
[ "$2" = venv ] || exec {shlex.quote(sys.executable)} "$@"
mkdir "$3/bin" && cd "$3/bin"
printf '#!/bin/sh\\necho "$@" > "$0.arguments"' > pip
printf '#!/bin/sh\\nexec {shlex.join(RELAY)} "$@"' > relay
chmod +x pip relay
""")
    python.chmod(0o755)
    command = [DEPLOY / "install.sh", "--root", tmp_path / "scratch root"]
    return lambda *flags: subprocess.run(
        [*command, *flags], env=environment(PYTHON=str(python)), capture_output=True, text=True
    )


def test_installing_again_keeps_the_settings_and_bad_settings_keep_the_old_version(install, tmp_path):
    root = tmp_path / "scratch root"
    home, config = root / "opt/relay", root / "etc/relay/relay.toml"
    first = install("--cluster")
    assert first.returncode == 0 and "relay token create" in first.stdout, first.stderr
    assert config.stat().st_mode & 0o007 == 0
    assert {unit.name for unit in (root / "etc/systemd/system").iterdir()} == {
        "relay.service",
        "relay.socket",
    }
    config.write_text('retain_age = "7d"')
    assert install().returncode == 0
    second = (home / "current").resolve()
    assert install().returncode == 0
    third = (home / "current").resolve()
    assert (config.read_text(), (home / "previous").resolve()) == ('retain_age = "7d"', second)
    assert "[cluster]" in (third / "bin/pip.arguments").read_text()
    config.write_text('retain_age = "a week"')
    refused = install()
    assert refused.returncode == 1 and "retain_age" in refused.stderr
    assert (root / "usr/local/bin/relay").resolve() == third / "bin/relay"
    assert set((home / "releases").iterdir()) == {second, third}


@needs("nginx")
def test_behind_nginx_it_works_under_a_prefix_and_idle_connections_stay(start_daemon, tmp_path):
    # Both times are scaled down.
    assert settings.Settings().ping_interval * 2 < 60
    daemon = start_daemon("--ping-interval", "500ms", auth=True)
    files, port = Certificates(tmp_path), free_port()
    site = {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8765": f"127.0.0.1:{daemon.port}",
        "/etc/ssl/relay/fullchain.pem": files.cert,
        "/etc/ssl/relay/privkey.pem": files.key,
        "proxy_read_timeout 60s": "proxy_read_timeout 2s",
    }
    (tmp_path / "site.conf").write_text(adapted(DEPLOY / "nginx.conf", site))
    (tmp_path / "nginx.conf").write_text(NGINX_MAIN.format(tmp_path))
    host, agent, person = f"127.0.0.1:{port}", issue(daemon, "publish"), issue(daemon, "decide")
    browser = {"origin": f"https://{host}", "subprotocols": ["relay.v1", f"relay.token.{person}"]}
    with running(find_program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf", log=tmp_path / "log"):
        status, page = until(lambda: fetch(f"https://{host}/relay", files.trust))
        links = re.findall(r'(?:src|href)="(?!data:|#)([^"]+)"', page)
        assert status == 200 and links
        assert {fetch(f"https://{host}/relay/{link}", files.trust)[0] for link in links} == {200}
        assert fetch(f"https://{host}/relay/metrics", files.trust)[0] == 404
        with (
            closing(Publisher(f"wss://x:{agent}@{host}/relay/v1/publish", ssl=files.trust)) as publisher,
            closing(Peer(f"wss://{host}/relay/v1/watch", ssl=files.trust, **browser)) as viewer,
        ):
            # The silence is what is tested.
            time.sleep(2.5)
            publisher.publish(ask("a1"))
            number = viewer.expect(kind="event")["seq"]
            url = f"https://x:{person}@{host}/relay/"
            assert relay("approve", number, RELAY_URL=url, RELAY_CA=str(files.ca_file)).returncode == 0
            assert publisher.expect(op="decision")["allow"]


def test_behind_a_proxy_that_rewrites_host_the_public_url_is_the_own_origin(start_daemon):
    daemon = start_daemon("--public-url", "https://relay.example/relay", auth=True)
    headers = bearer(issue(daemon, "view"))
    for origin, status in (("https://relay.example", 200), ("http://relay.example", 403), ("https://", 403)):
        assert daemon.request("/v1/runs", headers=headers | {"Origin": origin})[0] == status


@needs("promtool")
def test_every_alert_has_a_passing_case_and_a_remedy():
    cases = DEPLOY / "prometheus/relay.rules.test.yml"
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for rule in RULES:
        assert f"alertname: {rule['alert']}\n" in cases.read_text()
        assert f"`{rule['alert']}`" in (ROOT / "docs/howto/operating.md").read_text()


@needs("prometheus")
def test_every_dashboard_query_and_alert_finds_data_in_a_real_prometheus(daemon, tmp_path):
    config = {"15s": "250ms", "127.0.0.1:8765": f"127.0.0.1:{daemon.port}"}
    config["relay.rules.yml"] = DEPLOY / "prometheus/relay.rules.yml"
    (tmp_path / "prometheus.yml").write_text(adapted(DEPLOY / "prometheus/prometheus.yml", config))
    address, agent = f"127.0.0.1:{free_port()}", daemon.publisher()
    flags = (f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb")

    def values(query):
        for name, value in {"$instance": ".+", "$__rate_interval": "1m", "$__range": "1h"}.items():
            query = query.replace(name, value)
        status, body = fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}") or (503, "")
        assert status in (200, 503), body
        return [series["value"][1] for series in json.loads(body)["data"]["result"]] if status == 200 else []

    with running("prometheus", *flags, f"--web.listen-address={address}", log=tmp_path / "log"):
        until(lambda: values("relay_ready"))
        agent.publish(ask("a1"), line(type="relay.usage", input_tokens=9, output_tokens=1, usd=0.5))
        daemon.decide(daemon.approvals()[0]["approval"])
        until(lambda: values("relay_approval_wait_seconds_count > 0"))
        until(lambda: values("rate(relay_event_loop_lag_seconds_count[1m]) > 0"))
        panels = json.loads((DEPLOY / "grafana/relay.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        queries += [name for rule in RULES for name in re.findall(r"relay_\w+|up\{.*?}", rule["expr"])]
        assert len(queries) > 30
        assert [query for query in queries if not (found := values(query)) or "NaN" in found] == []


def test_the_container_files_agree_with_each_other_and_with_the_daemon():
    docker = DEPLOY / "docker"
    dockerfile = (docker / "Dockerfile").read_text()
    chosen = settings.load({}, dict(re.findall(r"(RELAY_\w+)=(\S+)", dockerfile)), None)
    [job] = yaml.safe_load((docker / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [chosen.metrics_listen.replace("0.0.0.0", "relay")]}]
    services = yaml.safe_load((docker / "compose.yaml").read_text())["services"]
    assert f"relay:{chosen.data_dir}" in services["relay"]["volumes"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        assert all((docker / v.split(":")[0]).exists() for v in service["volumes"] if v.startswith("."))
    for sources in re.findall(r"(?m)^COPY (?!--)(.+) \S+$", dockerfile):
        assert all((ROOT / source).exists() for source in sources.split())
