"""`relay send` on logs that the real agents wrote. Each model call was 1,200 tokens in and 50 out."""

import json
import shutil

import pytest

from tests.support import SAMPLES, line, until

LOGS = SAMPLES / "logs"
CLAUDE, FORK = "c5e8ad07-c121-40f6-9203-28f07a0b4302", "d84018bd-7d77-4b20-93d4-b6db286b12ea"
CODEX = "01a2b425-b472-7e53-8231-0f5dc57450c8"


def send(daemon, *arguments, **options):
    result = daemon.cli("send", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stderr.decode()


def calls(run):
    assert run["input_tokens"] / 1200 == run["output_tokens"] / 50 == run["cache_read_tokens"] / 200
    return run["input_tokens"] // 1200


def timeline(daemon, run):
    items = daemon.get(f"/v1/dashboard/runs/{run}")["items"]
    return [item for item in items if not (item["entry"].get("minor") or item.get("own"))]


def test_each_format_gives_one_run_with_its_own_dates_and_totals(daemon):
    files = sorted((LOGS / "short").glob("*.jsonl"))
    send(daemon, *files)
    until(lambda: len(daemon.runs(state="ended")) == 4)
    runs = {run["run"][-4:]: run for run in daemon.runs()}
    names = ("events", "input_tokens", "output_tokens", "usd", "goal", "outcome")
    assert {id: (run["labels"]["harness"], *map(run.get, names)) for id, run in runs.items()} == {
        "ff01": ("claude-code", 3, 10_010, 90, 0.42, "", "success"),
        "bb01": ("claude-code", 3, 10_010, 90, None, "Fix the cart total", None),
        "cc01": ("codex", 3, 5000, 200, None, "Fix the cart total", None),
        "ee01": ("gemini", 4, 700, 30, None, "Fix the cart total", "success"),
    }
    assert {runs[id][at][:10] for id in ("bb01", "cc01", "ee01") for at in ("started_at", "ended_at")} == {
        "2026-03-02"
    }
    rows = [item["summary"] for item in timeline(daemon, runs["bb01"]["run"])]
    assert rows == ["prompt: Fix the cart total", "Running the tests.", "Bash: pytest -q"]
    assert daemon.cli("export", runs["cc01"]["run"]).stdout == files[2].read_bytes()


def test_folders_count_subagents_resumes_forks_and_compaction_once(daemon):
    folders = (LOGS / "claude-code/projects", LOGS / "codex/sessions")
    assert "in run" in send(daemon, "--history", *folders)
    before = daemon.runs()
    assert {run["run"][:13]: (calls(run), run["goal"], run["outcome"], run["model"]) for run in before} == {
        CLAUDE[:13]: (10, "Fix the cart", "success", "claude-opus-5-6"),
        FORK[:13]: (2, "Fix the cart", "success", "claude-opus-5-6"),
        CODEX[:13]: (11, "Fix the cart", "success", "gpt-5"),
        "01a2b425-e17f": (2, "Other way", "success", "gpt-5"),
    }
    claude, codex = daemon.run(CLAUDE), daemon.run(CODEX)
    assert (claude["usd"], claude["usd_estimated"], claude["labels"]["project"]) == (0.0504, False, "shop")
    assert codex["usd_estimated"] and codex["usd"] > 0
    assert daemon.metric("relay_model_cost_usd_total") == pytest.approx(sum(r["usd"] or 0 for r in before))
    assert send(daemon, "--history", *folders).count("(0 new)") == 2
    assert daemon.restart(without_index=True).runs() == before
    # A subagent's rows follow the call that started it.
    rows = [(item["entry"]["role"], "task" in item["entry"]) for item in timeline(daemon, CLAUDE)]
    assert rows[5:9] == [("call", False), ("prompt", True), ("said", True), ("call", True)]
    roles = [item["entry"]["role"] for item in timeline(daemon, CODEX)]
    assert roles[:5] == ["prompt", "said", "call", "result", "said"]


def test_the_outputs_of_a_session_add_up_and_its_other_log_adds_only_what_they_lack(daemon):
    send(daemon, *sorted(LOGS.glob("*/output/*.jsonl"), reverse=True))
    found = sorted(
        (r["labels"]["harness"], calls(r), r["usage_partial"], r["outcome"]) for r in daemon.runs()
    )
    assert found == [
        ("claude-code", 2, False, "success"),
        ("claude-code", 8, False, "success"),
        ("codex", 7, True, "success"),
        ("gemini", 4, False, "success"),
        ("opencode", 5, True, "success"),
    ]
    send(daemon, "--history", LOGS / "claude-code/projects", LOGS / "codex/sessions")
    assert [calls(daemon.run(id)) for id in (CLAUDE, FORK, CODEX)] == [10, 2, 11]
    assert daemon.run(FORK)["usd"] == 0.01008


def test_a_log_that_grew_adds_the_rest_on_its_own_day(daemon, tmp_path):
    shutil.copytree(LOGS / "claude-code/projects" / CLAUDE, tmp_path / CLAUDE)
    rows = (LOGS / f"claude-code/projects/{CLAUDE}.jsonl").read_text().splitlines(keepends=True)
    end = next(n for n, row in enumerate(rows, 1) if '"cost-state"' in row)
    (path := tmp_path / f"{CLAUDE}.jsonl").write_text(first := "".join(rows[:end]))
    send(daemon, "--dialect", "claude-code", path)
    assert calls(daemon.run(CLAUDE)) == 6
    path.write_text(first + "".join(rows[end:]).replace("2026-03-02", "2026-04-05"))
    assert f"({len(rows) - end} new)" in send(daemon, path)
    days = json.loads(daemon.cli("usage", "--json", TZ="UTC").stdout)
    assert [(day["day"], calls(day), day["usd"]) for day in days] == [
        ("2026-03-02", 6, 0.03024),
        ("2026-04-05", 4, 0.02016),
    ]


def test_a_pipe_is_live_and_may_hold_several_sessions(daemon):
    output = b"".join(
        (LOGS / name).read_bytes() for name in ("short/gemini-stream.jsonl", "gemini/output/first.jsonl")
    )
    send(daemon, "-", input=output)
    assert sorted((run["input_tokens"], run["outcome"]) for run in daemon.runs()) == [
        (700, "success"),
        (2400, "success"),
    ]
    assert not any(record.get("history") for record in daemon.records())


def test_the_log_of_an_unknown_harness_is_kept_whole(daemon, tmp_path):
    types = ("agent_start", "tool_start", "progress", "tool_end")
    (path := tmp_path / "events.jsonl").write_text("".join(line(type=name, n=1) + "\n" for name in types))
    send(daemon, "--run", "r1", path)
    assert daemon.cli("export", "r1").stdout == path.read_bytes()
    (empty := tmp_path / "empty").mkdir()
    result = daemon.cli("send", "--history", empty)
    assert result.returncode == 1 and b"there is no *.jsonl file" in result.stderr
