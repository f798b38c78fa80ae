"""Starts and stops the service. The client that needs it may have none of the shell's variables."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import (
    MalformedJSONError,
    decode,
    encode,
    get_object,
    get_string,
)

from ..config import variables
from ..config.settings import Settings
from ..net.http11 import encode_head
from ..system import files, invocation, locks, processes
from . import state
from .state import Running

STOP_PATH = "/service/stop"
_VERSION = 1
_START_SECONDS = 25
_STOP_SECONDS = 5
_POLL_SECONDS = 0.01
_CREATE_BREAKAWAY_FROM_JOB = 0x01000000
_CLIENTS_VARIABLES = ("ANTHROPIC_", "OPENAI_", "CLAUDE", "CODEX_", "PYTHONPATH")


class Startup(NamedTuple):
    """What the service is started with."""

    config: str  # a settings file that the user named, or ""
    variables: dict[str, str]


def read_startup() -> Startup | None:
    """Returns what `connect` or `service start` recorded, if anything."""
    with contextlib.suppress(OSError, MalformedJSONError):
        stored = decode((state.folder() / "startup.json").read_bytes())
        given = get_object(stored, "variables")
        if stored.get("v") == _VERSION:
            values = {name: get_string(given, name) for name in given}
            return Startup(get_string(stored, "config"), values)
    return None


def startup_from_shell(settings: Settings, config: str | None) -> Startup:
    """Returns what would give the service the settings that are in force here."""
    recorded = variables.in_force(settings) | {"PATH": os.environ.get("PATH", "")}
    return Startup(str(settings.file) if config else "", recorded)


def ensure_running(startup: Startup | None = None, port: int | None = None) -> Running:
    """Starts the service, unless it is running and up to date.

    A `startup` is recorded for later starts. A service that has another one, or another port, is
    replaced.
    """
    with _exclusively():
        running = state.find_running()
        is_changed = startup is not None and startup != read_startup()
        if running:
            is_usable = not running.is_outdated and bool(state.read_token())
            if is_usable and not is_changed and port in (None, running.port):
                return running
            _stop(running)
        started = _start(startup or read_startup())
        if startup and is_changed:
            files.replace(
                state.folder() / "startup.json", encode({"v": _VERSION, **startup._asdict()})
            )
        return started


def stop() -> bool:
    """Stops the service, and returns whether it was running. Running requests may finish."""
    if state.find_running() is None:
        return False
    with _exclusively():
        if running := state.find_running():
            _stop(running)
    return True


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    """Many clients may start at once, and must get one service."""
    with locks.holding(state.folder() / "start.lock", 2 * _START_SECONDS) as is_locked:
        if not is_locked:
            message = f"Cannot lock a file in {state.folder()}."
            raise GatewayError(
                message, "Check that the folder can be written, or set AFClaude__Home."
            )
        yield


def _start(startup: Startup | None) -> Running:
    state.ensure_token()
    config = ["--config", startup.config] if startup and startup.config else []
    command = [*invocation.own_command(), *config, "service", "run"]
    output_path = state.folder() / "start.log"
    with open(output_path, "wb", opener=files.open_private) as output:
        process = _spawn_detached(command, _environment(startup), output.fileno())
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if running := state.find_running():
            return running
        time.sleep(_POLL_SECONDS)
    process.kill()
    reason = output_path.read_text(errors="replace").strip().removeprefix("afclaude: ")
    reason = " ".join(reason.split()) or f"It was not ready within {_START_SECONDS} seconds."
    raise GatewayError(f"The service did not start. {reason}")


def _environment(startup: Startup | None) -> dict[str, str]:
    environment = {}
    for name, value in os.environ.items():
        is_replaced = startup is not None and variables.is_relevant(name)
        if not is_replaced and not name.upper().startswith(_CLIENTS_VARIABLES):
            environment[name] = value
    return environment | startup.variables if startup else environment


def _spawn_detached(
    command: list[str], environment: dict[str, str], output: int
) -> subprocess.Popen[bytes]:
    """The process outlives its parent's terminal, and holds none of its pipes or folders."""

    def spawn(flags: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(  # noqa: S603
            command,
            env=environment,
            cwd=state.folder(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=flags,
        )

    if sys.platform != "win32":
        return spawn(0)
    flags = processes.CREATE_NO_WINDOW | processes.CREATE_NEW_PROCESS_GROUP
    with contextlib.suppress(PermissionError):  # an editor's job may forbid leaving it
        return spawn(flags | _CREATE_BREAKAWAY_FROM_JOB)
    return spawn(flags)


def _stop(running: Running) -> None:
    """Asks over HTTP, since Windows has no signal that lets a process finish its work."""
    headers = {"host": "127.0.0.1", "x-api-key": state.read_token(), "connection": "close"}
    is_stopping = False
    with (
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", running.port), _STOP_SECONDS) as connection,
    ):
        connection.sendall(encode_head(f"POST {STOP_PATH} HTTP/1.1", headers))
        is_stopping = connection.recv(1024).startswith(b"HTTP/1.1 200")
    if is_stopping and _has_stopped():
        return
    if state.find_running():  # so the id is still the service's
        os.kill(running.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    if not _has_stopped():
        raise GatewayError("The service does not stop.", f"End the process {running.pid}.")


def _has_stopped() -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    while state.find_running() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return state.find_running() is None
