"""Token and login files as each format wrote them. They are never written anew: a new format gets its own."""

import json
import shutil

from relay import units
from relay.cli import connecting, logins
from relay.server.auth.keyring import Keyring
from relay.server.auth.tokens import TokenFile, key_of, view_only
from tests.support import ROOT

FILES = ROOT / "tests/formats/tokens-1"


def fake(role, digit):
    return f"relay_{role}_{str(digit) * 48}"


def standing(directory, secret):
    credential = Keyring(TokenFile(directory)).find(key_of(secret))
    return credential.entry.name, credential.role, credential.entry.state(units.now())


def test_tokens_of_format_1_keep_their_names_roles_and_states_also_after_a_change(tmp_path):
    expected = {
        fake("publish", 1): ("agent", "publish", "expired"),
        fake("publish", 2): ("agent", "publish", "active"),
        fake("decide", 3): ("oncall", "decide", "active"),
        fake("view", 4): ("auditor", "view", "active"),
        fake("decide", 5): ("gone", "decide", "revoked"),
    }
    shutil.copy(FILES / "tokens.json", tmp_path)
    TokenFile(tmp_path).create("new", "view")
    for directory in (FILES, tmp_path):
        assert {secret: standing(directory, secret) for secret in expected} == expected


def test_tokens_of_format_2_keep_their_limits_also_after_a_change(tmp_path):
    expected = {
        fake("publish", 1): ("publish", None),
        fake("decide", 2): ("decide", None),
        fake("decide", 3): ("decide", ("web-*", "nightly")),
        view_only(fake("decide", 3)): ("view", ("web-*", "nightly")),
        fake("view", 4): ("view", ("db",)),
    }
    shutil.copy(ROOT / "tests/formats/tokens-2/tokens.json", tmp_path)
    for name in ("one", "another"):
        found = {secret: Keyring(TokenFile(tmp_path)).find(key_of(secret)) for secret in expected}
        assert {secret: (one.role, one.entry.runs_of) for secret, one in found.items()} == expected
        TokenFile(tmp_path).create(name, "view")


def test_the_format_is_raised_by_the_first_limited_token_and_not_before(tmp_path):
    file, formats = TokenFile(tmp_path), []
    for name, runs_of in (("a", None), ("b", ["web"]), ("c", None)):
        file.create(name, "view", runs_of=runs_of)
        formats.append(json.loads(file.path.read_text())["format"])
    assert formats == [1, 2, 2]


def test_logins_of_format_1_still_sign_in():
    logins.path().parent.mkdir(parents=True)
    shutil.copy(FILES / "logins.json", logins.path())
    last = connecting.find_address(None, "view")
    assert (str(last), last.ca_file) == ("wss://relay.example.com:443/relay", "/etc/relay/ca.pem")
    assert standing(FILES, last.token) == ("oncall", "view", "active")
    assert connecting.find_address("ws://127.0.0.1:8765", "decide").token == fake("decide", 3)
    assert connecting.find_address("ws://localhost:8766", "view").token is None
