"""The daemon's settings. Each is a flag, a RELAY_* variable and a TOML key, in that order of precedence."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Meta, field

from relay.core.commands import LABELS_MAX, PENDING_MAX, Limits
from relay.dialects.decoding import NESTING_MAX
from relay.hosts import is_loopback
from relay.library_internals import problem_in
from relay.server.policy_settings import PolicySettings
from relay.units import Duration, Size, parse_finite
from relay.wire import DEFAULT_PORT, FRAME_BYTES_MAX

LogLevel = Literal["debug", "info", "warning", "error"]

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
_METAVARS = {Duration: "DURATION", Size: "SIZE", int: "N", float: "NUMBER"}


class SettingsError(Exception):
    """The message names the setting, where it came from, and what is wrong."""


def default_data_dir() -> str:
    return str(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "relay")


def _about(description: str, metavar: str | None = None, **bounds: Any) -> Meta:
    return Meta(description=description, extra={"metavar": metavar}, **bounds)


class Settings(PolicySettings, kw_only=True, forbid_unknown_fields=True):
    """A field with a description is also a flag and a variable."""

    listen: Annotated[str, _about("The address to serve on.", "HOST:PORT")] = DEFAULT_LISTEN
    data_dir: Annotated[str, _about("Where the journal and the tokens are kept.", "DIR", min_length=1)] = (
        field(default_factory=default_data_dir)
    )
    no_auth: Annotated[bool, _about("Ask for no tokens. For loopback only.")] = False
    tls_cert: Annotated[str | None, _about("Serve TLS with this PEM certificate chain.", "FILE")] = None
    tls_key: Annotated[str | None, _about("That certificate's key.", "FILE")] = None
    metrics_listen: Annotated[str | None, _about("Serve /metrics here instead.", "HOST:PORT")] = None
    log_level: Annotated[LogLevel, _about("The least that is logged.")] = "info"
    log_format: Annotated[Literal["text", "json"], _about("How the log is written.")] = "text"
    segment_size: Annotated[Size, _about("Start a new segment at this size.")] = Size(64 << 20)
    segment_age: Annotated[Duration, _about("Start a new segment at this age.")] = Duration(86400)
    retain_size: Annotated[Size | None, _about("Keep the data directory within this size.")] = None
    retain_age: Annotated[Duration | None, _about("Remove segments older than this.")] = None
    lost_after: Annotated[Duration, _about("A disconnected run this silent is lost.")] = Duration(300)
    abandon_after: Annotated[Duration, _about("End a run that stays lost this long.")] = Duration(86400)
    message_timeout: Annotated[Duration, _about("Give up a message that a run has not read.")] = Duration(
        3600
    )
    ping_interval: Annotated[Duration, _about("How often connections are pinged.")] = Duration(20)
    max_frame_size: Annotated[Size, _about("The largest frame from a publisher.")] = Size(FRAME_BYTES_MAX)
    max_nesting: Annotated[int, _about("The deepest nesting in a line.", ge=8, le=400)] = NESTING_MAX
    max_connections: Annotated[int, _about("The most WebSocket connections at once.", ge=1)] = 20_000
    max_labels: Annotated[int, _about("The most labels on one run.", ge=0)] = LABELS_MAX
    max_pending: Annotated[int, _about("The most open approvals in one run.", ge=1)] = PENDING_MAX
    max_pending_size: Annotated[Size, _about("The most that one run's open approvals take.")] = Size(
        Limits().run_bytes
    )
    max_pending_total: Annotated[int, _about("The most open approvals in all.", ge=1)] = Limits().total_count
    max_pending_total_size: Annotated[Size, _about("The most that they take in all.")] = Size(
        Limits().total_bytes
    )
    nats: Annotated[str | None, _about("NATS servers, comma-separated: join a cluster.", "URLS")] = None
    nats_stream: Annotated[str, _about("The JetStream stream that the cluster shares.", "NAME")] = "relay"
    nats_stream_size: Annotated[Size, _about("How much that stream retains.")] = Size(1 << 30)
    nats_credentials: Annotated[str | None, _about("A NATS .creds file.", "FILE")] = None
    nats_ca: Annotated[str | None, _about("The CA certificate of the NATS servers.", "FILE")] = None
    nats_cert: Annotated[str | None, _about("A client certificate for NATS.", "FILE")] = None
    nats_key: Annotated[str | None, _about("That certificate's key.", "FILE")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, address in (("listen", self.listen), ("metrics_listen", self.metrics_listen)):
            if address is None:
                continue
            try:
                host, _ = parse_address(address)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            if self.no_auth and not is_loopback(host):
                raise ValueError(f"--no-auth is for loopback only, and {name} is {address}: use tokens")
        for name in ("data_dir", "tls_cert", "tls_key"):
            if re.search(r"[\x00-\x1f]", getattr(self, name) or ""):
                raise ValueError(f"{name} holds a control character: in TOML, put a path in single quotes")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together: set both, or neither")

    @property
    def lost_seconds(self) -> float:
        """Return `lost_after`, capped so that a run is always lost before it is abandoned."""
        return min(self.lost_after, self.abandon_after)

    @property
    def public_address(self) -> str:
        """The dashboard's address. Without `public_url`, it may work only on the daemon's own host."""
        listen = re.sub(r"^(0\.0\.0\.0|\[::\]):", "localhost:", self.listen.strip())
        return (self.public_url or f"{'https' if self.tls_cert else 'http'}://{listen}").strip().rstrip("/")

    @property
    def data_path(self) -> Path:
        return Path(os.path.expanduser(self.data_dir))


def parse_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/\s]+)):(\d{1,5})", address.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{address!r} is not an address to listen on, such as 127.0.0.1:{DEFAULT_PORT}")
    return match[1] or match[2], int(match[3])


class About(NamedTuple):
    description: str
    # None for a switch.
    metavar: str | None
    # As a person would type it, or empty.
    default: str


def described() -> dict[str, About]:
    """The settings that are also flags and variables, the daemon's own before the policy's."""
    fields = sorted(
        msgspec.structs.fields(Settings), key=lambda f: f.name in PolicySettings.__struct_fields__
    )
    return {
        field.name: About(meta.description, _metavar(field, meta), _spell_default(field))
        for field in fields
        for meta in getattr(field.type, "__metadata__", ())
        if meta.description
    }


def _metavar(field: msgspec.structs.FieldInfo, meta: Meta) -> str | None:
    kind = get_args(field.type)[0]
    if kind is bool:
        return None
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    by_type = _METAVARS.get((get_args(kind) or (kind,))[0])
    return (meta.extra or {}).get("metavar") or by_type or field.name.rpartition("_")[2].upper()


def _spell_default(field: msgspec.structs.FieldInfo) -> str:
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if isinstance(value, Size):
        units: tuple[tuple[str, int], ...] = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10))
    elif isinstance(value, Duration):
        units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
    else:
        return str(value or "")
    return next((f"{int(value // size)}{unit}" for unit, size in units if not value % size), str(value))


def load(flags: Mapping[str, Any], environment: Mapping[str, str], file: Path | None) -> Settings:
    values = _read(file) if file else {}
    sources = {name: f"{file}: {name}" for name in values}
    for name in described():
        if value := environment.get(variable := f"RELAY_{name.upper()}"):
            values[name], sources[name] = value, variable
        if flags.get(name) is not None:
            values[name], sources[name] = flags[name], f"--{name.replace('_', '-')}"
    try:
        return msgspec.convert(values, Settings, strict=False, dec_hook=parse_finite)
    except msgspec.ValidationError as error:
        found = problem_in(error)
        problem, path = found.text, found.path
        name = re.split(r"[.\[]", path)[0]
        within = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", path.removeprefix(name))
        place = f"{sources[name]}{within.replace('.', ', ')}: " if name in sources else ""
        if value := found.unknown_choice:
            choices = _choices(Settings, re.findall(r"[a-z_]+", path))
            problem = f"{value} is not one of {', '.join(dict.fromkeys(choices))}"
        if key := found.unknown_field:
            misplaced = key.replace("-", "_") in described()
            problem = f"unknown key {key}" + ": move it above the first table" * misplaced
        raise SettingsError(place + problem) from None


def _choices(kind: Any, keys: list[str]) -> Iterator[str]:
    """Yield the values allowed at this path of keys, looking through unions and lists."""
    if get_origin(kind) is Literal:
        yield from get_args(kind)
    elif keys and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for key in msgspec.structs.fields(kind):
            if key.encode_name == keys[0]:
                yield from _choices(key.type, keys[1:])
    else:
        for part in get_args(kind):
            yield from _choices(part, keys)


def _read(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{file} is not valid TOML: {error}{_stray_character(text, str(error))}"
        ) from None
    except (ValueError, RecursionError):
        raise SettingsError(f"{file} has a number that is too long, or brackets nested too deep") from None
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in Settings.__struct_fields__:
            near = difflib.get_close_matches(name, Settings.__struct_fields__, n=1)
            raise SettingsError(f"{file}: unknown key {key}" + (f"; did you mean {near[0]}?" if near else ""))
        if name in values:
            raise SettingsError(f"{file}: {name} is set twice")
        values[name] = value
    # Relative paths start from the settings file, since a service's working directory is arbitrary.
    for name, about in described().items():
        if about.metavar in ("FILE", "DIR") and values.get(name) and isinstance(values[name], str):
            with suppress(ValueError):  # A control character, which `Settings` reports later.
                values[name] = str(file.parent / os.path.expanduser(values[name]))
    return values


def _stray_character(text: str, error: str) -> str:
    """Name a pasted no-break space or curly quote, without showing the line, which may hold a secret."""
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return "" if found.isascii() else f": retype the {unicodedata.name(found, 'character').lower()} there"
