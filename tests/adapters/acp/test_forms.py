import pytest

from relay.adapters.acp.agents import Agent
from relay.adapters.acp.forms import FormDialog
from relay.client.requests import Answer
from tests.adapters.acp.support import SESSION
from tests.support import until

CHOICES = [{"const": "pg", "title": "Postgres"}, {"const": "lite", "title": "SQLite"}]
ONE = {"db": {"type": "string", "title": "Which database?", "oneOf": CHOICES}}
OR_TEXT = ONE | {"db_custom": {"type": "string"}}
SEVERAL = {"db": {"type": "array", "items": {"anyOf": CHOICES}}}


def params(properties, **more):
    return {
        "sessionId": SESSION,
        "message": "Please say.",
        "requestedSchema": {"properties": properties},
    } | more


def reply(properties, *answers):
    return FormDialog.of(params(properties), Agent()).reply(Answer(True, "person", answers=list(answers)))


@pytest.mark.parametrize(
    ("properties", "answers", "content"),
    [
        (ONE, [["SQLite"]], {"db": "lite"}),
        (ONE, [[" sqlite "]], {"db": "lite"}),
        (OR_TEXT, [["DuckDB"]], {"db_custom": "DuckDB"}),
        (SEVERAL, [["Postgres", "SQLite"]], {"db": ["pg", "lite"]}),
        ({"n": {"type": "integer"}, "ok": {"type": "boolean"}}, [["3"], ["No"]], {"n": 3, "ok": False}),
        ({}, [["Yes"]], {}),
    ],
)
def test_answers_fill_the_form(properties, answers, content):
    assert reply(properties, *answers).result == {"action": "accept", "content": content}


@pytest.mark.parametrize(
    ("properties", "answer"),
    [(ONE, "DuckDB"), ({"n": {"type": "integer"}}, "a few"), ({"n": {"type": "number"}}, "nan")],
)
def test_an_answer_that_the_form_cannot_hold_reaches_the_agent_as_words(properties, answer):
    given = reply(properties, [answer])
    assert given.result == {"action": "decline"} and given.words.endswith(answer)


@pytest.mark.parametrize(
    "request_", [params({"key": {"type": "string", "format": "password"}}), params({}, mode="url"), {}, None]
)
def test_a_secret_or_a_link_is_left_to_the_editor(request_):
    assert FormDialog.of(request_, Agent()) is None


def test_the_first_answer_to_a_form_wins(daemon, converse):
    talk = converse(daemon)
    talk.prompt()

    def ask(id):
        talk.agent.says(id=id, method="elicitation/create", params=params(ONE))
        return until(lambda: daemon.approvals(state="pending", questions=1))[0]

    request = ask("q1")
    assert request["questions"][0]["options"] == ["Postgres", "SQLite"]
    talk.run_with(needs="answer")
    daemon.control(op="answer", approval=request["approval"], answers=[["Postgres"]])
    assert talk.agent.hears()["result"] == {"action": "accept", "content": {"db": "pg"}}
    talk.editor.says(id="q1", result={"action": "cancel"})

    request = ask("q2")
    talk.editor.says(id="q2", result={"action": "decline"})
    assert [(one["id"], one["result"]) for one in talk.agent.unread()] == [("q2", {"action": "decline"})]
    talk.run_with(needs=None)
    assert daemon.control(op="answer", approval=request["approval"], answers=[["x"]])["code"] == "not_pending"
