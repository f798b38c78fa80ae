"""`doctor`'s checks of the clients. Each returns what it saw, or raises GatewayError."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re

from afclaude_translation.errors import GatewayError

from ..clients import (
    claude_code,
    claude_setup,
    claude_sign_in,
    client_files,
    codex,
    codex_env,
    connections,
    policies,
)
from ..config.settings import Settings
from ..service import control
from ..system import processes, secrets

_VERSION_SECONDS = 20


async def find_claude() -> str:
    """Claude Code is one client among several, so its absence is no failure."""
    return claude_code.find() or "Not installed. Only `launch` needs it."


async def find_versions() -> dict[str, str | None]:
    """Returns the version of each client, or None if it does not tell."""
    programs = {"claude": claude_code.find(), "codex": processes.find_program("codex")}
    versions: dict[str, str | None] = dict.fromkeys(programs)
    for name, program in programs.items():
        with contextlib.suppress(GatewayError, asyncio.TimeoutError):
            if program:
                command = processes.build_command(program, ["--version"])
                environment = secrets.environment_for_child()
                result = await processes.run_captured(command, _VERSION_SECONDS, environment)
                versions[name] = next(iter(re.findall(r"\d+\.\d+\.\d+", result.stdout)), None)
    return versions


async def check_claude_settings(settings: Settings) -> str:
    """Looks for settings that would take Claude Code's requests past the gateway."""
    is_connected = "claude-code" in connections.connected_clients()
    if not is_connected and claude_code.find() is None:
        return "They do not matter, since it is not installed."
    model = settings.roles.get("Default", "")
    url = f"http://127.0.0.1:{settings.app.launch_port or claude_setup.LAUNCH_PORT}"
    if connection := connections.find("claude-code"):
        model = connections.model_in(connection.path) or model
        url = connection.url
    policies.check_claude_code(url, model, settings.roles, is_connected)
    paths = claude_code.user_files()
    if is_connected:
        paths = [path for path in paths if path != paths[0]]
    overridden = []
    for path in paths:
        if names := claude_code.conflicting_settings(path):
            overridden.append(f"{', '.join(names)} in {path}")
    if overridden and is_connected:
        message = f"In this project, {'; '.join(overridden)} beats the connection."
        raise GatewayError(message, "Remove that, or use `afclaude launch` here.")
    for name in claude_code.PROVIDER_VARIABLES:
        if os.environ.get(name):
            overridden.append(f"the variable {name}")
    if not overridden:
        return f"Nothing conflicts with afclaude. {policies.NOT_CHECKED}"
    return f"`launch` overrides, for its own run, {'; '.join(overridden)}. {policies.NOT_CHECKED}"


async def check_codex_settings() -> str:
    """Looks for managed settings that would take Codex's requests past the gateway."""
    policies.check_codex(codex.provider_for_exec([]))
    if overrides := policies.codex_overrides():
        raise GatewayError(overrides, "Ask your administrator to remove that.")
    return f"No managed file conflicts with afclaude. {policies.NOT_CHECKED}"


async def check_connection(client: str) -> str:
    """Checks that a connected client would reach the service, which is started if need be."""
    again = f"Run this again:\n  afclaude connect {client}"
    connection = connections.find(client)
    if connection is None:
        return "It is not connected."
    for path in connection.command[:2]:  # Python, and afclaude
        if not os.path.exists(path):
            message = f"{connection.path} runs {path}, which has been moved or deleted."
            raise GatewayError(message, again)
    lost = connections.lost_keys(connection)
    if lost:
        names = ", ".join(".".join(key) for key in lost)
        raise GatewayError(f"In {connection.path}, {names} has been changed since.", again)
    models = control.settings_in_force(control.read_startup()).models
    if gone := [name for name in connection.models if name not in models]:
        raise GatewayError(f"{connection.path} names {', '.join(gone)}, which is gone.", again)
    port = control.ensure_running().port
    connection = connections.find(client) or connection  # a start brings it up to date
    if port != connection.port:
        message = f"{connection.path} names port {connection.port}, and the service has {port}."
        raise GatewayError(message, again)
    variables_path = codex_env.file_beside(connection.path)
    if client == "codex" and not codex_env.exempts_loopback(variables_path):
        message = f"NO_PROXY in {variables_path} lacks 127.0.0.1, so a proxy would get the prompts."
        raise GatewayError(message, again)
    if client == "claude-code":
        await claude_sign_in.check(connection.path, client_files.read(connection.path) or "")
    return f"{connection.path} leads to the service on port {port}."
