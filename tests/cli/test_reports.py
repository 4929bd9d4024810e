"""`relay log`, `relay usage` and `relay rules test`, over one fleet's history."""

import csv
import io
import json
import os
import time

import pytest
from click.testing import CliRunner

from relay.cli import log, past
from relay.cli.period import parse_moment
from relay.units import now, to_seconds
from tests.server.policy.support import ALLOW_PYTEST, end, spend
from tests.server.support import issue
from tests.support import Daemon, ask, line, sample, until

FORMULA = "=cmd|' /C calc'!A0;+1\x1b[2J"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fleet")
    (file := directory / "relay.toml").write_text(
        ALLOW_PYTEST + '[price]\nlabels.team = "night"\ninput = 1e6\noutput = 0'
    )
    daemon = Daemon(directory, "--config", file, auth=True).start()
    daemon.token = issue(daemon, "publish", "ci")
    daemon.publisher("night", history=1, **{"label.team": "night"}).publish(
        spend(1, ts="2026-03-01T23:00:00Z"),
        ask("n1", "git push old"),
        line(type="relay.approval_settled", id="n1", allowed=True, by="dev", ts="2026-03-01T23:01:30Z"),
        spend(2, ts="2026-03-02T01:00:00Z"),
        end("success"),
    )
    daemon.publisher("granted", history=1).publish(*sample("avatar/05-remember-grant-two-repl-goals.jsonl"))
    daemon.publisher("web", **{"label.team": "web"}).publish(
        *(spend(1000, 200, usd=0.5), ask("w1", "git  push origin main"), ask("w2", "pytest -q")),
        *(ask("w3", "rm -rf build"), ask("w4", "make; true")),
    )
    daemon.publisher("api", **{"label.team": FORMULA}).publish(
        ask("p1", ["git", "push"]),
        line(type="tool_end", tool="cat", success=True, content="x" * 500 + 'say "größe"\x1b[2J' + "y" * 500),
    )
    daemon.token = issue(daemon, "decide", "oncall")
    numbers = {approval["id"]: approval["approval"] for approval in daemon.approvals()}
    daemon.decide(numbers["w1"], note="release day")
    daemon.decide(numbers["w3"], False)
    yield daemon
    daemon.close()


def output(daemon, *arguments, **variables):
    result = daemon.cli(*arguments, **{"TZ": "UTC", **variables})
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def test_the_log_says_which_run_did_git_push_and_who_allowed_it(fleet):
    rows = output(fleet, "log", "--grep", "GIT push").splitlines()
    assert [row.split()[3] for row in rows if "approval_requested" in row] == ["night", "web", "api"]
    assert "2026-03-01 23:00:00" in rows[0] and rows[1].endswith("allowed in the harness (dev) after 1m")
    assert "allowed by oncall" in rows[3] and rows[3].endswith(": release day")
    assert "pending" in rows[-1]


def test_the_log_filters_by_label_and_by_the_time_that_an_import_says(fleet):
    def found(*filters):
        return [json.loads(row) for row in output(fleet, "log", "--json", *filters).splitlines()]

    assert [r["pos"] for r in found("--since", "2026-03-01 22:00", "--until", "2026-03-01")] == [1, 2, 3]
    assert [r["run"] for r in found("--since", "1h", "--grep", "git push")] == ["web", "api"]
    (record,) = found("--label", "team=web", "--grep", "pytest")
    assert (record["event"]["id"], record["verdict"]["allow"], record["verdict"]["rule"]) == (
        "w2",
        True,
        "tests",
    )
    assert found("--label", "team=nobody") == []


def test_the_log_shows_a_match_deep_in_an_event_as_text_and_calls_that_a_grant_let_through(fleet):
    shown = output(fleet, "log", "--grep", '"GRÖßE"')
    assert 'xsay "größe"<U+001B>[2Jy' in shown and len(shown) < 300
    assert "allowed by an earlier, wider approval" in output(
        fleet, "log", "--run", "granted", "--grep", "pytest"
    )


