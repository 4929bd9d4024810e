"""Lists runs, approvals and rules, and acts on them as a person would: deciding, answering, cancelling."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from websockets.exceptions import ConnectionClosed

from relay import wire
from relay.client import naming, transport
from relay.client.address import Address
from relay.client.errors import Refused, Unreachable
from relay.text import one_line
from relay.views import ApprovalPage, ApprovalView, Proposals, RuleList, RuleView, RunPage, RunView

PAGE = 500
Page = TypeVar("Page", RunPage, ApprovalPage)
Url = str | Address | None


def runs(
    url: Url = None,
    *,
    state: str | None = None,
    labels: Mapping[str, str] | None = None,
    needs: str | None = None,
    search: str | None = None,
    failed: bool | None = None,
    cancelled: bool | None = None,
    since: str | None = None,
    sort: str | None = None,
) -> Iterator[RunView]:
    """Yield runs, newest first or by descending `sort`. Pages are fetched as they are needed."""
    query = run_filters(
        labels,
        state=state,
        needs=needs,
        search=search,
        failed=failed,
        cancelled=cancelled,
        since=since,
        sort=sort,
    )
    for page in pages(Address.parse(url), "/v1/runs", query, RunPage):
        yield from page.runs


def run_filters(labels: Mapping[str, str] | None, **values: str | bool | None) -> dict[str, str]:
    given = {name: str(int(value)) if isinstance(value, bool) else value for name, value in values.items()}
    return _query(**given) | {f"label.{key}": value for key, value in (labels or {}).items()}


def approvals(
    url: Url = None, *, state: str | None = None, run: str | None = None, questions: bool = False
) -> Iterator[ApprovalView]:
    """Yield approvals, newest first. Pages are fetched as they are needed."""
    query = _query(state=state, run=run, questions="1" if questions else None)
    for page in pages(Address.parse(url), "/v1/approvals", query, ApprovalPage):
        yield from page.approvals


def run(address: Address, id: str) -> RunView:
    return transport.get(address, f"/v1/runs/{id}", {}, RunView)


def approval(address: Address, number: int) -> ApprovalView:
    return transport.get(address, f"/v1/approvals/{number}", {}, ApprovalView)


def proposals(address: Address, number: int) -> Proposals:
    return transport.get(address, f"/v1/approvals/{number}/proposals", {}, Proposals)


def pages(address: Address, path: str, query: dict[str, str], shape: type[Page]) -> Iterator[Page]:
    query = {"limit": str(PAGE)} | query
    while True:
        yield (page := transport.get(address, path, query, shape))
        if not page.cursor:
            return
        query["cursor"] = page.cursor


async def decide(
    approval: int,
    allow: bool,
    *,
    scope: wire.Scope = "once",
    note: str = "",
    at: str | None = None,
    url: Url = None,
) -> int:
    """Allow or deny a call, and return the decision's seq once it is durable.

    Raises `Refused` if another decision came first.
    """
    return await _request(url, wire.DecideRequest(approval, allow, scope, note, at))


async def answer(
    approval: int, answers: Sequence[str | Sequence[str]], *, at: str | None = None, url: Url = None
) -> int:
    """Answer a question. Give one text, or a list of texts, for each entry of its `questions`."""
    given = [answers] if isinstance(answers, str) else answers
    lists = [[one] if isinstance(one, str) else list(one) for one in given]
    return await _request(url, wire.AnswerRequest(approval, lists, at))


async def edit(
    approval: int, changes: Mapping[str, Any], *, note: str = "", at: str | None = None, url: Url = None
) -> int:
    """Allow a call once, with `changes` replacing some of its `editable` fields."""
    return await _request(url, wire.EditRequest(approval, dict(changes), note, at))


async def tell(run: str, text: str, *, key: str = "", url: Url = None) -> int:
    """Send a message to a run, and return the message's seq once it is durable.

    The run's `messages` show whether it has arrived. To retry after `Unreachable` without sending it twice,
    give both tries the same `key`.
    """
    return await _request(url, wire.TellRequest(run, text, key or naming.new_id("m")))


async def dismiss(run: str, *, since: str | None = None, url: Url = None) -> int:
    """Take an idle run out of the inbox until its next turn ends."""
    return await _request(url, wire.DismissRequest(run, since))


async def cancel(run: str, reason: str = "", *, url: Url = None) -> int:
    """Ask a run to stop, and deny its pending requests."""
    return await _request(url, wire.CancelRequest(run, reason))


async def end(run: str, *, url: Url = None) -> int:
    """Close a run whose process is gone."""
    return await _request(url, wire.EndRequest(run))


def rules(url: Url = None) -> list[RuleView]:
    """Return the rules in force: the journal's, newest first, and then the settings file's."""
    return transport.get(Address.parse(url), "/v1/rules", {}, RuleList).rules


async def add_rule(rule: Mapping[str, Any], *, lasts: str | float | None = None, url: Url = None) -> int:
    """Add a rule to the journal.

    `rule` has the keys of a `[[rule]]` table. `lasts` is a duration such as "8h", or seconds.
    """
    return await _request(url, wire.AddRuleRequest(dict(rule), lasts, naming.new_id("k")))


async def remove_rule(name: str, *, url: Url = None) -> int:
    return await _request(url, wire.RemoveRuleRequest(name))


def _query(**values: str | None) -> dict[str, str]:
    return {name: value for name, value in values.items() if value is not None}


async def _request(url: Url, request: wire.Request) -> int:
    """Send a request, trying each node in turn. Requests are idempotent, so a repeat does no harm."""
    address = Address.parse(url)
    for _ in address.nodes[1:]:
        try:
            return await _ask(address, request)
        except Unreachable:
            address.fail_over(address.nodes[0])
    return await _ask(address, request)


async def _ask(address: Address, request: wire.Request) -> int:
    async with await transport.connect(address, "/v1/control") as socket:
        try:
            await socket.send(wire.encode(request))
            async with asyncio.timeout(transport.ANSWER_SECONDS_MAX):
                answer = await anext(transport.receive(socket))
        except ConnectionClosed as closed:
            raise transport.explain_closed(closed) from None
        except TimeoutError:
            advice = "it is safe to ask again"
            if isinstance(request, wire.TellRequest):
                advice = "the message may still arrive, so look at the run before you send it again"
            raise Unreachable(f"the relay did not answer in time: {advice}") from None
    if isinstance(answer, wire.Error):
        message = one_line(answer.message, 400)
        raise Unreachable(message) if answer.code == "unavailable" else Refused(message, answer.code)
    assert isinstance(answer, wire.Ok)
    return answer.seq
