"""What the client costs an agent: one `publish` call, and one call of the Claude Code hook.

python -m bench.client
"""

import argparse
import json
import logging
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from relay.adapters.hooks.command import relay_command
from relay.client import Publisher
from tests.support import Daemon, environment, free_port, sample, until

EVENT = {"type": "tool_end", "call_id": "9f" * 16, "tool": "read_file", "success": True, "content": "x" * 250}
HOOKS = sample("claude-code-hooks.jsonl")
TOOL_USE, PERMISSION = HOOKS[2], HOOKS[3]
# The helper goes on working after a hook has returned.
PAUSE_SECONDS = 0.02


def report(name, seconds, unit):
    scaled = sorted(value * {"µs": 1e6, "ms": 1e3}[unit] for value in seconds)
    figures = statistics.median(scaled), statistics.fmean(scaled), scaled[len(scaled) * 99 // 100]
    print(
        f"| {name} | {len(scaled):,} |" + "".join(f" {figure:.1f} {unit} |" for figure in figures), flush=True
    )


def time_publishing(url, spool, calls, pause):
    seconds = []
    publisher = Publisher(url=url, spool_dir=spool)
    publisher.publish(EVENT)
    publisher.flush(0.5)
    for _ in range(calls):
        if pause:
            time.sleep(pause)
        began = time.perf_counter()
        publisher.publish(EVENT)
        seconds.append(time.perf_counter() - began)
    assert not publisher.close(1).lost
    return seconds


def time_command(command, url, directory, data, calls):
    # With bytecode, as an installed package has. The first call writes it, and is not counted.
    env = environment(
        RELAY_URL=url,
        RELAY_SPOOL_DIR=tempfile.mkdtemp(dir=directory),
        PYTHONPYCACHEPREFIX=str(directory / "bytecode"),
        PYTHONDONTWRITEBYTECODE="",
    )
    seconds = []
    for _ in range(calls + 1):
        began = time.perf_counter()
        subprocess.run(command, input=data, env=env, check=True, stderr=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
        time.sleep(PAUSE_SECONDS)
    return seconds[1:]


def time_hooks(daemon, down, silent, directory, calls):
    alone = [*relay_command(), "hook", "claude-code"]
    # It stands for the agent, and the helper exits with it.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent:
        for name, command, url, data, count in (
            ("a bare Python start", [sys.executable, "-c", ""], daemon.url, b"", calls),
            ("hook", [*alone, f"--agent={agent.pid}"], daemon.url, TOOL_USE, calls),
            ("hook, with no helper", alone, daemon.url, TOOL_USE, calls),
            ("hook asking, with no helper, relay down", alone, down, PERMISSION, calls),
            ("hook asking, with no helper, relay silent", alone, silent, PERMISSION, calls // 5 + 1),
        ):
            report(name, time_command(command, url, directory, data, count), "ms")
        run = f"/v1/runs/{json.loads(TOOL_USE)['session_id']}"
        until(lambda: daemon.get(run)["events"] >= 2 * (calls + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000, help="publish calls in a burst")
    parser.add_argument("--hooks", type=int, default=30, help="hook calls in each row")
    options = parser.parse_args()
    logging.getLogger("relay").setLevel(logging.ERROR)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        directory = Path(name)
        daemon = Daemon(directory / "daemon")
        # A token, so that masking is at work.
        daemon.token = os.urandom(16).hex()
        down, silent = (f"ws://127.0.0.1:{port}" for port in (free_port(), mute.getsockname()[1]))
        try:
            url, spool = daemon.start().url, directory / "spool"
            print("| call | calls | median | mean | 99th percentile |\n| --- | --- | --- | --- | --- |")
            report("publish, in a burst", time_publishing(url, spool, options.events, 0), "µs")
            report(
                "publish, every millisecond", time_publishing(url, spool, options.events // 100, 0.001), "µs"
            )
            report("publish, after 0.2 s of silence", time_publishing(url, spool, options.hooks, 0.2), "µs")
            report("publish, relay down", time_publishing(down, spool, options.events, 0), "µs")
            time_hooks(daemon, down, silent, directory, options.hooks)
        finally:
            daemon.close()


if __name__ == "__main__":
    main()
