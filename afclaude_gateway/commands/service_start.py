"""What `connect`, `service` and `token` share: starting the service with this shell's settings."""

from __future__ import annotations

import sys

from afclaude_translation.errors import GatewayError

from ..clients import connections
from ..config import loader, variables
from ..config.settings import Settings
from ..service import control, state
from ..system import files, secrets, terminal

_PORT_SETTING = "AFClaude__Service__Port"


def load_settings(config: str | None) -> Settings:
    """Returns the service's settings. It serves every project, so none of them has a say."""
    settings = loader.load(config, folders=[])
    settings.check_usable()
    return settings


def start_from_shell(
    settings: Settings, config: str | None, client: str = "", python: str = sys.executable
) -> state.Running:
    """Starts the service, and records how. `client` is one that is about to be connected.

    A connected client sends the token to the port in its own file, whatever program is there. So
    the service keeps to that port until `connect` changes both.
    """
    port = settings.app.service_port
    others = [name for name in connections.connected_clients() if name != client]
    for other in others:
        _check_port(other, port)
    startup = control.startup_from_shell(settings, config)
    if (client or others) and not files.get_variable(_PORT_SETTING, startup.variables):
        startup.variables[_PORT_SETTING] = str(port)
    is_new = startup != control.read_startup()
    running = control.ensure_running(startup, port, python)
    if is_new:
        _tell_of_saved_secrets(startup)
    return running


def _check_port(client: str, port: int) -> None:
    connection = connections.find(client)
    if connection is not None and connection.port != port:
        raise GatewayError(
            f"The settings name port {port}, and {client} is connected to port {connection.port}.",
            f"To move the service, first run:\n  afclaude disconnect {client}",
        )


def _tell_of_saved_secrets(startup: control.Startup) -> None:
    for name, value in startup.variables.items():
        if variables.has_proxy_password(name, value) or secrets.is_secret(name, value):
            terminal.say(
                f"The service needs {name}, so it is saved in {state.folder()}, for you alone."
            )
