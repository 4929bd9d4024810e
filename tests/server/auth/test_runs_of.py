"""A token that is limited with --runs-of. The routes and ops that are tried come from the daemon's tables."""

import json
import re
from typing import get_args

import pytest

from relay import wire
from relay.server.api.router import ROUTES
from relay.server.auth.tokens import TokenFile, view_only
from tests.server.support import issue
from tests.support import Daemon, ask, line, relay

SETTINGS = """
[[rule]]
name = "the-operators"
action = "deny"
command = "reboot"
"""
READING = [route for route in ROUTES if route.role == "view"]
# With each, a route shows more or takes another path. One that does not know a parameter ignores it.
QUERIES = (
    "search=make",
    "search=make&totals=1&questions=1&grants=1&sort=usd",
    "search=make&state=ended&by=harness",
    "search=make&state=settled&show=rule",
    "search=make&run=theirs-live&label.project=theirs&after=0",
    "",
)
OPS = {
    "decide": lambda run, call, question: {"approval": call, "allow": True},
    "answer": lambda run, call, question: {"approval": question, "answers": [["yes"]]},
    "edit": lambda run, call, question: {"approval": call, "input": {"command": "ls"}},
    "tell": lambda run, call, question: {"run": run, "text": "Stop."},
    "dismiss": lambda run, call, question: {"run": f"{run}-idle"},
    "cancel": lambda run, call, question: {"run": run},
    "end": lambda run, call, question: {"run": run},
    "add_rule": lambda run, call, question: {"rule": {"name": f"for-{run}", "action": "ask", "run": run}},
    "remove_rule": lambda run, call, question: {"name": run},
}


class Teams(Daemon):
    """The agents `ours-ci` and `theirs-ci`, a person for each, and `all`, who is not limited."""

    def __init__(self, directory, *flags):
        (settings := directory / "relay.toml").write_text(SETTINGS)
        super().__init__(directory, "--config", settings, *flags, auth=True)
        self.tokens = {name: issue(self, "publish", name) for name in ("ours-ci", "theirs-ci")}
        for name, runs_of in (("ours", ["other", "ours-*"]), ("theirs", ["theirs-*"]), ("all", None)):
            self.tokens[name] = TokenFile(self.data_dir).create(name, "decide", runs_of=runs_of)

    def use(self, name):
        self.token = self.tokens[name]
        return self

    def open_run(self, team, run):
        """Leaves a call and a question waiting, a second run idle, and a rule. Returns what OPS needs."""
        self.use(f"{team}-ci").publisher(f"{run}-idle").publish(line(type="relay.turn_ended"))
        self.publisher(run, takes="messages", **{"label.project": team}).publish(
            line(type="relay.run_started", goal=f"make {team}"),
            line(type="relay.usage", input_tokens=7, usd=1),
            ask("call", f"make {team}", editable=["command"]),
            line(type="relay.question_asked", id="question", questions=[{"text": team}]),
        )
        rule = {"name": run, "action": "deny", "command": "halt"}
        assert self.use(team).control(op="add_rule", rule=rule)["op"] == "ok"
        return run, *(approval["approval"] for approval in self.approvals(run=run, questions=1))

    def work(self, team):
        """Returns the number of the call that waits."""
        _, waiting, _ = self.open_run(team, f"{team}-live")
        agent = self.use(f"{team}-ci").publisher(f"{team}-over", **{"label.project": team})
        agent.publish(*(ask(f"a{n}", f"make {team}") for n in range(5)), ask("ruled", "reboot"))
        for approval in self.use(team).approvals(run=f"{team}-over", state="pending"):
            self.decide(approval["approval"])
        agent.publish(line(type="relay.usage", input_tokens=5, usd=2), line(type="relay.run_ended"))
        return waiting

    def read(self, route, run, number):
        """All that the route shows, less the time and the journal's head, which all teams share."""
        path = re.sub(r"\(\?P<(\w+)>[^)]*\)", r"{\1}", route.pattern).format(run=run, number=number)
        if route.websocket:
            return {"/v1/watch": self._watch, "/v1/dashboard/feed": self._feed}[path]()
        answers = [self.request(f"{path}?{query}") for query in QUERIES]
        return [(status, re.sub(r'"(head|reached)":\d+', "", body.decode())) for status, _, body in answers]

    def _watch(self):
        return [self.records(**query) for query in ({}, {"grep": "make"}, {"run": "theirs-over"})]

    def _feed(self):
        page = self.peer("/v1/dashboard/feed")
        snapshot = page.expect(op="snapshot")
        page.close()
        return snapshot["open"], snapshot["approvals"], sorted(run["run"] for run in snapshot["runs"])


