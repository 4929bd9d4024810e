"""What the person at the relay sees and does while a real agent works."""

import msgspec

from relay.dialects import decode
from tests.agents.processes import PATIENCE_SECONDS
from tests.support import until


def soon(condition):
    return until(condition, PATIENCE_SECONDS)


def connect(agent, daemon, *options):
    connected = agent.relay("connect", agent.name, *options, RELAY_URL=daemon.url)
    assert connected.returncode == 0, connected.stderr
    return agent


def request_for(daemon, command):
    """The only request in the inbox, once that is for this command."""

    def found():
        pending = daemon.approvals(state="pending")
        return [request["input"].get("command") for request in pending] == [command] and pending[0]

    return soon(found)


def run_with(daemon, **fields):
    """The first run, once it has these fields."""
    return soon(lambda: (runs := daemon.runs()) and fields.items() <= runs[-1].items() and runs[-1])


def timeline(daemon, run):
    """Each event's summary and entry."""
    records = [record for record in daemon.records(run=run["run"]) if record["kind"] == "event"]
    events = [decode(msgspec.json.encode(record["event"]), record["dialect"]) for record in records]
    return [(event.summarize(), event.entry()) for event in events]


def made(agent):
    """The files that its commands have made."""
    return {path.name for path in agent.project.iterdir() if not path.name.startswith(".")}
