import asyncio
import signal
import threading
from types import SimpleNamespace

from relay.server import reloading
from tests.server.policy.support import ALLOW_PYTEST, DENY_PUSH, marks, states
from tests.support import ask, until


def test_a_reload_reaches_what_already_waits_and_a_bad_file_changes_nothing(start, config):
    daemon = start("")
    publisher = daemon.publisher()
    publisher.publish(ask("a1", "pytest"))
    config(ALLOW_PYTEST)
    daemon.process.send_signal(signal.SIGHUP)
    assert publisher.expect(op="decision")["allow"]
    config(DENY_PUSH + "comand = 1")
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: "comand" in daemon.log)
    publisher.publish(ask("a2", "pytest"), ask("a3", "git push"))
    assert (states(daemon)["a2"], states(daemon)["a3"]) == (("decided", True), ("pending", None))


def test_a_reload_adds_and_removes_destinations_and_repeats_nothing(start, config, receiver):
    daemon = start(receiver.table("kept") + receiver.table("dropped"))
    publisher = daemon.publisher()
    publisher.publish(ask("a1"))
    marks(daemon, 2)
    config(receiver.table("kept") + receiver.table("added"))
    daemon.process.send_signal(signal.SIGHUP)
    marks(daemon, 3)
    publisher.publish(ask("a2"))
    assert sorted(text.split()[1] for text in marks(daemon, 5)) == [
        "added",
        "added",
        "dropped",
        "kept",
        "kept",
    ]


def test_a_reload_reads_off_the_event_loop_and_survives_any_error(caplog):
    def read_settings():
        threads.append(threading.current_thread())
        raise KeyError("hunter2")

    threads, services = [], SimpleNamespace(settings=None, metrics=SimpleNamespace(reload_failed=False))
    asyncio.run(reloading.reload(services, read_settings))
    assert threads != [threading.current_thread()] and services.metrics.reload_failed
    assert caplog.messages == ["not reloaded, so the old settings stay: the file could not be checked"]
