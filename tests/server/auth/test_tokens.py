import itertools
import json
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from relay import units
from relay.cli import relay as relay_command
from relay.server.auth.tokens import TokenError, TokenFile, key_of
from tests.support import relay


@pytest.fixture
def token(tmp_path):
    place = ["--data-dir", str(tmp_path)]
    return lambda *arguments: CliRunner().invoke(relay_command, ["token", *arguments, *place])


def test_a_token_is_printed_alone_and_stored_only_as_a_hash(token, tmp_path):
    made = token("create", "ci", "--role", "decide")
    assert re.fullmatch(r"relay_decide_[0-9a-f]{48}\n", made.stdout)
    secret = made.stdout.strip()
    stored = (tmp_path / "tokens.json").read_text()
    assert key_of(secret) in stored and secret[-48:] not in stored
    assert not (tmp_path / "tokens.json").stat().st_mode & 0o007
    for listing in (token("list").stdout, token("list", "--json").stdout):
        assert "ci" in listing and secret[-48:] not in listing and key_of(secret) not in listing


def test_the_list_shows_what_works_and_on_request_what_did(token):
    assert token("list", "--json").stdout == "[]\n"
    token("create", "gone", "--role", "view")
    token("create", "brief", "--role", "publish", "--expires", "90d")
    token("revoke", "gone")
    assert re.fullmatch(r"NAME .*\nbrief +publish +active +\S+ +in 89d\n", token("list").stdout)
    listed = json.loads(token("list", "--all", "--json").stdout)
    assert [(one["name"], one["state"]) for one in listed] == [("gone", "revoked"), ("brief", "active")]


def test_rotation_keeps_role_and_lifetime_and_never_prolongs_the_old_token(token, tmp_path):
    token("create", "ci", "--role", "publish", "--expires", "10m")
    token("rotate", "ci", "--overlap", "1d")
    old, new = TokenFile(tmp_path).entries()
    for entry in (old, new):
        lifetime = units.to_seconds(entry.expires_at) - units.to_seconds(entry.created_at)
        assert (entry.role, round(lifetime)) == ("publish", 600)
    assert token("rotate", "ci", "--overlap", "0").exit_code == 0
    assert [e.state(units.now()) for e in TokenFile(tmp_path).entries()] == ["expired", "expired", "active"]


def test_revoking_ends_the_overlap_too_and_frees_the_name(token, tmp_path):
    token("create", "ci", "--role", "publish")
    token("rotate", "ci")
    token("revoke", "ci")
    assert {entry.state(units.now()) for entry in TokenFile(tmp_path).entries()} == {"revoked"}
    assert "revoked already" in token("rotate", "ci").stderr
    assert token("create", "ci", "--role", "view").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["create", "local", "--role", "decide"], 1, "the daemon's own"),
        (["create", "Relay", "--role", "decide"], 1, "the daemon's own"),
        (["create", "relay ", "--role", "decide"], 1, "cannot be a token's name"),
        (["create", "l\u043ecal", "--role", "decide"], 1, "cannot be a token's name"),
        (["create", "local\n", "--role", "decide"], 1, "cannot be a token's name"),
        (["create", "", "--role", "view"], 1, "cannot be a token's name"),
        (["create", "CI", "--role", "decide"], 1, "there is a token named ci"),
        (["create", "x", "--role", "admin"], 2, "publish"),
        (["create", "x", "--role", "view", "--expires", "soon"], 2, "not a duration"),
        (["create", "x", "--role", "view", "--expires", "0"], 2, "not a duration"),
        (["revoke", "nobody"], 1, "there is no token named 'nobody'"),
        (["rotate", "nobody"], 1, "there is no token named 'nobody'"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(token, tmp_path, arguments, status, said):
    token("create", "ci", "--role", "publish")
    before = (tmp_path / "tokens.json").read_bytes()
    result = token(*arguments)
    assert (result.exit_code, result.stdout) == (status, "") and said in result.stderr
    assert (tmp_path / "tokens.json").read_bytes() == before


def test_a_secret_in_place_of_a_name_is_told_its_name_and_not_repeated(token):
    secret = token("create", "ci", "--role", "view").stdout.strip()
    said = token("revoke", secret).stderr
    assert "a secret of the token ci" in said and secret not in said


def test_an_expiry_beyond_the_calendar_is_a_long_one(token):
    assert token("create", "x", "--role", "view", "--expires", "99999999w").exit_code == 0


@pytest.mark.parametrize(
    ("contents", "said"),
    [(b"", "is damaged"), (b"\xff", "is damaged"), (b'{"format":3}', "upgrade the relay")],
)
def test_a_file_that_cannot_be_read_is_not_written_over(token, tmp_path, contents, said):
    (tmp_path / "tokens.json").write_bytes(contents)
    assert said in token("create", "x", "--role", "view").stderr
    assert (tmp_path / "tokens.json").read_bytes() == contents


def test_changes_made_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        secrets = list(pool.map(lambda n: TokenFile(tmp_path).create(f"n{n}", "view"), range(32)))
    assert {entry.key for entry in TokenFile(tmp_path).entries()} == set(map(key_of, secrets))


def test_copies_agree_in_whatever_order_they_merge_and_a_revocation_stands(tmp_path):
    a, b, c = (TokenFile(tmp_path / name) for name in "abc")
    leaked, kept = a.create("leaked", "decide"), a.create("kept", "publish")
    b.merge(a.entries())
    c.merge(a.entries())
    a.revoke("leaked")
    b.rotate("leaked", overlap=3600)
    b.rotate("kept", overlap=3600)
    c.rotate("kept", overlap=60)
    results = []
    for number, order in enumerate(itertools.permutations((a, b, c))):
        merged = TokenFile(tmp_path / str(number))
        for copy in order:
            merged.merge(copy.entries())
        results.append(merged.entries())
        assert merged.merge(a.entries()) == []
    assert all(result == results[0] for result in results)
    by_key = {entry.key: entry for entry in results[0]}
    assert by_key[key_of(leaked)].revoked_at
    assert by_key[key_of(kept)] in c.entries()


def test_a_change_beats_the_last_one_even_if_that_came_from_a_fast_clock(tmp_path):
    file = TokenFile(tmp_path)
    file.create("ci", "publish")
    ahead = replace(file.entries()[0], changed_at="2999-01-01T00:00:00.000000Z")
    assert file.merge([ahead]) == [ahead]
    file.rotate("ci", overlap=0)
    assert file.merge([ahead]) == []
    assert [entry.state(units.now()) for entry in file.entries()] == ["expired", "active"]


def test_a_data_directory_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TokenError, match=r"cannot write .*file/tokens\.json"):
        TokenFile(tmp_path / "file").create("ci", "view")


def test_tokens_belong_to_the_data_directorys_owner_also_under_sudo():
    # Not under tmp_path, which only its owner may enter.
    with tempfile.TemporaryDirectory() as name:
        owner = 54321 if os.geteuid() == 0 else os.geteuid()
        os.chown(name, owner, -1)
        for arguments in (["create", "ci", "--role", "view"], ["rotate", "ci"], ["list"], ["revoke", "ci"]):
            result = relay("token", *arguments, "--data-dir", name)
            assert result.returncode == 0, result.stderr
            assert [(f.name, f.stat().st_uid) for f in Path(name).iterdir()] == [("tokens.json", owner)]