def run_teams(directory):
    daemon = Teams(directory).start()
    yield daemon
    daemon.close()
    assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def teams(tmp_path):
    yield from run_teams(tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from run_teams(tmp_path_factory.mktemp("teams"))


@pytest.mark.parametrize("from_index", [False, True], ids=["from memory", "from the index"])
def test_no_route_shows_a_limited_token_that_another_team_is_there(teams, from_index):
    def read_all(name, run, number):
        return {route.pattern: teams.use(name).read(route, run, number) for route in READING}

    def read_as(name):
        return read_all(name, "ours-live", ours), read_all(name, "theirs-live", theirs)

    ours = teams.work("ours")
    if from_index:
        teams.restart()
    # The other team's call will have this number, since it will do the same.
    theirs = teams.viewer().hello["head"] + ours
    alone, all_before = read_as("ours"), read_as("all")
    assert teams.work("theirs") == theirs
    if from_index:
        teams.restart()
    assert read_as("ours") == alone
    teams.tokens["login"] = view_only(teams.tokens["ours"])
    assert read_as("login")[1] | {"/v1/whoami": None} == alone[1] | {"/v1/whoami": None}

    # Each route would have shown it, and shows the token its own team.
    everything = read_all("all", "theirs-live", theirs)
    assert [path for path in everything if everything[path] == all_before[1][path]] == ["/v1/whoami"]
    for route in READING:
        assert route.websocket or alone[0][route.pattern][0][0] == 200
        assert "(?P" not in route.pattern or alone[1][route.pattern][0][0] == 404
    assert {record["run"] for record in alone[0]["/v1/watch"][0]} == {
        "ours-live",
        "ours-live-idle",
        "ours-over",
    }
    assert [rule["name"] for rule in teams.use("ours").get("/v1/rules")["rules"]] == ["ours-live"]


@pytest.mark.parametrize("op", [request.__struct_config__.tag for request in get_args(wire.Request)])
def test_each_op_reaches_only_the_tokens_own_runs(shared, op):
    ours, theirs = (OPS[op](*shared.open_run(team, f"{team}-{op}")) for team in ("ours", "theirs"))
    head = shared.viewer().hello["head"]
    refusal = shared.use("ours").control(op=op, **theirs)
    assert refusal["code"] == "not_found" and re.fullmatch(r"there is no \w+ \S+", refusal["message"])
    assert shared.viewer().hello["head"] == head
    assert shared.control(op=op, **ours)["op"] == shared.use("theirs").control(op=op, **theirs)["op"] == "ok"
    # What is over is not given away either, by an answer such as "already decided".
    assert shared.use("ours").control(op=op, **theirs) == refusal


def test_open_streams_and_pages_are_sent_nothing_of_another_team(teams):
    viewer, page = teams.use("ours").viewer(), teams.peer("/v1/dashboard/feed")
    everyone = teams.use("all").peer("/v1/dashboard/feed")
    page.expect(op="snapshot")
    teams.work("theirs")
    while not any((busy := everyone.next())["activity"]["rates"]):
        pass
    while (update := page.next())["now"] <= busy["now"]:
        page.passed.append(update)
    assert not any(update["activity"]["rates"])
    teams.open_run("ours", "ours-live")
    viewer.expect(type="relay.question_asked")
    while not (update := page.next())["approvals"]:
        page.passed.append(update)
    assert "theirs" not in json.dumps([viewer.passed, page.passed, update])
    assert {record["run"] for record in viewer.passed} == {"ours-live", "ours-live-idle"}


@pytest.mark.parametrize("action", ["allow", "deny"])
def test_a_rule_reaches_only_the_runs_of_the_token_that_made_it(teams, action):
    added = teams.use("ours").cli(
        "rules", "add", "wide", "--action", action, "--token", "*", "--command", "make"
    )
    assert b"token *, among the runs of other or ours-*" in added.stdout
    teams.restart(without_index=True)
    for team in ("theirs", "ours"):
        teams.use(f"{team}-ci").publisher(team, **{"label.token": "ours-ci"}).publish(ask("a1"))
    assert [(a["run"], a["allow"]) for a in teams.use("all").approvals()] == [
        ("theirs", None),
        ("ours", action == "allow"),
    ]
    assert teams.get("/v1/rules")["rules"][0]["runs_of"] == ["other", "ours-*"]
    assert teams.use("ours").control(op="remove_rule", name="the-operators")["code"] == "not_found"
    # The warning is the same for another team's token as for one that does not exist.
    probe = teams.cli("rules", "add", "theirs", "--action", "deny", "--token", "theirs-ci")
    assert b"no publish token fits 'theirs-ci'" in probe.stderr
    assert teams.control(op="remove_rule", name="theirs")["op"] == "ok"


def test_the_commands_of_a_login_and_of_a_rotated_token_keep_the_limit(teams):
    def token(*arguments):
        return relay("token", *arguments, "--data-dir", teams.data_dir)

    teams.work("ours")
    theirs = teams.work("theirs")
    made = token("create", "ada", "--role", "decide", "--runs-of", "ours-*", "web,db", "--runs-of", "ci")
    assert b"no publish token fits web" in made.stderr and b"fits ours" not in made.stderr
    secret = token("rotate", "ada", "--overlap", "0").stdout
    assert re.search(rb"ada +decide +active .* never +ours-\* web db ci\n", token("list").stdout)
    assert json.loads(token("list", "--json").stdout)[-1]["runs_of"] == ["ours-*", "web", "db", "ci"]
    login = relay("login", f"ws://127.0.0.1:{teams.port}", input=secret)
    assert b"for the runs of ours-* or web or db or ci only" in login.stdout
    for command in (
        ["runs"],
        ["approvals"],
        ["log"],
        ["usage", "--by", "token"],
        ["rules", "suggest"],
        ["export", "ours-over"],
    ):
        shown = relay(*command)
        assert shown.returncode == 0 and b"ours" in shown.stdout and b"theirs" not in shown.stdout, command
    assert relay("export", "theirs-over").returncode == 1
    teams.token = secret.decode().strip()
    assert f"there is no approval {theirs}" in teams.cli("approve", theirs).stderr.decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--role", "publish", "--runs-of", "web"], "is for view and decide tokens"),
        (["--role", "view", "--runs-of", ""], "fits no token"),
        (["--role", "view", "--runs-of", "web-?"], "fits no token"),
        (["--role", "view", "--runs-of", "relay_publish_" + "a" * 48], "not the secret"),
        (["--role", "view", "web"], "unexpected extra argument"),
    ],
)
def test_a_limit_that_makes_no_sense_makes_no_token(tmp_path, arguments, cause):
    result = relay("token", "create", "ada", "--data-dir", tmp_path, *arguments)
    assert result.returncode and cause in result.stderr.decode() and not TokenFile(tmp_path).entries()


def test_a_pattern_is_never_taken_for_the_tokens_name(tmp_path):
    def create(words):
        return relay("token", "create", "--data-dir", tmp_path, *words.split())

    assert b"Missing argument 'NAME'" in create("--role view --runs-of db nightly ada").stderr
    create("--runs-of db nightly --role view ada")
    create("bo --runs-of=db web --role view --runs-of nightly")
    made = {entry.name: entry.runs_of for entry in TokenFile(tmp_path).entries()}
    assert made == {"ada": ("db", "nightly"), "bo": ("db", "web", "nightly")}
