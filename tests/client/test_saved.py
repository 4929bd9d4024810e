import pytest

from relay.client import RelayError, saved
from relay.client.address import Address


def test_a_saved_connection_is_private_and_ignores_the_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("RELAY_CA", raising=False)
    address = Address.parse("wss://agent:secret@one.example/relay,wss://[::1]:9")
    saved.save(path := tmp_path / "new" / "codex.json", address)
    monkeypatch.setenv("RELAY_URL", "ws://agent:other@elsewhere.example")
    monkeypatch.setenv("RELAY_CA", "/project/ca.pem")
    assert saved.load(path) == address
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"\xff", "is damaged"),
        (b'{"format":1,"url":""}', "is damaged"),
        (b'{"format":2,"url":"ws://one.example"}', "a newer relay"),
    ],
)
def test_an_unusable_connection_says_why(tmp_path, contents, cause):
    if contents:
        (tmp_path / "codex.json").write_bytes(contents)
    with pytest.raises(RelayError, match=cause):
        saved.load(tmp_path / "codex.json")