def test_the_log_skips_what_is_older_than_the_period_and_loses_nothing_within_it(daemon, monkeypatch):
    publisher = daemon.publisher()
    publisher.publish(*(line(type="old") for _ in range(9000)))
    since = now()
    publisher.publish(*(line(type="new") for _ in range(3000)))
    dated, date = [], past.Calendar.date
    monkeypatch.setattr(past, "CLOCK_SLACK_SECONDS", 0)
    monkeypatch.setattr(past.Calendar, "date", lambda self, record: dated.append(1) or date(self, record))
    result = CliRunner().invoke(log.log, ["--url", daemon.url, "--since", since, "--json"])
    assert [json.loads(row)["type"] for row in result.stdout.splitlines()] == 3000 * ["new"]
    assert len(dated) <= 3001 + past.SEEK_RECORDS_MIN


def test_the_log_lists_the_calls_that_ran_one_row_each(daemon):
    def step(type, id, **fields):
        return line(type=f"relay.tool_{type}", id=id, **fields)

    def push(id, target):
        return step("call", id, tool="shell", input={"command": f"git push {target}"})

    web, api = daemon.publisher("web", **{"label.project": "shop"}), daemon.publisher("api")
    web.publish(line(type="relay.said", text="I will git push"), push("1", "main"), ask("a", "git push main"))
    api.publish(push("1", "-f"), ask("a", "git push -f"), push("2", "unasked"), step("result", "2", ok=False))
    api.publish(step("call", "3", tool="cat"), step("result", "3", output="then git push"))
    for approval, allow in zip(daemon.approvals(), (True, False), strict=True):
        daemon.decide(approval["approval"], allow)
    web.publish(step("result", "1", output="git push: done"))
    rows = [
        row.split(maxsplit=3)[3] for row in output(daemon, "log", "--ran", "--grep", "GIT push").splitlines()
    ]
    assert rows == [
        "web (shop) finished, allowed by local │ shell: git push main",
        "api failed │ shell: git push unasked",
    ]
    every = [json.loads(row) for row in output(daemon, "log", "--calls", "--json").splitlines()]
    assert [call["state"] for call in every] == ["finished", "denied", "failed", "finished"]


