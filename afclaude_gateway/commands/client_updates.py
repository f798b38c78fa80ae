"""What `config` and `setup` share: bringing the connected clients up to date after a change."""

from __future__ import annotations

from pathlib import Path

from afclaude_translation.errors import GatewayError

from ..clients import client_files, connection_values, connections
from ..config import editing
from ..config.settings import Problem, Settings
from ..proxy.dispatcher import Dispatcher
from ..service import control
from ..system import terminal
from . import child_gateway

NAMES = {"claude-code": "Claude Code", "codex": "Codex"}


async def after_change_to(path: Path, told: Problem | None) -> None:
    """Rewrites each connected client's models. `told` is a problem that the user has been shown."""
    for client in connections.connected_clients():
        try:
            settings = control.settings_in_force(control.read_startup())
            if path in (settings.file, editing.file_to_edit(None)):  # its Boundary always holds
                await _update(client, settings)
        except GatewayError as error:
            if told and error.message == told.message:
                terminal.say(f"Until then, the requests of {NAMES[client]} are refused.")
            else:
                again = f"To bring it up to date:\n  afclaude connect {client}"
                terminal.say(f"{NAMES[client]} is as it was. {error}\n{again}")


async def _update(client: str, settings: Settings) -> None:
    connection = connections.find(client)
    if connection is None:
        return
    model = connection_values.model_to_start(client, connection.path, settings)
    with Dispatcher(settings) as dispatcher:
        if dispatcher.deployments.needs_probe(settings.models[model][0]):
            await child_gateway.check_model(dispatcher, model)
    before = client_files.read(connection.path)
    changes = connection_values.write(client, connection, dispatcher.deployments, model)
    if connections.has_other_values(connection.path, before, [*connection.changes, *changes]):
        terminal.say(f"Brought {connection.path} up to date. Restart {NAMES[client]}.")
