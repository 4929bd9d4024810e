import pytest

from tests.core.support import rule, ruling

DOCS = [rule("allow", host=["docs.example.org", "*.example.com", "localhost:3000"])]


def fetch(rules, url):
    return ruling(rules, tool="WebFetch", input={"url": url, "prompt": "x"}, category="network")


@pytest.mark.parametrize(
    "url",
    [
        *("https://docs.example.org", "HTTP://Docs.Example.ORG./a?b=@c#d", "https://docs.example.org:443/é"),
        *("https://a.b.example.com/", "http://localhost:3000/x"),
    ],
)
def test_a_host_allows_its_addresses(url):
    assert fetch(DOCS, url).action == "allow"


@pytest.mark.parametrize(
    "url",
    [
        *("https://docs.example.org.evil.test", "https://evil-docs.example.org", "https://evilexample.com"),
        *(
            "https://docs.example.org@evil.test",
            "https://evil.test\\@docs.example.org",
            "https://example.com",
        ),
        *(
            "https://evil.test/.example.com",
            "https://evil.test#.example.com",
            "https://evil.test?.example.com",
        ),
        *(
            "https://evil.test\\.example.com",
            "https://evil.test%2f.example.com",
            "https://d\u043ecs.example.org",
        ),
        *(
            "https://doc\u017f.example.org",
            "https://docs.example.org\n.evil.test",
            "file://docs.example.org/x",
        ),
        *("https://docs.example.org:8443", "http://localhost", "docs.example.org", "https://[", "", 7),
        *("https://docs.example.org/ https://evil.test", ["https://docs.example.org", "https://evil.test"]),
    ],
    ids=repr,
)
def test_a_look_alike_does_not_pass(url):
    assert fetch(DOCS, url).action == "ask"


def test_a_deny_rule_finds_its_host_or_else_leaves_an_unclear_one_to_a_person():
    rules = [rule("allow", tool="*"), rule("deny", host=["evil.test", "192.0.2.1"])]
    for url in ("https://EVIL.test.:8443/", "ftp://a@evil.test", "evil.test/x", "http://192.0.2.1"):
        assert fetch(rules, url).action == "deny"
    for url in ("http://3221225985", "http://0xc0.0.2.1", "http://[::ffff:c000:201]", "http://%65vil.test"):
        assert "cannot tell which host is meant" in fetch(rules, url).why
    assert fetch(rules, "https://example.org/evil.test").action == "allow"
    assert ruling(rules, input={"query": "evil.test"}, category="network").action == "allow"


def test_addresses_within_a_prompt_can_be_denied_but_not_allowed():
    call = {"input": {"prompt": "Sum up https://docs.example.org/a and the rest"}, "category": "network"}
    assert ruling(DOCS, **call).action == "ask"
    assert ruling([rule("deny", host="*.example.org")], **call).action == "deny"
