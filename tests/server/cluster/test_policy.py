from tests.server.cluster.support import same_journals
from tests.server.policy.support import ALLOW_PYTEST, Receiver, add_rule, marks, rules
from tests.support import ask, needs

pytestmark = needs("nats-server")


def test_rules_deadlines_and_notifications_act_once_and_go_on_when_their_node_dies(start_node, tmp_path):
    with Receiver() as receiver:
        expiring = '[[rule]]\nname = "brief"\naction = "ask"\ncommand = "sleep"\ntimeout = "1s"\n'
        settings = ALLOW_PYTEST + expiring + receiver.table(after="2s")
        (config := tmp_path / "relay.toml").write_text(settings)
        first, second, third = (start_node("--config", config) for _ in range(3))
        publisher = third.publisher()
        for round, dying in enumerate((first, None), 1):
            publisher.send(ask(f"rule{round}", "pytest"), ask(f"late{round}", "sleep"), ask(f"waits{round}"))
            decided = {}
            for _ in range(2):
                decision = publisher.expect(op="decision")
                decided[decision["id"]] = decision["how"]
            assert decided == {f"rule{round}": "rule", f"late{round}": "expired"}
            marks(third, round)
            if dying:
                dying.kill()
        records = same_journals(second, third)
        waiting = [approval["approval"] for approval in third.approvals(state="pending")]
        notified = [notice["approval"] for notice in receiver.notices() if notice["approval"] in waiting]
    assert notified == waiting and len(waiting) == 2
    assert sum(record["kind"] == "decision" for record in records) == 4


def test_a_rule_that_one_node_took_holds_on_all_and_outlives_that_node(start_node):
    first, second, third = (start_node() for _ in range(3))
    publisher = third.publisher()
    publisher.publish(ask("waits", "pytest"))
    assert add_rule(first, lasts="1h")["op"] == "ok"
    assert publisher.expect(op="decision", id="waits")["allow"]
    first.kill()
    publisher.send(ask("later", "pytest"))
    assert publisher.expect(op="decision", id="later")["allow"]
    assert rules(second) == rules(third) and rules(third)["tests"]["uses"] == 2
    assert third.control(op="remove_rule", name="tests")["op"] == "ok"
    assert rules(second) == {}
    same_journals(second, third)
