"""Real nats-server processes on loopback."""

import json
import signal
import socket
import subprocess
import threading
import urllib.request
from contextlib import suppress
from queue import SimpleQueue

from tests.support import find_program, free_port, until


class NatsServer:
    def __init__(self, directory, settings=""):
        directory.mkdir()
        self.name, self.directory, self.settings = directory.name, directory, settings
        self.port, self.route_port, self.monitor_port = free_port(), free_port(), free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def start(self, peers=()):
        routes = ", ".join(f"nats://127.0.0.1:{peer.route_port}" for peer in peers)
        cluster = f"cluster {{ name: relay, listen: 127.0.0.1:{self.route_port}, routes: [{routes}] }}"
        store = f'jetstream {{ store_dir: "{self.directory}/store" }}'
        (config := self.directory / "nats.conf").write_text(
            f"server_name: {self.name}\nlisten: 127.0.0.1:{self.port}\n{store}\n"
            f"http: 127.0.0.1:{self.monitor_port}\n{cluster if peers else ''}\n{self.settings}"
        )
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen([find_program("nats-server"), "-c", config], stderr=log)
        until(self.streams)
        return self

    def streams(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"http://127.0.0.1:{self.monitor_port}/jsz?streams=1") as answer:
            return json.load(answer)

    def _groups(self):
        accounts = self.streams().get("account_details", [])
        return {s["name"]: s["cluster"] for account in accounts for s in account.get("stream_detail", [])}

    def leads(self):
        """Whether it is the leader of the stream of commands."""
        return self._groups().get("relay", {}).get("leader") == self.name

    def sound_streams(self):
        """Those that it leads, and that both other replicas are up to date with."""
        return [
            name
            for name, group in self._groups().items()
            if group.get("leader") == self.name and sum(r["current"] for r in group.get("replicas", [])) == 2
        ]

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Wire:
    """Carries TCP to a port. Once cut, it holds every byte back without closing anything."""

    def __init__(self, to_port):
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.whole = threading.Event()
        self.whole.set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, args=(to_port,), daemon=True).start()

    def close(self):
        self.whole.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, to_port):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                with suppress(ConnectionError):
                    far = socket.create_connection(("127.0.0.1", to_port))
                    for ends in ((near, far), (far, near)):
                        threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        """It reads on while cut: a reset would discard what a peer sent before it hung up."""
        held = SimpleQueue()
        threading.Thread(target=self._deliver, args=(held, sink), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                held.put(data)
        held.put(b"")

    def _deliver(self, held, sink):
        with suppress(OSError):
            while data := held.get():
                self.whole.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def same_journals(*daemons):
    """Their records, once all have the same."""

    def agreed():
        first, *others = (daemon.records() for daemon in daemons)
        return all(other == first for other in others) and [first]

    return until(agreed)[0]
