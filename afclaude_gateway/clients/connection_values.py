"""What a connected client's file must say, given the service's settings."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output

from ..config.settings import Settings
from ..state.deployments import Deployments
from ..system import processes
from . import claude_code, claude_setup, client_files, codex, connections, no_proxy
from .claude_code import as_object
from .connections import Change, Connection, Key

_SETTINGS_WITH_USERS_KEYS = ("env", "permissions", "modelOverrides", "modelSettings")


def bring_up_to_date(settings: Settings) -> None:
    """Rewrites what an earlier version connected, unless the user has led that client elsewhere."""
    for client in connections.connected_clients():
        with contextlib.suppress(GatewayError, OSError):  # `doctor` reports a file that is damaged
            connection = connections.find(client)
            if connection is None or connection.revision >= connections.REVISION:
                continue
            if not connections.lost_keys(connection):
                model = model_to_start(client, connection.path, settings)
                write(client, connection, Deployments(settings), model)


def model_to_start(client: str, path: Path, settings: Settings) -> str:
    """A choice in the client's picker stands, until the user changes the default."""
    default = settings.roles["Default"]
    connection = connections.find(client)
    chosen = connections.model_in(path)
    if connection and connection.default in ("", default) and chosen in settings.chat_models:
        return chosen
    return default


def write(client: str, planned: Connection, deployments: Deployments, model: str) -> list[Change]:
    """Edits the client's file. Of `planned`, the path, the command and the port are used."""
    settings = deployments.settings
    planned = planned._replace(
        original=connections.users_text(client, planned.path),
        models=list(settings.models),
        default=settings.roles["Default"],
        revision=connections.REVISION,
    )
    url = f"http://127.0.0.1:{planned.port}"
    if client == "codex":
        document = client_files.parse(planned.path, client_files.read(planned.path))
        provider = codex.provider_to_connect(document)
        values = codex.connection_values(url, model, provider, planned.command)
    else:
        values = _claude_code_values(deployments, url, model, planned)
    return connections.connect(client, planned, values)


def _claude_code_values(
    deployments: Deployments, url: str, model: str, planned: Connection
) -> dict[Key, str]:
    users = claude_code.parse_settings(planned.original or "")
    users_variables = as_object(users.get("env"))
    environment = claude_setup.gateway_variables(url, "")  # any token would beat the helper
    environment |= claude_setup.model_variables(deployments, model)
    del environment["ANTHROPIC_MODEL"]  # it would beat the picker, and a project's choice
    if "ANTHROPIC_MODEL" in users_variables:
        environment["ANTHROPIC_MODEL"] = ""
    environment |= no_proxy.variables(os.environ, users_variables)
    wanted: Output = {
        "apiKeyHelper": processes.shell_line([*planned.command, "token"]),
        "model": model,
        "env": environment,
        **claude_setup.model_settings(deployments, model, [users]),
        **claude_setup.optional_settings(deployments, model, [users], planned.command),
    }
    return dict(_flatten(wanted))


def _flatten(settings: Output, parent: Key = ()) -> Iterator[tuple[Key, str]]:
    """Yields each value by itself, where its object may also hold some of the user's."""
    for name, value in settings.items():
        key = (*parent, name)
        if isinstance(value, dict) and key[0] in _SETTINGS_WITH_USERS_KEYS:
            yield from _flatten(value, key)
        else:
            yield key, json.dumps(value, ensure_ascii=False)
