import itertools
import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.server.cluster.support import NatsServer
from tests.server.policy.support import Receiver
from tests.support import RELAY, Daemon, environment

_patient = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=200, **_patient)
settings.register_profile("long", derandomize=False, max_examples=50_000, **_patient)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """No test reads or writes the developer's own settings, spool or credentials."""
    home = tmp_path_factory.mktemp("home")
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home / name))
    for name in [name for name in os.environ if name.startswith("RELAY_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def make_daemon(tmp_path):
    """Makes daemons that are not started yet. At the end none may have logged a traceback."""
    made, numbers = [], itertools.count()

    def make(*flags, **options):
        made.append(Daemon(tmp_path / f"daemon{next(numbers)}", *flags, **options))
        return made[-1]

    yield make
    for daemon in made:
        daemon.close()
    for daemon in made:
        assert not daemon.log_path.exists() or "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def start_daemon(make_daemon):
    return lambda *flags, **options: make_daemon(*flags, **options).start()


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def spawn():
    """Starts `relay` commands that keep running, and ends them with the test."""
    started = []

    def start(*arguments, **variables):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(
            subprocess.Popen([*RELAY, *map(str, arguments)], env=environment(**variables), **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def config(tmp_path):
    """Writes the test's settings file, and returns its path."""

    def write(text):
        (path := tmp_path / "relay.toml").write_text(text)
        return path

    return write


@pytest.fixture
def start(start_daemon, config):
    return lambda text, *flags, **options: start_daemon("--config", config(text), *flags, **options)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def make_nats(tmp_path):
    made, numbers = [], itertools.count()

    def make(settings=""):
        made.append(NatsServer(tmp_path / f"nats{next(numbers)}", settings))
        return made[-1]

    yield make
    for server in made:
        server.kill()


@pytest.fixture
def nats(make_nats):
    return make_nats().start()


@pytest.fixture
def start_node(nats, make_daemon):
    return lambda *flags, **options: make_daemon("--nats", nats.url, *flags, **options).start()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nFAIL_ON_SKIP is set, and tests were skipped")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
