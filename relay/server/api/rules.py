"""The routes for rules, and the requests of `/v1/control` that add and remove them."""

import time
from http import HTTPStatus

import msgspec
from websockets.http11 import Response

from relay import units, wire
from relay.core import commands, repeats
from relay.core.rules import parse_rule
from relay.server.api.lists import up_to_date
from relay.server.api.request import Request
from relay.server.net.request import Refusal, json_response
from relay.server.policy.rulebook import TURNED_OFF
from relay.server.rule_catalog import RuleCatalog

RULE_BYTES_MAX = 16 << 10
SECONDS_MAX = 100 * 365 * 86400


@up_to_date
async def list_rules(request: Request) -> Response:
    return json_response(await _catalog(request).in_force())


@up_to_date
async def propose(request: Request) -> Response:
    number, queries = int(request.parts["number"]), request.queries
    if not (approval := await queries.durably(lambda: queries.approval(number))):
        raise Refusal(HTTPStatus.NOT_FOUND, f"there is no approval {number}")
    return json_response(await _catalog(request).proposals(approval))


@up_to_date
async def suggest(request: Request) -> Response:
    return json_response(await _catalog(request).suggestions())


def addition(request: Request, asked: wire.AddRuleRequest) -> commands.AddRule | wire.Error:
    rulebook, caller = request.services.policy.rulebook, request.caller
    if rulebook.file_only:
        return wire.Error("invalid", TURNED_OFF)
    if len(encoded := msgspec.json.encode(asked.rule)) > RULE_BYTES_MAX:
        return wire.Error("invalid", f"a rule may take {RULE_BYTES_MAX:,} bytes: split it into several")
    try:
        rule = parse_rule(asked.rule)
        seconds = None if asked.lasts is None else min(units.Duration.parse(asked.lasts), SECONDS_MAX)
    except ValueError as error:
        return wire.Error("invalid", str(error)[:300])
    if (rule.timeout or 0) > SECONDS_MAX:
        return wire.Error("invalid", "timeout must be a duration of less than a hundred years")
    if rule.name == repeats.RULE_NAME:
        return wire.Error("invalid", f"the name {rule.name} is the relay's own: choose another")
    if any(other.name == rule.name for other in rulebook.of_file):
        return wire.Error("invalid", f"the settings file has a rule named {rule.name}: choose another name")
    expires_at = None if seconds is None else units.to_instant(time.time() + seconds)
    return commands.AddRule(units.now(), rule.name, caller.name, encoded, expires_at, rule.run, asked.key)


def removal(request: Request, asked: wire.RemoveRuleRequest) -> commands.RemoveRule | wire.Error:
    name, queries, only_own = asked.name, request.queries, request.caller.owners is not None
    in_file = not only_own and any(rule.name == name for rule in request.services.policy.rulebook.of_file)
    # If a rule in the journal has the same name as one in the file, the journal's rule is removed.
    if in_file and queries.loaded and name not in queries.journal_rules():
        return wire.Error("invalid", f"the rule {name} is in the settings file: remove it there, and reload")
    return commands.RemoveRule(units.now(), name, request.caller.name, seq=asked.seq)


def _catalog(request: Request) -> RuleCatalog:
    own_name = None if request.caller.owners is None else request.caller.name
    return RuleCatalog(request.queries, request.catalog, request.services.policy.rulebook, own_name)
