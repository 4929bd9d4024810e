"""How messages and a denial's note reach the agent, and how a run's turns and end are shown."""

from tests.adapters.acp.support import CLAUDE, SESSION, chose, text_in
from tests.client.support import events, pending
from tests.support import until


def states(daemon):
    return [message["state"] for message in daemon.run(SESSION)["messages"]]


def test_a_message_wakes_an_idle_session_and_the_editor_sees_no_stray_response(daemon, converse):
    talk = converse(daemon)
    turn = talk.prompt()
    talk.say("Shall "), talk.say("I go on?"), talk.end_turn(turn)
    talk.run_with(needs="prompt", last_said="Shall I go on?"), talk.editor.unread()
    talk.tell("Yes: $(go) on")
    woken = talk.agent.hears()
    assert (woken["method"], text_in(woken)) == ("session/prompt", "Yes: $(go) on")
    talk.run_with(needs=None), talk.say("Done."), talk.end_turn(woken)
    talk.run_with(needs="prompt", last_said="Done.", goal="Fix the cart")
    shown = [message["params"]["update"]["content"]["text"] for message in talk.editor.unread()]
    assert shown == ["Yes: $(go) on", "Done."] and states(daemon) == ["delivered"]


def test_steering_that_comes_too_late_becomes_the_next_prompt_and_arrives_once(daemon, converse):
    talk = converse(daemon, CLAUDE, steers=True)
    turn = talk.prompt()
    talk.tell("one")
    talk.agent.says(id=talk.agent.hears()["id"], result={"outcome": "injected"})
    talk.tell("two")
    late = talk.agent.hears()
    assert (late["method"], text_in(late)) == ("_session/steering", "two")
    talk.agent.says(id=late["id"], result={"outcome": "promptRequired"})
    until(lambda: states(daemon)[0] == "delivered")
    assert states(daemon)[1] != "delivered" and not talk.agent.unread()
    talk.end_turn(turn)
    assert [(one["method"], text_in(one)) for one in talk.agent.unread()] == [("session/prompt", "two")]
    until(lambda: states(daemon) == ["delivered"] * 2)


def test_a_message_and_a_note_steer_together_with_the_answer_that_they_waited_for(daemon, converse):
    talk = converse(daemon, CLAUDE, steers=True)
    talk.prompt(), talk.ask_to_run("git push")
    request = pending(daemon)
    talk.tell("Mind the tests.")
    until(lambda: talk.sessions.open[SESSION].waiting)
    daemon.decide(request["approval"], False, note="Use a branch.")
    steering, answer = talk.agent.hears(), talk.agent.hears()
    assert (steering["method"], answer["result"]) == ("_session/steering", chose("reject_once"))
    note = "Your call (execute: git push) was denied by the user: Use a branch."
    assert text_in(steering).startswith(f"Mind the tests.\n\n{note}")


def test_an_agent_that_stops_at_a_denial_goes_on_within_the_editors_one_turn(daemon, converse):
    talk = converse(daemon, "codex-acp", steers=True)
    turn = talk.prompt()
    (
        talk.say("I push."),
        talk.ask({"allow_once": "allow_once", "cancel": "reject_once"}, rawInput={"command": "x"}),
    )
    daemon.decide(pending(daemon)["approval"], False, note="Use a branch.")
    assert talk.agent.hears()["result"] == chose("cancel")
    talk.editor.unread(), talk.end_turn(turn, "cancelled")
    again = talk.agent.hears()
    assert again["method"] == "session/prompt" and "Use a branch." in text_in(again)
    talk.say("I branched."), talk.end_turn(again)
    responses = [one for one in talk.editor.unread() if "result" in one]
    assert [(one["id"], one["result"]["stopReason"]) for one in responses] == [(turn["id"], "end_turn")]
    run = talk.close()
    assert (run["outcome"], run["last_said"]) == ("success", "I branched.")


