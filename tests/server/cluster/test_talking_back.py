from tests.server.cluster.support import same_journals
from tests.support import line, needs

pytestmark = needs("nats-server")


def test_an_answer_an_edit_and_a_message_outlive_the_node_that_took_them(start_node):
    first, second, third = (start_node() for _ in range(3))
    # Too large for the encoding in which nodes exchange commands.
    call = {"command": "make deploy", "ticket": 1 << 70}
    agent = first.publisher(takes="messages")
    agent.publish(
        line(type="relay.question_asked", id="q", questions=[{"text": "Where?"}]),
        line(type="relay.approval_requested", id="a", tool="shell", input=call, editable=["command"]),
    )
    question, request = (one["approval"] for one in second.approvals(questions=1))
    rivals = [node.peer("/v1/control") for node in (second, third)]
    for rival, text in zip(rivals, ("here", "there"), strict=True):
        rival.send(line(op="answer", approval=question, answers=[[text]]))
    assert sorted(rival.next().get("code", "ok") for rival in rivals) == ["not_pending", "ok"]
    assert first.control(op="edit", approval=request, input={"command": "make stage"})["op"] == "ok"
    read, unread = (first.control(op="tell", run="r1", text=text, key=text)["seq"] for text in ("a", "b"))
    answered, edited = agent.expect(op="answered"), agent.expect(op="edited")
    assert edited["input"] == call | {"command": "make stage"}
    agent.publish(line(type="relay.message_delivered", message=read))

    first.kill()
    assert third.control(op="tell", run="r1", text="b", key="b")["seq"] == unread
    agent = second.publisher(takes="messages")
    assert [agent.next(), agent.next(), agent.next()["seq"]] == [answered, edited, unread]
    later = third.control(op="tell", run="r1", text="c")["seq"]
    assert agent.next()["seq"] == later
    agent.publish(*(line(type="relay.message_delivered", message=seq) for seq in (unread, later)))
    assert [message["state"] for message in third.run("r1")["messages"]] == 3 * ["delivered"]
    kinds = [record["kind"] for record in same_journals(second, third) if "by" in record]
    assert kinds == ["answer", "edit", "message", "message", "message"]
