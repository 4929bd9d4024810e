"""What rules, budgets and notifications cost, and how long the reports take: `python -m bench.policy`."""

import asyncio
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click

from bench import history, loads
from bench.systems.relay import Relay
from tests.server.policy.support import Receiver
from tests.support import Daemon, ask

RULE = '[[rule]]\nname = "{0} {1}"\naction = "{0}"\ntoken = "local"\ncommand = "{0}{1} run"\n'
RULES = "".join(RULE.format(action, number) for action in ("allow", "deny") for number in range(25))
BUDGET = "[budget]\nusd = 1e9\n[price]\ninput = 3\noutput = 15\n"
REPORTS = (("log", "--since", "1h", "--run", "old7"), ("usage",))


class Governed(Relay):
    def __init__(self, directory, settings):
        super().__init__(directory)
        (file := directory / "relay.toml").write_text(settings)
        node, start = self.nodes[0], self.nodes[0].start
        node.start = lambda *command: start(*command, "--config", file)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="relay-bench-", dir="/var/tmp") as directory:
        yield Path(directory)


async def throughput(settings, seconds):
    with scratch() as directory:
        async with Governed(directory, settings) as system:
            return (await loads.throughput(loads.Trial(system, seconds))).value


def time_rules(daemon, count):
    publisher, milliseconds = daemon.publisher(), []
    for number in range(count):
        started = time.perf_counter()
        publisher.send(ask(f"a{number}", "allow24 run -q tests/test_a.py"))
        assert publisher.expect(op="decision")["allow"]
        milliseconds.append((time.perf_counter() - started) * 1000)
    p50, p99 = (loads.percentile(milliseconds, percent) for percent in (50, 99))
    print(f"request to decision, 50 rules: {p50:.2f} ms, p99 {p99:.2f} ms")


def time_reports(daemon, records):
    for arguments in REPORTS:
        started = time.perf_counter()
        result = daemon.cli(*arguments)
        assert result.returncode == 0, result.stderr
        print(f"relay {' '.join(arguments)}, {records:,} records: {time.perf_counter() - started:.2f} s")


@click.command(help=__doc__)
@click.option("--seconds", default=5.0, show_default=True, help="Of each load.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--runs", default=10_000, show_default=True, help="In the history, of 100 records each.")
def main(seconds, rounds, runs):
    with Receiver() as receiver:
        everything = receiver.table(events=["approval", "lost", "failed", "budget"], after="10s", gap="10s")
        settings = {"off": "", "on": f'approval_timeout = "1h"\n{RULES}{BUDGET}{everything}'}
        rates = {name: [] for name in settings}
        for _ in range(rounds):
            for name, text in settings.items():
                rates[name].append(asyncio.run(throughput(text, seconds)))
    for name, found in rates.items():
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"50 publishers, all {name}: {statistics.median(found):,.0f} events/s ({spread})")
    with scratch() as directory:
        (file := directory / "relay.toml").write_text(RULES)
        daemon = Daemon(directory, "--config", file)
        history.build(daemon.data_dir, runs)
        try:
            time_reports(daemon.start(), 100 * runs)
            time_rules(daemon, 500)
        finally:
            daemon.close()


if __name__ == "__main__":
    main()
