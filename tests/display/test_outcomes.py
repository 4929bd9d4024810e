from tests.server.policy.support import spend
from tests.support import ask, until


def test_a_budgets_denial_reads_the_same_wherever_it_is_shown(start):
    daemon = start('[budget]\ntokens = 10\naction = "cancel"\n')
    daemon.publisher().publish(ask("a1"), spend(11))
    [approval] = until(lambda: daemon.approvals(state="decided"))
    log = daemon.cli("log").stdout.decode()
    assert "└ denied by its budget" in log and "approval 2 denied by its budget" in log
    assert b"denied by its budget" in daemon.cli("approvals", "--state", "all").stdout
    verdict = daemon.get(f"/v1/dashboard/approvals/{approval['approval']}")["verdict"]
    assert (verdict["word"], verdict["source"]) == ("denied", "by its budget")
    summaries = [item["summary"] for item in daemon.get("/v1/dashboard/runs/r1")["items"]]
    assert {"Denied by its budget", "Asked to stop by its budget"} <= set(summaries)
