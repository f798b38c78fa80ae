"""What a connected client's file must say, given the service's settings."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from afclaude_translation.errors import GatewayError
from afclaude_translation.jsonutil import Output

from ..config.settings import Settings
from ..state.deployments import Deployments
from ..system import processes
from . import claude_code, claude_setup, client_files, codex, codex_env, connections, no_proxy
from .claude_code import as_object
from .connections import Change, Connection, Key

_SETTINGS_WITH_USERS_KEYS = ("env", "permissions", "modelOverrides", "modelSettings")
# A running Claude Code follows its file after about a second. Till then it must wait for a token.
_NOTICE_SECONDS = 3


def bring_up_to_date(settings: Settings, port: int) -> None:
    """Leads the connected clients to a service that is about to start.

    Raises GatewayError if a client's file keeps an old port, since it would send the token there.
    """
    for client in connections.connected_clients():
        if (connection := _readable_record(client)) and connection.port != port:
            has_moved = connections.move(client, connection, port)
            if has_moved and client == "claude-code":
                time.sleep(_NOTICE_SECONDS)
        with contextlib.suppress(GatewayError, OSError):  # `doctor` reports a file that is damaged
            _renew(client, settings)


def _readable_record(client: str) -> Connection | None:
    with contextlib.suppress(GatewayError):
        return connections.find(client)
    return None


def _renew(client: str, settings: Settings) -> None:
    """Rewrites what an earlier version connected, unless the user has led that client elsewhere."""
    connection = connections.find(client)
    if connection is None or connections.lost_keys(connection):
        return
    if connection.revision < connections.REVISION:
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
    """Edits the client's files. Of `planned`, the path, the command and the port are used."""
    settings = deployments.settings
    planned = planned._replace(
        original=connections.users_text(client, planned.path),
        models=list(settings.models),
        default=settings.roles["Default"],
        revision=connections.REVISION,
    )
    if client != "codex":
        return connections.connect(client, planned, claude_code_values(deployments, model, planned))
    document = client_files.parse(planned.path, client_files.read(planned.path))
    provider = codex.provider_to_connect(document)
    values = codex.connection_values(planned.url, model, provider, planned.command)
    connections.edited_text(planned, values)  # if that fails, neither file is changed
    codex_env.exempt_loopback(codex_env.file_beside(planned.path))
    return connections.connect(client, planned, values)


def claude_code_values(deployments: Deployments, model: str, planned: Connection) -> dict[Key, str]:
    """Returns what `connect` sets in Claude Code's settings, as JSON."""
    users = claude_code.parse_settings(planned.original or "")
    users_variables = as_object(users.get("env"))
    environment = claude_setup.gateway_variables(planned.url, "")  # a token would beat the helper
    # A refused connection does not make it run the helper, which starts the service. Age does.
    environment["CLAUDE_CODE_API_KEY_HELPER_TTL_MS"] = "5000"
    environment |= claude_setup.model_variables(deployments, model)
    del environment["ANTHROPIC_MODEL"]  # it would beat the picker, and a project's choice
    if "ANTHROPIC_MODEL" in users_variables:
        environment["ANTHROPIC_MODEL"] = ""
    environment |= no_proxy.variables(os.environ, users_variables)
    every_model = list(deployments.settings.chat_models)  # a session may start on any
    wanted: Output = {
        "apiKeyHelper": processes.shell_line([*planned.command, "token"]),
        "model": model,
        "env": environment,
        **claude_setup.model_settings(deployments, model, [users]),
        **claude_setup.optional_settings(deployments, every_model, [users], planned.command),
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
