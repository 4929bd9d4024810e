from collections import Counter

from relay import wire
from relay.core import commands
from relay.core.ledger import MARKS_MAX
from relay.server.notify import wording
from relay.server.notify.owed import Owed, owed_for_idle
from relay.server.policy_settings import Destination
from tests.core.test_activity import AT, PROMPT, machine, publish
from tests.server.policy.support import SECRET, Receiver, end, marks
from tests.support import ask, line

TURN = (PROMPT, line(type="relay.said", text="Shall I go on, @all?"), line(type="relay.turn_ended"))
PLACE = {"label.project": "shop", "label.host": "laptop"}


def told(receiver, count):
    return sorted((notice["run"], notice["event"]) for notice in receiver.notices(count))


def test_a_run_is_told_of_once_for_each_wait_and_only_while_it_needs_somebody(start, receiver):
    with Receiver() as usual:
        daemon = start(receiver.table(events=["idle", "finished"]) + usual.table("usual"))
        # They are set up while nobody listens, so that no notice depends on how fast this test is.
        receiver.status = 503
        daemon.publisher("headless").publish(*TURN, end("success"))
        daemon.publisher("broken").publish(end("error"))
        daemon.publisher("import", history=1).publish(*TURN, end("success"))
        daemon.publisher("asking").publish(*TURN, ask("a1"))
        question = line(type="relay.question_asked", id="q", questions=[{"text": "Which one?"}])
        daemon.publisher("unsure", **PLACE).publish(PROMPT, question)
        for run, op in (("answered", "tell"), ("seen", "dismiss"), ("stopped", "cancel"), ("gone", "end")):
            daemon.publisher(run, takes="messages").publish(*TURN)
            assert daemon.control(op=op, run=run, text="yes")["op"] == "ok"
        daemon.publisher("cancelled").publish(PROMPT)
        daemon.control(op="cancel", run="cancelled")
        daemon.publisher("cancelled").publish(end("error"))
        daemon.publisher("idle", **PLACE).publish(*TURN)
        receiver.status = 200
        first = [("broken", "finished"), ("headless", "finished"), ("idle", "idle")]
        assert told(receiver, 3) == first
        needs = Counter(run["needs"] for run in daemon.runs(needs="any"))
        assert needs == {"decision": 1, "answer": 1, "prompt": 3}
        assert {need: daemon.metric("relay_runs_needing", needs=need) for need in needs} == needs

        marks(daemon, 5)
        daemon.restart(without_index=True).publisher("later").publish(*TURN)
        assert told(receiver, 4) == [*first, ("later", "idle")]
        daemon.publisher("idle").publish(*TURN)
        assert told(receiver, 5).count(("idle", "idle")) == 2
        assert told(usual, 2) == [("asking", "approval"), ("unsure", "approval")]
    assert any(notice["question"] and notice["detail"] == "Which one?" for notice in usual.notices())
    last = receiver.bodies()[-1]
    assert last["title"] == "Run in shop on laptop waits for a prompt"
    assert "ago: Shall I go on, \uff20all?\nGoal: go · Run: idle\n" in last["text"]


def test_any_number_of_idle_notices_pushes_out_no_other_mark():
    core, hook = machine(PROMPT), Destination(name="a:b", webhook="http://localhost/", secret=SECRET)
    core.apply(commands.Mark(AT, "r", "budget"))
    for _ in range(2 * MARKS_MAX):
        run = publish(core, *TURN).entities.runs["r"]
        assert owed_for_idle(hook, run, 1) is None
        (marked,) = core.apply(commands.Mark(AT, "r", owed_for_idle(hook, run, 60).key))
        assert isinstance(marked, wire.Ok) and owed_for_idle(hook, run, 60) is None
    assert "budget" in run.marks and len(run.marks) == 2


def test_a_destination_that_takes_no_commands_gets_neither_the_goal_nor_the_models_words():
    run = machine(line(type="relay.prompt", text="use hunter2"), *TURN).entities.runs["r"]
    run.labels = {"project": "@here"}
    notice = Owed("idle", "key", run, detail="it is hunter2").as_notice("", None, quoting=False)
    notification = wording.compose([notice], "", 0)
    assert b"hunter2" not in wire.encode(notification) and notification.title.startswith("Run in \uff20here")
