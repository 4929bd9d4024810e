from tests.support import ask, line

ALLOW, SEND = "Control+Shift+Enter", "Control+Enter"


def agent_asking(daemon, run, command="make deploy", labels=None, **fields):
    """A connected publisher that waits for an answer. `asked` is its approval's number."""
    agent = daemon.publisher(run, **{f"label.{key}": value for key, value in (labels or {}).items()})
    agent.publish(ask("a1", command, **fields))
    agent.asked = daemon.approvals(run=run)[-1]["approval"]
    return agent


def settled(allowed=True, id="a1"):
    return line(type="relay.approval_settled", id=id, allowed=allowed)


def card(page, text):
    return page.get_by_role("article").filter(has_text=text)


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def states(daemon):
    return {approval["run"]: approval["state"] for approval in daemon.approvals()}


def turn(prompt, said):
    """The lines of one turn, after which the run is idle."""
    return (
        line(type="relay.prompt", text=prompt),
        line(type="relay.said", text=said),
        line(type="relay.turn_ended"),
    )