def test_the_editors_own_denial_or_stop_starts_no_further_turn(daemon, converse):
    talk = converse(daemon, "OpenCode")
    turn = talk.prompt()
    talk.editor.says(id=talk.ask_to_run("a"), result=chose("reject_once"))
    talk.agent.hears(), talk.end_turn(turn)
    turn = talk.prompt()
    talk.ask_to_run("b", toolCallId="t2")
    daemon.decide(until(lambda: [a for a in daemon.approvals() if a["id"] == "t2"])[0]["approval"], False)
    assert talk.agent.hears()["result"] == chose("reject_once")
    talk.editor.says(method="session/cancel", params={"sessionId": SESSION})
    talk.end_turn(turn, "cancelled")
    assert [one["method"] for one in talk.agent.unread()] == ["session/cancel"]


def test_a_card_says_when_a_note_will_be_read_late(daemon, converse):
    talk = converse(daemon, "gemini-cli")
    talk.prompt(), talk.ask_to_run("ls")
    assert pending(daemon)["caveat"] == "This agent reads a note only once its turn has ended."
    assert "when its turn ends" in daemon.run(SESSION)["reads_messages"]


def test_a_cancel_ends_the_run_as_cancelled_and_spares_the_next_prompt(daemon, converse):
    talk = converse(daemon)
    turn = talk.prompt()
    talk.run_with(state="running"), daemon.control(op="cancel", run=SESSION)
    assert talk.agent.hears()["method"] == "session/cancel"
    talk.end_turn(turn, "cancelled"), talk.run_with(outcome="cancelled", failed=False)
    turn = talk.prompt()
    talk.ask_to_run("ls"), daemon.decide(pending(daemon)["approval"])
    assert talk.agent.hears()["result"] == chose("allow_once")
    talk.end_turn(turn)
    assert talk.close()["outcome"] == "success"


def test_the_last_turn_gives_the_outcome(daemon, converse):
    endings = {
        "success": {"result": {"stopReason": "end_turn"}},
        "cancelled": {"result": {"stopReason": "cancelled"}},
        "max_tokens": {"result": {"stopReason": "max_tokens"}},
        "error": {"error": {"code": -32603, "message": "overloaded"}},
        "interrupted": None,
    }
    for outcome, response in endings.items():
        turn = (talk := converse(daemon, run=outcome)).prompt()
        if response:
            talk.agent.says(id=turn["id"], **response)
        run = talk.close()
        assert (run["outcome"], run["failed"]) == (outcome, outcome not in ("success", "cancelled"))


def test_a_subagents_request_outlives_the_turn_that_started_it(daemon, converse):
    talk, within = converse(daemon, CLAUDE), {"claudeCode": {"parentToolUseId": "t0"}}
    turn = talk.prompt()
    talk.say("It runs."), talk.say("I am the helper.", _meta=within), talk.ask_to_run("make", _meta=within)
    talk.end_turn(turn)
    talk.run_with(idle=True, needs="decision", last_said="It runs.")
    daemon.decide(pending(daemon)["approval"])
    assert talk.agent.hears()["result"] == chose("allow_once")


def test_a_mode_that_decides_is_warned_of_once_also_after_a_switch(daemon, converse):
    modes = {"currentModeId": "default", "availableModes": [{"id": "default"}, {"id": "auto"}]}
    talk = converse(daemon, CLAUDE, opened={"modes": modes})
    talk.end_turn(talk.prompt())
    talk.update("current_mode_update", currentModeId="auto")
    talk.end_turn(talk.prompt()), talk.close()
    (note,) = events(daemon, type="relay.note")
    assert note["text"].startswith("in the mode auto,") and note["text"].endswith("choose the mode default")


def test_the_log_prints_streamed_words_as_one_row_for_each_answer(daemon, converse):
    talk = converse(daemon)
    turn = talk.prompt()
    for text, id in (("The ca", "m1"), ("rt is\nfix", "m1"), ("ed.", "m1"), ("Anything else?", "m2")):
        talk.say(text, messageId=id)
    talk.end_turn(turn)
    assert talk.close()["last_said"] == "Anything else?"
    rows = [row.rpartition("writes: ")[2].strip() for row in daemon.cli("log").stdout.decode().splitlines()]
    first = rows.index("The cart is")
    assert rows[first : first + 3] == ["The cart is", "│ fixed.", "Anything else?"]
