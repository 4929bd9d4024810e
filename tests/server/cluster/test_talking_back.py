from concurrent.futures import ThreadPoolExecutor

from relay.client import Publisher, blocking
from tests.server.cluster.support import same_journals
from tests.support import PATIENCE_SECONDS, line, needs, until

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


def test_an_agent_gets_each_answer_and_message_once_while_its_nodes_die(start_node):
    nodes = [start_node() for _ in range(3)]
    url, last = ",".join(node.url for node in nodes), nodes[-1]

    def asked():
        return until(lambda: last.approvals(state="pending", questions=1))[0]["approval"]

    with ThreadPoolExecutor() as pool, Publisher("r1", url=url, takes_messages=True) as agent:
        question = pool.submit(agent.ask_question, "Where?")
        number = asked()
        for text in "abc":
            blocking.tell("r1", text, url=url)
        # It has read this one, and its node dies before it can say so.
        read = [agent.receive_message(PATIENCE_SECONDS, confirm=False)]
        nodes[0].kill()
        agent.confirm_message(read[0])
        blocking.answer(number, ["there"], url=url)
        assert question.result(PATIENCE_SECONDS).answers == [["there"]]
        read.append(agent.receive_message(PATIENCE_SECONDS))

        call = pool.submit(agent.request_approval, "shell", {"command": "make"}, editable=["command"])
        number = asked()
        nodes[1].kill()
        blocking.edit(number, {"command": "make stage"}, url=url)
        blocking.tell("r1", "d", url=url)
        assert call.result(PATIENCE_SECONDS).input == {"command": "make stage"}
        read += [agent.receive_message(PATIENCE_SECONDS) for _ in "cd"]
        until(lambda: [message["state"] for message in last.run("r1")["messages"]] == 4 * ["delivered"])
        assert [message.text for message in read] == list("abcd") and agent.receive_message(0) is None

        agent.turn_ended()
        blocking.dismiss("r1", since=until(lambda: last.runs(needs="prompt"))[0]["needs_since"], url=url)
        assert last.restart(without_index=True).runs(needs="any") == [] and last.run("r1")["idle"]
