import re

import pytest
from click.testing import CliRunner

from relay.cli import relay as relay_command
from relay.server import settings
from relay.server.policy_settings import PolicySettings
from relay.server.reloading import RELOADED
from tests.support import ROOT


@pytest.fixture
def file(tmp_path):
    return tmp_path / "relay.toml"


def check(*arguments, **variables):
    return CliRunner().invoke(relay_command, ["serve", "--check", *map(str, arguments)], env=variables)


def test_a_flag_beats_a_variable_which_beats_the_file(file):
    file.write_text("max_labels = 1\nmax_pending = 1\nmax-connections = 1")
    variables = {"RELAY_MAX_LABELS": "2", "RELAY_MAX_PENDING": "2", "RELAY_MAX_CONNECTIONS": ""}
    chosen = settings.load({"max_labels": "3"}, variables, file)
    assert (chosen.max_labels, chosen.max_pending, chosen.max_connections) == (3, 2, 1)


def test_a_file_from_windows_reads_the_same_and_its_paths_start_from_the_file(file):
    file.write_bytes(b'\xef\xbb\xbfdata_dir = "data"\r\nretain_age = "30d"\r\n')
    chosen = settings.load({}, {}, file)
    assert (chosen.data_path, chosen.retain_age) == (file.parent / "data", 30 * 86400)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('retain_sise = "1GB"', "relay.toml: unknown key retain_sise; did you mean retain_size?"),
        ('retain_size = "lots"', "relay.toml: retain_size: 'lots' is not a size"),
        ('retain_age =\u00a0"30d"', "line 1, column 13): retype the no-break space"),
        ("retain_age = \u201c30d\u201d", "retype the left double quotation mark"),
        ("retain_age = 30d", "is not valid TOML"),
        ('log_format = "xml"', "log_format: 'xml' is not one of text, json"),
        ("max_pending = 0", "max_pending: Expected int >= 1"),
        ('listen = "8765"', "listen: '8765' is not an address"),
        ('metrics_listen = "localhost:99999"', "metrics_listen: 'localhost:99999' is not an address"),
        ('data_dir = "~\\u0000"', "data_dir holds a control character"),
        ('[[budget]]\nusd = 1\nretain_age = "1d"', "unknown key retain_age: move it above the first table"),
        pytest.param(f'retain_size = "{"9" * 400}"', "retain_size: the number is too large", id="size"),
        pytest.param(f'retain_age = "{"9" * 400}"', "retain_age: the number is too large", id="age"),
        pytest.param("max_labels = " + "9" * 5000, "a number that is too long", id="digits"),
        pytest.param("rule = " + "[" * 2000, "nested too deep", id="brackets"),
        ('data_dir = ""', "relay.toml: data_dir"),
        ('data_dir = "D:\\u0000"', "data_dir"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(file, text, said):
    file.write_text(text)
    result = check("--config", file)
    assert result.exit_code == 2 and said in result.stderr


def test_a_bad_variable_is_named():
    assert "RELAY_SEGMENT_AGE: 'soon' is not a duration" in check(RELAY_SEGMENT_AGE="soon").stderr


@pytest.mark.parametrize("address", ["0.0.0.0:8765", "[::]:8765", "192.0.2.1:8765", "relay.example:8765"])
@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_no_auth_is_refused_on_any_address_but_loopback(flag, address):
    result = check("--no-auth", flag, address)
    assert result.exit_code == 2 and "loopback only" in result.stderr
    assert check(flag, address).exit_code == check("--no-auth", flag, "[::1]:8765").exit_code == 0


def test_checking_touches_nothing_and_works_beside_a_running_daemon(daemon, tmp_path):
    assert check("--listen", f"127.0.0.1:{daemon.port}", "--data-dir", daemon.data_dir).exit_code == 0
    assert check("--data-dir", tmp_path / "new").exit_code == 0
    assert not (tmp_path / "new").exists()


def test_each_default_in_the_help_is_the_real_one():
    shown = {name: about.default for name, about in settings.described().items() if about.default}
    assert settings.load(shown, {}, None) == settings.Settings()
    help = " ".join(CliRunner().invoke(relay_command, ["serve", "--help"]).stdout.split())
    assert "--segment-size SIZE Start a new segment at this size. [default: 64MiB]" in help


def test_the_reference_has_every_setting_with_its_default_and_whether_it_reloads():
    rows = re.findall(
        r"^\| `(\w+)` \| (.*?) \| (\w+) \|", (ROOT / "docs/reference/settings.md").read_text(), re.M
    )
    documented = {name: (default.strip("`"), reloads == "yes") for name, default, reloads in rows}
    for name, about in settings.described().items():
        if name not in (*PolicySettings.__struct_fields__, "data_dir"):
            assert documented[name] == (about.default or "off", name in RELOADED), name