def test_a_search_is_made_in_the_daemon_and_still_dates_imports_and_joins_streamed_text(daemon):
    def chunk(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        return line(jsonrpc="2.0", method="session/update", params={"sessionId": "s", "update": update})

    days = [spend(1, ts=f"2026-03-0{day}T10:00:00Z") for day in (1, 2)]
    daemon.publisher("old", history=1).publish(*days, line(type="relay.note", text="a Needle here"))
    daemon.publisher("acp").publish(chunk("one nee"), chunk("dle"), line(type="x"), chunk("two"))
    assert [record["run"] for record in daemon.records(grep="haystack\nNEEDLE  here")] == ["old"]
    shown = output(daemon, "log", "--grep", "needle")
    assert "2026-03-02 10:00:00 old" in shown and "one needle" in shown and "two" not in shown


def test_usage_totals_by_label(fleet):
    rows = {
        row["label.team"]: row for row in json.loads(output(fleet, "usage", "--by", "label.team", "--json"))
    }
    expected = {"runs": 1, "input_tokens": 1000, "output_tokens": 200, "usd": 0.5, "approvals": 4}
    assert (expected | {"allowed": 2, "denied": 1, "by_rule": 1}).items() <= rows["web"].items()
    assert (rows["night"]["usd"], rows["night"]["waiting_seconds"]) == (3, 90)
    assert (rows[FORMULA]["usd"], rows[FORMULA]["unmetered_runs"], rows[""]["unpriced_runs"]) == (None, 1, 1)


def test_a_run_that_passes_midnight_is_split_by_the_local_day_and_the_period(fleet):
    def days(*filters, **variables):
        rows = json.loads(output(fleet, "usage", "--json", "--label", "team=night", *filters, **variables))
        return [(row["day"], row["input_tokens"], row["usd"], row["approvals"]) for row in rows]

    assert days() == [("2026-03-01", 1, 1, 1), ("2026-03-02", 2, 2, 0)]
    assert days(TZ="EST5") == [("2026-03-01", 3, 3, 1)]
    assert days("--since", "2026-03-02") == [("2026-03-02", 2, 2, 0)]


def test_running_totals_are_not_counted_twice_when_a_run_is_split(daemon):
    daemon.publisher(history=1).publish(*sample("speccoder/events.jsonl"))
    cut = json.loads(sample("speccoder/events.jsonl")[30])["ts"]
    parts = [json.loads(output(daemon, "usage", "--json", flag, cut))[0] for flag in ("--until", "--since")]
    assert all(part["input_tokens"] for part in parts)
    for name in ("input_tokens", "output_tokens", "usd"):
        assert sum(part[name] for part in parts) == pytest.approx(daemon.run("r1")[name])


def test_after_retention_the_log_says_what_is_gone_and_usage_still_adds_up(start_daemon):
    daemon = start_daemon("--retain-size", "8KiB", "--segment-size", "2KiB")
    publisher = daemon.publisher(history=1)
    for hour in range(48):
        at = f"2026-03-0{1 + hour // 24}T{hour % 24:02}:00:00Z"
        publisher.publish(spend(10, ts=at, filler=os.urandom(500).hex()))
    until(lambda: daemon.viewer().hello["first"] > 30)
    assert b"are gone" in daemon.cli("log").stderr
    rows = json.loads(output(daemon, "usage", "--json"))
    assert (len(rows), sum(row["input_tokens"] for row in rows)) == (2, 480)


def test_no_cell_can_act_as_a_formula_and_the_table_holds_no_control_character(fleet):
    rows = list(csv.DictReader(io.StringIO(output(fleet, "usage", "--by", "label.team", "--csv"))))
    assert [row["label.team"] for row in rows] == ["", "'=cmd|' /C calc'!A0;'+1<U+001B>[2J", "night", "web"]
    table = output(fleet, "usage", "--by", "token,label.team")
    assert "\x1b" not in table and table.splitlines()[-1].split()[:2] == ["total", "4"]


def test_rules_test_shows_what_would_have_been_decided_and_where_people_differed(fleet, config):
    rule = '[[rule]]\nname = "{}"\naction = "{}"\ntoken = "ci"\nlabels.team = "*"\ncommand = {}\n'
    file = config(
        'approval_timeout = "1m"\n'
        + rule.format("tidy", "allow", '["rm", "make", "pytest"]')
        + rule.format("main", "deny", '"git push main"')
    )
    before = fleet.records()
    replays = [r for r in json.loads(output(fleet, "rules", "test", file, "--json")) if r["run"] != "granted"]
    assert [(replay["would"], replay["rule"], replay["differs"]) for replay in replays[:4]] == [
        *(("expire", None, True), ("deny", "main", True), ("allow", "tidy", False), ("allow", "tidy", True))
    ]
    assert replays[4]["note"] == "tidy does not apply: the command has a shell operator"
    shown = output(fleet, "rules", "test", file, "--label", "team=web")
    assert "would allow by rule tidy; but was denied by oncall" in shown and "pytest" not in shown
    assert shown.endswith("Decided by rule: 3 of 4. Unlike what people did: 2.\n")
    assert fleet.records() == before


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["log", "--since", "01/02/2026"], 2, "is not a time such as"),
        (["log", "--since", "1h", "--until", "2h"], 2, "is after --until"),
        (["log", "--since", "9999-01-01"], 0, "no records match"),
        (["log", "--grep", "git push", "--grep", ""], 2, "it is empty"),
        (["log", "--run", "nobody"], 1, "there is no run nobody"),
        (["usage", "--by", "team"], 2, "label.KEY"),
        (["rules", "test", "missing.toml"], 2, "cannot read missing.toml"),
    ],
)
def test_a_mistake_gets_a_message(fleet, arguments, status, complaint):
    result = fleet.cli(*arguments)
    assert result.returncode == status and complaint in result.stderr.decode()


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90m", "2026-03-29T06:30Z"),
        ("2h ago", "2026-03-29T06:00Z"),
        ("today", "2026-03-28T23:00Z"),
        (" Yesterday  22:00", "2026-03-28T21:00Z"),
        ("22:00", "2026-03-28T21:00Z"),
        ("9:30", "2026-03-29T07:30Z"),
        ("2026-03-01", "2026-02-28T23:00Z"),
        ("2026-03-01T10:00:00.5Z", "2026-03-01T10:00:00.5Z"),
        ("2026-03-01 10:00 -05:00", "2026-03-01T15:00Z"),
    ],
)
def test_times_are_read_as_people_type_them(in_berlin, typed, meant):
    assert to_seconds(parse_moment(typed, to_seconds("2026-03-29T08:00Z"))) == to_seconds(meant)


@pytest.mark.parametrize("typed", ["", "2026", "1.5", "2026-13-01", "25:00", "9" * 30 + "d", "last night"])
def test_an_unclear_time_is_refused(typed):
    with pytest.raises(ValueError, match="is not a time"):
        parse_moment(typed, time.time())
