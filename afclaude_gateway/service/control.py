"""Starts and stops the service. The client that needs it may have none of the shell's variables."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import (
    MalformedJSONError,
    decode,
    encode,
    get_object,
    get_string,
    without,
)

from ..config import loader, variables
from ..config.settings import Settings
from ..net import loopback
from ..status import registry
from ..system import files, invocation, locks, processes, secrets, terminal
from . import state
from .state import Running

STOP_PATH = "/service/stop"
_VERSION = 1
_START_SECONDS = 25
_STOP_SECONDS = 5
_POLL_SECONDS = 0.01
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


def _write_startup(startup: Startup) -> None:
    files.replace(state.folder() / "startup.json", encode({"v": _VERSION, **startup._asdict()}))


def secret_names(startup: Startup) -> list[str]:
    """Returns the variables that hold a key or a password."""
    names = []
    for name, value in startup.variables.items():
        if variables.has_proxy_password(name, value) or secrets.is_secret(name, value):
            names.append(name)
    return names


def forget_secrets() -> list[str]:
    """Takes keys and passwords out of what was recorded, and returns their variables' names."""
    startup = read_startup() or Startup("", {})
    names = secret_names(startup)
    if names:
        _write_startup(startup._replace(variables=without(startup.variables, *names)))
    return names


def startup_from_shell(settings: Settings, config: str | None) -> Startup:
    """Returns what would give the service the settings that are in force here."""
    recorded = variables.in_force(settings) | {"PATH": os.environ.get("PATH", "")}
    return Startup(str(settings.file) if config else "", recorded)


def settings_in_force(startup: Startup | None) -> Settings:
    """Returns the settings that the service would start with, or raises GatewayError."""
    config = startup.config if startup else None
    settings = loader.load(config, _environment(startup), folders=[])
    settings.check_usable()
    return settings


def ensure_running(
    startup: Startup | None = None,
    port: int | None = None,
    python: str = sys.executable,
    may_move: bool = False,
) -> Running:
    """Starts the service, unless it is running and up to date.

    A `startup` is recorded for later starts. A service that has another one, or another port, is
    replaced. One that is only outdated goes on, if its successor could not start.

    If its port is taken it moves to another, where connected clients can be brought along or the
    caller says that it `may_move`. Otherwise a program would send its token to the old port.
    """
    with _exclusively():
        running = state.find_running()
        _check_is_here(running)
        is_changed = startup is not None and startup != read_startup()
        is_usable = bool(state.read_token()) and not is_changed
        usable = running if running and is_usable and port in (None, running.wanted_port) else None
        if usable and not usable.is_outdated:
            return usable
        try:
            _check_can_start(startup or read_startup())
        except GatewayError as error:
            if usable is None:
                raise
            terminal.say(f"The service goes on with the older afclaude. {error}")
            return usable
        if running:
            _stop(running)
        started = _start(startup or read_startup(), python, may_move)
        if startup and is_changed:
            _write_startup(startup)
        return started


def stop() -> bool:
    """Stops the service, and returns whether it was running. Running requests may finish."""
    if state.find_running() is None:
        return _wait_for_unlisted()
    with _exclusively():
        if running := state.find_running():
            _check_is_here(running)
            _stop(running)
    return True


def _wait_for_unlisted() -> bool:
    """A service whose folder was deleted ends by itself, unless it is of version 0.1."""
    ids = _unlisted_ids()
    if not _soon(lambda: not _unlisted_ids()):
        raise GatewayError("The service's folder was deleted.", f"End the process {ids[0]}.")
    return bool(ids)


def _unlisted_ids() -> list[object]:
    gateways = registry.running_gateways(files.home_folder())
    return [each.get("pid") for each in gateways if each.get("command") == "service"]


def _check_is_here(running: Running | None) -> None:
    if running and running.is_elsewhere:
        raise GatewayError(
            f"The service runs on another machine or container that shares {state.folder()}.",
            "Stop it there, or give this one a folder of its own with --home.",
        )


def _check_can_start(startup: Startup | None) -> None:
    try:
        settings_in_force(startup)
        files.replace(state.folder() / "start.log", b"\n")
    except GatewayError as error:
        raise GatewayError(f"The service cannot start. {error.message}", error.hint) from None
    except OSError as error:
        message = f"The service cannot start. Cannot write in {state.folder()}: {error.strerror}."
        raise GatewayError(message) from None


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    """Many clients may start at once, and must get one service."""
    with locks.holding(state.folder() / "start.lock", 2 * _START_SECONDS) as is_locked:
        if not is_locked:
            message = f"Cannot lock a file in {state.folder()}."
            hint = "Check that the folder can be written, or set the variable AFClaude__Home."
            raise GatewayError(message, hint)
        yield


def _start(startup: Startup | None, python: str, may_move: bool) -> Running:
    _soon(lambda: not _unlisted_ids())  # its port is about to be free
    state.ensure_token()
    config = ["--config", startup.config] if startup and startup.config else []
    command = [*invocation.own_command(python), *config, "service", "run"]
    if may_move:
        command.append("--may-move")
    output_path = state.folder() / "start.log"
    process = processes.start_detached(command, _environment(startup), output_path)
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if running := state.find_running():
            return running
        time.sleep(_POLL_SECONDS)
    process.kill()
    if running := state.find_running():  # from a start whose command was ended half way
        return running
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


def _stop(running: Running) -> None:
    """Asks over HTTP, since Windows has no signal that lets a process finish its work."""
    headers = {"x-api-key": state.read_token()}
    status = loopback.post(running.port, STOP_PATH, headers, _STOP_SECONDS)
    if status == 200 and _soon(lambda: state.find_running() is None):
        return

    # Beside a shared folder, the id may be that of any program. Only Linux can tell for certain.
    is_the_service = status is not None
    if sys.platform == "linux":
        is_the_service = processes.has_open(running.pid, state.lock_path())
    if is_the_service and state.find_running():
        processes.kill(running.pid)
    if not _soon(lambda: state.find_running() is None):
        hint = f"End the process {running.pid}, on the machine or in the container that runs it."
        raise GatewayError("The service does not stop.", hint)


def _soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _STOP_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return condition()
