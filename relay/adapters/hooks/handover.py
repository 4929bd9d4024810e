"""Hands a hook's call to its agent's helper process, and passes on what the helper answers.

This is all that a usual hook runs, so it imports only what Python has built in or loaded already.

The hook sends one marshalled value: its arguments, its environment and its input. The helper sends
`STILL_HERE` while it works, `PROGRESS` with a line to print at once, and at most one `REPLY` with the
marshalled output. The hook answers that with `PASSED_ON`, and exits when the helper hangs up. Without a
reply, the hook does the work itself.
"""

import _socket
import marshal
import os
import stat
import sys
from binascii import crc32

from relay.client.descriptors import read_chunks, write_all

STILL_HERE, PROGRESS, REPLY, PASSED_ON = b".", b"~", b"!", b"+"
# A helper that is silent for this long counts as stuck.
SILENCE_SECONDS_MAX = 10.0
# The longest socket path that macOS accepts.
PATH_BYTES_MAX = 103
# Left out of the socket's name, because they differ among hooks that must share a helper.
_FLAGS_OF_ONE_HOOK = ("--event=", "--wake")


def hand_over(arguments: list[str]) -> tuple[int | None, bytes | None]:
    """Try the helper. Return the exit status if it handled the call, and the input if that was read."""
    if os.isatty(0) or {"--settings", "--help", "-h"} & set(arguments):
        return None, None
    # `relay acp` already reports the session, so the hook would ask about every call a second time.
    if os.environ.get("RELAY_ACP"):
        return 0, b"".join(read_chunks(0))
    if not (agent := _agent_in(arguments)):
        return None, None
    data = b"".join(read_chunks(0))
    return _ask_helper(agent, arguments, data), data


def _agent_in(arguments: list[str]) -> int | None:
    """Return the process id from `--agent`. A hook without one uses no helper."""
    named = [word.removeprefix("--agent=") for word in arguments if word.startswith("--agent=")]
    return int(named[-1]) if named and named[-1].isdecimal() and 1 < int(named[-1]) < 1 << 31 else None


def _ask_helper(agent: int, arguments: list[str], data: bytes) -> int | None:
    status = None
    try:
        helper = _connect(_socket_path(agent, arguments), agent)
        try:
            helper.sendall(marshal.dumps((arguments, dict(os.environ), data)))
            if _reply_follows(helper):
                output, errors, status = marshal.loads(_receive_sized(helper))
                write_all(1, output)
                write_all(2, errors)
                helper.sendall(PASSED_ON)
                _reply_follows(helper)
        finally:
            helper.close()
    except (OSError, EOFError):
        pass
    return status


def _socket_path(agent: int, arguments: list[str]) -> str:
    parent = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("TMPDIR") or "/tmp"
    directory = os.path.join(parent, f"relay-hooks-{os.getuid()}")
    if not os.path.lexists(directory):
        os.makedirs(directory, 0o700, exist_ok=True)
    found = os.lstat(directory)
    # Anyone who could put a socket here could allow any call.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{directory} is not this user's alone")
    settings = [word for word in arguments if not word.startswith(_FLAGS_OF_ONE_HOOK)]
    settings += [f"{name}={os.environ[name]}" for name in sorted(os.environ) if name.startswith("RELAY_")]
    path = os.path.join(directory, f"{agent}-{crc32(ascii([sys.executable, *settings]).encode()):08x}")
    if len(os.fsencode(path)) > PATH_BYTES_MAX:
        raise OSError(f"{path} is too long for a socket")
    return path


def _connect(path: str, agent: int) -> _socket.socket:
    if (helper := _try_connecting(path)) is not None:
        return helper
    import fcntl

    # An agent may run its first hooks in parallel, and only one of them may start the helper.
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        if (helper := _try_connecting(path)) is None:
            _start_helper(path, agent)
            helper = _try_connecting(path)
    finally:
        os.close(directory)
    if helper is None:
        raise ConnectionRefusedError
    return helper


def _try_connecting(path: str) -> _socket.socket | None:
    helper = _socket.socket(_socket.AF_UNIX)
    helper.settimeout(SILENCE_SECONDS_MAX)
    try:
        helper.connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        helper.close()
        return None
    return helper


def _start_helper(path: str, agent: int) -> None:
    """Start the helper on a socket that already listens, so that hooks queue up while it starts."""
    import socket
    import subprocess

    if os.path.lexists(path):
        os.unlink(path)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        subprocess.Popen(
            [sys.executable, "-P", "-m", "relay.adapters.hooks.helper", str(agent)],
            stdin=listener.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Ctrl-C in the agent's terminal is not meant for the helper.
            start_new_session=True,
        )


def _reply_follows(helper: _socket.socket) -> bool:
    while (sign := helper.recv(1)) in (STILL_HERE, PROGRESS):
        if sign == PROGRESS:
            write_all(1, _receive_sized(helper))
    return sign == REPLY


def _receive_sized(helper: _socket.socket) -> bytes:
    return _receive(helper, int.from_bytes(_receive(helper, 4)))


def _receive(helper: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := helper.recv(size - len(data))):
            raise EOFError
        data += more
    return data
