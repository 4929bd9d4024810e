"""One connection to one NATS server, and the two JetStream streams that a cluster shares through it.

Nothing here retries or reconnects: a message is sent once, and any failure is an `Outage` that ends the link.
Messages are read by number, not through consumers, so there is no reader's state for a failover to lose.
"""

import asyncio
import logging
import ssl
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
from msgspec import Struct
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from relay.library_internals import is_nats_login_refusal

CONNECT_SECONDS_MAX = 1
# A request made during a leader election is never answered, so requests that look for a leader give up early.
PROBE_SECONDS_MAX = 1.0
REQUEST_SECONDS_MAX = 4.0
# A replica that its leader has not heard from for this long does not count towards a quorum.
REPLICA_SILENCE_SECONDS = 4
REPLICAS = 3
MESSAGE_BYTES_MAX = 1 << 20
_NOT_CLUSTERED = 10074
_NEEDS_MAX_BYTES = 10113

# nats-py logs a traceback for each failure. The relay already reports each outage once.
logging.getLogger("nats").setLevel(logging.CRITICAL)


class Outage(Exception):
    """JetStream cannot be used just now. The message is the cause."""


@dataclass(frozen=True)
class Target:
    urls: list[str]
    name: str
    stream_bytes: int
    credentials: str | None = None
    tls: ssl.SSLContext | None = None


class Extent(Struct):
    """The range and size of the command stream. `id` changes if the stream is deleted and created again."""

    id: str
    first: int
    last: int
    bytes: int
    bytes_max: int


@contextmanager
def _as_outage() -> Iterator[None]:
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        yield
    except (TimeoutError, nats.errors.NoRespondersError, nats.js.errors.NoStreamResponseError):
        raise Outage("no quorum: JetStream does not answer") from None
    except APIError as error:
        lead = "no quorum" if error.code == HTTPStatus.SERVICE_UNAVAILABLE else "JetStream refuses"
        raise Outage(f"{lead}: {error.description or 'JetStream does not answer'}") from None
    except (nats.errors.Error, OSError) as error:
        raise Outage(_explain(error)) from None
    finally:
        # nats-py swallows a cancellation that arrives together with a reply, so the task would never end.
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError


def _explain(error: Exception) -> str:
    said = str(error) or type(error).__name__
    if isinstance(error, nats.errors.AuthorizationError) or is_nats_login_refusal(error):
        return (
            f"NATS refuses this relay's login ({said}): check the password in --nats, or --nats-credentials"
        )
    if isinstance(
        error, ssl.SSLError | nats.errors.SecureConnWantedError | nats.errors.SecureConnRequiredError
    ):
        return f"TLS with NATS failed ({said}): check tls:// in --nats, and --nats-ca"
    return f"no quorum: cannot use NATS ({said})"


