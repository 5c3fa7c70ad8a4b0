"""Wait for all hosts on the coordinator's port, before `jax.distributed.initialize` takes that port over.

JAX cannot report which hosts are missing, ignores Ctrl-C while it waits, and aborts the process on timeout.
Each host sends one JSON line, `[index, count, loopback_only]`. Host 0 answers when all have connected.

The timeout is 300 s. The coordinator listens on the address given, or on every interface if that is a name
other than `localhost` that resolves to a loopback address, as a Debian machine's own name does.
"""

import contextlib
import ipaddress
import json
import select
import socket
import time
from dataclasses import dataclass
from typing import Any

from studystats.common.errors import InputError
from studystats.common.progress import Progress

TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.25
MESSAGE_TIMEOUT_SECONDS = 5
MAX_MESSAGE_BYTES = 2**16


@dataclass(frozen=True)
class Rendezvous:
    """The result of `wait_for_hosts`.

    Attributes:
        bind_address: The HOST:PORT on which host 0 listens.
        loopback_hosts: If the hosts are on several machines, the indices of those whose own name resolves to
            a loopback address. JAX's CPU collectives listen on that address, which no option changes.
    """

    bind_address: str
    loopback_hosts: list[int]


def wait_for_hosts(coordinator: str, count: int, index: int, progress: Progress) -> Rendezvous:
    """Return when all `count` hosts have called this, or raise `InputError` after `TIMEOUT_SECONDS`."""
    name, _, port = coordinator.rpartition(":")
    name, deadline = name.strip("[]"), time.monotonic() + TIMEOUT_SECONDS
    if index:
        progress.log_message(f"Waiting for host 0 at {coordinator}, for up to {TIMEOUT_SECONDS} s.")
        with _connect_to_coordinator(name, int(port), deadline) as connection:
            _send_message(connection, [index, count, _is_loopback_name(socket.gethostname())])
            progress.log_message("Connected to host 0, which lists the hosts that are still missing.")
            reply = _read_message(connection, TIMEOUT_SECONDS + MESSAGE_TIMEOUT_SECONDS)
        if not isinstance(reply, list):
            raise InputError(reply if isinstance(reply, str) else f"Host 0 at {coordinator} did not reply.")
        return Rendezvous(coordinator, reply)

    bind_name = get_bind_name(name)
    if bind_name != name:
        progress.log_message(
            f"{name} is a loopback address on this host, so port {port} opens on every interface."
        )
    bind_address = f"[{bind_name}]:{port}" if ":" in bind_name else f"{bind_name}:{port}"
    try:
        family, *_, address = socket.getaddrinfo(bind_name, port, type=socket.SOCK_STREAM)[0]
        server = socket.create_server(address, family=family, dualstack_ipv6=bind_name == "::")
    except OSError as error:
        raise InputError(
            f"Cannot listen on {bind_address} ({error.strerror}). "
            "--coordinator must be an address of the host with --host-index 0, and a free port."
        ) from error
    return Rendezvous(bind_address, _accept_hosts(server, count, deadline, progress))


def get_bind_name(name: str) -> str:
    """Return `name`, or the wildcard address if other machines could not reach what it resolves to here.

    Debian maps a machine's own name to 127.0.1.1. `localhost` and literal addresses are used as given.
    """
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return name
    if name.lower().rstrip(".").split(".")[-1] == "localhost" or not _is_loopback_name(name):
        return name
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


def _is_loopback_name(name: str) -> bool:
    try:
        return ipaddress.ip_address(socket.getaddrinfo(name, None)[0][4][0]).is_loopback
    except OSError:
        return False


def _connect_to_coordinator(name: str, port: int, deadline: float) -> socket.socket:
    while True:
        try:
            return socket.create_connection((name, port), MESSAGE_TIMEOUT_SECONDS)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise InputError(
                    f"Cannot reach host 0 at {name}:{port} after {TIMEOUT_SECONDS} s ({error}). "
                    "Start it with --host-index 0, and check --coordinator and the firewall."
                ) from error
            time.sleep(POLL_SECONDS)


def _accept_hosts(server: socket.socket, count: int, deadline: float, progress: Progress) -> list[int]:
    """Accept hosts 1 to `count` - 1, close `server`, and send each host the result or the error message."""
    connections: dict[int, socket.socket] = {}
    loopback_only = {0: _is_loopback_name(socket.gethostname())}
    reply: str | list[int] = "Host 0 stopped before all hosts had connected."
    reported = ""
    try:
        while missing := ", ".join(str(index) for index in range(1, count) if index not in connections):
            if time.monotonic() >= deadline:
                reply = (
                    f"No connection from --host-index {missing} after {TIMEOUT_SECONDS} s. "
                    "Run the same command on every host, and check --coordinator and the firewall."
                )
                raise InputError(reply)
            if missing != reported:
                progress.log_message(f"Waiting for --host-index {missing}, for up to {TIMEOUT_SECONDS} s.")
                reported = missing
            readable = select.select([server, *connections.values()], [], [], POLL_SECONDS)[0]
            # A waiting host sends nothing more, so its socket is readable only if that host has exited.
            for index in [index for index, connection in connections.items() if connection in readable]:
                connections.pop(index).close()
            if server not in readable:
                continue
            connection = server.accept()[0]
            match _read_message(connection, MESSAGE_TIMEOUT_SECONDS):
                case [_, int(other_count), _] if other_count != count:
                    _send_message(connection, f"--hosts is {other_count} here, but {count} on host 0.")
                case [int(index), _, _] if index in connections:
                    _send_message(connection, f"Another host already has --host-index {index}.")
                case [int(index), _, bool(flag)] if 0 < index < count:
                    connections[index], loopback_only[index] = connection, flag
                    continue
            connection.close()
        remote = any(_is_remote(connection) for connection in connections.values())
        reply = sorted(index for index, flag in loopback_only.items() if flag and remote)
        return reply
    finally:
        server.close()
        for connection in connections.values():
            with connection:
                _send_message(connection, reply)


def _is_remote(connection: socket.socket) -> bool:
    peer = connection.getpeername()[0]
    is_loopback = ipaddress.ip_address(peer.removeprefix("::ffff:")).is_loopback
    return not is_loopback and peer != connection.getsockname()[0]


def _send_message(connection: socket.socket, message: object) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(message).encode() + b"\n")


def _read_message(connection: socket.socket, timeout: float) -> Any:
    """Return one JSON line, or None if the peer closes, times out or sends anything else."""
    connection.settimeout(timeout)
    with contextlib.suppress(OSError, ValueError, RecursionError), connection.makefile("rb") as stream:
        return json.loads(stream.readline(MAX_MESSAGE_BYTES))
    return None
