"""The steps that docs/howto/erasing.md gives for a cluster."""

import asyncio
import json
import shutil

import nats as nats_client

from tests.cli.test_redact import KEY, redact
from tests.journal.test_retention import contents
from tests.server.cluster.support import same_journals
from tests.support import ask, line, needs

pytestmark = needs("nats-server")


async def purge(url):
    client = await nats_client.connect(url)
    await client.jetstream().purge_stream("relay")
    await client.close()


def test_a_redacted_journal_serves_every_node_and_a_new_node_never_sees_the_secret(nats, start_node):
    one, two = start_node(), start_node()
    one.publisher().publish(ask("a1", f"curl -u {KEY}"), line(env=KEY))
    welcome = one.publisher().welcome
    same_journals(one, two)
    one.stop(), two.stop()
    redact(one)
    shutil.rmtree(two.data_dir)
    shutil.copytree(one.journal_dir, two.journal_dir)
    one.start(), two.start()
    asyncio.run(purge(nats.url))
    three = start_node()
    (approval,) = three.approvals()
    assert approval["input"] == {"command": "curl -u [redacted]"}
    assert three.decide(approval["approval"])["code"] == "invalid"
    assert two.publisher().welcome == welcome and three.decide(approval["approval"], False)["op"] == "ok"
    assert KEY not in json.dumps(same_journals(one, two))
    for node in (one, two, three):
        node.stop()
        assert KEY.encode() not in contents(node.data_dir)