class Link:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._client = Client()
        self._commands = target.name
        self._state = f"{target.name}-state"
        self._stream = self._client.jetstream(timeout=REQUEST_SECONDS_MAX)
        self._probe = self._client.jetstream(timeout=PROBE_SECONDS_MAX)

    @property
    def message_bytes_max(self) -> int:
        return min(self._client.max_payload, MESSAGE_BYTES_MAX)

    async def connect(self, url: str) -> None:
        async def give_up(error: Exception) -> None:
            if not self._client.is_connected and not self._client.is_closed:
                failure.append(error)

        failure: list[Exception] = []
        options: dict[str, Any] = {"tls": self._target.tls, "user_credentials": self._target.credentials}
        # nats-py does not percent-decode the credentials in a URL, so decode them here.
        if (parts := urlsplit(url)).username and not self._target.credentials:
            name = unquote(parts.username)
            options |= (
                {"token": name}
                if parts.password is None
                else {"user": name, "password": unquote(parts.password)}
            )
        with _as_outage():
            try:
                await self._client.connect(
                    url,
                    error_cb=give_up,
                    allow_reconnect=False,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0,
                    connect_timeout=CONNECT_SECONDS_MAX,
                    **options,
                )
            except nats.errors.NoServersError:
                raise failure[-1] if failure else nats.errors.NoServersError from None

    async def close(self) -> None:
        with suppress(Exception):
            async with asyncio.timeout(0.2):
                await self._client.close()

    async def ensure_streams(self, create: bool) -> Extent | None:
        """Return the command stream's extent, or None if that stream is missing and `create` is false."""
        commands = api.StreamConfig(
            name=self._commands,
            description=uuid.uuid4().hex,
            subjects=[self._subject("commands")],
            max_bytes=self._target.stream_bytes,
        )
        state = api.StreamConfig(
            name=self._state, subjects=[self._subject("state.>")], max_msgs_per_subject=1
        )
        with _as_outage():
            if not await self._ensure(commands, create):
                return None
            await self._ensure(state, create=True)
        return await self.extent()

    async def extent(self) -> Extent:
        with _as_outage():
            info = await self._stream.stream_info(self._commands)
        replicas = (info.cluster and info.cluster.replicas) or []
        heard = [r for r in replicas if not r.offline and (r.active or 0) < REPLICA_SILENCE_SECONDS * 1e9]
        if replicas and (
            not (info.cluster and info.cluster.leader) or 2 * (1 + len(heard)) <= 1 + len(replicas)
        ):
            raise Outage(f"no quorum: {1 + len(heard)} of {1 + len(replicas)} JetStream replicas answer")
        config, state = info.config, info.state
        return Extent(
            config.description or "",
            max(state.first_seq, 1),
            state.last_seq,
            state.bytes,
            config.max_bytes or 0,
        )

    async def append(self, data: bytes) -> int:
        """Append to the command stream, and return the message's number once a quorum has stored it."""
        with _as_outage():
            return (await self._stream.publish(self._subject("commands"), data)).seq

    async def fetch(self, number: int) -> bytes | None:
        with _as_outage(), suppress(NotFoundError):
            return (await self._stream.get_msg(self._commands, number)).data or b""
        return None

    async def put(self, key: str, data: bytes) -> None:
        with _as_outage():
            await self._stream.publish(self._subject(f"state.{key}"), data)

    async def get(self, key: str) -> bytes | None:
        with _as_outage(), suppress(NotFoundError):
            return (await self._stream.get_msg(self._state, subject=self._subject(f"state.{key}"))).data
        return None

    async def discard(self, keys: str) -> None:
        with _as_outage():
            await self._stream.purge_stream(self._state, subject=self._subject(f"state.{keys}"))

    async def say(self, topic: str, data: bytes) -> None:
        """Broadcast to the nodes that are listening now. The message is not stored, and may be lost."""
        with _as_outage():
            await self._client.publish(self._subject(f"say.{topic}"), data)

    async def listen(self, topic: str, hear: Callable[[str, bytes], None]) -> None:
        """Subscribe to broadcasts. `hear` is called with the subject's last word and the data."""

        async def deliver(message: Msg) -> None:
            hear(message.subject.rpartition(".")[2], message.data)

        with _as_outage():
            await self._client.subscribe(
                self._subject(f"say.{topic}"), cb=deliver, pending_bytes_limit=32 << 20
            )

    async def _ensure(self, config: api.StreamConfig, create: bool) -> bool:
        with suppress(NotFoundError):
            await self._probe.stream_info(config.name or "")
            return True
        if create:
            await self._create(replace(config, num_replicas=REPLICAS))
        return create

    async def _create(self, config: api.StreamConfig) -> None:
        try:
            await self._stream.add_stream(config)
        except APIError as error:
            if error.err_code == _NOT_CLUSTERED and config.num_replicas != 1:
                await self._create(replace(config, num_replicas=1))
            elif error.err_code == _NEEDS_MAX_BYTES and not config.max_bytes:
                # When the state stream is full, it must refuse a new snapshot rather than drop the tokens.
                await self._create(
                    replace(config, max_bytes=self._target.stream_bytes, discard=api.DiscardPolicy.NEW)
                )
            else:
                raise

    def _subject(self, suffix: str) -> str:
        return f"relay.{self._target.name}.{suffix}"
