"""What `connect`, `service` and `token` share: starting the service with this shell's settings."""

from __future__ import annotations

import sys

from ..clients import connections
from ..config import loader
from ..config.settings import Settings
from ..service import control, state
from ..system import files, terminal

_PORT_SETTING = "AFClaude__Service__Port"


def load_settings(config: str | None) -> Settings:
    """Returns the service's settings. It serves every project, so none of them has a say."""
    settings = loader.load(config, folders=[])
    settings.check_usable()
    return settings


def start_from_shell(
    settings: Settings,
    config: str | None,
    client: str = "",
    python: str = sys.executable,
    may_move: bool = True,
) -> state.Running:
    """Starts the service, and records how. `client` is one that is about to be connected.

    A running client may keep the port that it read at its start. So a later edit of the settings
    does not move the service, until `connect` is run again.
    """
    port = settings.app.service_port
    startup = control.startup_from_shell(settings, config)
    has_clients = bool(client or connections.connected_clients())
    if has_clients and not files.get_variable(_PORT_SETTING, startup.variables):
        startup.variables[_PORT_SETTING] = str(port)
    is_new = startup != control.read_startup()
    usual_port = state.usual_port(port)
    running = control.ensure_running(startup, port, python, may_move)
    if running.port != usual_port:
        terminal.say(f"Port {usual_port} is taken, so the service uses {running.port} from now on.")
    if is_new:
        for name in control.secret_names(startup):
            terminal.say(
                f"The service needs {name}, so it is saved in {state.folder()}, for you alone."
            )
    return running


def forget_unneeded_secrets() -> None:
    """Deletes the saved keys and passwords, unless a connected client needs them for a start."""
    if not connections.connected_clients() and (names := control.forget_secrets()):
        terminal.say(f"Deleted the saved {', '.join(names)}.")
