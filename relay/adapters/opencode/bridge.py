"""Sorts OpenCode's events by session. Each session is a run, and its subagents' sessions belong to it."""

import asyncio
import logging

import msgspec

from relay.adapters.opencode.permissions import Rule
from relay.adapters.opencode.plugin import Hello, Line, Plugin
from relay.adapters.opencode.run import Run, Session
from relay.client.address import Address

# Past these limits, the longest-idle run or session is dropped. Its next prompt brings it back.
RUNS_MAX = 32
SESSIONS_MAX = 1000

log = logging.getLogger("relay")


class Bridge:
    def __init__(self, plugin: Plugin, address: Address, timeout: float) -> None:
        self._plugin = plugin
        self._address = address
        self._timeout = timeout
        self._hello: Hello
        # OpenCode's rules for each of its agents, such as `build`.
        self._rules: dict[str, list[Rule]] = {}
        # Both are in order of use, least recent first.
        self._sessions: dict[str, Session] = {}
        self._runs: dict[str, Run] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            async for line in self._plugin.lines():
                try:
                    self._take(line)
                except (msgspec.ValidationError, KeyError) as error:
                    log.warning("relay: OpenCode's %s has an unknown form: %s", line["type"], error)
                    self._release(line)
        finally:
            # Any runs still here did not end, because OpenCode was killed. They will show as lost.
            await asyncio.gather(*self._closing, *(run.close() for run in self._runs.values()))

    def _take(self, line: Line) -> None:
        match line["type"]:
            case "relay.hello":
                self._hello = msgspec.convert(line, Hello)
            case "relay.agents":
                for agent in line["agents"]:
                    self._rules[agent["name"]] = msgspec.convert(agent["permission"], list[Rule])
            case "server.instance.disposed":
                for id in list(self._runs):
                    self._end(id)
            case "session.deleted":
                self._end(line["properties"]["info"]["id"])
            case "session.created" | "session.updated":
                info = line["properties"]["info"]
                session = self._session(info["id"])
                session.parent = info.get("parentID", "")
                session.rules = msgspec.convert(info.get("permission", []), list[Rule])
            case _:
                self._route(line, self._session(line["properties"]["sessionID"]))

    def _route(self, line: Line, session: Session) -> None:
        part = line["properties"].get("part", {})
        if part.get("tool") == "task" and (child := part["state"].get("metadata", {}).get("sessionId")):
            subagent = self._session(child)
            subagent.parent, subagent.call = session.id, part["callID"]
        root = session
        while root.parent:
            root = self._session(root.parent)
        # Only real work starts a run. A session that is being copied, as for a fork, replays old messages and
        # tokens.
        at_work = line["type"] in (
            "chat.message",
            "tool.execute.before",
            "permission.asked",
            "question.asked",
        )
        if root.id in self._runs or at_work or line["properties"].get("status", {}).get("type") == "busy":
            self._run(root).take(line, session)

    def _release(self, line: Line) -> None:
        if "number" in line:
            self._plugin.release(line["number"])

    def _session(self, id: str) -> Session:
        self._sessions[id] = session = self._sessions.pop(id, None) or Session(id)
        if len(self._sessions) > SESSIONS_MAX:
            unused = (one for one in self._sessions.values() if not one.busy and one.id not in self._runs)
            del self._sessions[next(unused, session).id]
        return session

    def _run(self, root: Session) -> Run:
        if len(self._runs) >= RUNS_MAX and root.id not in self._runs:
            self._end(next((id for id, run in self._runs.items() if not run.busy), ""))
        run = self._runs.pop(root.id, None) or Run(
            root, self._plugin, self._hello, self._address, self._rules, self._timeout
        )
        self._runs[root.id] = run
        return run

    def _end(self, id: str) -> None:
        if run := self._runs.pop(id, None):
            run.end()
            self._closing.add(closing := asyncio.create_task(run.close()))
            closing.add_done_callback(self._closing.discard)
