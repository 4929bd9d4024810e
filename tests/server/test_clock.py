"""A clock that is wrong for a moment does no lasting harm."""

import time
from glob import glob
from types import SimpleNamespace

import pytest

from relay import units
from relay.server import clock
from tests.server.policy.support import end
from tests.server.support import issue
from tests.support import ask, until

FAKETIME = glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
DAY = 86400


@pytest.fixture
def start_shifty(make_daemon, tmp_path):
    """Starts a daemon whose system clock `shift` sets ahead or back."""
    if not FAKETIME:
        pytest.skip("needs libfaketime")

    def start(*flags, ahead="+0", **options):
        def shift(offset):
            (tmp_path / "next").write_text(f"{offset}\n")
            (tmp_path / "next").rename(tmp_path / "offset")

        shift(ahead)
        fake = {"FAKETIME_TIMESTAMP_FILE": str(tmp_path / "offset"), "FAKETIME_NO_CACHE": "1"}
        daemon = make_daemon(
            *flags, LD_PRELOAD=FAKETIME[0], FAKETIME_DONT_FAKE_MONOTONIC="1", **fake, **options
        )
        daemon.shift = shift
        return daemon.start()

    return start


def test_a_brief_jump_forward_deletes_ends_and_denies_nothing(start_shifty):
    limits = (
        "--retain-age",
        "1d",
        "--abandon-after",
        "1h",
        "--approval-timeout",
        "1h",
        "--lost-after",
        "100ms",
    )
    daemon = start_shifty(*limits, "--segment-size", "1KiB")
    daemon.publisher("away").publish(ask("a1", "x" * 2000))
    daemon.peers.pop().close()
    daemon.shift("+30d")
    agent = daemon.publisher()
    # Upkeep has had several rounds under the wrong clock once it has compressed these.
    for n in range(1, 4):
        agent.publish(ask(f"b{n}", "x" * 2000))
        until(lambda n=n: len(list(daemon.journal_dir.glob("0*.zst"))) > n)
    assert (
        units.to_seconds(daemon.records()[-1]["at"]) > time.time() + 29 * DAY and "clock jumped" in daemon.log
    )
    assert daemon.viewer().hello["first"] == 1 and daemon.run("away")["state"] == "lost"
    assert {a["state"] for a in daemon.approvals()} == {"pending"}


@pytest.mark.parametrize("restart", [False, True])
def test_what_was_written_under_a_wrong_clock_still_expires(start_shifty, restart):
    daemon = start_shifty(
        "--retain-age", "1s", "--abandon-after", "1s", "--approval-timeout", "1s", "--segment-size", "1KiB"
    )
    daemon.shift("+30d")
    daemon.publisher("away").publish("{}")
    daemon.peers.pop().close()
    daemon.publisher().publish(ask("a1", "x" * 2000))
    until(lambda: len(list(daemon.journal_dir.glob("0*"))) > 1)
    daemon.shift("+0")
    agent = (daemon.restart() if restart else daemon).publisher()
    assert agent.expect(op="decision")["how"] == "expired"
    agent.publish(end("success"))
    until(lambda: daemon.runs() == [])


def test_a_brief_jump_forward_expires_no_token(start_shifty):
    daemon = start_shifty(auth=True)
    daemon.token = issue(daemon, "publish", lifetime=DAY)
    agent = daemon.publisher()
    daemon.shift("+30d")
    assert daemon.publisher("r2").publish("{}") == agent.publish("{}") == []


def test_a_jump_forward_is_believed_once_it_has_lasted_and_a_jump_back_at_once(monkeypatch):
    fake = SimpleNamespace(steady=0, offset=1_900_000_000)
    monkeypatch.setattr(
        clock, "time", SimpleNamespace(monotonic=lambda: fake.steady, time=lambda: fake.steady + fake.offset)
    )
    steady, before = clock.Clock(), units.to_instant(fake.offset)
    fake.offset += DAY
    during = units.to_instant(fake.offset)
    assert (steady.age(before), steady.age(during)) == (0, 0)
    fake.steady = clock.SETTLE_SECONDS - 1
    assert (steady.age(before), steady.age(during)) == (599, 599)
    fake.steady += 1
    assert (steady.age(before), steady.age(during)) == (DAY + 600, 600)
    fake.offset -= 2 * DAY
    assert steady.now() == fake.steady + fake.offset
