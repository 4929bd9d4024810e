from tests.server.cluster.support import same_journals
from tests.server.policy.support import ALLOW_PYTEST, Receiver, marks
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
