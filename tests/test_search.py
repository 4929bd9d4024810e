import json

import pytest

from relay.search import Search, terms_of


@pytest.mark.parametrize(
    ("typed", "terms"),
    [
        ("  Fix\tINVOICES fix ", ["fix", "invoices"]),
        ('"git  push" team=web', ["git push", "team=web"]),
        ("“git push” -f", ["git push", "-f"]),
        ('main "still typi', ["main", "still typi"]),
        ('say"it ""', ['say"it']),
    ],
)
def test_a_search_is_words_and_phrases(typed, terms):
    assert terms_of(typed) == terms


def records(*events):
    return [b'{"seq":1,"kind":"event","event":%b}' % event.encode() for event in events]


def test_records_are_found_by_what_they_say_however_json_spells_it():
    found = records(
        r'{"a":"GIT\n  Push"}', '{"a":["git","push"]}', r'{"a":"git \u0070ush"}', json.dumps({"a": "GRÖßE"})
    )
    others = records('{"a":"git","b":"push"}', '{"git push":1}', r'{"a":"\u001b push"}')
    data = b"\n".join([*others, *found, b""])
    assert Search(["git push", "größe"]).lines(data) == found
    assert Search(["push", "git"], every=True).lines(data) == [others[0], *found[:3]]
    assert Search(["event"]).lines(data) == []
    assert Search(["ö"]).lines(data, also=b"u001b") == [others[2], found[3]]
