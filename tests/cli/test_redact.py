"""`relay redact`, on what real daemons wrote."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest

from tests.journal.test_durability import fill_until_removed
from tests.journal.test_retention import contents, source
from tests.support import PATIENCE_SECONDS, RELAY, ROOT, ask, environment, line, relay, sample, until

KEY = "Zq8x41LmT0vB7nRk29Wd"
PERMISSION = json.loads(sample("claude-code-hooks.jsonl")[3])


def redact(daemon, *flags, texts=f"{KEY}\n"):
    result = relay("redact", "--data-dir", daemon.data_dir, *flags, input=texts.encode())
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def verify(daemon, *flags):
    result = relay("verify", "--data-dir", daemon.data_dir, *flags)
    return result.returncode, result.stdout.decode()


def files(daemon):
    return {path: path.read_bytes() for path in daemon.data_dir.rglob("*") if path.is_file()}


def as_erased(value):
    return json.loads(json.dumps(value).replace(KEY, "[redacted]"))


def shown(daemon):
    """The lists, less what tells of the redaction or of connections."""
    rows = daemon.runs() + daemon.approvals(questions=1)
    return [
        {name: row[name] for name in row.keys() - {"masked", "redacted", "editable", "connected", "scopes"}}
        for row in rows
    ]


def leak_everywhere(daemon):
    agent = daemon.publisher(takes="messages", **{"label.ticket": f"see {KEY}"})
    agent.publish(
        line(type="relay.run_started", goal=f"Deploy with {KEY}"),
        ask("small", f"curl -u {KEY}", editable=["command"]),
        ask("large", f"echo {KEY} {source(1)}"),
        ask("clean", editable=["command"]),
        ask("edited", editable=["command"]),
        ask("denied"),
        line(type="relay.question_asked", id="q", questions=[{"text": "Which key?"}]),
        line(type="relay.usage", input_tokens=7),
        f"not JSON: {KEY}",
        line(type="relay.said", text=f"I used {KEY}"),
    )
    number = {approval["id"]: approval["approval"] for approval in daemon.approvals(questions=1)}
    for request in (
        {"op": "edit", "approval": number["edited"], "input": {"command": f"make KEY={KEY}"}},
        {"op": "decide", "approval": number["denied"], "allow": False, "note": f"use {KEY}"},
        {"op": "answer", "approval": number["q"], "answers": [[KEY]]},
        {"op": "tell", "run": "r1", "text": f"Try {KEY}"},
    ):
        assert daemon.control(**request)["op"] == "ok"
    return number, daemon.publisher().welcome


@pytest.mark.parametrize("retained", [True, False], ids=["in segments", "in the checkpoint"])
def test_a_secret_leaves_every_file_and_all_else_stays(start_daemon, retained):
    daemon = start_daemon(*(("--segment-size", "1KiB") if retained else ("--retain-size", "128KiB")))
    number, welcome = leak_everywhere(daemon)
    if retained:
        until(lambda: list(daemon.journal_dir.glob("0*.zst")))
    else:
        fill_until_removed(daemon, 20)
        until(
            lambda: (
                not list(daemon.journal_dir.glob(f"{1:020d}*")) and list(daemon.journal_dir.glob("call-*"))
            )
        )
    before, head = shown(daemon), daemon.viewer().hello
    daemon.kill()
    (daemon.journal_dir / "checkpoint.zst.tmp").write_text(KEY)
    with sorted(daemon.journal_dir.glob("*.jsonl"))[-1].open("a") as newest:
        newest.write(f'{{"seq":999,"at":"","event":{{"a":"{KEY}","b":"{KEY[:9]}')
    old_chain = json.loads(verify(daemon, "--json")[1])["chain"]

    said = redact(daemon, "--by", "oncall")
    assert KEY not in said and "  index.sqlite" in said
    assert KEY[:9].encode() not in contents(daemon.data_dir) and list(daemon.journal_dir.glob("torn-*"))
    status, report = verify(daemon, "--chain", re.search(r"chain head: (\w+)", said)[1])
    assert status == 0 and "redacted by oncall at 20" in report and f"head before: {old_chain}" in report
    assert verify(daemon, "--chain", old_chain)[0] == 1

    daemon.flags = ["--no-auth"]
    assert shown(daemon.start()) == as_erased(before)
    assert daemon.viewer().hello["journal"] == head["journal"]
    agent = daemon.publisher(**{"label.ticket": f"see {KEY}"})
    assert agent.welcome == welcome and daemon.run("r1")["labels"] == {"ticket": "see [redacted]"}
    assert agent.expect(id="edited").items() >= {"op": "decision", "allow": False}.items()
    for id in ("small", "large"):
        assert "can only be denied" in daemon.decide(number[id])["message"]
    assert daemon.control(op="edit", approval=number["small"], input={"command": "ls"})["code"] == "invalid"
    assert daemon.decide(number["small"], allow=False)["op"] == daemon.decide(number["clean"])["op"] == "ok"
    assert [agent.expect(id=id)["allow"] for id in ("small", "clean")] == [False, True]
    daemon.stop()
    assert KEY.encode() not in contents(daemon.data_dir) and verify(daemon)[0] == 0


@pytest.mark.parametrize("retained", [True, False], ids=["in segments", "in the checkpoint"])
def test_a_secret_leaves_the_rules_of_the_journal(start_daemon, retained):
    daemon = start_daemon(*(() if retained else ("--retain-size", "128KiB")))
    for rule in (
        {"name": "upload", "action": "allow", "command": f"curl -u {KEY}"},
        {"name": "no-push", "action": "deny", "command": "git push", "note": f"it would send {KEY}"},
        {"name": "removed", "action": "deny", "command": f"echo {KEY}"},
    ):
        assert daemon.control(op="add_rule", rule=rule)["op"] == "ok"
    daemon.control(op="remove_rule", name="removed")
    daemon.publisher().publish(ask("before", "git push"))
    if not retained:
        fill_until_removed(daemon, 20)
        until(lambda: not list(daemon.journal_dir.glob(f"{1:020d}*")))
    before = daemon.get("/v1/rules")
    daemon.stop()

    said = redact(daemon)
    assert f"add them again: {'removed, ' * retained}upload." in said
    assert KEY.encode() not in contents(daemon.data_dir) and verify(daemon)[0] == 0
    daemon.flags = ["--no-auth"]
    # A pattern for a command cannot hold brackets, so that rule ends.
    assert daemon.start().get("/v1/rules")["rules"] == as_erased(before["rules"][:1])
    until(lambda: daemon.records(kind="removal")[-1].get("name") == "upload")
    daemon.publisher("r2").publish(ask("a1", f"curl -u {KEY}"), ask("a2", "curl -u x"), ask("a3", "git push"))
    assert [approval["allow"] for approval in daemon.approvals(run="r2")] == [None, None, False]


def test_a_rule_keeps_its_name_and_its_token_as_runs_do(daemon):
    daemon.control(op="add_rule", rule={"name": "locally", "action": "deny", "token": ["local", "locally"]})
    daemon.publisher().publish(line(said="locally"))
    before = daemon.get("/v1/rules")
    daemon.stop()
    assert "A text stays at seq 1" in redact(daemon, texts="locally")
    assert daemon.start().get("/v1/rules") == before
    assert daemon.control(op="remove_rule", name="locally")["op"] == "ok"


def test_a_file_that_is_sent_again_adds_only_its_new_lines(daemon, tmp_path):
    hook = PERMISSION | {"tool_input": {"command": f"curl -u {KEY}"}}
    (path := tmp_path / "events.jsonl").write_text(f"{line(**hook)}\n{line(env=KEY)}\n")
    daemon.cli("send", "--run", "r1", path)
    (id,) = [approval["id"] for approval in daemon.approvals()]
    daemon.stop()
    redact(daemon)
    path.write_text(path.read_text() + line(n=1) + "\n")
    assert b"(1 new" in daemon.start().cli("send", "--run", "r1", path).stderr
    assert KEY not in json.dumps(daemon.records()) and [a["id"] for a in daemon.approvals()] == [id]


def test_a_second_redaction_and_a_restore_keep_the_note_of_the_first(daemon):
    daemon.publisher().publish(line(a=KEY, b="hunter22"))
    daemon.stop()
    redact(daemon, "--by", "first")
    redact(daemon, "--by", "second", texts="hunter22")
    assert relay("restored", "--data-dir", daemon.data_dir).returncode == 0
    notes = json.loads(verify(daemon, "--json")[1])["redactions"]
    assert [(note["by"], note["records"]) for note in notes] == [("first", 1), ("second", 1)]


def test_a_directory_of_the_first_format(make_daemon):
    daemon = make_daemon()
    shutil.copytree(ROOT / "tests/formats/1/data", daemon.data_dir)
    before = shown(daemon.start())
    daemon.stop()
    shutil.rmtree(daemon.data_dir)
    shutil.copytree(ROOT / "tests/formats/1/data", daemon.data_dir)
    assert "checkpoint.zst: " in redact(daemon, texts="make deploy")
    assert b"make deploy" not in contents(daemon.data_dir) and verify(daemon)[0] == 0
    assert shown(daemon.start()) == json.loads(json.dumps(before).replace("make deploy", "[redacted]"))


@pytest.fixture
def leaked(daemon):
    daemon.publisher().publish(line(a=KEY, b="hunter22"))
    daemon.stop()
    return daemon


def test_texts_are_read_as_people_save_them(leaked):
    said = redact(leaked, texts=f"\ufeff{KEY} \r\n\r\n\t hunter22\u00a0\r\nnot anywhere\r\n{KEY}")
    assert re.findall(r"line (\d): (found|nothing)", said) == [
        ("1", "found"),
        ("3", "found"),
        ("4", "nothing"),
    ]
    assert leaked.start().records()[1]["event"] == {"a": "[redacted]", "b": "[redacted]"}


def test_nothing_changes_in_a_dry_run_for_a_text_that_is_not_there_or_for_bad_input(leaked):
    before = files(leaked)
    assert "run r1: 1 record\nnothing was changed" in redact(leaked, "--dry-run")
    assert redact(leaked, texts="not anywhere") == "line 1: nothing to erase\nnothing was changed\n"
    for texts, cause in {
        b" \n\n": "no text to erase",
        f"{KEY}\nabc".encode(): "line 2 has fewer than 6 characters",
        KEY.encode("utf-16"): "save the file as UTF-8",
        KEY.encode("utf-16-le"): "save the file as UTF-8",
        b"redacted": "line 1 is a part of [redacted]",
    }.items():
        result = relay("redact", "--data-dir", leaked.data_dir, input=texts)
        assert result.returncode == 1 and cause in result.stderr.decode()
    assert files(leaked) == before


def test_it_says_where_a_text_stays(daemon):
    daemon.publisher().publish(ask(KEY))
    daemon.stop()
    (daemon.data_dir / "export.txt").write_text(KEY)
    shutil.copytree(daemon.journal_dir, daemon.data_dir / "journal.bak")
    (daemon.journal_dir / "lost+found").mkdir()
    said = redact(daemon)
    assert "A text stays at seq 2" in said and "A text stays in export.txt" in said
    assert "were not searched: journal/lost+found, journal.bak." in said


def test_a_text_with_its_name_or_quotes_or_as_an_argument_is_pointed_out(leaked):
    texts = [f"export API_KEY={KEY}", f"password: {KEY}", f'"{KEY}",', KEY, f"{KEY}==", f"https://a:{KEY}@b"]
    (leaked.journal_dir / "lost+found").mkdir()
    result = relay("redact", "--data-dir", leaked.data_dir, input="\n".join(texts).encode())
    assert result.returncode == 0 and re.findall(rb"warning: line (.)", result.stderr) == [b"1", b"2", b"3"]
    typed = relay("redact", "--data-dir", leaked.data_dir, KEY)
    assert typed.returncode == 2 and b"shell's history" in typed.stderr and KEY.encode() not in typed.stderr


def test_it_refuses_a_running_daemon_a_damaged_journal_and_a_wrong_directory(leaked, tmp_path):
    def refusal(data_dir=leaked.data_dir):
        result = relay("redact", "--data-dir", data_dir, input=KEY.encode())
        assert result.returncode == 1
        return result.stderr.decode()

    leaked.start()
    assert "stop it first" in refusal()
    leaked.stop()
    (segment,) = leaked.journal_dir.glob("0*")
    segment.write_bytes(segment.read_bytes().replace(b"hunter22", b"hunter23"))
    before = files(leaked)
    assert "seq 2 changed or removed" in refusal() and files(leaked) == before
    assert "no journal" in refusal(tmp_path / "none") and not (tmp_path / "none").exists()


@pytest.mark.parametrize("answer", ["y", "n"])
def test_on_a_terminal_the_text_is_not_shown_and_a_person_is_asked(leaked, answer):
    ours, theirs = pty.openpty()
    command = [*RELAY, "redact", "--data-dir", leaked.data_dir]
    seen = b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment()) as process:
        os.close(theirs)
        for prompt, keys in ((b"Ctrl-D", f"{KEY}\n\x04"), (b"[y/N]", f"{answer}\n")):
            while prompt not in seen:
                seen += os.read(ours, 1000)
            os.write(ours, keys.encode())
        assert process.wait(PATIENCE_SECONDS) == (answer == "n")
    os.close(ours)
    assert b"found in 1 place" in seen and KEY.encode() not in seen
    assert (KEY.encode() in contents(leaked.data_dir)) == (answer == "n")
