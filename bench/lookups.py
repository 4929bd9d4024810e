"""How long the page's lists and searches of the journal take: `python -m bench.lookups`."""

import random
import resource
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from bench import history
from bench.loads import percentile
from bench.policy import scratch
from tests.support import RELAY, Daemon, ask, environment, line

SINCE = "since=2000-01-01T00:00Z"
LISTS = (
    "/v1/runs?sort=attention&totals=1",
    "/v1/runs?sort=usd&totals=1",
    "/v1/runs?sort=tokens&totals=1",
    "/v1/runs?sort=last_at&totals=1",
    "/v1/runs?failed=1&totals=1",
    "/v1/runs?label.project=project7&sort=usd&totals=1",
    "/v1/runs?search=fix+invoices&sort=usd&totals=1",
    "/v1/runs?search=the&sort=usd&totals=1",
    "/v1/runs?search=nowhere&totals=1",
    "/v1/dashboard/labels",
    f"/v1/dashboard/spending?{SINCE}",
    f"/v1/dashboard/by-rule?{SINCE}",
    "/v1/dashboard/history",
    "/v1/dashboard/history?show=denied",
    "/v1/dashboard/history?search=nowhere",
)
VERBS, NOUNS = ("Fix", "Test", "Document", "Speed up"), ("invoices", "cart", "login", "search", "export")
PHRASE = "git push"


def short_run(number):
    chance = random.Random(number)
    goal = (
        f"{chance.choice(VERBS)} the {chance.choice(NOUNS)}, as ticket {number} describes, and run the tests"
    )
    usage = {"input_tokens": chance.randrange(10**6), "output_tokens": chance.randrange(10**4)}
    lines = (
        line(type="relay.prompt", text=goal),
        ask("a", f"pytest tests/test_{number}.py"),
        line(type="relay.approval_settled", id="a", allowed=bool(number % 5000)),
        line(type="relay.usage", model="claude-sonnet-4-5", **usage),
        line(type="relay.run_ended", outcome="success" if number % 20 else "error"),
    )
    return [text.encode() for text in lines]


def labels(number):
    return {"project": f"project{number % 30}", "harness": "claude-code", "host": f"host{number % 8}"}


def long_run(number):
    push = line(type="relay.tool_call", id="c", tool="shell", input={"command": PHRASE}).encode()
    return history.RUN_LINES if number % 500 else [push, *history.RUN_LINES[1:]]


def cpu_seconds(daemon):
    """Of the daemon's threads, and of the commands that have ended. It ignores other load."""
    threads = Path(f"/proc/{daemon.process.pid}/task").glob("*/schedstat")
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9 + sum(children[:2])


def measure(daemon, name, work, rounds):
    clock, cpu = [], []
    for _ in range(rounds):
        started, used = time.perf_counter(), cpu_seconds(daemon)
        work()
        clock.append(time.perf_counter() - started)
        cpu.append(cpu_seconds(daemon) - used)
    click.echo(
        f"{name:<62} {statistics.median(clock) * 1000:6.0f} ms, CPU {statistics.median(cpu) * 1000:6.0f} ms"
    )


def fetch(daemon, target):
    status, _, body = daemon.request(target)
    assert status == 200, body


def time_lists(runs):
    with scratch() as directory, closing(Daemon(directory)) as daemon:
        history.build(daemon.data_dir, runs, short_run, labels)
        daemon.start()
        for target in LISTS:
            measure(daemon, target, partial(fetch, daemon, target), 9)


def time_search(runs):
    with scratch() as directory, closing(Daemon(directory)) as daemon:
        history.build(daemon.data_dir, runs, long_run)
        daemon.start()
        options = {"check": True, "capture_output": True, "env": environment(RELAY_URL=daemon.url)}
        peer = f"zstd -dcf {daemon.journal_dir}/*.jsonl* | grep -i '{PHRASE}'"
        commands = {
            "zstd -dc | grep -i": ["sh", "-c", peer],
            "relay log --grep": [*RELAY, "log", "--grep", PHRASE],
            "relay log, with nothing to read": [*RELAY, "log", "--since", "2100-01-01"],
        }
        for name, command in commands.items():
            measure(daemon, name, lambda command=command: subprocess.run(command, **options), 5)
        time_acks_beside(daemon, commands["relay log --grep"], options["env"])


def time_acks_beside(daemon, command, env):
    publisher = daemon.publisher()

    def time_ack():
        time.sleep(0.002)
        started = time.perf_counter()
        publisher.publish("{}")
        return time.perf_counter() - started

    def time_first_row():
        search.stdout.readline()
        seconds = time.perf_counter() - started
        search.stdout.read()
        return seconds

    idle, beside, started = [time_ack() for _ in range(500)], [], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as search, ThreadPoolExecutor() as pool:
        first_row = pool.submit(time_first_row)
        while not (beside and first_row.done()):
            beside.append(time_ack())
    for name, seconds in {
        "relay log --grep, until its first row": first_row.result(),
        "p99 of live acks, idle": percentile(idle, 99),
        "p99 of live acks, during the search": percentile(beside, 99),
    }.items():
        click.echo(f"{name:<62} {seconds * 1000:6.1f} ms")


@click.command()
@click.option(
    "--runs", default=100_000, show_default=True, help="Ended runs, with a request each. 0 skips this."
)
@click.option("--records", default=2_000_000, show_default=True, help="Records to search. 0 skips this.")
def main(runs, records):
    if runs:
        time_lists(runs)
    if records:
        time_search(records // 100)


if __name__ == "__main__":
    main()
